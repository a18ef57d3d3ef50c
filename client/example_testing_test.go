package client_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/locktest"
)

// The guide shows this test.
func TestWorkStopsWhenTheLockIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mem := locktest.NewMemory(t)
		time.AfterFunc(time.Hour, func() { mem.Lose("import") }) // takes no real time
		err := mem.Client().Do(t.Context(), "import", func(ctx context.Context) error {
			<-ctx.Done()
			return nil
		})
		require.ErrorIs(t, err, client.ErrLost)
	})
}
