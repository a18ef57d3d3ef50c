package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/batonlock/baton/examples/internal/demo"
)

func TestOneQueryServesEveryRequest(t *testing.T) {
	assert.Equal(t, "Requests served: 300. Queries to the database: 1.\n", demo.Output(t, run))
}
