package contract

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/store"
)

var errWork = errors.New("out of stock")

func TestDoHoldsTheLockExactlyWhileItsFunctionRuns(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		n, rival := w.node(), w.node()
		for _, result := range []error{nil, errWork} {
			var work context.Context
			err := n.Do(w.context(), key, func(ctx context.Context) error {
				work = ctx
				l, ok := client.FromContext(ctx)
				require.True(t, ok)
				assert.Equal(t, w.holder(key).Fence, l.Fence())
				rival.busy(exclusive)
				return result
			})
			assert.Equal(t, result, err)
			assert.Error(t, work.Err())
			w.free()
		}
	})
}

func TestDoUnlocksAfterAPanicOrAGoexit(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		n, ctx := w.node(), w.context()
		assert.PanicsWithValue(t, "boom", func() { _ = n.Do(ctx, key, func(context.Context) error { panic("boom") }) })
		w.free()

		exited := make(chan struct{})
		go func() {
			defer close(exited)
			_ = n.Do(ctx, key, func(context.Context) error { runtime.Goexit(); return nil })
		}()
		receive(w, "the goroutine's exit", exited)
		n.await(2, hooks.Release)
		w.free()
	})
}

func TestDoNeverRunsItsFunctionWithoutTheLock(t *testing.T) {
	stores.on(failFast...).run(t, func(t *testing.T, w *world) {
		never := func(context.Context) error { t.Error("the function ran"); return nil }
		n := w.faulty()
		cancelled, cancel := context.WithCancel(w.context())
		cancel()
		assert.ErrorIs(t, n.Do(cancelled, key, never), context.Canceled)
		w.node().hold(exclusive)
		assert.ErrorIs(t, n.Do(w.context(), key, never, client.WithMaxWait(50*time.Millisecond)), client.ErrWaitTimeout)
		w.awaitTickets(key, 1, 0)
		n.proxy.Cut()
		assert.Error(t, n.Do(w.context(), "free", never))
		require.NoError(t, n.Close())
		assert.ErrorIs(t, n.Do(w.context(), "free", never), client.ErrClosed)
	})
}

func TestDoKeepsTheLockUntilItsCancelledFunctionReturns(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		n := w.node()
		caller, cancel := context.WithCancel(w.context())
		err := n.Do(caller, key, func(ctx context.Context) error {
			cancel()
			receive(w, "the end of the function's context", ctx.Done())
			n.await(4, hooks.Renew) // over a TTL
			w.node().busy(exclusive)
			return ctx.Err()
		}, short)
		assert.Equal(t, context.Canceled, err)
		n.answered() // Do waits for its release only for grace
		w.free()
	})
}

func TestGuardReportsALostLeaseAndMasksNoError(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		guarded := client.Guard(w.node().Client, func(error) string { return key }, func(ctx context.Context, result error) (int, error) {
			require.NoError(t, w.operator().ForceRelease(w.context(), key, "test"))
			receive(w, "the end of the function's context", ctx.Done())
			assert.ErrorIs(t, context.Cause(ctx), client.ErrLost)
			return 7, result
		}, short)
		value, err := guarded(w.context(), nil)
		assert.Equal(t, 7, value)
		assert.ErrorIs(t, err, client.ErrLost)
		_, err = guarded(w.context(), errWork)
		assert.ErrorIs(t, err, errWork)
		assert.ErrorIs(t, err, client.ErrLost)
	})
}

func TestDoReportsALossThatOnlyItsUnlockFinds(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		err := w.node().Do(w.context(), key, func(context.Context) error { return w.operator().ForceRelease(w.context(), key, "test") })
		assert.ErrorIs(t, err, client.ErrLost)
	})
}

func TestDoReturnsWhatItsFunctionDidWhenOnlyTheReleaseFails(t *testing.T) {
	every.on(single, cluster, sqlDB).run(t, func(t *testing.T, w *world) {
		n := w.faulty()
		for i, result := range []error{nil, errWork} {
			assert.Equal(t, result, n.hold(w.own).Do(w.context(), func(context.Context) error {
				n.proxy.Cut()
				return result
			}))
			assert.Error(t, n.await(i+1, hooks.Release)[i].Err)
			n.proxy.Restore()
			w.awaitFree() // long before the TTL
		}
	})
}

func TestCloseFailsWaitersAndKeepsHeldLocksUntilTheirUnlock(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		n, other := w.node(), w.node()
		l := n.hold(w.own)
		waiters := n.queueMany(3, w.rival)
		require.NoError(t, n.Close())
		for _, c := range waiters {
			assert.ErrorIs(t, c.result(), client.ErrClosed)
		}
		assert.ErrorIs(t, context.Cause(l.Context()), client.ErrClosed)
		w.awaitTickets(key, 1, 0)
		other.busy(w.rival)
		n.refused(client.ErrClosed, w.own.at("other"))
		assert.Error(t, l.Renew(w.context()))
		require.NoError(t, n.Close())

		next := other.queue(w.after(l, w.rival))
		w.unlockBriefly(w.context(), l)
		w.unlock(next.lease())
	})
}

func TestCloseStopsRenewal(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		n := w.node()
		l := n.hold(w.own, short)
		require.NoError(t, n.Close())
		renewals := n.sent(store.Renew)
		next := w.node().start(w.rival)
		next.lease()
		assert.True(t, next.at.After(l.Expiry()), "the lock was released under work that may still run")
		assert.Equal(t, renewals, n.sent(store.Renew))
	})
}

func TestCloseReturnsOnAStalledConnection(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		w.node().hold(w.rival)
		n := w.faulty()
		c := n.queue(w.own, short) // the server cannot tell that it has gone
		n.proxy.Stall()
		began := time.Now()
		require.NoError(t, n.Close())
		assert.Less(t, time.Since(began), 2*time.Second+promptly)
		assert.ErrorIs(t, c.result(), client.ErrClosed)
	})
}
