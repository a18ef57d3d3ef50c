package contract

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
)

func TestAHolderKeepsRivalsOutUntilItUnlocks(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		a, b := w.node(), w.node()
		first := a.hold(w.own)
		b.busy(w.rival)
		next := b.queue(w.after(first, w.rival))
		w.live(first)
		w.unlock(first)
		assert.ErrorIs(t, w.ended(first), client.ErrNotHeld)
		second := next.lease()

		a.busy(w.own)
		last := a.queue(w.after(second, w.own))
		w.unlock(second)
		w.unlock(last.lease())
		w.free()
	})
}

func TestGoroutinesOfOneClientExcludeEachOther(t *testing.T) {
	every.run(t, func(_ *testing.T, w *world) {
		n := w.node(client.WithReentry(5))
		first := n.hold(w.own)
		n.busy(w.rival)
		next := n.queue(w.after(first, w.rival))
		w.stillWaiting(next)
		w.unlock(first)
		next.lease()
	})
}

func TestContendedCounterIsExactAndNobodyWaitsManyPasses(t *testing.T) {
	test := func(t *testing.T, w *world, workers, rounds int) {
		var nodes []*node
		for range 8 {
			nodes = append(nodes, w.node())
		}
		// A read and a later write lose an update if two workers overlap.
		var stock, fence atomic.Int64
		stock.Store(int64(workers * rounds))
		passedBy := make([]int64, workers*rounds)
		ctx := w.context()
		var wg sync.WaitGroup
		for i := range workers {
			wg.Go(func() {
				for round := range rounds {
					before := stock.Load()
					l, err := w.own(ctx, nodes[i%len(nodes)].Client, key, false)
					if !assert.NoError(t, err) {
						return
					}
					left := stock.Load()
					assert.Less(t, fence.Swap(l.Fence()), l.Fence())
					passedBy[i*rounds+round] = before - left
					stock.Store(left - 1)
					assert.NoError(t, l.Unlock(ctx))
				}
			})
		}
		wg.Wait()
		assert.Zero(t, stock.Load())
		// Not the very worst: a worker may be descheduled before it has asked.
		slices.Sort(passedBy)
		assert.LessOrEqual(t, passedBy[len(passedBy)*95/100], int64(3*workers))
		w.free()
	}
	t.Run("500 workers", func(t *testing.T) {
		stores.on(single).runAlone(t, func(t *testing.T, w *world) { test(t, w, 500, 20) })
	})
	t.Run("24 workers", func(t *testing.T) {
		every.of(excluding...).run(t, func(t *testing.T, w *world) { test(t, w, 24, 2) })
	})
}

func TestContextEndsBeforeARivalEntersWhateverTheNetworkDoes(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*node){
		"cut":        func(n *node) { n.proxy.Cut() },
		"black hole": func(n *node) { n.proxy.Blackhole(); n.proxy.Stall() },
		// Renewals reach the server, but the holder does not learn that in time.
		"late replies": func(n *node) { n.proxy.SetDelay(shortTTL) },
	} {
		t.Run(name, func(t *testing.T) {
			every.run(t, func(t *testing.T, w *world) {
				a, b := w.faulty(), w.node()
				holder := a.hold(w.own, short)
				next := b.queue(w.after(holder, w.rival))
				fault(a)
				assert.ErrorIs(t, w.ended(holder), client.ErrLost)
				rival := next.lease()
				assert.True(t, holder.Expiry().Before(next.at))
				assert.Len(t, a.await(1, hooks.Lost), 1)

				a.proxy.SetDelay(0)
				a.proxy.Restore()
				err := holder.Unlock(w.context())
				assert.ErrorIs(t, err, client.ErrNotHeld)
				assert.ErrorIs(t, err, client.ErrLost)
				assert.ErrorIs(t, holder.Renew(w.context()), client.ErrNotHeld)
				require.NoError(t, rival.Renew(w.context()), "the old holder touched its successor's lock")
			})
		})
	}
}

