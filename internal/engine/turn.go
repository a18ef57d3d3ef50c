package engine

import (
	"slices"
	"time"

	"github.com/batonlock/baton/store"
)

// The policy of turns is in doc.go.
const (
	// TurnBits is how many low bits of a fence count the turns of one grant.
	TurnBits = 10
	turnMask = 1<<TurnBits - 1
	// reserve is how many numbers a ticket asks for when its turns have used up its own.
	reserve = 1024
	// firstTurnWindow is how long after its grant a ticket's first turn may start on
	// the notice alone. A notice of its eviction would come the same way.
	firstTurnWindow = time.Second
)

// turns is what a granted ticket needs to pass its lock from caller to caller.
type turns struct {
	// nextFence is for the next turn, and maxFence the highest that no later grant can have.
	nextFence, maxFence int64
	// window is when turns must stop starting, until the server confirms the ticket anew.
	window time.Time
	// trace is that of the caller that had the last turn, or that handed the lock over.
	trace string
	// count is how many have started, and noted the serial of the last note.
	count, noted int64
	// idleAfter is how long after its grant a ticket began to linger, at turn idleCount.
	idleAfter time.Duration
	idleCount int64
	// cleared lets turns start outside the window, while a confirmation is being applied.
	cleared bool
	// forced says that it evicted a holder, who has a window in which to stop.
	forced bool
}

// embargo is when the first turn may start.
func (t *ticket) embargo() time.Time {
	if t.forced {
		return t.since.Add(store.TurnWindow)
	}
	return time.Time{}
}

// start makes the turns follow from a new grant number.
func (u *turns) start(number int64) {
	u.nextFence = max(u.nextFence, number<<TurnBits)
	u.maxFence = u.nextFence | turnMask
}

// liftAbove keeps the later turns above the fence of a lease on several names. Its
// number is another grant's, so it is not ahead of the clock or the mark that gave it.
func (u *turns) liftAbove(fence int64) {
	u.nextFence = max(u.nextFence, fence+1)
	u.maxFence = max(u.maxFence, fence|turnMask)
}

// floor is the mark that keeps later grants above the fences given out, or 0 if the
// ticket's own number does that.
func (t *ticket) floor() int64 {
	if used := (t.nextFence - 1) >> TurnBits; used > t.number {
		return used
	}
	return 0
}

func (t *ticket) hasRoom() bool {
	return t.keepUntil.IsZero() && (len(t.seated) == 0 || t.party.together())
}

// ready reports whether a turn may start now without asking the server.
func (t *ticket) ready(now time.Time) bool {
	p := t.party
	switch {
	case !t.doubted.IsZero(), t.nextFence > t.maxFence, now.Before(t.embargo()):
		return false
	case t.cleared:
		return true
	case t.valid.Sub(now) < p.ttl/3*2:
		return false
	default:
		return now.Before(t.window) || p.lingering()
	}
}

// seatCallers lets in as many waiting callers as the granted ticket t has room for.
func (t *ticket) seatCallers(now time.Time) {
	p := t.party
	for len(p.waiting) > 0 && t.hasRoom() {
		if !t.ready(now) {
			t.confirm(now)
			return
		}
		t.startTurn(0, now)
	}
	t.lend(now)
}

// startTurn seats the party's ith waiting caller.
func (t *ticket) startTurn(i int, now time.Time) {
	p := t.party
	h := p.waiting[i]
	copy(p.waiting[1:], p.waiting[:i])
	p.waiting[0] = nil
	p.waiting = p.waiting[1:]
	t.seated = append(t.seated, h)
	h.seat(t, now)
	t.nextFence++
	t.count++
	t.unlocked = false
	t.undescribed = true
	if a := h.lease.attempt; a != nil {
		if a.queued {
			a.from = t.trace
		}
		a.paused = max(a.paused, p.line.pausedSince(h.lease.began))
		t.trace = a.trace
		a.answer(h, nil, now)
	}
	if t.count == 1 && !p.together() && len(p.waiting) > 0 {
		p.queue(blocker{trace: t.trace, ahead: 1})
		p.planSpread(now.Add(spreadGranted))
	}
}

// unseatAll puts holds whose callers have not entered back at the head of their party.
func (t *ticket) unseatAll() {
	for _, h := range slices.Backward(t.seated) {
		h.unseat()
	}
	t.seated = t.seated[:0]
}

// confirm asks the server for what the next turn needs, and tells it whose that is.
func (t *ticket) confirm(now time.Time) {
	p := t.party
	if now.Before(t.embargo()) {
		t.wakeup().by(p.engine, t, t.embargo())
		return
	}
	if t.unanswered > 0 || t.shaky && t.next != nil && t.next.set() {
		return // the answer, or the retry, brings it back here
	}
	m := t.ask(now)
	m.Note = t.newNote(note{Rolling: true, Callers: []caller{p.waiting[0].caller(t, t.nextFence, now)}})
	m.opens = t.noted
	if t.nextFence > t.maxFence {
		m.Floor = t.nextFence>>TurnBits + reserve
	}
}

// shareIfAllRead tells the server when an exclusive ticket has only readers left.
// While writers wait for their turn on it, no reader could enter anyway.
func (t *ticket) shareIfAllRead() *message {
	writes := func(h *hold) bool { return h.mode != Read || h.converting }
	if t.mode != store.Exclusive || len(t.party.waiting) > 0 || slices.ContainsFunc(t.seated, writes) {
		return nil
	}
	t.mode = store.Shared
	t.party.open = false // no writer may have a turn on it now
	return t.post(store.Downgrade, 0)
}
