package contract

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/faultproxy"
	"github.com/batonlock/baton/store"
)

// request matches the first attempt of a script call with one of the given
// operations, or any write to a lock's row.
func (w *world) request(ops ...string) faultproxy.Match {
	var matches []faultproxy.Match
	for _, op := range ops {
		matches = append(matches, faultproxy.Contains("evalsha", "\r\n"+op+"\r\n"))
	}
	if w.backend == sqlDB {
		matches = []faultproxy.Match{faultproxy.Contains("INTO baton_locks"), faultproxy.Contains("UPDATE ", "baton_locks", " SET ")}
	}
	return func(request []byte) bool {
		return count(matches, func(m faultproxy.Match) bool { return m(request) }) > 0
	}
}

func (w *world) acquiring() faultproxy.Match { return w.request("acquire", "try") }
func (w *world) releasing() faultproxy.Match { return w.request("release", "disown") }

// losingReply runs f, and requires that the reply to a matching request was lost.
func (n *node) losingReply(m faultproxy.Match, f func()) {
	n.w.t.Helper()
	trap := n.proxy.LoseReply(m)
	f()
	receive(n.w, "the lost reply", trap.Sprung())
}

func TestAResentAcquireHoldsOnceAndAResentUnlockIsNoError(t *testing.T) {
	every.run(t, func(_ *testing.T, w *world) {
		n := w.faulty()
		for _, acquire := range []func(way, ...client.LockOption) *client.Lease{n.hold, n.take} {
			var l *client.Lease
			n.losingReply(w.acquiring(), func() { l = acquire(w.own) })
			w.tickets(key, 1, 0)
			n.losingReply(w.releasing(), func() { w.unlock(l) })
			w.free()
		}
	})
}

func TestAResentAcquireQueuesOnceAndAResentUnlockSparesTheSuccessor(t *testing.T) {
	every.of(oneName...).run(t, func(t *testing.T, w *world) {
		a, b := w.faulty(), w.faulty()
		holder := a.hold(w.rival)
		var next *call
		b.losingReply(w.acquiring(), func() { next = b.queue(w.own) })
		w.tickets(key, 1, 1)
		a.losingReply(w.releasing(), func() { w.unlock(holder) })
		require.NoError(t, next.lease().Renew(w.context()))
		w.tickets(key, 1, 0)
	})
}

func TestResentCallsCountPermitsOnce(t *testing.T) {
	stores.run(t, func(_ *testing.T, w *world) {
		n, other := w.faulty(), w.node()
		other.hold(permits(1, 4))
		var l *client.Lease
		n.losingReply(w.acquiring(), func() { l = n.hold(permits(2, 4)) })
		other.take(permits(1, 4))
		other.busy(permits(1, 4))
		n.losingReply(w.releasing(), func() { w.unlock(l) })
		other.busy(permits(3, 4))
		other.take(permits(2, 4))
	})
}

func TestResentCallsCountAReentryOnce(t *testing.T) {
	every.run(t, func(_ *testing.T, w *world) {
		owner := []client.LockOption{client.WithOwner("job1"), client.WithReentry(2)}
		outer, n := w.node().hold(w.own, owner...), w.faulty()
		var inner *client.Lease
		n.losingReply(w.acquiring(), func() { inner = n.hold(w.own, owner...) })
		n.losingReply(w.releasing(), func() { w.unlock(inner) })
		w.tickets(key, 1, 0)
		w.unlock(outer)
		w.free()
	})
}

func TestACancelledAcquireWhoseReplyIsLostLeavesTheLockFree(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		n := w.faulty()
		trap := n.proxy.LoseReplySilently(w.acquiring())
		c := n.start(w.own)
		receive(w, "the lost reply", trap.Sprung())
		cancelled := time.Now()
		c.cancel()
		require.ErrorIs(t, c.result(), context.Canceled)
		assert.Less(t, c.at.Sub(cancelled), promptly)
		w.awaitFree()

		// The request may be sent again, and must then be taken back again.
		n.answered()
		w.awaitFree()
	})
}

