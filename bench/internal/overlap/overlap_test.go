package overlap_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/bench/internal/overlap"
)

func TestBoardsOnOneFileShareTheCapacity(t *testing.T) {
	path := filepath.Join(t.TempDir(), "board")
	open := func() *overlap.Board {
		board, err := overlap.Open(path, 2, 2)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, board.Close()) })
		return board
	}
	a, b := open(), open()
	first, second, both := []int{0}, []int{1}, []int{0, 1}

	assert.False(t, a.Enter(first, 1))
	assert.False(t, b.Enter(first, 1), "two permits of two")
	assert.True(t, b.Enter(first, 1), "a third permit")
	b.Leave(first, 2)
	assert.False(t, b.Enter(second, 2), "a writer on another key")
	b.Leave(second, 2)
	assert.True(t, b.Enter(both, 2), "a writer beside a reader")
}
