package contract

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
)

func TestALeaseIsRenewedForAsLongAsItIsHeld(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		n := w.node()
		l := n.hold(w.own, short)
		fence := l.Fence()
		next := w.node().queue(w.rival)
		n.await(6, hooks.Renew) // two TTLs
		w.stillWaiting(next)
		w.live(l)
		assert.Equal(t, fence, l.Fence())
		w.serve(l, next)
	})
}

func TestARenewalLimitTellsTheHolderAndLetsTheRivalIn(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		n := w.node()
		hung := n.hold(w.own, short, client.WithMaxRenewals(3))
		next := w.node().queue(w.after(hung, w.rival))
		assert.ErrorIs(t, w.ended(hung), client.ErrRenewLimit)
		next.lease()
		assert.WithinRange(t, next.at, hung.Expiry(), hung.Expiry().Add(promptly))

		assert.Equal(t, hooks.AtLimit, n.await(1, hooks.Lost)[0].Outcome)
		assert.Equal(t, []hooks.Kind{hooks.Success, hooks.Renew, hooks.Renew, hooks.Renew, hooks.RenewExpired, hooks.Lost}, n.story(hung.Fence()))
		warning := n.saw(hooks.RenewExpired)[0]
		assert.True(t, warning.Time.Before(hung.Expiry()), "the holder gets no time to stop")
		assert.Equal(t, key, warning.Name)
		assert.Equal(t, w.kind, warning.Lock)
		assert.ErrorIs(t, hung.Unlock(w.context()), client.ErrRenewLimit)
	})
}

func TestAMaximumHoldCountsFromTheGrant(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		const limit = 3 * time.Second
		a, n := w.node(), w.node()
		holder := a.hold(w.rival)
		c := n.queue(w.own, short, client.WithMaxHold(limit))
		time.Sleep(time.Second)
		released := time.Now()
		w.unlock(holder)
		hung := c.lease()
		assert.ErrorIs(t, w.ended(hung), client.ErrRenewLimit)
		assert.WithinRange(t, hung.Expiry(), released.Add(limit), c.at.Add(limit))
		a.hold(w.after(hung, w.rival))
		n.await(1, hooks.Lost)
		assert.Len(t, n.saw(hooks.RenewExpired), 1)
	})
}

func TestAHandedOverLeaseGetsAFullTTLWithTheWatchdogOff(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		const ttl = 5 * time.Second
		holder, n := w.node().hold(w.rival), w.node()
		c := n.queue(w.own, client.WithTTL(ttl), client.WithMaxRenewals(0))
		released := time.Now()
		w.unlock(holder)
		l := c.lease()
		assert.ErrorIs(t, w.ended(l), client.ErrRenewLimit)
		assert.WithinRange(t, l.Expiry(), released.Add(ttl*9/10), c.at.Add(ttl))
		n.await(1, hooks.Lost)
		assert.Equal(t, []hooks.Kind{hooks.Success, hooks.RenewExpired, hooks.Lost}, n.story(l.Fence()))
	})
}

func TestRenewKeepsALeaseWithTheWatchdogOff(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		l := w.node().hold(w.own, short, client.WithMaxRenewals(0))
		for range 6 {
			time.Sleep(shortTTL / 4)
			before := l.Expiry()
			require.NoError(t, l.Renew(w.context()))
			assert.True(t, l.Expiry().After(before))
		}
		w.node().busy(w.rival)
		assert.ErrorIs(t, w.ended(l), client.ErrRenewLimit)
	})
}

func TestRenewCannotPassAMaximumHold(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		l := w.node().hold(w.own, client.WithMaxHold(longTTL/2))
		before := l.Expiry()
		assert.ErrorIs(t, l.Renew(w.context()), client.ErrRenewLimit)
		assert.Equal(t, before, l.Expiry())
		w.live(l)
	})
}

func TestALeaseSurvivesAShortOutageAndReportsALongOne(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		const ttl = 6 * time.Second
		n := w.faulty()
		l := n.hold(w.own, client.WithTTL(ttl))
		n.proxy.Cut()
		time.Sleep(ttl/3 + moment) // past the first renewal
		n.proxy.Restore()
		n.await(1, hooks.Renew)
		w.live(l)
		assert.Empty(t, n.saw(hooks.Lost))

		n.proxy.Cut()
		cause := w.ended(l)
		assert.ErrorIs(t, cause, client.ErrLost)
		assert.NotErrorIs(t, cause, client.ErrRenewLimit)
		assert.ErrorIs(t, n.await(1, hooks.Lost)[0].Err, client.ErrLost)
	})
}

func TestOneHungRenewalLosesNoLease(t *testing.T) {
	every.run(t, func(_ *testing.T, w *world) {
		n := w.faulty(client.WithTTL(2 * shortTTL))
		leases := []*client.Lease{n.hold(w.own)}
		time.Sleep(shortTTL / 4)
		leases = append(leases, n.hold(w.own.at("other")))
		trap := n.proxy.HoldRequest(w.request("renew"))
		defer trap.Release()
		receive(w, "a renewal", trap.Sprung())
		time.Sleep(2 * shortTTL)
		w.live(leases...)
	})
}
