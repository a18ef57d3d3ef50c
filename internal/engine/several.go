package engine

import (
	"slices"
	"time"

	"github.com/batonlock/baton/store"
)

// The rule for several names is in doc.go.
const (
	// maxJoint is the most names that a call queues on at once.
	maxJoint = 64
	// maxRun is the most names that a call tries at once.
	maxRun = 1024
	// longPatience is how long a joint call waits before it goes in order, and
	// shortPatience how long once it is in the way of a caller that may not yield.
	longPatience  = 100 * time.Millisecond
	shortPatience = 2 * time.Millisecond
	// orderedSpell is how long the calls on a name go in order after a joint one has
	// had to give way there to a caller that may be nesting.
	orderedSpell = 2 * time.Second
)

// several is how an attempt goes about its names.
type several struct {
	// cohort is set while it waits for all its names at once, until patience.
	cohort   *cohort
	patience time.Time
	// rank is when it began in the server's milliseconds, or 0 if that is unknown.
	rank int64
	// width is how many names it asks for next when it goes in order.
	width int
	// runStart is the place in order of the last that it asked for together, and trying
	// says that those are only tried.
	runStart int
	trying   bool
	// blockedOn, unless nil, is a withdrawal that it must wait for.
	blockedOn <-chan struct{}
}

// plan starts the first stage at once if its names all linger here, or can be
// queued on jointly. Otherwise advance takes them in order.
func (a *attempt) plan(now time.Time) {
	a.width = len(a.order)
	if len(a.order) < 2 {
		return
	}
	e := a.lease.engine
	waiting := a.order[:a.stageEnd(0, maxJoint+1)]
	if len(waiting) < 2 || len(waiting) > maxJoint {
		return
	}
	if a.enterLingering(waiting, now) {
		return
	}
	if slices.ContainsFunc(waiting, func(i int) bool { return !a.claims[i].waits() }) {
		return
	}
	contested := func(i int) bool { return now.Before(e.recollect(a.claims[i].Name).orderedUntil) }
	if slices.ContainsFunc(waiting, contested) {
		a.goInOrder() // a try of them all would only fail
	} else if e.link.up {
		e.joinCohort(a, waiting, now)
	}
}

// advance asks for the next names once those before are held, and completes the
// attempt after the last.
func (a *attempt) advance(now time.Time) {
	if a.cohort != nil && a.unanswered > 0 && !now.Before(a.patience) {
		a.losePatience(now)
	}
	for a.unanswered == 0 && a.refusal == nil && !a.complete.Load() {
		a.cohort = nil
		a.patience = time.Time{}
		if a.trying {
			a.keepUpToFirstBusy(now)
		}
		if a.asked == len(a.order) {
			a.finish(now)
			return
		}
		end := a.stageEnd(a.asked, min(a.width, maxRun))
		trying := end-a.asked > 1
		if (trying || !a.claims[a.order[a.asked]].waits()) && a.withdrawing() {
			return // a try must not find the call's own earlier ticket in its way
		}
		a.askInOrder(end, trying, now)
	}
}

// stageEnd returns the end of the run of at most n claims of one stage from order[from].
func (a *attempt) stageEnd(from, n int) int {
	end := from + 1
	for end < min(from+n, len(a.order)) && a.claims[a.order[end]].stage() == a.claims[a.order[from]].stage() {
		end++
	}
	return end
}

func (a *attempt) askInOrder(end int, trying bool, now time.Time) {
	e := a.lease.engine
	run := a.order[a.asked:end]
	a.runStart = a.asked
	a.asked = end
	a.unanswered = len(run)
	a.trying = trying
	a.width = min(4*a.width, maxRun)
	for _, i := range run {
		h, ask := a.newHold(i)
		if trying && ask.kind == store.Acquire {
			ask.kind = store.Try
		}
		if len(a.order) > 1 && ask.kind == store.Acquire {
			ask.flags |= store.Ordered
		}
		e.partyFor(a, h, &ask, now).board(h, now)
	}
}

// keepUpToFirstBusy ends a tried run. After a miss the runs start small, or many
// busy names would cost their square.
func (a *attempt) keepUpToFirstBusy(now time.Time) {
	a.trying = false
	if lacking := a.firstLacking(); lacking < a.asked {
		a.withdraw(lacking, now)
		a.width = 1
	}
}

// firstLacking returns the first place in order whose hold is not seated.
func (a *attempt) firstLacking() int {
	for n := min(a.runStart, a.asked); n < a.asked; n++ {
		if a.lease.holds[a.order[n]].state != seated {
			return n
		}
	}
	return a.asked
}

// withdrawing reports whether a ticket that the attempt gave up may still be on
// the server, and if so sets blockedOn.
func (a *attempt) withdrawing() bool {
	a.withdrawals = slices.DeleteFunc(a.withdrawals, func(r *receipt) bool { return r.pending == 0 })
	a.blockedOn = nil
	if len(a.withdrawals) > 0 {
		a.blockedOn = a.withdrawals[0].done
	}
	return a.blockedOn != nil
}

// losePatience has a joint call go on in order, with the rank that it has.
func (a *attempt) losePatience(now time.Time) {
	lacking := a.firstLacking()
	holdsAny := a.unanswered < a.asked
	if lacking == a.asked-1 || !a.queued && !holdsAny {
		// It is in order as it stands, or is in nobody's way and has yet to learn its rank.
		a.patience = now.Add(longPatience)
		return
	}
	blocks := a.cohort.blocks
	if blocks == store.WantPlain {
		for _, i := range a.order[:a.asked] {
			a.lease.engine.remember(a.claims[i].Name).orderedUntil = now.Add(orderedSpell)
		}
	}
	a.rank = a.lease.holds[a.order[lacking]].party.rank
	a.goInOrder()
	if blocks == store.WantNone {
		// The grant of the first name that it lacks may be on its way.
		a.withdraw(lacking+1, now)
		a.unanswered = 1
	} else {
		a.withdraw(0, now) // an Ordered ticket hurries the joint calls in its own way
	}
}

// goInOrder ends the call's part in its cohort. That must come before it withdraws from
// a name, or the caller that gets the seat could borrow one that it keeps.
func (a *attempt) goInOrder() {
	a.several = several{rank: a.rank, width: 1}
}

// wanted acts on what a waiter makes of the granted ticket t.
func (t *ticket) wanted(want store.Want, now time.Time) {
	p := t.party
	if want == store.WantNone {
		return
	}
	t.want = max(t.want, want)
	if p.cohort != nil && (want == store.WantOrdered || want == store.WantPlain) {
		p.cohort.hurry(want, now)
	}
	p.recall(now)
	p.advance(now)
}

// yieldToOlder gives a joint ticket up, and reports whether it did, if an older
// waiter wants it and none of its callers has entered. They queue again, right
// behind that waiter.
func (t *ticket) yieldToOlder(now time.Time) bool {
	entered := func(h *hold) bool { return h.lease.attempt == nil || h.lease.attempt.cohort == nil }
	if t.want != store.WantOlder || len(t.seated) == 0 || slices.ContainsFunc(t.seated, entered) {
		return false
	}
	t.unseatAll()
	t.leave(now)
	return true
}

// settleFence gives the lease the highest fence of its names, and keeps the later
// turns and grants of each name above that.
func (l *Lease) settleFence() {
	fence := int64(0)
	for _, h := range l.holds {
		fence = max(fence, h.fence.Load())
	}
	l.fence.Store(fence)
	if len(l.holds) > 1 {
		for _, h := range l.holds {
			h.ticket.liftAbove(fence)
			h.ticket.undescribed = true
		}
	}
}
