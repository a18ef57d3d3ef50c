package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/events"
)

// A lease's states are drawn in doc.go.
type leaseState uint8

const (
	acquiring leaseState = iota
	held
	lost
	unlocked
)

// Lease is one call that locks, from its start to its Unlock.
type Lease struct {
	// These do not change once the caller has the lease.
	engine     *Engine
	settings   *Settings
	outer      *Lease  // the nearest that was live in the caller's context
	holds      []*hold // sorted by name
	onePointer [1]*hold
	oneHold    hold
	began      time.Time
	waited     time.Duration
	place      place
	wake       chan struct{} // the attempt's
	// timed says that the length of its work counts towards its name's history.
	timed bool

	// The engine's mutex guards these.
	attempt *attempt // while it lacks a name
	// stalls are the long waits of its caller, for which its names stay held.
	stalls []*stall

	fence atomic.Int64
	// outerLost says that it was lost because an outer lease was.
	outerLost atomic.Bool

	// reporting keeps its events in order. Users' code runs under it, and nothing else.
	reporting sync.Mutex
	flow      events.Flow

	// mu guards the rest. Nothing blocks under it, and no user's code runs.
	mu    sync.Mutex
	state leaseState
	// limited says that it will not be renewed again, and kept that Keep was called.
	limited, kept bool
	renewals      int32 // of all its holds
	cause         error // why it was lost
	// ctx is made when it is first asked for, and ended is the cause of its end.
	ctx    *leaseContext
	cancel context.CancelCauseFunc
	ended  error
	// cancelWork ends the contexts of Do's functions.
	cancelWork context.CancelCauseFunc
	rare       *rareParts
}

// rareParts is what few leases need. The lease's mutex guards it.
type rareParts struct {
	// inner are the live leases that were taken with its context.
	inner map[*Lease]struct{}
	// unreported are events that wait for the engine's reporter.
	unreported []hooks.Event
	warning    *holdWarning
	// unreleased are the holds that its Unlock failed to release.
	unreleased []*hold
}

func (l *Lease) rareParts() *rareParts {
	if l.rare == nil {
		l.rare = new(rareParts)
	}
	return l.rare
}

// entered is when the caller got the lease.
func (l *Lease) entered() time.Time { return l.began.Add(l.waited) }

func (l *Lease) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// open ends a complete attempt, and starts the lease.
func (a *attempt) open() {
	l := a.lease
	l.waited = time.Since(l.began)
	if l.settings.MinHold > 0 || len(l.holds) > 1 && l.settings.limitsHold() {
		l.startLimits(a.claims)
	}
	a.report(a.takeNews())
	a.reportHandOver()
	l.flow.Emit(hooks.Event{Kind: hooks.Success, Time: l.entered(), Fence: l.Fence(), Outcome: hooks.Acquired})

	l.mu.Lock()
	l.state = held
	if l.limited {
		l.postLimit()
	}
	if l.settings.WarnAfter > 0 {
		l.planWarning()
	}
	cause := l.cause
	l.mu.Unlock()
	if cause != nil {
		l.lose(cause)
	}
}

// startLimits makes the minimum hold, and the limits of a lease on several names,
// count from now.
func (l *Lease) startLimits(claims []Claim) {
	e := l.engine
	e.mu.Lock()
	defer e.unlock()
	for i, h := range l.holds {
		e.breathe(i)
		if l.settings.MinHold > 0 && claims[i].Mode != Vacant {
			h.keepUntil(l.entered().Add(l.settings.MinHold))
		}
		if len(l.holds) > 1 && h.lease == l && h.held() && !h.watch.Lapsed() {
			e.watchdog.Start(&h.watch, (*watched)(h), l.settings.Terms, l.entered(), h.ticket.valid)
		}
	}
}

