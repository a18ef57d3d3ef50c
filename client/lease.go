package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/events"
	"github.com/batonlock/baton/internal/queue"
	"github.com/batonlock/baton/watchdog"
)

// A Lease goes from acquiring to held to unlocked, perhaps by way of lost.
type leaseState uint8

const (
	acquiring leaseState = iota
	held
	lost
	unlocked
)

// Lease is one successful acquire. It is renewed in the background until Unlock,
// a limit, or its loss. It belongs to no goroutine and is safe for concurrent use.
type Lease struct {
	// These do not change once the caller has the lease.
	client   *Client
	settings *settings
	outer    *Lease   // of the caller's context
	holds    []*hold  // sorted by name
	oneHold  [1]*hold // spares the usual lease an allocation
	keeps    []keep
	ctx      leaseContext
	cancel   context.CancelCauseFunc
	// work is the context of Do's function, which also ends with the caller's.
	work       context.Context
	cancelWork context.CancelCauseFunc

	// mu is ownMu, or the outer lease's, with which it may share holds. The engine
	// calls in with its own mutex held, so nothing calls the engine under this one.
	mu    *sync.Mutex
	ownMu sync.Mutex

	// mu guards the rest. The flow's first and last events are emitted
	// without it, when the state lets nobody else emit.
	flow  events.Flow
	state leaseState
	wake  chan struct{} // for the acquiring goroutine, while it is acquiring
	// cause is why it was lost.
	cause  error
	lostAt time.Time
	// orphans are the riders that its Unlock has yet to take out.
	orphans    []*queue.Rider
	unanswered int // holds that the acquire waits for
	renewals   int // of all its holds
	queued     bool
	limited    bool
	lostAName  bool // rather than being refused one
}

// keep is a Claim.Keep that Lease.Keep has yet to start.
type keep struct {
	rider *queue.Rider
	time  time.Duration
}

// open ends the acquire and starts the hold.
func (l *Lease) open(claims []Claim, forWork bool) {
	c, now := l.client, time.Now()
	var own []*queue.Rider
	for i, h := range l.holds {
		if l.settings.minHold > 0 && claims[i].Mode != Vacant {
			c.engine.Keep(&h.rider, now.Add(l.settings.minHold))
		}
		if claims[i].Keep > 0 {
			l.keeps = append(l.keeps, keep{&h.rider, claims[i].Keep})
		}
		if len(claims) > 1 && h.first == l {
			own = append(own, &h.rider)
		}
	}
	if own != nil {
		c.engine.Restart(own, l.settings.terms)
	}
	l.flow.Emit(hooks.Event{Kind: hooks.Success, Time: now, Fence: l.Fence(), Outcome: hooks.Acquired})
	l.ctx.lease = l
	l.ctx.Context, l.cancel = context.WithCancelCause(context.WithoutCancel(l.flow.Context()))
	if forWork {
		work := &leaseContext{lease: l}
		work.Context, l.cancelWork = context.WithCancelCause(l.flow.Context())
		l.work = work
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state, l.wake = held, nil; l.limited {
		l.emitLimit()
	}
	if l.cause != nil {
		l.lose(l.cause)
	}
}

func (l *Lease) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// emit adds the lease's figures to e. The mutex must be held.
func (l *Lease) emit(e hooks.Event) { l.flow.Emit(l.complete(e)) }

func (l *Lease) complete(e hooks.Event) hooks.Event {
	if l.state != acquiring {
		e.Fence, e.Renewals = l.holds[0].fence, l.renewals/len(l.holds)
	}
	return e
}

func (l *Lease) emitLimit() {
	l.emit(hooks.Event{Kind: hooks.RenewExpired, Time: time.Now(), Err: l.named(ErrRenewLimit)})
}

func (l *Lease) named(err error) error { return named(l.holds[0].name, l.settings.label, err) }

// end cancels the contexts and lets go of the holds. The mutex must be held.
func (l *Lease) end(state leaseState, cause error) {
	l.state = state
	if l.cancel(cause); l.cancelWork != nil {
		l.cancelWork(cause)
	}
	l.orphans = l.dropFrom(l.holds, nil)
}

// lose records that one of the lease's names is refused or lost. The mutex must be held.
func (l *Lease) lose(cause error) {
	if l.cause == nil {
		l.cause = cause
	}
	if l.state == acquiring {
		l.signal()
		return
	}
	l.end(lost, cause)
	l.lostAt = time.Now()
	l.client.losses.Push(l)
}

// finishLoss lets the lease's other names run out, since its work may still be
// running, and emits the loss.
func (l *Lease) finishLoss() {
	l.mu.Lock()
	e := l.complete(hooks.Event{Kind: hooks.Lost, Time: l.lostAt, Outcome: lossOutcome(l.cause), Err: l.cause})
	orphans := l.orphans
	l.mu.Unlock()
	l.client.engine.RunOut(orphans)
	l.flow.Emit(e)
}

// check ends the lease now if its time is up but its timer is late, as after a
// pause of the process.
func (l *Lease) check() {
	if len(l.holds) > 1 && time.Until(l.Expiry()) > 0 {
		return // without reading the clock for each name
	}
	for _, h := range l.holds {
		l.client.engine.Check(&h.rider)
	}
}

// Context ends when the lease does, and before anyone else can be granted the
// lock; context.Cause says why. It has the values of the acquire's context, but
// not its deadline or cancellation. Do the locked work with it.
func (l *Lease) Context() context.Context { return &l.ctx }

// Fence is higher than that of every earlier lease that conflicts with this one.
// A resource that refuses writes with a lower fence than it has seen is safe even
// from a holder that was paused. It exceeds 2^53, so write it as a string in JSON.
//
// For several names it is the fence of the first in sorted order.
func (l *Lease) Fence() int64 { return l.FenceOf(l.holds[0].name) }

// FenceOf is the fence of one of the lease's names, and 0 for any other.
func (l *Lease) FenceOf(name string) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if h := l.holdOf(name); h != nil {
		return h.fence
	}
	return 0
}

func (l *Lease) holdOf(name string) *hold {
	if i, ok := slices.BinarySearchFunc(l.holds, name, func(h *hold, name string) int { return strings.Compare(h.name, name) }); ok {
		return l.holds[i]
	}
	return nil
}

// Expiry is when the context will end if the lease is not renewed again. Work
// that takes time to stop can start stopping ahead of it.
func (l *Lease) Expiry() time.Time {
	expiry := l.holds[0].rider.Deadline()
	for _, h := range l.holds[1:] {
		if deadline := h.rider.Deadline(); deadline.Before(expiry) {
			expiry = deadline
		}
	}
	return expiry
}

// notHeld is nil while the lease is held, and otherwise ErrNotHeld with its cause.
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

// Renew makes the lease last a full TTL from now. It is needed only with
// WithMaxRenewals, against which it does not count. It fails with ErrNotHeld
// once the lease has ended, and with ErrRenewLimit if the lease already lasts as
// long as WithMaxHold allows. After any other error the lease stands as it was.
func (l *Lease) Renew(ctx context.Context) error {
	if err := l.notHeld(); err != nil {
		return err
	}
	riders := make([]*queue.Rider, len(l.holds))
	for i, h := range l.holds {
		riders[i] = &h.rider
	}
	err := interruptibly(ctx, func() error { return l.client.engine.Renew(ctx, riders) })
	if errors.Is(err, watchdog.ErrAtLimit) {
		err = fmt.Errorf("%w: %w", ErrRenewLimit, err)
	}
	if ended := l.notHeld(); ended != nil {
		return ended
	}
	return l.named(err)
}
