package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/events"
	"github.com/batonlock/baton/internal/queue"
	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/watchdog"
)

// A failed acquire waits for its tickets to be withdrawn, so that its caller
// finds them gone: briefly if its time is up or the server is failing. They are
// withdrawn in the background in any case.
const (
	withdrawHurried = 50 * time.Millisecond
	withdrawLimit   = time.Second
)

// wakes recycles the channels that acquires sleep on. A stray signal is harmless.
var wakes = sync.Pool{New: func() any { return make(chan struct{}, 1) }}

// attempt is an acquire in progress. It belongs to the calling goroutine.
type attempt struct {
	*Lease
	caller context.Context
	claims []Claim // sorted by name; claims[i] becomes holds[i]
	began  time.Time
	limit  <-chan time.Time // of WithMaxWait
	// withdrawals are the tickets it gave up on the way.
	withdrawals []*queue.Receipt
}

// acquire is the path of every call that locks. forWork gives the lease the
// context that Do needs.
func (c *Client) acquire(ctx context.Context, claims []Claim, opts []LockOption, forWork bool) (*Lease, error) {
	settings, optsErr := c.defaults.with(opts)
	claims, claimsErr := normalize(claims, settings.label)
	l := &Lease{client: c, settings: settings, wake: wakes.Get().(chan struct{})}
	l.holds = slices.Grow(l.oneHold[:0], len(claims))[:len(claims)]
	defer wakes.Put(l.wake)
	l.mu = &l.ownMu
	l.outer, _ = FromContext(ctx)
	if l.outer != nil {
		l.mu = l.outer.mu
	}
	a := attempt{Lease: l, caller: ctx, claims: claims, began: time.Now()}
	subject := a.subject()
	l.flow.Begin(ctx, c.events, subject, a.began)

	err := cmp.Or(optsErr, claimsErr, ctx.Err())
	if err == nil {
		err = a.run()
	}
	if err != nil {
		err = named(subject.Name, settings.label, err)
		outcome := failureOutcome(ctx, err)
		a.abandon(outcome)
		l.flow.Emit(hooks.Event{Kind: hooks.Failure, Time: time.Now(), Outcome: outcome, Err: err})
		return nil, err
	}
	l.open(claims, forWork)
	return l, nil
}

