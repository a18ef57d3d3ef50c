package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/batonlock/baton/examples/internal/demo"
)

func TestNothingIsOversold(t *testing.T) {
	assert.Equal(t, "60 buyers for 25 items: 25 sold, 35 turned away, 0 left\n", demo.Output(t, run))
}
