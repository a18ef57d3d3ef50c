package contract

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/store"
)

func contains(part string) func(string) bool {
	return func(s string) bool { return strings.Contains(s, part) }
}

// serve requires that calls get the lock one at a time and in order, after holder.
func (w *world) serve(holder *client.Lease, calls ...*call) {
	w.t.Helper()
	for i, c := range calls {
		w.unlock(holder)
		w.eventually("a call enters", func() bool { return slices.ContainsFunc(calls[i:], (*call).returned) })
		require.True(w.t, c.returned(), "call %d was overtaken", i)
		next := c.lease()
		require.Greater(w.t, next.Fence(), holder.Fence())
		require.Zero(w.t, count(calls[i+1:], (*call).returned), "calls that entered beside call %d", i)
		holder = next
	}
	w.unlock(holder)
}

// hammer keeps workers on each of nodes taking the lock, until the test ends.
func (w *world) hammer(f way, workers int, nodes ...*node) {
	ctx, stop := context.WithCancel(w.context())
	var wg sync.WaitGroup
	for i := range workers * len(nodes) {
		wg.Go(func() {
			for ctx.Err() == nil {
				if l, err := f(ctx, nodes[i%len(nodes)].Client, key, false); err == nil {
					time.Sleep(time.Duration(20+7*i) * time.Millisecond)
					assert.NoError(w.t, l.Unlock(w.context()))
				}
			}
		})
	}
	w.t.Cleanup(func() { stop(); wg.Wait() })
	for _, n := range nodes {
		n.await(1, hooks.Success)
	}
}

func TestWaitersAreServedInTheOrderTheyCame(t *testing.T) {
	t.Parallel()
	for name, window := range map[string]time.Duration{"strict": 0, "beyond the window": 10 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			every.run(t, func(_ *testing.T, w *world) {
				a, b := w.node(client.WithFairWindow(window)), w.node(client.WithFairWindow(window))
				holder := a.hold(w.rival)
				var calls []*call
				for i, n := range []*node{a, b, a, a, b, a} {
					calls = append(calls, n.queue(either(i%2 == 0, w.own, w.rival)))
					time.Sleep(2 * window)
				}
				if w.backend != sqlDB { // there a client keeps most of its waiters back
					w.tickets(key, 1, len(calls))
				}
				w.serve(holder, calls...)
			})
		})
	}
}

func TestNeitherATryNorTheLastHolderOvertakesAWaiter(t *testing.T) {
	every.run(t, func(_ *testing.T, w *world) {
		a, b := w.node(), w.node()
		holder := a.hold(w.own)
		next := b.queue(w.rival)
		time.Sleep(20 * time.Millisecond)
		a.busy(w.own) // not even a reader beside a reader
		w.unlock(holder)
		a.busy(w.own)
		again := a.queue(w.own)
		w.serve(next.lease(), again)
	})
}

func TestAWaiterKeepsItsPlaceThroughALongWait(t *testing.T) {
	every.run(t, func(_ *testing.T, w *world) {
		holder := w.node().hold(w.rival)
		// Neither its TTL nor its limits apply to the wait.
		first := w.node().queue(w.own, short, client.WithMaxRenewals(0))
		time.Sleep(store.WaitTTL + time.Second)
		w.serve(holder, first, w.node().queue(w.rival))
	})
}

func TestAWaiterKeepsItsPlaceAcrossNewConnections(t *testing.T) {
	every.run(t, func(_ *testing.T, w *world) {
		holder, n := w.node().hold(w.rival), w.faulty()
		first, second := n.queue(w.own), w.node().queue(w.rival)
		n.proxy.Cut()
		n.proxy.Restore()
		time.Sleep(store.WaitTTL + moment)
		w.serve(holder, first, second)
	})
}

func TestWaitersThatLeaveDoNotDisturbTheOrder(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		n := w.node(strict)
		holder := n.hold(w.rival)
		var calls []*call
		for _, f := range []way{w.own, w.own, w.own, w.rival, w.own} {
			calls = append(calls, n.queue(f))
		}
		for _, i := range []int{2, 0, 4} {
			calls[i].cancel()
			require.ErrorIs(t, calls[i].result(), context.Canceled)
		}
		w.serve(holder, calls[1], calls[3], n.queue(w.own))
	})
}

func TestGreedyProcessesDoNotStarveAnOccasionalCaller(t *testing.T) {
	every.run(t, func(_ *testing.T, w *world) {
		w.hammer(w.rival, 2, w.node(), w.node())
		n := w.node()
		for range 2 {
			w.unlock(n.hold(w.own))
		}
	})
}
