//go:build unix

package chaos

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/test/history"
	"github.com/batonlock/baton/txn"
)

// lockWith is a call of Lock with more options.
func (w *worker) lockWith(n name, more ...client.LockOption) lockFunc {
	return func(ctx context.Context, opts ...client.LockOption) (*client.Lease, error) {
		return w.client.Lock(ctx, names[n], append(opts, more...)...)
	}
}

// handOver locks with an owner token, and uses that again: beside the first lease, or
// to take over after it has detached.
func (w *worker) handOver() {
	r := history.Record{Shape: history.Exclusive, Traits: history.Jumps, Lease: w.journal.newLease()}
	owner := client.WithOwner(fmt.Sprint(r.Lease))
	first := w.acquireAs(r, []name{owned}, false, w.lockWith(owned, owner))
	if first == nil {
		return
	}
	opts := []client.LockOption{owner, client.WithReentry(2)}
	first.note(true)
	if w.chance(50) && first.Detach() == nil {
		opts = opts[:1]
	} else {
		defer first.unlock()
	}
	// It takes the hold at once, so the call has no limit that would leave that behind.
	second := w.acquireAs(r, []name{owned}, true, w.lockWith(owned, opts...))
	if second == nil {
		return
	}
	if second.Fence() != first.Fence() {
		w.complain(owned, first.entries[0].Called, history.AnyFault, "a holder of the token got another fence")
	}
	w.work()
	second.unlock()
}

// coolDown leaves the lock kept for a minimum hold.
func (w *worker) coolDown() {
	const minHold = 20 * time.Millisecond
	h := w.acquire([]name{cooldown}, history.Exclusive, false, w.lockWith(cooldown, client.WithMinHold(minHold)))
	if h == nil || !h.unlock() {
		return
	}
	if kept := h.entries[0].Record; kept.Called+minHold > kept.Until {
		kept.Kind = history.Kept
		kept.Entered = kept.Until
		kept.Until = kept.Called + minHold
		w.journal.add(kept)
	}
}

// holdOrSeize now and then takes its lock by force.
func (w *worker) holdOrSeize() {
	if w.IntN(200) > 0 {
		if h := w.acquire([]name{seized}, history.Exclusive, false, w.lockWith(seized)); h != nil {
			time.Sleep(w.upTo(5 * time.Millisecond))
			h.unlock()
		}
		return
	}
	// Unless the claim succeeds, its request may yet arrive.
	const mayArrive = 10 * time.Second
	called := now()
	force := w.journal.add(history.Record{Kind: forcing, Name: seized, Called: called, Until: called + mayArrive})
	err := txn.Run(context.Background(), w.client, []txn.Step{{Lock: names[seized], Force: true, Commit: func(ctx context.Context) error {
		force.Until = now()
		force.save()
		lease, _ := client.FromContext(ctx)
		r := history.Record{
			Kind: history.Granted, Process: w.process, Shape: history.Exclusive, Traits: history.Jumps,
			Lease: w.journal.newLease(), Called: called, Entered: now(),
		}
		h := w.hold(lease, []name{seized}, r, new(atomic.Int64))
		w.work()
		h.note(true)
		return nil
	}}})
	if err != nil {
		w.complain(seized, called, history.Outage, "forced claim: %v", err)
	}
}

// linger comes in bursts, so that a process often finds the lock still its own.
func (w *worker) linger() {
	for range 1 + w.IntN(20) {
		r := history.Record{Shape: history.Exclusive, Traits: history.Lingers}
		if h := w.acquireAs(r, []name{cached}, false, w.lockWith(cached, client.WithLinger(ttl))); h != nil {
			w.work()
			h.unlock()
		}
	}
	time.Sleep(w.upTo(time.Second))
}
