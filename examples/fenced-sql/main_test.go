package main

import (
	"context"
	"database/sql"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/examples/internal/demo"
	"github.com/batonlock/baton/fence"
	"github.com/batonlock/baton/internal/test/testenv"
)

func TestFencedRow(t *testing.T) {
	server := testenv.NewMySQL(t)

	t.Run("a paused holder is refused", func(t *testing.T) {
		database := server.NewDatabase(t)
		out := demo.Output(t, func(ctx context.Context, env *demo.Env) error { return run(ctx, env, database.DSN()) })
		assert.Contains(t, out, "A wakes and writes 70: refused\nthe balance is 150\n")
		assert.ErrorIs(t, database.Open().QueryRow("SHOW TABLES").Scan(new(string)), sql.ErrNoRows)
	})

	t.Run("only lower fences are refused", func(t *testing.T) {
		const big = int64(1)<<60 + 1 // its neighbours are the same number in floating point
		ctx := t.Context()
		a, err := createAccounts(ctx, server.NewDatabase(t).Open())
		require.NoError(t, err)
		_, err = a.db.Exec("INSERT INTO " + a.table + " (id, balance) VALUES (1, 0)")
		require.NoError(t, err)

		require.NoError(t, a.write(ctx, 1, big, 5))
		assert.NoError(t, a.write(ctx, 1, big, 5), "a write that changes nothing")
		balance, err := a.read(ctx, 1, big+1)
		require.NoError(t, err)
		assert.EqualValues(t, 5, balance)
		assert.ErrorIs(t, a.write(ctx, 1, big, 6), fence.ErrStale, "after a later holder's read")
		assert.ErrorIs(t, a.write(ctx, 2, big, 6), sql.ErrNoRows)
	})
}

func TestBadDSNIsNotQuoted(t *testing.T) {
	for _, dsn := range []string{"", "user:s3cret@nowhere"} {
		err := demo.Run(t.Context(), "", io.Discard, func(ctx context.Context, env *demo.Env) error { return run(ctx, env, dsn) })
		require.ErrorContains(t, err, "-dsn takes")
		assert.NotContains(t, err.Error(), "s3cret")
	}
}
