package main

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/examples/internal/demo"
)

func TestJobRunsOnceAPeriod(t *testing.T) {
	t.Parallel()
	out, err := demo.InFakeTime(t, withMinHold(minHold))
	require.NoError(t, err, out)
	for n := 1; n <= periods; n++ {
		assert.Len(t, regexp.MustCompile(fmt.Sprintf(`period %d: host \d runs`, n)).FindAllString(out, -1), 1, out)
	}
	assert.Equal(t, periods*(hosts-1), strings.Count(out, "skips"), out)
}

func TestWithoutTheMinimumHoldItRunsMoreOften(t *testing.T) {
	t.Parallel()
	out, err := demo.InFakeTime(t, withMinHold(time.Millisecond))
	require.NoError(t, err, out)
	assert.Greater(t, strings.Count(out, "runs"), periods, out)
}
