package contract

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/store"
)

func TestALeaseThatWasWaitedForHasItsTTLAndOutlastsAStall(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		holder, n := w.node().hold(w.rival), w.faulty(wide)
		calls := []*call{n.queue(w.own), n.queue(w.own)}
		n.subscribed()
		w.unlock(holder)
		for len(calls) > 0 {
			// Within the fair window they may enter in either order.
			w.eventually("one has entered", func() bool { return slices.ContainsFunc(calls, (*call).returned) })
			i := slices.IndexFunc(calls, (*call).returned)
			c := calls[i]
			calls = slices.Delete(calls, i, i+1)
			l := c.lease()
			assert.Greater(t, l.Expiry().Sub(c.at), longTTL*2/3)
			n.proxy.Stall()
			time.Sleep(store.WaitTTL + moment)
			n.proxy.Restore()
			require.NoError(t, l.Renew(w.context()))
			w.unlock(l)
		}
	})
}

func TestAStallOfTheServerFailsNoCallOnHotKeys(t *testing.T) {
	b, server := private(t)
	stores.on(b).run(t, func(t *testing.T, w *world) {
		ctx := w.context()
		working, stop := context.WithCancel(ctx)
		var workers sync.WaitGroup
		for range 2 {
			n := w.node(client.WithTTL(10 * time.Second))
			w.unlock(n.hold(exclusive))
			for _, name := range numbered("sku", 20) {
				workers.Go(func() {
					for working.Err() == nil {
						assert.NoError(t, n.Do(ctx, name, func(context.Context) error {
							time.Sleep(20 * time.Millisecond)
							return nil
						}))
					}
				})
			}
		}
		time.Sleep(moment)
		require.NoError(t, server.Pause())
		time.Sleep(2500 * time.Millisecond)
		require.NoError(t, server.Resume())
		time.Sleep(moment)
		stop()
		workers.Wait()
	})
}

func TestALeaseIsLostWithOneThatItWasTakenUnderButOutlivesItsUnlock(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		n, other := w.node(), w.node()
		outer := n.hold(only("outer"), short)
		middle := n.hold(only("middle").under(outer.Context()))
		inner := other.hold(w.own.under(middle.Context()))
		w.unlock(middle)
		w.live(inner)

		require.NoError(t, w.operator().ForceRelease(w.context(), "outer", "test"))
		cause := w.ended(inner)
		assert.ErrorIs(t, cause, client.ErrLost)
		assert.ErrorContains(t, cause, `"outer"`)
		w.tickets(key, 1, 0) // its work may still be running
		other.briefly(func() { assert.ErrorIs(t, inner.Unlock(w.context()), client.ErrLost) })
		w.free()
	})
}

func TestTheFenceOfSeveralNamesFallsBetweenThoseOfEveryConflictingLease(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		other := w.node()
		first := other.hold(only("b"))
		earlier := other.queue(only("b"))
		n := w.node(wide)
		both := n.queue(all("a", "b"))
		w.awaitTickets("a", 1, 0)
		w.serve(first, earlier)
		l := both.lease()
		assert.Greater(t, l.Fence(), earlier.got.Fence())
		w.unlock(l)
		for _, name := range []string{"a", "b"} {
			assert.Greater(t, other.hold(only(name)).Fence(), l.Fence())
		}
	})
}

func TestAWaitLimitSaysWhetherTheServerHasAnswered(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		const silent = "the server has not answered"
		holder, n := w.node().hold(w.rival), w.faulty()
		assert.NotContains(t, n.refused(client.ErrWaitTimeout, w.own, client.WithMaxWait(promptly)), silent)
		w.unlock(holder)
		w.awaitFree()
		n.proxy.Stall()
		assert.Contains(t, n.refused(client.ErrWaitTimeout, w.own, client.WithMaxWait(moment)), silent)
		n.proxy.Restore()
		w.awaitFree()
	})
}

func TestASlowLinkStillLocksAndPassesTurns(t *testing.T) {
	turns.on(single, polling).run(t, func(_ *testing.T, w *world) {
		n := w.faulty(client.WithTTL(10 * time.Second))
		n.proxy.SetDelay(800 * time.Millisecond)
		holder, calls := n.share(2)
		w.serve(holder, calls...)
		n.proxy.SetDelay(0)
	})
}

func TestACycleAcrossClientsEndsWithOneDeadlockError(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		a, b := w.node(), w.node()
		x, y := a.hold(w.own.at("x")), b.hold(w.own.at("y"))
		first, second := a.queue(w.rival.at("y").under(x.Context())), b.queue(w.rival.at("x").under(y.Context()))
		w.eventually("one call fails", func() bool { return first.returned() || second.returned() })
		failed, held, other := first, x, second
		if second.returned() {
			failed, held, other = second, y, first
		}
		assert.ErrorIs(t, failed.err, client.ErrDeadlock)
		assert.ErrorContains(t, failed.err, `"x"`)
		assert.ErrorContains(t, failed.err, `"y"`)
		w.stillWaiting(other)
		w.unlock(held)
		other.lease()
	})
}

func TestALingeringLockIsReusedAndThenRecalled(t *testing.T) {
	every.on(pushing...).run(t, func(t *testing.T, w *world) {
		n := w.node(client.WithLinger(longTTL))
		var last *client.Lease
		w.eventually("a caller enters from memory", func() bool {
			before := n.sent(store.Acquire, store.Try)
			last = n.hold(w.own)
			w.unlock(last)
			return n.sent(store.Acquire, store.Try) == before
		})
		w.eventually("it shows as idle", func() bool { return w.holder(key).Idle })
		assert.Greater(t, w.node().hold(w.rival).Fence(), last.Fence())
	})
}
