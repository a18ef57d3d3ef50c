package once

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/batonlock/baton/internal/engine"
	"github.com/batonlock/baton/store"
)

// miss is a call whose first load found nothing.
type miss struct {
	engine   *engine.Engine
	name     string
	settings engine.Settings
	began    time.Time
	// pauses is set once the call has failed to take over.
	pauses backoff.BackOff
}

// tryToFill runs fn under the lock, if that is free.
func (m *miss) tryToFill(ctx context.Context, fn func(context.Context) error) (ran bool, err error) {
	// A call that may join the hold gets in ahead of the waiters, and must not wait for itself.
	mayJoin := m.settings.Owner != "" || m.settings.Depth > 0
	if !mayJoin && m.engine.Awaits(m.name) {
		return false, nil // which spares the server a try from each caller of a stampede
	}
	lease, err := m.acquire(ctx, engine.Claim{Name: m.name, NoWait: true}, m.settings, engine.ForWork)
	if errors.Is(err, engine.ErrBusy) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, lease.Do(ctx, fn)
}

// awaitFiller returns when those who held or awaited the exclusive lock are done.
func (m *miss) awaitFiller(ctx context.Context) error {
	lease, err := m.acquire(ctx, engine.Claim{Name: m.name, Mode: engine.Read}, m.passing(), engine.ForLease)
	if err != nil {
		return err
	}
	_ = lease.Unlock(ctx) // it guarded nothing, and a failed release is retried
	return nil
}

// takeOver waits for the lock and runs fn under it, unless another caller is
// already doing so.
func (m *miss) takeOver(ctx context.Context, fn func(context.Context) error) (ran bool, err error) {
	successor, err := m.acquire(ctx, engine.Claim{Name: successorName(m.name), NoWait: true}, m.passing(), engine.ForLease)
	if errors.Is(err, engine.ErrBusy) {
		return false, m.pause(ctx)
	}
	if err != nil {
		return false, err
	}
	stepDown := sync.OnceFunc(func() { _ = successor.Unlock(ctx) }) // exclusion does not rest on it
	defer stepDown()

	settings := m.settings
	settings.MaxWaiters = 0 // the others wait for this one
	lease, err := m.acquire(ctx, engine.Claim{Name: m.name}, settings, engine.ForWork)
	if err != nil {
		return false, err
	}
	// A fill that hangs on after its lease is lost must not keep the next from starting.
	context.AfterFunc(lease.Context(), stepDown)
	return true, lease.Do(ctx, func(ctx context.Context) error {
		defer stepDown() // before the others wake, who may need a successor again
		return fn(ctx)
	})
}

// pause gives the successor time to queue. It grows, so that callers do not flood
// the cache with loads while one fill after another fails at once.
func (m *miss) pause(ctx context.Context) error {
	if m.pauses == nil {
		m.pauses = backoff.NewExponentialBackOff(
			backoff.WithInitialInterval(10*time.Millisecond),
			backoff.WithMultiplier(2),
			backoff.WithMaxInterval(500*time.Millisecond),
			backoff.WithMaxElapsedTime(0))
	}
	pause := m.pauses.NextBackOff()
	if m.settings.MaxWait > 0 {
		pause = min(pause, m.waitLeft())
	}
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (m *miss) waitLeft() time.Duration { return m.settings.MaxWait - time.Since(m.began) }

// passing returns the settings for a lock that guards no work. It must be gone
// once it is unlocked, and is nobody else's to enter.
func (m *miss) passing() engine.Settings {
	s := m.settings
	s.MinHold = 0
	s.Linger = 0
	s.Owner = ""
	return s
}

// acquire takes a lock within what is left of the call's wait limit.
func (m *miss) acquire(ctx context.Context, claim engine.Claim, s engine.Settings, purpose engine.Purpose) (*engine.Lease, error) {
	if limit := s.MaxWait; limit > 0 {
		s.MaxWait = m.waitLeft()
		if s.MaxWait <= 0 {
			return nil, engine.Named(m.name, s.Label, fmt.Errorf("%w after %v", engine.ErrWaitTimeout, limit))
		}
	}
	return engine.Acquire(ctx, m.engine, []engine.Claim{claim}, []exactly{exactly(s)}, purpose)
}

// exactly is the option that sets every setting.
type exactly engine.Settings

func (e exactly) Apply(s *engine.Settings) error {
	*s = engine.Settings(e)
	return nil
}

// successorName names the lock whose holder takes over the filling of name. It
// starts as name does, so that client.WithGroup puts it in the same group.
func successorName(name string) string {
	digest := sha256.Sum256([]byte(name))
	suffix := fmt.Sprintf("#once-%x", digest[:12])
	return name[:min(len(name), store.MaxName-len(suffix))] + suffix
}