// lose ends the lease, and those that were taken with its context. Its other names
// run out, since its work may still be running.
func (l *Lease) lose(cause error) {
	l.mu.Lock()
	if l.state == acquiring && l.cause == nil {
		l.cause = cause
		l.signal()
	}
	if l.state != held {
		l.mu.Unlock()
		return
	}
	l.cause = cause
	inner := l.end(lost, cause)
	l.post(hooks.Event{Kind: hooks.Lost, Time: time.Now(), Outcome: lossOutcome(cause), Err: cause})
	l.mu.Unlock()
	l.loseInner(inner, cause)
	l.unnest()
	for _, h := range l.holds {
		if h.drop(l) {
			l.engine.watchdog.RunOut(&h.watch)
		}
	}
}

// end cancels the contexts. It returns the inner leases.
func (l *Lease) end(state leaseState, cause error) (inner map[*Lease]struct{}) {
	l.state = state
	l.ended = cause
	if l.cancel != nil {
		l.cancel(cause)
	}
	if l.cancelWork != nil {
		l.cancelWork(cause)
	}
	if l.rare == nil {
		return nil
	}
	if w := l.rare.warning; w != nil {
		l.engine.alarms.Clear(&w.alarm)
	}
	inner = l.rare.inner
	l.rare.inner = nil
	return inner
}

// letGo ends l's use of its holds, and returns those that nobody uses any more. One
// that is left to lost leases runs out, unless they unlock first.
func (l *Lease) letGo() (unused []*hold) {
	for _, h := range l.holds {
		if h == nil {
			continue
		}
		lastLive := h.drop(l)
		switch users := h.users.Add(-1); {
		case users == 0 && len(l.holds) == 1:
			return l.holds // which spares an allocation
		case users == 0:
			unused = append(unused, h)
		case lastLive:
			l.engine.watchdog.RunOut(&h.watch)
		}
	}
	return unused
}

func (l *Lease) loss() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cause
}

func (l *Lease) live() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state == held
}

// check ends the lease now if its time, or an outer lease's, is up but the timer is
// late, as after a pause of the process.
func (l *Lease) check() {
	for ; l != nil; l = l.outer {
		if len(l.holds) > 1 && time.Until(l.Expiry()) > 0 {
			continue // without reading the clock for each name
		}
		for _, h := range l.holds {
			l.engine.watchdog.Check(&h.watch)
		}
	}
}

// Context ends when the lease does.
func (l *Lease) Context() context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx != nil {
		return l.ctx
	}
	l.ctx = &leaseContext{lease: l}
	l.ctx.Context, l.cancel = context.WithCancelCause(context.WithoutCancel(l.flow.Context()))
	if l.ended != nil {
		l.cancel(l.ended)
	}
	return l.ctx
}

// Fence is the highest fence of the lease's names.
func (l *Lease) Fence() int64 { return l.fence.Load() }

// FenceOf is the fence of one of the lease's names, and 0 for any other.
func (l *Lease) FenceOf(name string) int64 {
	if h := l.holdOf(name); h != nil {
		return h.fence.Load()
	}
	return 0
}

func (l *Lease) holdOf(name string) *hold {
	i, found := slices.BinarySearchFunc(l.holds, name, func(h *hold, name string) int { return strings.Compare(h.name, name) })
	if !found {
		return nil
	}
	return l.holds[i]
}

// Expiry is when the context will end if the lease is not renewed again.
func (l *Lease) Expiry() time.Time {
	var expiry time.Time
	for _, h := range l.holds {
		expiry = earlier(expiry, h.watch.Deadline())
	}
	return expiry
}

func (l *Lease) named(err error) error { return Named(l.holds[0].name, l.settings.Label, err) }

// notHeld is nil while the lease is held, and otherwise [ErrNotHeld] with its cause.
func (l *Lease) notHeld() error {
	l.check()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state == held {
		return nil
	}
	return l.notHeldFor(l.cause)
}

func (l *Lease) notHeldFor(cause error) error {
	if e, ok := errors.AsType[*Error](cause); ok {
		return &Error{Name: e.Name, Label: e.Label, Err: fmt.Errorf("%w: %w", ErrNotHeld, e.Err)}
	}
	return l.named(ErrNotHeld)
}