func (a *attempt) subject() events.Subject {
	s := events.Subject{Lock: hooks.Multi, Label: a.settings.label}
	if len(a.claims) == 0 {
		return s
	}
	if s.Name = a.claims[0].Name; a.client.group != nil {
		s.Group = a.client.group(s.Name)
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

func (a *attempt) run() error {
	if a.settings.maxWait > 0 {
		timer := time.NewTimer(a.settings.maxWait)
		defer timer.Stop()
		a.limit = timer.C
	}
	todo, err := a.reenter()
	if err != nil {
		return err
	}
	for {
		if err = a.takeAll(todo); err == nil {
			a.check()
			err = a.caller.Err() // a grant that raced with its end is handed back
		}
		a.mu.Lock()
		err = cmp.Or(err, a.cause)
		lostAName := a.lostAName
		a.lostAName = false
		a.mu.Unlock()
		// A name that was lost before the caller had it can be asked for again, by
		// a call that may wait and has nothing to lose by starting over.
		if !errors.Is(err, ErrLost) || !lostAName || len(todo) < len(a.claims) ||
			!slices.ContainsFunc(a.claims, func(c Claim) bool { return c.waits() }) {
			return err
		}
		a.withdraw(todo)
	}
}

// reenter joins the holds that the context's leases have, and returns the
// indexes of the other claims, in the order in which to take them.
func (a *attempt) reenter() ([]int, error) {
	todo := make([]int, 0, len(a.claims))
	if a.outer != nil {
		a.mu.Lock()
		defer a.mu.Unlock()
	}
	for i := range a.claims {
		c := &a.claims[i]
		h := a.outerHold(c.Name)
		if h == nil {
			todo = append(todo, i)
		} else if err := h.reenter(a.Lease, c); err != nil {
			return nil, named(c.Name, a.settings.label, err)
		}
		a.holds[i] = h
	}
	slices.SortStableFunc(todo, func(i, j int) int { return a.claims[i].stage() - a.claims[j].stage() })
	return todo, nil
}

func (a *attempt) outerHold(name string) *hold {
	for l := a.outer; l != nil; l = l.outer {
		if l.client == a.client && l.state == held {
			if h := l.holdOf(name); h != nil {
				return h
			}
		}
	}
	return nil
}

// ask sends the claims at run. If there are several they are only tried, unless
// they are to queue jointly.
func (a *attempt) ask(run []int, jointly bool) error {
	tryOnly := len(run) > 1 && !jointly
	if tryOnly || !a.claims[run[0]].waits() {
		// It must not find its own earlier ticket in the way.
		if err := a.awaitWithdrawals(a.caller.Done(), a.limit); err != nil {
			return err
		}
	}
	var one [1]queue.Request
	requests := one[:0]
	for _, i := range run {
		requests = append(requests, a.request(i, tryOnly))
	}
	a.mu.Lock()
	a.unanswered = len(run)
	for n, i := range run {
		requests[n].Persistent = a.queued && a.claims[i].waits() // it has waited, so it waits an outage out
	}
	a.mu.Unlock()
	now := a.began
	if len(a.claims) > 1 || a.withdrawals != nil {
		now = time.Now()
	}
	if jointly {
		a.client.engine.JoinAtOnce(requests, now)
	} else {
		a.client.engine.Join(requests, now)
	}
	return nil
}

var errImpatient = errors.New("impatient")

// await waits until each claim at run is held or busy. If patience comes first
// it returns errImpatient.
func (a *attempt) await(run []int, patience <-chan time.Time) error {
	for {
		select {
		case <-a.wake:
		case <-patience:
			return errImpatient
		case <-a.caller.Done():
			return a.caller.Err()
		case <-a.limit:
			return a.timeout(run[min(a.heldOf(run), len(run)-1)])
		}
		a.mu.Lock()
		unanswered, cause := a.unanswered, a.cause
		a.mu.Unlock()
		if unanswered == 0 || cause != nil {
			return cause
		}
	}
}

// heldOf returns how many of the first claims at run are held.
func (a *attempt) heldOf(run []int) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	if n := slices.IndexFunc(run, func(i int) bool { return a.holds[i].fence == 0 }); n >= 0 {
		return n
	}
	return len(run)
}

func (a *attempt) request(i int, tryOnly bool) queue.Request {
	c, s, claim := a.client, a.settings, &a.claims[i]
	h := &hold{name: claim.Name, first: a.Lease, mode: claim.Mode, permits: int32(claim.Permits), size: int32(claim.Size), waits: claim.waits()}
	h.leases = append(h.oneLease[:0], a.Lease)
	a.holds[i] = h
	q := queue.Request{
		Rider: &h.rider, Observer: h, Name: claim.Name, Kind: store.Acquire, Terms: s.terms, Window: s.window, Depth: s.depth,
		Request: store.Request{
			Mode: modes[claim.Mode].store, Weight: max(claim.Permits, 1), Size: claim.Size, MinHold: s.minHold, Owner: s.owner,
			Info: store.Info{Host: c.host, PID: c.pid, Content: cmp.Or(claim.Content, s.content), Label: s.label, Trace: a.flow.Trace()},
		},
	}
	if claim.Force {
		q.Kind = store.Seize
	} else if tryOnly || !claim.waits() {
		q.Kind = store.Try
	}
	if claim.Mode == Vacant {
		q.MinHold, q.Owner = 0, ""
	}
	if claim.Keep > 0 {
		q.Window = 0
	}
	if len(a.claims) > 1 {
		// The limits start when it holds every name.
		q.Terms = watchdog.Terms{TTL: s.terms.TTL, MaxRenewals: watchdog.Unlimited}
	}
	return q
}

func (a *attempt) timeout(i int) error {
	err := fmt.Errorf("%w after %v", ErrWaitTimeout, a.settings.maxWait)
	if trouble := a.client.engine.Trouble(&a.holds[i].rider); trouble != nil {
		err = fmt.Errorf("%w, while the server was failing: %w", err, trouble)
	}
	return named(a.claims[i].Name, a.settings.label, err)
}

// withdraw gives up the holds at indexes, held or not.
func (a *attempt) withdraw(indexes []int) {
	var riders []*queue.Rider
	a.mu.Lock()
	for _, i := range indexes {
		riders = a.dropFrom(a.holds[i:i+1], riders)
		a.holds[i] = nil
	}
	if len(indexes) == len(a.holds) {
		a.cause, a.limited = nil, false
	}
	a.mu.Unlock()
	a.withdrawals = append(a.withdrawals, a.client.engine.Withdraw(riders))
}

func (a *attempt) awaitWithdrawals(cancelled <-chan struct{}, limit <-chan time.Time) error {
	for ; len(a.withdrawals) > 0; a.withdrawals = a.withdrawals[1:] {
		select {
		case <-a.withdrawals[0].Done():
		case <-cancelled:
			return a.caller.Err()
		case <-limit:
			return ErrWaitTimeout
		}
	}
	return nil
}

// abandon gives up everything.
func (a *attempt) abandon(outcome hooks.Outcome) {
	all := make([]int, len(a.holds))
	for i := range all {
		all[i] = i
	}
	a.withdraw(all)
	if !slices.ContainsFunc(a.withdrawals, func(r *queue.Receipt) bool { return r != nil }) {
		return
	}
	if outcome == hooks.Busy || outcome == hooks.Refused {
		_ = a.awaitWithdrawals(a.caller.Done(), time.After(withdrawLimit))
	} else {
		_ = a.awaitWithdrawals(nil, time.After(withdrawHurried))
	}
}
