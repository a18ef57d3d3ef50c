package main

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/examples/internal/demo"
)

func TestEachNodeLeadsInTurn(t *testing.T) {
	out, err := demo.InFakeTime(t, run)
	require.NoError(t, err, out)
	var leaders, fences []string // the fences are of one length
	for _, m := range regexp.MustCompile(`(node \d) leads, with fence (\d+)`).FindAllStringSubmatch(out, -1) {
		leaders, fences = append(leaders, m[1]), append(fences, m[2])
	}
	assert.ElementsMatch(t, []string{"node 1", "node 2", "node 3"}, leaders)
	assert.IsIncreasing(t, fences)
	assert.Regexp(t, `(?s)resigns.*dies.*is deposed .*maintenance`, out)
}
