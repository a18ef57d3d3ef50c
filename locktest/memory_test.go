package locktest_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/locktest"
)

// inBothTimes runs test on the real clock and in a bubble.
func inBothTimes(t *testing.T, test func(*testing.T)) {
	t.Run("real time", test)
	t.Run("fake time", func(t *testing.T) { synctest.Test(t, test) })
}

func TestMemoryClientsExcludeEachOther(t *testing.T) {
	inBothTimes(t, func(t *testing.T) {
		ctx, mem := t.Context(), locktest.NewMemory(t)
		first, err := mem.Client().Lock(ctx, "job")
		require.NoError(t, err)
		rival := mem.Client()
		_, err = rival.TryLock(ctx, "job")
		require.ErrorIs(t, err, client.ErrBusy)
		_, err = mem.Client(client.WithPrefix("other")).TryLock(ctx, "job")
		require.NoError(t, err)

		time.AfterFunc(10*time.Millisecond, func() { assert.NoError(t, first.Unlock(ctx)) })
		second, err := rival.Lock(ctx, "job")
		require.NoError(t, err)
		assert.Error(t, first.Context().Err())
		assert.Greater(t, second.Fence(), first.Fence())
	})
}

func TestLoseIsCompleteWhenItReturns(t *testing.T) {
	for name, opts := range map[string][]client.Option{"notices": nil, "polling": {client.WithPolling()}} {
		t.Run(name, func(t *testing.T) {
			inBothTimes(t, func(t *testing.T) {
				ctx, mem := t.Context(), locktest.NewMemory(t)
				lease, err := mem.Client(opts...).Lock(ctx, "job")
				require.NoError(t, err)
				mem.Lose("unused")
				require.NoError(t, lease.Context().Err())

				mem.Lose("job")
				require.ErrorIs(t, context.Cause(lease.Context()), client.ErrLost)
				next, err := mem.Client().TryLock(ctx, "job")
				require.NoError(t, err)
				assert.Greater(t, next.Fence(), lease.Fence())
				assert.ErrorIs(t, lease.Unlock(ctx), client.ErrNotHeld)
			})
		})
	}
}

func TestFailIsAnOutageUntilItIsEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, mem := t.Context(), locktest.NewMemory(t)
		c, down := mem.Client(client.WithTTL(time.Minute)), errors.New("down")
		lease, err := c.Lock(ctx, "job")
		require.NoError(t, err)

		mem.Fail(down)
		_, err = c.TryLock(ctx, "other")
		require.ErrorIs(t, err, down)
		time.Sleep(25 * time.Second)
		mem.Fail(nil)
		_, err = c.TryLock(ctx, "other")
		require.NoError(t, err)
		time.Sleep(time.Minute)
		require.NoError(t, lease.Context().Err(), "a short outage cost the lease")

		mem.Fail(down)
		time.Sleep(time.Minute)
		assert.ErrorIs(t, context.Cause(lease.Context()), client.ErrLost)
	})
}
