package contract

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/store"
)

var turns = every.of(takingTurns...)

// share queues callers on one ticket behind a holder, in order.
func (n *node) share(callers int, opts ...client.LockOption) (holder *client.Lease, calls []*call) {
	n.w.t.Helper()
	holder = n.w.node().hold(n.w.rival)
	for range callers {
		calls = append(calls, n.queue(n.w.own, append(opts, wide)...))
	}
	n.w.tickets(key, 1, 1)
	return holder, calls
}

func TestCallersShareOneTicketAndEachHasItsOwnFenceAndEvents(t *testing.T) {
	turns.run(t, func(t *testing.T, w *world) {
		n := w.node()
		holder, calls := n.share(8)
		w.serve(holder, calls...)
		w.free()
		assert.Equal(t, 1, n.sent(store.Acquire))
		assert.Equal(t, 1, n.sent(store.Release))
		n.await(len(calls), hooks.Release)
		for _, c := range calls {
			assert.Equal(t, []hooks.Kind{hooks.Success, hooks.Release}, n.story(c.got.Fence()))
		}
		w.node().take(w.after(calls[len(calls)-1].got, w.rival))
	})
}

func TestMoreCallersThanATicketHasFencesForStillGetRisingOnes(t *testing.T) {
	stores.on(single).runAlone(t, func(t *testing.T, w *world) {
		holder, n := w.node().hold(exclusive), w.node(wide)
		var last int64 // guarded by the lock, which the race detector sees in one client
		calls := n.queueMany(1100, func(ctx context.Context, c *client.Client, name string, _ bool, _ ...client.LockOption) (*client.Lease, error) {
			l, err := c.Lock(ctx, name)
			if err != nil {
				return nil, err
			}
			assert.Greater(t, l.Fence(), last)
			last = l.Fence()
			return l, l.Unlock(ctx)
		})
		w.tickets(key, 1, 2)
		w.unlock(holder)
		for _, c := range calls {
			c.lease()
		}
	})
}

func TestEachCallersLimitsCountFromItsOwnStart(t *testing.T) {
	turns.run(t, func(t *testing.T, w *world) {
		n := w.node()
		holder, calls := n.share(2, short, client.WithMaxRenewals(3))
		w.unlock(holder)
		first := calls[0].lease()
		n.await(2, hooks.Renew)
		w.unlock(first)
		second := calls[1].lease()
		assert.ErrorIs(t, w.ended(second), client.ErrRenewLimit)
		n.await(1, hooks.Lost)
		assert.Equal(t, []hooks.Kind{hooks.Success, hooks.Renew, hooks.Renew, hooks.Renew, hooks.RenewExpired, hooks.Lost}, n.story(second.Fence()))
	})
}

func TestAHungCallerStrandsNobody(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]client.LockOption{"renewals": client.WithMaxRenewals(1), "hold": client.WithMaxHold(3 * time.Second)} {
		t.Run(name, func(t *testing.T) {
			turns.run(t, func(t *testing.T, w *world) {
				n := w.node()
				ttl := either(name == "hold", 2*shortTTL, shortTTL) // the ticket outlasts the hold
				holder, calls := n.share(3, client.WithTTL(ttl), limit)
				w.unlock(holder)
				hung := calls[0].lease()
				second := calls[1].lease()
				assert.ErrorIs(t, context.Cause(hung.Context()), client.ErrRenewLimit)
				assert.True(t, hung.Expiry().Before(calls[1].at))
				assert.Greater(t, second.Fence(), hung.Fence())
				assert.ErrorIs(t, hung.Unlock(w.context()), client.ErrNotHeld)
				w.serve(second, calls[2])
				w.awaitFree()
			})
		})
	}
}

func TestAGrantedTicketTakesAsManyWritersAgainAndNobodyElse(t *testing.T) {
	turns.run(t, func(_ *testing.T, w *world) {
		n := w.node()
		holder, calls := n.share(2)
		w.unlock(holder)
		first := calls[0].lease()
		other := w.node().queue(w.rival)
		order := calls[1:]
		if w.primitive != permit {
			order = append(order, n.queue(w.own, wide), n.queue(w.own, wide))
		}
		late := n.queue(w.own, wide)
		w.tickets(key, 1, 2)
		w.serve(first, append(order, other, late)...)
	})
}

func TestATicketIsKeptWhileItHasACallerAndNoLonger(t *testing.T) {
	turns.run(t, func(t *testing.T, w *world) {
		n := w.node()
		holder, calls := n.share(3)
		other := w.node().queue(w.rival)
		calls[0].cancel() // the one that made the ticket
		require.ErrorIs(t, calls[0].result(), context.Canceled)
		w.unlock(holder)
		l := calls[1].lease()
		calls[2].cancel()
		require.ErrorIs(t, calls[2].result(), context.Canceled)
		w.serve(l, other)
		w.free()
	})
}

