package contract

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/engine"
)

// only is the mutex on name.
func only(name string) way { return way(exclusive).at(name) }

func TestSeveralNamesHaveOneLeaseAndAFenceEach(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		n := w.node()
		earlier := n.hold(only("order:2"))
		w.unlock(earlier)
		names := client.Names("order", 3, 1, 2, 1)
		l := n.hold(all(names...))
		assert.Equal(t, []string{"order:3", "order:1", "order:2", "order:1"}, names, "the caller's slice was changed")
		for id := 1; id <= 3; id++ {
			name := client.Name("order", id)
			n.busy(only(name))
			w.tickets(name, 1, 0)
			assert.Equal(t, w.holder(name).Fence, l.FenceOf(name))
		}
		assert.Greater(t, l.FenceOf("order:2"), earlier.Fence())
		assert.Equal(t, max(l.FenceOf("order:1"), l.FenceOf("order:2"), l.FenceOf("order:3")), l.Fence())
		assert.Zero(t, l.FenceOf("order:4"))
		w.unlock(l)
		assert.Empty(t, w.list(nil))
		assert.Equal(t, []string{"order:1", "order:2", "order:3"}, n.await(2, hooks.Release)[1].Names)
	})
}

func TestSeveralNamesAreTakenAllOrNone(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		w.node().hold(only("b"))
		n := w.node()
		var err error
		n.briefly(func() { _, err = n.try(all("a", "b", "c")) })
		require.ErrorIs(t, err, client.ErrBusy)
		assert.ErrorContains(t, err, `"b"`)
		assert.Equal(t, []string{"b"}, w.list(nil))

		n.refused(client.ErrWaitTimeout, all("a", "b", "c"), client.WithMaxWait(moment))
		w.awaitTickets("a", 0, 0)
		w.awaitTickets("b", 1, 0)
		w.awaitTickets("c", 0, 0)
	})
}

func TestAWaitForSeveralNamesHoldsOnlyThoseThatSortEarlier(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		other := w.node()
		b := other.hold(only("b"))
		// Its limit must not run while it waits.
		next := w.node().queue(all("c", "b", "a"), short, client.WithMaxRenewals(0))
		time.Sleep(shortTTL + moment)
		w.tickets("a", 1, 0)
		w.tickets("b", 1, 1)
		c := other.take(only("c"))
		w.unlock(b)
		w.awaitTickets("c", 1, 1)
		w.unlock(c)
		l := next.lease()
		assert.Greater(t, l.FenceOf("c"), c.Fence())
		w.unlock(l)
	})
}

func TestOppositeOrdersOfNamesDoNotDeadlock(t *testing.T) {
	stores.runAlone(t, func(t *testing.T, w *world) {
		rounds := either(w.backend == cluster, 500, either(w.backend.slow, 20, 100))
		var inside atomic.Int32
		var wg sync.WaitGroup
		ctx := w.context()
		for _, names := range [][]string{{"a", "b"}, {"b", "a"}} {
			n := w.node()
			wg.Go(func() {
				for range rounds {
					l, err := n.LockAll(ctx, names)
					if !assert.NoError(t, err) {
						return
					}
					assert.Equal(t, int32(1), inside.Add(1))
					time.Sleep(100 * time.Microsecond)
					inside.Add(-1)
					assert.NoError(t, l.Unlock(ctx))
				}
			})
		}
		wg.Wait()
		if w.backend == cluster {
			w.node().hold(all("a", "b"))
			slots := map[int64]bool{}
			for _, key := range w.leftovers() {
				if contains("}:")(key) {
					slots[w.server.rdb.ClusterKeySlot(ctx, key).Val()] = true
				}
			}
			assert.Len(t, slots, 2, "the test needs names in different slots")
		}
	})
}

func TestSingleKeyCallersDoNotStarveACallForSeveral(t *testing.T) {
	stores.run(t, func(_ *testing.T, w *world) {
		for _, name := range []string{"a", "b", "c"} {
			w.hammer(only(name), 2, w.node())
		}
		w.unlock(w.node().hold(all("a", "b", "c")))
	})
}

func TestAFailedCallForSeveralLeavesEarlierHoldsAlone(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		n := w.node(client.WithReentry(2))
		earlier := n.hold(only("a"))
		w.node().hold(only("c"))
		n.briefly(func() { n.busy(all("a", "b", "c")) })
		n.briefly(func() { n.busy(all("a", "b", "c").under(earlier.Context())) })
		w.tickets("b", 0, 0)
		require.NoError(t, earlier.Renew(w.context()))

		inner := n.hold(all("a", "b").under(earlier.Context()))
		assert.Equal(t, earlier.Fence(), inner.FenceOf("a"))
		w.unlock(inner)
		assert.ElementsMatch(t, []string{"a", "c"}, w.list(nil))
	})
}