func TestLeaseContextHasTheCallersValuesButNotItsDeadline(t *testing.T) {
	type tag struct{}
	every.run(t, func(t *testing.T, w *world) {
		ctx, cancel := context.WithCancel(context.WithValue(w.context(), tag{}, "request 7"))
		l := w.node().hold(w.own.under(ctx), client.WithMaxWait(patience))
		cancel()
		assert.Equal(t, "request 7", l.Context().Value(tag{}))
		_, hasDeadline := l.Context().Deadline()
		assert.False(t, hasDeadline)
		inner, ok := client.FromContext(l.Context())
		assert.True(t, ok)
		assert.Same(t, l, inner)
		w.live(l)
		w.tickets(key, 1, 0)
	})
}

func TestALosersTTLLeavesTheHoldersAlone(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		holder := w.node().hold(w.own)
		loser := w.node()
		for _, ttl := range []time.Duration{time.Second, time.Hour} {
			loser.busy(w.rival, client.WithTTL(ttl))
			waiter := loser.queue(w.rival, client.WithTTL(ttl))
			waiter.cancel()
			require.ErrorIs(t, waiter.result(), context.Canceled)
			left := w.holder(key).TimeLeft
			assert.Greater(t, left, longTTL/2)
			assert.LessOrEqual(t, left, longTTL+time.Second)
		}
		w.live(holder)
	})
}

func TestFencesRiseAcrossClientsAndUnusedSpells(t *testing.T) {
	every.run(t, func(_ *testing.T, w *world) {
		nodes := []*node{w.node(), w.node()}
		last := nodes[0].hold(w.own)
		for i := range 8 {
			w.unlock(last)
			w.free()
			last = nodes[i/2%2].take(w.after(last, either(i%2 == 0, w.rival, w.own)))
		}
	})
}

func TestFencesRiseAcrossExpiry(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		first := w.node().hold(w.own, short, client.WithMaxRenewals(0))
		w.awaitFree()
		second := w.node().take(w.after(first, w.rival))
		assert.ErrorIs(t, first.Unlock(w.context()), client.ErrNotHeld)
		assert.NoError(t, second.Renew(w.context()))
	})
}

func TestFencesRiseWhenTheMarkIsLostOrTheClockStepsBack(t *testing.T) {
	every.on(mini, single, cluster).run(t, func(t *testing.T, w *world) {
		w.spoiled = true
		n, ctx := w.node(), w.context()
		first := n.hold(w.own)
		w.unlock(first)
		var marks []string
		for _, rdb := range w.server.nodes {
			marks = append(marks, rdb.Keys(ctx, w.prefix+"*}fence").Val()...)
		}
		require.NotEmpty(t, marks)

		for _, mark := range marks {
			require.NoError(t, w.server.rdb.Del(ctx, mark).Err())
		}
		w.unlock(n.hold(w.after(first, w.rival)))

		// A mark an hour ahead is what a clock that stepped back an hour finds.
		ahead := time.Now().Add(time.Hour).UnixMicro()
		for _, mark := range marks {
			require.NoError(t, w.server.rdb.Set(ctx, mark, ahead, 0).Err())
		}
		third := n.hold(w.own)
		assert.Greater(t, third.Fence(), ahead<<10)
		w.unlock(third)
		n.hold(w.after(third, w.rival))
	})
}

func TestUnusedNamesLeaveNoKeyOrSubscriptionOnALiveClient(t *testing.T) {
	every.run(t, func(_ *testing.T, w *world) {
		a, b := w.node(), w.node()
		for _, name := range client.Names("order", 1, 2, 3) {
			holder := a.hold(w.rival.at(name))
			next := b.queue(w.own.at(name))
			w.unlock(holder)
			w.unlock(next.lease())
		}
		w.eventually("nothing is left of the names", func() bool {
			return !slices.ContainsFunc(w.leftovers(), contains("order"))
		}, func() any { return w.leftovers() })
	})
}
