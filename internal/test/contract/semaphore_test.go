package contract

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
)

func TestPermitsAreCountedByWeight(t *testing.T) {
	stores.run(t, func(_ *testing.T, w *world) {
		a, b := w.node(), w.node()
		three := a.take(permits(3, 8))
		four := b.take(permits(4, 8))
		a.busy(permits(2, 8))
		one := a.take(permits(1, 8))
		five, two := b.queue(permits(5, 8)), a.queue(permits(2, 8))
		w.unlock(three, one)
		w.stillWaiting(five, two)
		w.unlock(four)
		w.live(five.lease(), two.lease())
		b.take(permits(1, 8))
		b.busy(permits(1, 8))
	})
}

func TestALargeRequestIsNotStarvedBySmallOnes(t *testing.T) {
	stores.run(t, func(_ *testing.T, w *world) {
		w.hammer(permits(1, 4), 2, w.node(), w.node())
		w.unlock(w.node().hold(permits(4, 4)))
	})
}

func TestSmallRequestsWaitBehindALargeOneUntilItLeaves(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		a, b := w.node(), w.node()
		a.hold(permits(1, 4))
		large := b.queue(permits(4, 4))
		small := a.queue(permits(1, 4))
		a.busy(permits(1, 4))
		large.cancel()
		require.ErrorIs(t, large.result(), context.Canceled)
		small.lease()
	})
}

func TestEveryPermitIsInUseWithLongHolds(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ weight, size, fit int }{{1, 4, 4}, {2, 6, 3}, {2, 5, 2}} {
		t.Run(fmt.Sprintf("%d of %d", c.weight, c.size), func(t *testing.T) {
			stores.run(t, func(t *testing.T, w *world) {
				n := w.node(wide)
				var calls []*call
				for range 2*c.fit + 1 {
					calls = append(calls, n.start(permits(c.weight, c.size)))
				}
				for done := 0; done < len(calls); done += c.fit {
					want := min(done+c.fit, len(calls))
					w.eventually("every permit is in use", func() bool { return count(calls, (*call).returned) >= want })
					w.stillWaiting()
					require.Equal(t, want, count(calls, (*call).returned))
					var holding []*client.Lease
					for _, call := range calls {
						if call.returned() && call.lease().Context().Err() == nil {
							holding = append(holding, call.got)
						}
					}
					w.unlock(holding...)
				}
				w.awaitFree()
			})
		})
	}
}

func TestASemaphoreIsResizedWithoutPassingAnyonesLimit(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		old, grown := w.node(), w.node()
		old.refused(client.ErrInvalid, permits(5, 4))
		job := old.take(permits(1, 4))
		first := grown.take(permits(3, 8))
		grown.busy(permits(1, 8))
		info := w.inspect(key)
		assert.Equal(t, []int{4, 4}, []int{info.PermitsInUse, info.Size})

		more := grown.queue(permits(5, 8))
		w.unlock(job)
		more.lease()
		info = w.inspect(key)
		assert.Equal(t, []int{8, 8}, []int{info.PermitsInUse, info.Size})

		shrunk := old.queue(permits(1, 4))
		w.unlock(first)
		w.stillWaiting(shrunk)
		w.serve(more.got, shrunk)
	})
}

func TestEachNestedAcquireTakesPermitsOfItsOwn(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		for _, n := range []*node{w.node(), w.node(client.WithReentry(7))} {
			first := n.hold(permits(1, 2))
			second := n.hold(permits(1, 2).under(first.Context()))
			assert.NotEqual(t, first.Fence(), second.Fence())
			n.busy(permits(1, 2).under(second.Context()))
			w.unlock(first, second)
		}
	})
}

func TestPermitsExcludeReadersAndWriters(t *testing.T) {
	stores.run(t, func(_ *testing.T, w *world) {
		n := w.node()
		l := n.hold(permits(1, 3))
		n.busy(read)
		n.busy(exclusive)
		w.serve(l, n.queue(read), n.queue(permits(1, 3)), n.queue(exclusive))
	})
}
