package main

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/examples/internal/demo"
	"github.com/batonlock/baton/internal/test/testenv"
)

var quick = load{clients: 2, workers: 4, duration: 200 * time.Millisecond}

func TestNoUpdateIsLost(t *testing.T) {
	assert.Regexp(t, `Counter +[1-9]\d* after \d+ locks: no update was lost`, demo.Output(t, quick.run))
}

func TestRunsOnARealServer(t *testing.T) {
	addr := testenv.NewRedis(t).Addr()
	var out strings.Builder
	require.NoError(t, demo.Run(t.Context(), "redis://"+addr, &out, quick.run))
	assert.Contains(t, out.String(), "on Redis at "+addr)
	assert.Contains(t, out.String(), "no update was lost")
}

func reportOf(counter int64) demo.Program {
	const ms = time.Millisecond
	return func(_ context.Context, env *demo.Env) error {
		return report(env, [][]time.Duration{{4 * ms, ms, 2 * ms}, {9 * ms}}, 1, 2*time.Second, counter)
	}
}

func TestFigures(t *testing.T) {
	out := demo.Output(t, reportOf(4))
	for _, want := range []string{`Locks a second +2\n`, `p50 2.00 ms`, `worst 9.00 ms`, `Fairness +0.800`, `client 1 +75.00`, `client 2 +25.00`} {
		assert.Regexp(t, want, out)
	}
}

func TestALostUpdateFailsTheRun(t *testing.T) {
	assert.ErrorContains(t, demo.Run(t.Context(), "", io.Discard, reportOf(3)), "the counter is 3 after 4 locks")
}
