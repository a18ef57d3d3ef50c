package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/store"
)

// unlockGrace is how long Unlock waits for the server once its context has ended.
const unlockGrace = time.Second

// Do runs fn under the lease, and unlocks when fn returns or panics. It returns
// the error of fn, joined with the lease's loss if there was one.
func (l *Lease) Do(ctx context.Context, fn func(context.Context) error) (err error) {
	work := &leaseContext{lease: l}
	var cancel context.CancelCauseFunc
	work.Context, cancel = context.WithCancelCause(l.flow.WithSpan(ctx))
	defer cancel(nil)
	l.check()
	if !l.startWork(cancel) {
		ended := l.notHeld()
		_ = l.Unlock(ctx) // it can only repeat why
		return ended
	}
	defer func() {
		ended := l.finishWork(ctx)
		if err == nil {
			err = ended
		} else if ended != nil {
			err = errors.Join(err, ended)
		}
	}()
	return fn(work)
}

// startWork has the end of the lease call cancel, and reports whether it is still held.
func (l *Lease) startWork(cancel context.CancelCauseFunc) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if other := l.cancelWork; other != nil {
		l.cancelWork = func(cause error) {
			other(cause)
			cancel(cause)
		}
	} else {
		l.cancelWork = cancel
	}
	return l.state == held
}

// finishWork unlocks after Do's function, which may have done so itself. A release
// that merely failed is no news for the caller, who might take an error for a reason
// to do the work again: it is retried, and the listeners are told.
func (l *Lease) finishWork(ctx context.Context) error {
	if l.timed {
		l.engine.recordWork(l, ctx.Err())
	}
	l.check()
	l.mu.Lock()
	state, cause := l.state, l.cause
	kept := l.kept
	l.mu.Unlock()
	if state == unlocked {
		return cause
	}
	if err := l.Unlock(ctx); errors.Is(err, ErrNotHeld) || kept && err != nil {
		return err
	}
	return cause // ErrClosed, under which Unlock succeeds
}

// Loss is why the lease was lost, or turned out at its Unlock to have been, or nil.
func (l *Lease) Loss() error {
	l.check()
	return l.loss()
}

// Unlock ends the lease's context and releases its names, even if ctx has ended.
func (l *Lease) Unlock(ctx context.Context) error {
	l.check()
	now := time.Now()
	l.mu.Lock()
	was := l.state
	if was == held {
		l.end(unlocked, errUnlocked)
	}
	cause := l.cause
	var holds []*hold
	if was != unlocked {
		holds = l.letGo()
	} else if l.rare != nil {
		holds = l.rare.unreleased
		l.rare.unreleased = nil
	}
	l.state = unlocked
	last := l.withFigures(hooks.Event{Kind: hooks.Release, Time: now, Outcome: hooks.Released})
	l.mu.Unlock()
	if was == unlocked && holds == nil {
		return l.notHeldFor(cause)
	}
	l.unnest()

	err := l.awaitRelease(ctx, l.engine.release(holds, true), was == lost)
	if was == held {
		err = cmp.Or(l.lateLoss(holds), err)
	}
	switch {
	case cause != nil && !errors.Is(cause, ErrClosed):
		return l.notHeldFor(cause)
	case errors.Is(err, ErrLost):
		last.Kind = hooks.Lost
		last.Outcome = hooks.Expired
		last.Err = l.named(err)
		err = l.notHeldFor(last.Err)
		l.mu.Lock()
		l.cause = last.Err
		l.mu.Unlock()
	case err != nil:
		last.Err = err
		l.mu.Lock()
		l.rareParts().unreleased = holds // the caller may try again
		l.mu.Unlock()
	}
	if was == held {
		l.emit(&last)
	}
	return err
}

// lateLoss is a loss that the engine heard of after the lease had let go of its
// holds, and before they were released.
func (l *Lease) lateLoss(holds []*hold) error {
	for _, h := range holds {
		if err := h.loss(); errors.Is(err, ErrLost) {
			return Named(h.name, l.settings.Label, err)
		}
	}
	return nil
}

// awaitRelease waits for r while ctx lasts, unless hurried, and a little longer.
func (l *Lease) awaitRelease(ctx context.Context, r *receipt, hurried bool) error {
	if r == nil {
		return nil
	}
	if !hurried {
		select {
		case <-r.done:
			return r.err
		case <-ctx.Done():
		}
	}
	select {
	case <-r.done:
		return r.err
	case <-time.After(unlockGrace):
		return fmt.Errorf("baton: the server has not answered the release of %.100q: %w", l.holds[0].name, context.DeadlineExceeded)
	}
}

// Keep makes each name that was claimed with [Claim.Keep] stay locked for that long
// from now, in spite of Unlock. [Lease.Do] then reports a release that failed.
func (l *Lease) Keep(claims []Claim) {
	e := l.engine
	now := time.Now()
	l.mu.Lock()
	l.kept = true
	l.mu.Unlock()
	e.mu.Lock()
	defer e.unlock()
	for i, c := range claims {
		e.breathe(i)
		if c.Keep > 0 {
			l.holdOf(c.Name).keepUntil(now.Add(c.Keep))
		}
	}
}

// keepUntil makes the server keep h's lock until then, even if h leaves.
func (h *hold) keepUntil(until time.Time) {
	if h.state == seated && until.After(h.ticket.keepUntil) {
		h.ticket.keepUntil = until
		h.party.advance(time.Now()) // the callers behind it need a ticket of their own
	}
}

// Detach ends a lease that has an owner without releasing its names.
func (l *Lease) Detach() error {
	l.check()
	l.mu.Lock()
	if l.state != held {
		defer l.mu.Unlock()
		return l.notHeldFor(l.cause)
	}
	if slices.ContainsFunc(l.holds, func(h *hold) bool { return h.lease.settings.Owner == "" }) {
		l.mu.Unlock()
		return l.named(Invalid("only a lock taken WithOwner can be detached"))
	}
	l.end(unlocked, errUnlocked)
	holds := l.letGo()
	last := l.withFigures(hooks.Event{Kind: hooks.Release, Time: time.Now(), Outcome: hooks.Released})
	l.mu.Unlock()
	l.unnest()

	// If the server does not hear of it, the hold only shows twice after a takeover.
	ctx, cancel := context.WithTimeout(context.Background(), unlockGrace)
	defer cancel()
	_ = l.engine.do(ctx, l.engine.detach(holds)...)
	l.emit(&last)
	return nil
}

// detach forgets the tickets of holds, and returns the ops that tell the server.
func (e *Engine) detach(holds []*hold) (ops []*store.Op) {
	e.mu.Lock()
	defer e.unlock()
	for i, h := range holds {
		e.breathe(i)
		if h.held() && h.party.Owner != "" {
			ops = append(ops, &store.Op{Kind: store.Detach, Name: h.name, Ticket: h.ticket.id, Known: h.ticket.number})
			h.ticket.setState(gone)
		}
		h.leave(time.Now())
	}
	return ops
}
