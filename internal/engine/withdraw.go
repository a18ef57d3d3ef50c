package engine

import (
	"context"
	"slices"
	"time"

	"github.com/batonlock/baton/hooks"
)

// A failed acquire waits for its tickets to be withdrawn, so that its caller
// finds them gone: briefly if its time is up or the server is failing. They are
// withdrawn in the background in any case.
const (
	withdrawHurried = 50 * time.Millisecond
	withdrawLimit   = time.Second
)

// withdraw gives up the holds of order[from:asked], seated or not.
func (a *attempt) withdraw(from int, now time.Time) {
	l := a.lease
	var r *receipt
	// The last first, so that no hold is seated by the leaving of another.
	for _, i := range slices.Backward(a.order[from:a.asked]) {
		h := l.holds[i]
		l.holds[i] = nil
		h.drop(l)
		h.leave(now)
		r = r.track(h, now)
	}
	a.asked = from
	a.unanswered = 0
	if r != nil {
		a.withdrawals = append(a.withdrawals, r)
	}
}

// abandon gives up everything after a failure.
func (a *attempt) abandon(ctx context.Context, outcome hooks.Outcome) {
	l := a.lease
	e := l.engine
	e.mu.Lock()
	now := time.Now()
	l.attempt = nil
	a.endStall(now)
	a.withdraw(0, now)
	news := a.takeNews()
	e.unlock()
	a.report(news)
	l.unnest()
	// It may have become the last lease on a hold that it re-entered.
	if r := e.release(l.letGo(), false); r != nil {
		a.withdrawals = append(a.withdrawals, r)
	}
	if len(a.withdrawals) == 0 {
		return
	}
	limit := withdrawHurried
	var cancelled <-chan struct{}
	if outcome == hooks.Busy || outcome == hooks.Refused {
		limit = withdrawLimit
		cancelled = ctx.Done()
	}
	expired := time.After(limit)
	for _, r := range a.withdrawals {
		select {
		case <-r.done:
		case <-cancelled:
			return
		case <-expired:
			return
		}
	}
}
