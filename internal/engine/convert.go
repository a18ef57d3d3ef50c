package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/batonlock/baton/store"
)

// Downgrade makes a writer a reader. It is one from then on, even after a server's error.
func (l *Lease) Downgrade(ctx context.Context) error {
	return l.outlastPause(ctx, func() error {
		e := l.engine
		e.mu.Lock()
		defer e.unlock()
		h, err := l.convertible(Read)
		if err != nil {
			return err
		}
		h.party.stopLingering(time.Now())
		h.mode = Read
		if m := h.ticket.shareIfAllRead(); m != nil {
			err = e.awaitReply(ctx, m)
		}
		if errors.Is(err, errPaused) {
			return nil // it is restored as a reader
		}
		return l.named(err)
	})
}

// Upgrade makes the only holder a writer. After any error it is still a reader.
func (l *Lease) Upgrade(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return l.outlastPause(ctx, func() error {
		e := l.engine
		e.mu.Lock()
		defer e.unlock()
		h, err := l.convertible(Write)
		if err == nil {
			err = h.upgrade(ctx)
		}
		return l.named(err)
	})
}

func (h *hold) upgrade(ctx context.Context) error {
	t := h.ticket
	p := h.party
	if len(t.seated) > 1 || t.mode == store.Shared && len(p.waiting) > 0 {
		return fmt.Errorf("%w: other readers hold it", ErrBusy)
	}
	h.converting = true
	defer func() {
		h.converting = false
		p.advance(time.Now()) // undoes an upgrade that got through after an error
	}()
	p.stopLingering(time.Now())
	if t.mode == store.Shared {
		t.upgraded = true
		if err := p.engine.upgrade(ctx, t); err != nil {
			return err
		}
	}
	h.mode = Write
	// The ticket has a new number, or other readers have had fences from it since.
	if fence := t.nextFence; fence > h.fence.Load()+1 || t.number<<TurnBits > h.fence.Load() {
		h.fence.Store(fence)
		for _, l := range h.liveLeases() {
			l.fence.Store(fence)
		}
		t.liftAbove(fence)
		t.undescribed = true
	}
	return nil
}

// upgrade asks the server, and again for a moment while only idle readers are in the way.
func (e *Engine) upgrade(ctx context.Context, t *ticket) error {
	for began := time.Now(); ; {
		m := t.post(store.Upgrade, 0)
		err := e.awaitReply(ctx, m)
		if ctx.Err() != nil || !recalling(m) || time.Since(began) > recallPatience {
			return err
		}
		e.unlock()
		err = sleep(ctx, recallPause(time.Since(began)))
		e.mu.Lock()
		if err != nil {
			return err
		}
	}
}

// convertible returns the lease's only hold, if that may become a hold of mode to.
func (l *Lease) convertible(to Mode) (*hold, error) {
	h := l.holds[0]
	var err error
	switch from := h.mode; {
	case len(l.holds) > 1:
		err = Invalid("a lease on several names cannot change its mode")
	case to == Read && !from.exclusive(), to == Write && from != Read:
		err = Invalid("a %v lease cannot become a %v lease", from, to)
	case len(h.liveLeases()) > 1:
		err = fmt.Errorf("%w: a re-entered lock cannot change its mode", ErrReentry)
	case h.converting:
		err = fmt.Errorf("%w: its mode is being changed", ErrBusy)
	case !h.held():
		err = ErrNotHeld
	}
	return h, l.named(err)
}

// awaitReply waits for the outcome of m, and releases the mutex meanwhile.
func (e *Engine) awaitReply(ctx context.Context, m *message) error {
	m.done = make(chan struct{})
	e.unlock()
	defer e.mu.Lock()
	select {
	case <-m.done:
		return m.outcome()
	case <-ctx.Done():
		return ctx.Err()
	}
}
