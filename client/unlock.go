package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/queue"
)

// unlockGrace is how long Unlock waits for the server once its context has ended.
const unlockGrace = time.Second

// Unlock ends the lease's context and releases the lock, even if ctx has ended.
//
// It fails with ErrNotHeld if the lease was unlocked already, or was lost; the
// error then wraps the cause, and work done under the lease may not have been
// exclusive. After a server's error the lease has ended all the same, and the
// release is retried in the background until the lock would expire or the client
// is closed. Calling Unlock again then waits for another attempt.
func (l *Lease) Unlock(ctx context.Context) error {
	c := l.client
	l.check()
	now := time.Now()
	l.mu.Lock()
	was := l.state
	if was == held {
		l.end(unlocked, errUnlocked)
	}
	riders, cause := l.orphans, l.cause
	l.state, l.orphans = unlocked, nil
	last := l.complete(hooks.Event{Kind: hooks.Release, Time: now, Outcome: hooks.Released})
	l.mu.Unlock()
	if was == unlocked && riders == nil {
		return l.notHeldFor(cause)
	}

	err := l.await(ctx, c.engine.Unlock(riders, now), was == lost)
	if was == held {
		err = cmp.Or(l.lateLoss(), err)
	}
	switch {
	case cause != nil && !errors.Is(cause, ErrClosed):
		return l.notHeldFor(cause)
	case errors.Is(err, ErrLost):
		last.Kind, last.Outcome, last.Err = hooks.Lost, hooks.Expired, l.named(err)
		err = l.notHeldFor(last.Err)
	case err != nil:
		last.Err = err
		l.mu.Lock()
		l.orphans = riders // the caller may try again
		l.mu.Unlock()
	}
	if was == held {
		l.flow.Emit(last)
	}
	return err
}

// lateLoss is a loss that the engine heard of after the lease had let go of its
// holds, and before they were released.
func (l *Lease) lateLoss() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, h := range l.holds {
		if errors.Is(h.lost, ErrLost) {
			return named(h.name, l.settings.label, h.lost)
		}
	}
	return nil
}

// await waits for a release while ctx lasts, unless hurried, and a little longer.
func (l *Lease) await(ctx context.Context, receipt *queue.Receipt, hurried bool) error {
	if !hurried {
		select {
		case <-receipt.Done():
			return receipt.Err()
		case <-ctx.Done():
		}
	}
	select {
	case <-receipt.Done():
		return receipt.Err()
	case <-time.After(unlockGrace):
		return fmt.Errorf("baton: the server has not answered the release of %.100q: %w", l.holds[0].name, context.DeadlineExceeded)
	}
}

// Keep makes each name that was claimed with Claim.Keep stay locked for that long
// from now, in spite of Unlock.
func (l *Lease) Keep() {
	now := time.Now()
	for _, k := range l.keeps {
		l.client.engine.Keep(k.rider, now.Add(k.time))
	}
}

// Detach ends a lease taken WithOwner without releasing its lock, which stays
// for the rest of its TTL for another holder of the token to take over.
func (l *Lease) Detach() error {
	c := l.client
	l.check()
	l.mu.Lock()
	if l.state != held {
		defer l.mu.Unlock()
		return l.notHeldFor(l.cause)
	}
	if slices.ContainsFunc(l.holds, func(h *hold) bool { return h.first.settings.owner == "" }) {
		l.mu.Unlock()
		return l.named(invalid("only a lock taken WithOwner can be detached"))
	}
	l.end(unlocked, errUnlocked)
	riders, last := l.orphans, l.complete(hooks.Event{Kind: hooks.Release, Time: time.Now(), Outcome: hooks.Released})
	l.orphans = nil
	l.mu.Unlock()
	c.engine.Detach(riders)
	l.flow.Emit(last)
	return nil
}