func TestAnAcquireReturnsPromptlyOnAStalledConnection(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		n := w.faulty()
		n.proxy.Stall()
		began := time.Now()
		ctx, cancel := context.WithTimeout(w.context(), moment)
		defer cancel()
		n.refused(context.DeadlineExceeded, w.own.under(ctx))
		assert.WithinRange(t, time.Now(), began.Add(moment), began.Add(moment+promptly))

		began = time.Now()
		n.refused(client.ErrWaitTimeout, w.own.under(context.Background()), client.WithMaxWait(moment))
		assert.WithinRange(t, time.Now(), began.Add(moment), began.Add(moment+promptly))

		// The server now gets the requests, which the client must take back.
		n.proxy.Restore()
		n.answered()
		w.awaitFree()
	})
}

func TestAnAcquireThatReachesTheServerLateIsNeverRenewed(t *testing.T) {
	every.of(oneName...).run(t, func(t *testing.T, w *world) {
		n := w.faulty()
		trap := n.proxy.HoldRequest(w.acquiring())
		c := n.start(w.own, short)
		receive(w, "the request", trap.Sprung())
		c.cancel()
		require.ErrorIs(t, c.result(), context.Canceled)
		// With its connection gone, the client never learns what became of the request.
		n.proxy.Cut()
		n.proxy.Restore()
		time.Sleep(moment)
		trap.Release()
		time.Sleep(moment)
		w.awaitFree()
		assert.Zero(t, n.sent(store.Renew))
	})
}

func TestAWaiterThatGivesUpLeavesTheQueue(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		holder, n := w.node().hold(w.rival), w.node()
		c := n.queue(w.own)
		c.cancel()
		require.ErrorIs(t, c.result(), context.Canceled)
		n.refused(client.ErrWaitTimeout, w.own, client.WithMaxWait(100*time.Millisecond))
		// Sooner than a ticket that was only abandoned would expire.
		left := time.Now()
		w.awaitTickets(key, 1, 0)
		assert.Less(t, time.Since(left), store.WaitTTL*3/4)
		w.unlock(holder)
		w.awaitFree() // the last call's request may have been slower than its limit
	})
}

func TestACancelThatRacesWithItsGrantHoldsNothing(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		a, b := w.node(), w.node()
		for i := range 15 {
			holder := a.hold(w.rival) // waits for ever if a ghost is renewed
			c := b.queue(w.own)
			time.AfterFunc(time.Duration(i*i)*20*time.Microsecond, c.cancel)
			w.unlock(holder)
			if err := c.result(); err == nil {
				w.unlock(c.got)
			} else {
				require.ErrorIs(t, err, context.Canceled)
			}
		}
		w.awaitFree()
	})
}

func TestAnEndedContextAcquiresNothing(t *testing.T) {
	every.on(mini).run(t, func(t *testing.T, w *world) {
		n := w.node()
		ctx, cancel := context.WithCancel(w.context())
		cancel()
		n.refused(context.Canceled, w.own.under(ctx))
		assert.Zero(t, n.requests())
	})
}

func TestUnlockWorksWithACancelledContextAndOnlyOnce(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		n := w.node()
		ctx, cancel := context.WithCancel(w.context())
		l := n.hold(w.own.under(ctx))
		cancel()
		w.unlockBriefly(ctx, l)
		w.free()

		next := n.take(w.rival)
		assert.ErrorIs(t, l.Unlock(w.context()), client.ErrNotHeld)
		assert.ErrorIs(t, l.Renew(w.context()), client.ErrNotHeld)
		w.tickets(key, 1, 0)
		w.unlockBriefly(next.Context(), next)
	})
}

func TestAnUnlockOnACutLinkStopsRenewal(t *testing.T) {
	every.on(failFast...).run(t, func(t *testing.T, w *world) {
		n := w.faulty()
		l := n.hold(w.own, client.WithTTL(2*shortTTL))
		n.proxy.Cut()
		err := l.Unlock(w.context())
		unlocked, renewals := time.Now(), n.sent(store.Renew)
		require.Error(t, err)
		assert.Error(t, l.Context().Err())
		n.proxy.Restore()
		w.awaitFree()
		assert.Less(t, time.Since(unlocked), 2*shortTTL+promptly)
		assert.Equal(t, renewals, n.sent(store.Renew))
	})
}

func TestAWaiterOutlastsAnOutage(t *testing.T) {
	every.run(t, func(_ *testing.T, w *world) {
		holder, n := w.node().hold(w.rival), w.faulty()
		next := n.queue(w.after(holder, w.own))
		n.proxy.Cut()
		w.unlock(holder)
		time.Sleep(3 * time.Second)
		w.stillWaiting(next)
		n.proxy.Restore()
		next.lease()
	})
}