func TestTheLossOfOneNameIsTheLossOfTheLease(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		n := w.node()
		l := n.hold(all("a", "b", "c"), client.WithTTL(2*shortTTL))
		require.NoError(t, w.operator().ForceRelease(w.context(), "b", "test"))
		cause := w.ended(l)
		assert.ErrorIs(t, cause, client.ErrLost)
		assert.ErrorContains(t, cause, `"b"`)
		w.tickets("a", 1, 0) // its work may still be running
		n.briefly(func() { assert.ErrorIs(t, l.Unlock(w.context()), client.ErrLost) })
		assert.Empty(t, w.list(nil))
		n.await(1, hooks.Lost)
		assert.Len(t, n.saw(hooks.Lost, hooks.Release), 1)
	})
}

func TestTheOtherNamesOfALostLeaseRunOut(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		w.node().hold(all("a", "b"), short)
		require.NoError(t, w.operator().ForceRelease(w.context(), "b", "test"))
		w.awaitTickets("a", 0, 0)
	})
}

func TestANameLostDuringTheWaitIsTakenAgain(t *testing.T) {
	stores.run(t, func(_ *testing.T, w *world) {
		other := w.node()
		b := other.hold(only("b"))
		next := w.node().queue(all("a", "b"), short)
		w.awaitTickets("a", 1, 0)
		a := other.hold(claiming(engine.Claim{Name: "a", Force: true}))
		w.awaitTickets("a", 1, 1)
		w.unlock(b)
		w.stillWaiting(next)
		w.serve(a, next)
	})
}

func TestEachClaimIsTakenInItsOwnWay(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		n, other := w.node(), w.node()
		n.hold(claiming(
			engine.Claim{Name: "x", Content: "mine"},
			engine.Claim{Name: "r", Mode: engine.Read},
			engine.Claim{Name: "p", Mode: engine.Permits, Permits: 2, Size: 3},
		), client.WithContent("default"))
		other.busy(only("x"))
		other.take(way(read).at("r"))
		other.busy(permits(2, 3).at("p"))
		other.take(permits(1, 3).at("p"))
		assert.Equal(t, "mine", w.holder("x").Content)

		other.briefly(func() {
			other.refused(client.ErrBusy, claiming(engine.Claim{Name: "free"}, engine.Claim{Name: "x", NoWait: true}))
		})
		w.tickets("free", 0, 0)
	})
}

func TestAVacantClaimKeepsANameUnheldAndNeverWaits(t *testing.T) {
	stores.run(t, func(_ *testing.T, w *world) {
		a, b, vacant := w.node(), w.node(), claiming(engine.Claim{Name: key, Mode: engine.Vacant})
		holder := a.hold(read)
		b.refused(client.ErrBusy, vacant)
		w.unlock(holder)
		first, second := a.hold(vacant), b.hold(vacant)
		b.busy(read)
		next := b.queue(exclusive)
		w.unlock(first)
		w.stillWaiting(next)
		w.serve(second, next)
	})
}

func TestAForcedClaimTakesTheLockAheadOfItsWaiters(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		holder := w.node().hold(w.own, short)
		next := w.node().queue(w.rival)
		forced := w.node().hold(claiming(engine.Claim{Name: key, Force: true}))
		assert.Greater(t, forced.Fence(), holder.Fence())
		assert.ErrorIs(t, w.ended(holder), client.ErrLost)
		w.stillWaiting(next)
		w.serve(forced, next)
	})
}

func TestNothingIsForcedUnlessEveryOtherClaimSucceeds(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		holder := w.node().hold(all("a", "z"))
		w.node().refused(client.ErrBusy, claiming(engine.Claim{Name: "a", Force: true}, engine.Claim{Name: "z", NoWait: true}))
		assert.NoError(t, holder.Renew(w.context()))
	})
}

func TestAClaimIsKeptOnlyAfterKeep(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		claims := []engine.Claim{{Name: key, Keep: period}, {Name: "plain"}}
		n, timed := w.node(), claiming(claims...)
		w.unlock(n.hold(timed))
		w.free()

		l := n.hold(timed)
		kept := time.Now()
		(*engine.Lease)(l).Keep(claims)
		w.unlock(l)
		assert.ErrorIs(t, l.Context().Err(), context.Canceled)
		w.tickets("plain", 0, 0)
		assert.True(t, w.holder(key).Kept)
		n.hold(exclusive)
		assert.WithinRange(t, time.Now(), kept.Add(period-5*time.Millisecond), kept.Add(period+promptly))
	})
}