func TestACallerIsNotSeatedOnATicketThatTheServerHasNotConfirmedLately(t *testing.T) {
	turns.run(t, func(t *testing.T, w *world) {
		n := w.faulty()
		holder, calls := n.share(2)
		w.unlock(holder)
		first := calls[0].lease()
		require.NoError(t, first.Renew(w.context()))
		n.proxy.Stall()
		require.NoError(t, w.operator().ForceRelease(w.context(), key, "test"))
		rival := w.node().hold(w.rival)
		time.Sleep(time.Second + moment)
		w.unlock(first)
		w.stillWaiting(calls[1])
		n.proxy.Restore()
		w.awaitTickets(key, 1, 1)
		w.serve(rival, calls[1])
	})
}

func TestAForcedReleaseIsAimedAtOneTurnAndTheRestKeepTheirPlaces(t *testing.T) {
	turns.run(t, func(t *testing.T, w *world) {
		n := w.node()
		holder, calls := n.share(3, short)
		other := w.node().queue(w.rival)
		w.unlock(holder)
		first := calls[0].lease()
		w.unlock(first)
		second := calls[1].lease()
		assert.ErrorIs(t, w.operator().ForceReleaseIf(w.context(), key, first.Fence(), "test"), client.ErrNotHeld)
		require.NoError(t, second.Renew(w.context()))

		require.NoError(t, w.operator().ForceReleaseIf(w.context(), key, second.Fence(), "test"))
		assert.ErrorIs(t, w.ended(second), client.ErrLost)
		// The rival may have been let in before the next caller had queued again.
		w.eventually("one of them enters", func() bool { return other.returned() || calls[2].returned() })
		last := w.node().queue(w.rival)
		if other.returned() {
			w.eventually("the next caller has queued again", func() bool { return w.has(key, 1, 2) })
			w.serve(other.lease(), calls[2], last)
		} else {
			w.serve(calls[2].lease(), other, last)
		}
	})
}

func TestNoTurnStartsOnceARivalMayHaveEntered(t *testing.T) {
	turns.on(polling, sqlDB).run(t, func(t *testing.T, w *world) {
		n := w.node()
		holder, calls := n.share(5)
		next, last := w.node().queue(w.rival), w.node().queue(w.rival)
		w.unlock(holder)
		first := calls[0].lease()
		n.gate.Lock() // or it might learn of the release before the rival enters
		err := w.operator().ForceRelease(w.context(), key, "test")
		w.eventually("the rival enters", next.returned)
		n.gate.Unlock()
		require.NoError(t, err)
		rival := next.lease()

		assert.ErrorIs(t, first.Do(w.context(), func(context.Context) error { return nil }), client.ErrLost)
		w.awaitTickets(key, 1, 2)
		w.stillWaiting(calls[1:]...)
		w.serve(rival, append(calls[1:], last)...)
	})
}

func TestCallsThatDifferOrMustRideAloneGetTicketsOfTheirOwn(t *testing.T) {
	stores.on(single, polling).run(t, func(_ *testing.T, w *world) {
		w.node().hold(exclusive)
		n, tickets := w.node(wide), 0
		expect := func(more int, f way, opts ...client.LockOption) {
			w.t.Helper()
			n.queueMany(2, f, opts...)
			tickets += more
			w.tickets(key, 1, tickets)
		}
		expect(1, exclusive)
		expect(1, exclusive, client.WithTTL(time.Hour))
		expect(1, exclusive, client.WithContent("other"))
		expect(1, read)
		expect(2, exclusive, strict)
		expect(2, exclusive, client.WithOwner("job1"))
		expect(2, exclusive, client.WithMinHold(time.Second))
	})
}

func TestReadersOnATicketEnterTogetherAndExpireAlone(t *testing.T) {
	stores.of(reader).run(t, func(t *testing.T, w *world) {
		n := w.node()
		holder, calls := n.share(3)
		limited := n.queue(read, wide, client.WithMaxHold(shortTTL))
		next := w.node().queue(write)
		w.unlock(holder)
		a, b, c := calls[0].lease(), calls[1].lease(), calls[2].lease()
		assert.ErrorIs(t, w.ended(limited.lease()), client.ErrRenewLimit)
		w.unlock(a, c)
		w.stillWaiting(next)
		w.live(b)
		w.serve(b, next)
		assert.Greater(t, next.got.Fence(), limited.got.Fence())
	})
}
