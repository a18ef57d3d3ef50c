package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/events"
	"github.com/batonlock/baton/store"
)

// Purpose says what a lease is taken for.
type Purpose bool

const (
	// ForLease leaves it to the caller what becomes of the lease.
	ForLease Purpose = false
	// ForWork says that the caller goes straight on to [Lease.Do] with the same
	// context, so that a wait which leaves no time for the work is pointless.
	ForWork Purpose = true
)

// attempt is a lease's progress towards holding all its names. The engine's mutex
// guards it until complete is set; it then belongs to the acquiring goroutine.
type attempt struct {
	// wake rouses that goroutine. It is reused, and a stray signal is harmless.
	wake     chan struct{}
	complete atomic.Bool
	progress
}

// progress is the part of an attempt that starts empty for each call.
type progress struct {
	lease    *Lease
	claims   []Claim // sorted by name; claims[i] becomes lease.holds[i]
	oneClaim [1]Claim
	trace    string
	// nested says that the caller holds a lease of this engine.
	nested bool
	// observed says that a listener wants to hear at once that the call waits.
	observed bool
	// deadline is the caller's, if the call gives up a wait that leaves too little of it.
	deadline time.Time
	// late says that too little is left already, should it have to wait.
	late bool

	// order has the indexes of the claims to take, without those that it re-enters.
	// It has asked for order[:asked], and unanswered of those are still open.
	order      []int
	oneIndex   [1]int
	asked      int
	unanswered int
	several
	// withdrawals are for the tickets that it has given up.
	withdrawals []*receipt
	refusal     error

	// queued says that it has had to wait, and reported that its listeners know.
	queued, reported, warned bool
	behind                   blocker
	// from is the trace of the caller that handed the lock over.
	from string
	// paused is how much of its wait was the server's pause.
	paused time.Duration
	stall  *stall
}

// Acquire is the path of every call that locks.
func Acquire[O Option](ctx context.Context, e *Engine, claims []Claim, opts []O, purpose Purpose) (*Lease, error) {
	settings, optionsErr := Resolve(e, opts)
	l := &Lease{engine: e, settings: settings, began: time.Now()}
	l.place.record()
	a := e.attempts.Get().(*attempt)
	a.claims = append(a.oneClaim[:0], claims...)
	if err := a.acquire(ctx, l, optionsErr, purpose); err != nil {
		return nil, err
	}
	return l, nil
}

func (a *attempt) acquire(ctx context.Context, l *Lease, optionsErr error, purpose Purpose) error {
	e := l.engine
	defer a.recycle(e)
	var claimsErr error
	a.claims, claimsErr = normalize(a.claims, l.settings.Label)
	a.lease = l
	l.wake = a.wake
	l.holds = slices.Grow(l.onePointer[:0], len(a.claims))[:len(a.claims)]
	subject := a.subject()
	l.flow.Begin(ctx, e.events, subject, l.began)
	a.trace = l.flow.Trace()
	a.observed = l.flow.Observed()
	if purpose == ForWork {
		a.deadline, _ = ctx.Deadline()
		l.timed = !a.deadline.IsZero()
	}
	a.nested = l.nest(ctx)

	err := cmp.Or(optionsErr, claimsErr, ctx.Err())
	if err == nil {
		err = a.run(ctx)
	}
	if err == nil {
		a.open()
		return nil
	}
	err = Named(subject.Name, l.settings.Label, err)
	outcome := failureOutcome(ctx, err)
	a.abandon(ctx, outcome)
	l.flow.Emit(hooks.Event{Kind: hooks.Failure, Time: time.Now(), Outcome: outcome, Err: err})
	return err
}

func (a *attempt) recycle(e *Engine) {
	a.progress = progress{}
	a.complete.Store(false)
	e.attempts.Put(a)
}

func (a *attempt) subject() events.Subject {
	s := events.Subject{Lock: hooks.Multi, Label: a.lease.settings.Label}
	if len(a.claims) == 0 {
		return s
	}
	s.Name = a.claims[0].Name
	if groupOf := a.lease.engine.groupOf; groupOf != nil {
		s.Group = groupOf(s.Name)
	}
	if len(a.claims) > 1 {
		s.Names = make([]string, len(a.claims))
		for i := range a.claims {
			s.Names[i] = a.claims[i].Name
		}
	} else if mode := a.claims[0].Mode; int(mode) < len(modes) {
		s.Lock = modes[mode].kind
	}
	return s
}

// run returns once the lease holds all its names, or cannot.
func (a *attempt) run(ctx context.Context) error {
	l := a.lease
	for {
		if err := a.wait(ctx); err != nil {
			return err
		}
		l.check()
		if err := ctx.Err(); err != nil {
			return err // a grant that raced with its end is handed back
		}
		if l.loss() == nil {
			return nil
		}
		a.complete.Store(false) // it was lost before the caller had it
	}
}

