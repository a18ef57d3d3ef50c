package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/batonlock/baton/examples/internal/demo"
)

func TestNoReaderSeesHalfARefresh(t *testing.T) {
	assert.Equal(t, "During 5 refreshes, 120 reads saw a whole list and 0 a mixed one\n", demo.Output(t, run))
}
