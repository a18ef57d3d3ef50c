package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/batonlock/baton/examples/internal/demo"
)

func TestOneOfTwoOverlappingRequestsWins(t *testing.T) {
	out := demo.Output(t, run)
	done := func(request string) bool { return strings.Contains(out, request+": done") }
	assert.NotEqual(t, done("ship [1 2 3]"), done("ship [3 2 1]"), out)
	assert.NotEqual(t, done("ship [4 5 6]"), done("cancel [5]"), out)
	assert.True(t, done("ship [7 8]"), out)
	assert.Equal(t, 2, strings.Count(out, "refused"), out)
}