// wait takes steps until the attempt is complete. It sleeps between them.
func (a *attempt) wait(ctx context.Context) error {
	e := a.lease.engine
	var timer *time.Timer
	var due <-chan time.Time
	defer func() {
		if timer != nil {
			timer.Stop()
		}
	}()
	for !a.complete.Load() {
		e.mu.Lock()
		next, err := a.step(time.Now())
		news := a.takeNews()
		withdrawn := a.blockedOn
		e.unlock()
		a.report(news)
		if err != nil || a.complete.Load() {
			return err
		}
		if !next.IsZero() && timer == nil {
			timer = time.NewTimer(time.Until(next))
			due = timer.C
		} else if !next.IsZero() {
			timer.Reset(time.Until(next))
		}
		select {
		case <-a.wake:
		case <-due:
		case <-withdrawn:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// step does what is due, and says when to take the next if nothing wakes the caller.
func (a *attempt) step(now time.Time) (next time.Time, err error) {
	if a.complete.Load() {
		return next, nil
	}
	l := a.lease
	l.attempt = a
	switch {
	case a.refusal != nil:
		err = a.refusal
	case !l.engine.admits(a):
		err = ErrClosed
	case a.order == nil:
		err = a.begin(now)
	default:
		err = a.startOverIfLost(now)
	}
	if err != nil {
		return next, err
	}
	a.advance(now)
	if a.refusal != nil || a.complete.Load() {
		return next, a.refusal
	}
	if limit := l.settings.MaxWait; limit > 0 {
		next = l.began.Add(limit)
		if !now.Before(next) {
			return next, a.timeout(now)
		}
	}
	shedAt, err := a.shed(now)
	next = earlier(next, shedAt)
	next = earlier(next, a.patience)
	next = earlier(next, a.watchForDeadlock(now))
	if warnAt := l.began.Add(l.settings.WarnAfter); l.settings.WarnAfter > 0 && now.Before(warnAt) {
		next = earlier(next, warnAt)
	}
	return next, err
}

// begin re-enters the holds that the caller has, and plans how to take the rest.
func (a *attempt) begin(now time.Time) error {
	l := a.lease
	a.order = a.oneIndex[:0]
	for i := range a.claims {
		c := &a.claims[i]
		h, err := l.reenter(c)
		if err == nil && h == nil {
			a.order = append(a.order, i)
			err = l.engine.checkRoom(c, l.settings.MaxWaiters)
		}
		if err != nil {
			return Named(c.Name, l.settings.Label, err)
		}
		l.holds[i] = h
	}
	if len(a.order) > 1 {
		slices.SortStableFunc(a.order, func(i, j int) int { return a.claims[i].stage() - a.claims[j].stage() })
	}
	a.plan(now)
	return nil
}

// startOverIfLost asks again for names of which one was lost before the caller had
// it, if the call may wait. Any other loss is the call's error.
func (a *attempt) startOverIfLost(now time.Time) error {
	l := a.lease
	cause := l.loss()
	if cause == nil {
		return nil
	}
	waits := slices.ContainsFunc(a.claims, func(c Claim) bool { return c.waits() })
	reenters := len(a.order) < len(a.claims)
	if !waits || reenters || !errors.Is(cause, ErrLost) {
		return cause
	}
	a.goInOrder()
	a.withdraw(0, now)
	l.mu.Lock()
	defer l.mu.Unlock()
	// Under the mutex, so that an outer lease which is lost later sets the cause again.
	if l.outerLost.Load() {
		return cause
	}
	l.cause = nil
	l.limited = false
	return nil
}

// answer records that h was seated, or else why not.
func (a *attempt) answer(h *hold, err error, now time.Time) {
	a.unanswered--
	switch {
	case err != nil && (!errors.Is(err, ErrBusy) || !a.trying || !h.waits):
		a.refuse(h.name, err)
	case a.unanswered > 0:
	case a.asked == len(a.order) && !a.trying:
		a.finish(now)
	default:
		a.signal()
	}
}

// finish completes an attempt whose holds are all seated.
func (a *attempt) finish(now time.Time) {
	l := a.lease
	if _, err := a.shed(now); err != nil {
		a.refuse(a.claims[0].Name, err)
	}
	if a.refusal != nil {
		return
	}
	l.attempt = nil
	l.settleFence()
	a.endStall(now)
	a.complete.Store(true)
	l.signal()
}

func (a *attempt) refuse(name string, err error) {
	if a.refusal == nil {
		a.refusal = Named(name, a.lease.settings.Label, err)
	}
	a.signal()
}

func (a *attempt) signal() { a.lease.signal() }

// awaited returns the first hold that the attempt has asked for and lacks, or nil.
func (a *attempt) awaited() *hold {
	if n := a.firstLacking(); n < a.asked {
		return a.lease.holds[a.order[n]]
	}
	return nil
}

func (a *attempt) timeout(now time.Time) error {
	settings := a.lease.settings
	err := fmt.Errorf("%w after %v", ErrWaitTimeout, settings.MaxWait)
	h := a.awaited()
	if h == nil {
		return err
	}
	switch p := h.party; {
	case p.trouble.Load() != nil:
		err = fmt.Errorf("%w, while the server was failing: %w", err, *p.trouble.Load())
	case p.line.paused || now.Before(p.line.pauseEnd):
		err = fmt.Errorf("%w, while the server granted nothing because it may have lost data", err)
	case !p.queued:
		err = fmt.Errorf("%w, and %w", err, store.ErrUnanswered)
	}
	return Named(h.name, settings.Label, err)
}
