package contract

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
)

func TestANestedCallReentersUpToTheDepthAndTheLastUnlockReleases(t *testing.T) {
	every.of(reentering...).run(t, func(t *testing.T, w *world) {
		n := w.node(client.WithReentry(3))
		outer := n.hold(w.own)
		next := w.node().queue(w.rival) // a nested call does not wait behind it
		derived, cancel := context.WithTimeout(outer.Context(), patience)
		defer cancel()
		middle := n.hold(w.own.under(derived))
		inner := n.take(w.own.under(middle.Context()))
		assert.Equal(t, outer.Fence(), inner.Fence())
		assert.Contains(t, n.refused(client.ErrReentry, w.own.under(inner.Context())), "depth 3")

		w.unlock(middle, outer) // in any order
		w.live(inner)
		w.tickets(key, 1, 1)
		w.serve(inner, next)
	})
}

func TestANestedCallWithoutTheOptionIsRefusedAtOnce(t *testing.T) {
	every.of(reentering...).run(t, func(t *testing.T, w *world) {
		n := w.node()
		outer := n.hold(w.own)
		between := n.hold(only("other").under(outer.Context()))
		assert.Contains(t, n.refused(client.ErrReentry, w.own.under(between.Context())), key)
		w.tickets(key, 1, 0)
		w.live(outer)
	})
}

func TestAnInnerUnlockKeepsTheLockAndItsRenewal(t *testing.T) {
	every.of(reentering...).run(t, func(_ *testing.T, w *world) {
		n := w.node(short, client.WithReentry(2))
		outer := n.hold(w.own)
		w.unlock(n.hold(w.own.under(outer.Context())))
		n.await(4, hooks.Renew) // over a TTL
		w.live(outer)
		w.node().busy(w.rival)
	})
}

func TestOnlyALiveLeaseOfTheSameClientIsReentered(t *testing.T) {
	every.of(excluding...).run(t, func(_ *testing.T, w *world) {
		a, b := w.node(client.WithReentry(2)), w.node(client.WithReentry(2))
		first := a.hold(w.own)
		b.busy(w.own.under(first.Context()))
		w.unlock(first)
		b.hold(w.own)
		a.busy(w.own.under(context.WithoutCancel(first.Context())))
	})
}

func TestALossEndsEveryNestedLease(t *testing.T) {
	every.of(reentering...).run(t, func(t *testing.T, w *world) {
		n := w.node(short, client.WithReentry(2))
		outer := n.hold(w.own)
		inner := n.hold(w.own.under(outer.Context()))
		require.NoError(t, w.operator().ForceRelease(w.context(), key, "test"))
		assert.ErrorIs(t, w.ended(inner), client.ErrLost)
		assert.ErrorIs(t, w.ended(outer), client.ErrLost)
	})
}

func TestARequestLocksAndAWorkerRenewsAndUnlocks(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		token := client.WithOwner("job1")
		request := w.node().hold(w.own, token)
		next := w.node().queue(w.rival)
		require.NoError(t, request.Detach())
		assert.Error(t, request.Context().Err())
		assert.ErrorIs(t, request.Unlock(w.context()), client.ErrNotHeld)
		w.tickets(key, 1, 1)

		worker := w.node().take(w.own, token)
		assert.Equal(t, request.Fence(), worker.Fence())
		require.NoError(t, worker.Renew(w.context()))
		w.serve(worker, next)
	})
}

func TestAWorkerKeepsTheHoldOfAProcessThatDied(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		request := w.spawn(job{TTL: shortTTL, Owner: "job1"})
		fence, n := request.fence(), w.node()
		worker := n.take(w.own, short, client.WithOwner("job1"))
		request.kill()
		assert.Equal(t, fence, worker.Fence())
		next := w.node().queue(w.rival)
		n.await(5, hooks.Renew)
		w.stillWaiting(next)
		w.serve(worker, next)
	})
}

func TestADetachedLockIsNotRenewed(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		n := w.node()
		l := n.hold(w.own, short, client.WithOwner("job1"))
		require.NoError(t, l.Detach())
		n.hold(w.after(l, w.rival))
		assert.True(t, l.Expiry().Before(time.Now()))
	})
}

func TestAnUnlockByTheOwnerElsewhereTellsTheFirstHolder(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		first := w.node().hold(w.own, short, client.WithOwner("job1"))
		w.unlock(w.node().take(w.own, client.WithOwner("job1")))
		w.free()
		assert.ErrorIs(t, w.ended(first), client.ErrLost)
	})
}

func TestOwnersNestAcrossProcessesUpToTheDepth(t *testing.T) {
	every.run(t, func(_ *testing.T, w *world) {
		opts := []client.LockOption{client.WithOwner("job1"), client.WithReentry(2)}
		outer, inner := w.node().hold(w.own, opts...), w.node().hold(w.own, opts...)
		w.node().refused(client.ErrReentry, w.own, opts...)
		next := w.node().queue(w.rival)
		w.unlock(outer)
		w.stillWaiting(next)
		w.serve(inner, next)
	})
}

func TestOnlyTheSameTokenIsTheSameOwner(t *testing.T) {
	every.of(excluding...).run(t, func(_ *testing.T, w *world) {
		n := w.node()
		for held, others := range map[string][]string{"job10": {"job1", "JOB10", "job10 "}, "job1": {"job10", "job"}} {
			l := n.hold(w.own, client.WithOwner(held))
			for _, other := range others {
				n.busy(w.own, client.WithOwner(other))
			}
			n.busy(w.own)
			w.unlock(l)
		}
	})
}
