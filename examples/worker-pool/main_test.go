package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/batonlock/baton/examples/internal/demo"
)

func TestEveryJobRunsWithinThePool(t *testing.T) {
	out := demo.Output(t, run)
	assert.Equal(t, 16, strings.Count(out, "takes 1:"), out)
	assert.Equal(t, 2, strings.Count(out, "takes 4: 4 of 4 in use"), out)
	assert.Contains(t, out, "on at most 4 GPUs at once")
}
