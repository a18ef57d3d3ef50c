package queue

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/batonlock/baton/store"
)

// Downgrade makes a writer a reader. It is one from then on, even after an error.
func (e *Engine) Downgrade(ctx context.Context, r *Rider) error {
	e.mu.Lock()
	if r.state != holding {
		e.mu.Unlock()
		return ErrNotHeld
	}
	r.reads = true
	c := r.ticket.shareIfAllRead()
	if c == nil {
		e.mu.Unlock()
		return nil
	}
	return e.await(ctx, c)
}

// shareIfAllRead tells the server when an exclusive ticket has only readers left.
// While writers wait for their turn on it, no reader could enter anyway.
func (t *ticket) shareIfAllRead() *call {
	if t.mode != store.Exclusive || len(t.party.waiting) > 0 ||
		slices.ContainsFunc(t.riders, func(r *Rider) bool { return !r.reads }) {
		return nil
	}
	t.mode = store.Shared
	return t.post(store.Downgrade, 0)
}

// Upgrade makes the only holder a writer, and returns its fence. Calls of Upgrade
// and Downgrade for one rider must not overlap.
func (e *Engine) Upgrade(ctx context.Context, r *Rider) (fence int64, err error) {
	e.mu.Lock()
	defer e.flushAndUnlock()
	t := r.ticket
	switch {
	case r.state != holding:
		return 0, ErrNotHeld
	case len(t.riders) > 1 || t.mode == store.Shared && len(r.party.waiting) > 0:
		return 0, fmt.Errorf("%w: other readers hold it", ErrBusy)
	}
	if r.reads = false; t.mode == store.Shared {
		t.upgraded = true
		err = e.await(ctx, t.post(store.Upgrade, 0))
		e.mu.Lock()
	}
	if err != nil {
		r.reads = true
		r.party.advance(time.Now()) // undoes an upgrade that got through all the same
		return 0, err
	}
	return t.fence(t.turns - 1), nil
}

// await releases the mutex and waits for the outcome of c.
func (e *Engine) await(ctx context.Context, c *call) error {
	c.done = make(chan struct{})
	e.flushAndUnlock()
	select {
	case <-c.done:
		return c.outcome()
	case <-ctx.Done():
		return ctx.Err()
	}
}