func TestAWaiterOutlastsAServerThatIsDownFor3s(t *testing.T) {
	t.Parallel()
	for _, p := range []*primitive{mutex, reader, several} {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			b, server := private(t)
			w := newWorld(t, b, p)
			holder := w.node().hold(w.rival)
			next := w.node().queue(w.after(holder, w.own))
			require.NoError(t, server.Stop())
			time.Sleep(3 * time.Second)
			require.NoError(t, server.Restart())
			w.eventually("the server is back", func() bool { return holder.Renew(w.context()) == nil })
			w.stillWaiting(next)
			w.unlock(holder)
			next.lease()
		})
	}
}

func TestAWaiterOutlastsABlackHole(t *testing.T) {
	every.on(failFast...).run(t, func(_ *testing.T, w *world) {
		holder, n := w.node().hold(w.rival), w.faulty()
		next := n.queue(w.after(holder, w.own))
		n.proxy.Blackhole()
		w.unlock(holder)
		next.lease()
		n.proxy.Cut() // or the last Unlock may meet a dead connection
	})
}

func TestAGrantThatArrivesAfterItsExpiryIsNotUsed(t *testing.T) {
	every.run(t, func(_ *testing.T, w *world) {
		a, n := w.node(), w.faulty()
		holder := a.hold(w.rival)
		late := n.queue(w.own, short)
		n.subscribed()
		n.proxy.Stall()
		w.unlock(holder)
		rival := a.hold(w.rival) // once the grant has run out
		n.proxy.Restore()
		w.awaitTickets(key, 1, 1)
		w.stillWaiting(late)
		w.serve(rival, late)
	})
}

func TestADeadlineCountsFromTheRequestNotFromItsLateReply(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		endsFirst := func(l *client.Lease) {
			local := l.Expiry()
			_, server := w.expiry()
			assert.True(t, local.Before(server), "the lease outlasts its ticket by %v", local.Sub(server))
		}
		a, n := w.node(), w.faulty(client.WithTTL(10*time.Second))
		n.proxy.SetDelay(400 * time.Millisecond) // over the margin
		first := n.hold(w.own)
		endsFirst(first)
		require.NoError(t, first.Renew(w.context()))
		endsFirst(first)

		n.proxy.SetDelay(0)
		w.unlock(first)
		holder := a.hold(w.rival)
		next := n.queue(w.own)
		n.subscribed()
		n.proxy.SetDelay(400 * time.Millisecond)
		w.unlock(holder)
		endsFirst(next.lease())
		n.proxy.SetDelay(0)
	})
}

func TestBusyCancelledLateAndDownAreToldApart(t *testing.T) {
	every.on(failFast...).run(t, func(t *testing.T, w *world) {
		kinds := []error{client.ErrBusy, context.Canceled, context.DeadlineExceeded, client.ErrWaitTimeout, client.ErrNotHeld, client.ErrInvalid}
		only := func(want, err error) {
			t.Helper()
			require.Error(t, err)
			for _, kind := range kinds {
				assert.Equal(t, errors.Is(want, kind), errors.Is(err, kind), "%v against %v", err, kind)
			}
		}
		w.node().hold(w.rival)
		n := w.faulty()

		_, err := n.try(w.own)
		only(client.ErrBusy, err)
		assert.ErrorContains(t, err, key)
		c := n.queue(w.own)
		c.cancel()
		only(context.Canceled, c.result())
		ctx, cancel := context.WithTimeout(w.context(), 50*time.Millisecond)
		defer cancel()
		_, err = n.lock(w.own.under(ctx))
		only(context.DeadlineExceeded, err)
		_, err = n.lock(w.own, client.WithMaxWait(50*time.Millisecond))
		only(client.ErrWaitTimeout, err)
		assert.ErrorContains(t, err, key)
		w.awaitTickets(key, 1, 0)

		n.proxy.Cut()
		_, err = n.try(w.own)
		only(nil, err)
		var outcomes []hooks.Outcome
		for _, e := range n.await(5, hooks.Failure) {
			outcomes = append(outcomes, e.Outcome)
		}
		assert.Equal(t, []hooks.Outcome{hooks.Busy, hooks.Canceled, hooks.TimedOut, hooks.TimedOut, hooks.Errored}, outcomes)
	})
}
