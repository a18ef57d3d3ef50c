package queue

import (
	"context"
	"fmt"
	"slices"

	"github.com/batonlock/baton/store"
)

// Downgrade makes a writer a reader. It is one from then on, even after an error.
func (e *Engine) Downgrade(ctx context.Context, r *Rider) error {
	e.mu.Lock()
	if r.state != holding {
		e.mu.Unlock()
		return ErrNotHeld
	}
	r.downgraded = true
	// While writers wait for their turn on the ticket, no reader could enter anyway.
	var c *call
	if len(r.party.waiting) == 0 {
		c = r.ticket.shareIfAllRead()
	}
	if c == nil {
		e.mu.Unlock()
		return nil
	}
	return e.await(ctx, c)
}

// shareIfAllRead tells the server when an exclusive ticket has only readers left.
func (t *ticket) shareIfAllRead() *call {
	if t.mode != store.Exclusive || slices.ContainsFunc(t.riders, func(r *Rider) bool { return !r.downgraded }) {
		return nil
	}
	t.mode = store.Shared
	return t.post(store.Downgrade, 0)
}

// Upgrade makes the only holder a writer, and returns its fence. Calls of Upgrade
// and Downgrade for one rider must not overlap.
func (e *Engine) Upgrade(ctx context.Context, r *Rider) (fence int64, err error) {
	e.mu.Lock()
	t := r.ticket
	switch {
	case r.state != holding:
		e.mu.Unlock()
		return 0, ErrNotHeld
	case len(t.riders) > 1 || t.mode == store.Shared && len(r.party.waiting) > 0:
		e.mu.Unlock()
		return 0, fmt.Errorf("%w: other readers hold it", ErrBusy)
	case t.mode == store.Shared:
		t.upgraded = true
		if err := e.await(ctx, t.post(store.Upgrade, 0)); err != nil {
			return 0, err
		}
		e.mu.Lock()
	}
	defer e.mu.Unlock()
	t.mode, r.downgraded = store.Exclusive, false
	return t.number<<TurnBits | int64(t.turns-1), nil
}

// await releases the mutex and waits for the outcome of c.
func (e *Engine) await(ctx context.Context, c *call) error {
	c.done = make(chan struct{})
	e.unlock()
	select {
	case <-c.done:
		return c.outcome()
	case <-ctx.Done():
		return ctx.Err()
	}
}
