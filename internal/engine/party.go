package engine

import (
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/store"
)

// The policy of turns is in doc.go.
const (
	// maxParty is the most callers in a party: as many as a grant has fences.
	maxParty = 1 << TurnBits
	// maxSearch is how many of a line's newest parties a caller considers.
	maxSearch = 8
	// A party that wants permits asks for more tickets when callers still wait
	// spreadGranted after its grant, or spreadQueued after it formed.
	spreadGranted = 200 * time.Microsecond
	spreadQueued  = 5 * time.Millisecond
)

// ask is what a hold wants of the server. Callers share a ticket only if it is the same.
type ask struct {
	store.Request
	kind  store.Kind // Acquire, Try or Seize
	flags store.Flags
	// depth is how many may share an owner's hold. With 0 a caller that joins one
	// takes charge of it, and releases it for all.
	depth int32
	ttl   time.Duration
	// window is how long others may join the party; 0 for nobody.
	window time.Duration
	linger time.Duration
}

// describes reports whether a ticket for a would show what other asks, but for the trace.
func (a *ask) describes(other *ask) bool {
	request := other.Request
	request.Trace = a.Trace
	return request == a.Request && a.ttl == other.ttl && a.linger == other.linger
}

func (a *ask) equals(other *ask) bool {
	return a.kind == other.kind && a.flags == other.flags && a.window == other.window && a.describes(other)
}

// together reports whether the callers on one ticket hold at the same time.
func (a *ask) together() bool { return a.Mode == store.Shared || a.Mode == store.Vacant }

// party is the callers that asked for the same thing within one fair window.
type party struct {
	ask
	engine     *Engine
	line       *line
	prev, next *party
	cohort     *cohort // if its calls are joint

	// since is when its first caller came, and rank that time in the server's
	// milliseconds, or 0 until it is known. A new ticket keeps the party's place by it.
	since time.Time
	rank  int64
	// rankDoubt is how much earlier an Acquire that was resent may have queued it.
	rankDoubt int32
	// seats is how many tickets it may have now, and spread raises that.
	seats  int32
	spread *wakeup

	waiting   []*hold
	tickets   []*ticket // those that are not leaving
	oneHold   [1]*hold
	oneTicket [1]*ticket
	leaving   []*ticket
	behind    blocker
	// trouble is the server's error, until it answers again. The watchdog reads it.
	trouble atomic.Pointer[error]

	// serial is that of its last ticket, if it is joint, and spareSerials how many follow.
	serial       int64
	spareSerials uint8

	// boarded counts its callers, and room how many more it may take.
	boarded, room int16
	// late counts the grants in a row that arrived too late to use.
	late uint8
	// open says that callers may still board.
	open bool
	// gathering says that it waits in its cohort, and heldBack in its line's backlog,
	// for its first ticket. ticketed says that it has had one.
	gathering, heldBack, ticketed bool
	// queued says that it has had to wait, and persistent that its caller has. Either
	// makes it outlast an outage.
	queued, persistent bool
	// displaced says that one of its tickets has vanished.
	displaced bool
	// lingers says that it may stay when it has no caller.
	lingers bool
	done    bool
}

// partyFor returns a party that h may board, which may be new.
func (e *Engine) partyFor(a *attempt, h *hold, ask *ask, now time.Time) *party {
	line := e.lines[h.name]
	if line == nil {
		return e.newParty(a, h, ask, now)
	}
	if p := line.lingeringFor(ask, len(a.order) > 1, now); p != nil {
		return p
	}
	persistent := a.queued && h.waits
	for p, n := line.tail, 0; p != nil && n < maxSearch; p, n = p.prev, n+1 {
		inWindow := a.lease.began.Sub(p.since).Abs() <= p.window
		if p.open && !p.gathering && inWindow && p.equals(ask) && (!persistent || p.persistent || p.queued) {
			return p
		}
	}
	return e.newParty(a, h, ask, now)
}

func (e *Engine) newParty(a *attempt, h *hold, ask *ask, now time.Time) *party {
	name := h.name
	p := &party{ask: *ask, engine: e, since: a.lease.began, rank: a.rank, seats: 1, room: maxParty}
	p.waiting = p.oneHold[:0]
	p.tickets = p.oneTicket[:0]
	p.persistent = a.queued && h.waits
	// Turns must be able to fill the lock, or others could pass a waiting caller.
	p.open = ask.window > 0 && ask.kind == store.Acquire && ask.Owner == "" && ask.MinHold == 0 && ask.Size%ask.Weight == 0
	if ask.flags&store.Ordered != 0 && p.rank == 0 {
		p.rank = e.serverTime(name, p.since, now)
	}
	if ask.linger > 0 && e.mayLinger(name, now) {
		p.lingers = true
		e.lingering++
	}
	e.addToLine(name, p)
	if e.lingering > 0 {
		p.recallLocally(now)
	}
	return p
}

func (p *party) board(h *hold, now time.Time) {
	h.state = waiting
	h.party = p
	p.waiting = append(p.waiting, h)
	p.line.waiting++
	p.engine.holds++
	if p.open {
		p.boarded++
		p.room--
		p.open = p.room > 0
		if p.boarded == 2 {
			// Half the window at most, so that nobody later gets ahead of them.
			p.planSpread(p.since.Add(min(p.window/2, spreadQueued)))
		}
	}
	p.advance(now)
	if h.state != waiting {
		return
	}
	// The caller ahead of it may not be seated yet, if its turn is being confirmed.
	if t := p.granted(); t != nil && (len(t.seated) > 0 || len(p.waiting) > 1 && !p.together()) {
		h.lease.attempt.noteWait(blocker{trace: t.trace, ahead: len(p.waiting)})
	} else if p.queued && t == nil {
		h.lease.attempt.noteWait(blocker{trace: p.behind.trace, ahead: p.behind.ahead + len(p.waiting) - 1})
	}
}

// granted returns one of the party's granted tickets, or nil.
func (p *party) granted() *ticket {
	for _, t := range p.tickets {
		if t.state == granted {
			return t
		}
	}
	return nil
}

func (p *party) planSpread(at time.Time) {
	if int(p.seats) < p.Size/p.Weight {
		if p.spread == nil {
			p.spread = new(wakeup)
		}
		p.spread.by(p.engine, p, at)
	}
}

// Ring lets the party have a ticket for each permit that it could use.
func (p *party) Ring(now time.Time) {
	p.engine.mu.Lock()
	defer p.engine.mu.Unlock()
	p.seats = int32(p.Size / p.Weight)
	p.advance(now)
}

// queue tells the waiting callers, once, that they have to wait.
func (p *party) queue(behind blocker) {
	if p.queued {
		return
	}
	p.queued = true
	p.behind = behind
	for i, h := range p.waiting {
		if a := h.lease.attempt; a != nil {
			a.noteWait(blocker{trace: behind.trace, ahead: behind.ahead + i})
		}
	}
}

// fail sends the waiting callers away with err.
func (p *party) fail(err error, now time.Time) {
	waiting := p.waiting
	p.waiting = nil
	for _, h := range waiting {
		h.end()
		if a := h.lease.attempt; a != nil {
			a.answer(h, err, now)
		}
	}
	p.advance(now)
}

// advance restores the party's rules after any change: free seats are taken, no
// ticket is kept without a caller for it unless it lingers, and no caller is
// without a ticket to wait for.
func (p *party) advance(now time.Time) {
	if p.done {
		return
	}
	pending := 0
	for _, t := range p.tickets {
		if t.state == granted {
			t.seatCallers(now)
		} else {
			pending++
		}
	}
	for ; pending > len(p.waiting); pending-- {
		p.spare().leave(now)
	}
	for i := len(p.tickets) - 1; i >= 0; i-- {
		switch t := p.tickets[i]; {
		case t.state != granted, t.yieldToOlder(now):
		case len(t.seated) > 0 || len(p.waiting) > 0 && t.keepUntil.IsZero():
			t.shareIfAllRead()
		case !t.linger(now):
			t.leave(now)
		}
	}
	for ; pending < len(p.waiting) && p.seatsTaken() < p.seats && !p.gathering; pending++ {
		if len(p.tickets) > 0 && p.leader() == nil {
			break
		}
		if p.heldBack && !p.ticketed || p.line.full(p) {
			p.line.holdBack(p)
			break
		}
		p.issue(now)
	}
	// A cohort's party stays until its release is answered, so that its callers can
	// join the next cohort.
	if len(p.waiting) == 0 && len(p.tickets) == 0 && (p.cohort == nil || len(p.leaving) == 0) {
		p.end()
	}
	p.line.fillPlaces(now)
}

func (p *party) end() {
	e := p.engine
	p.done = true
	p.line.remove(p)
	if p.spread != nil {
		p.spread.clear(e)
	}
	if p.lingers {
		p.lingers = false
		e.lingering--
	}
	if p.cohort != nil {
		e.gathering.departIfClear()
	}
}

// seatsTaken counts the tickets that can serve a waiting caller. One that is to be
// kept cannot.
func (p *party) seatsTaken() (n int32) {
	for _, t := range p.tickets {
		if t.keepUntil.IsZero() {
			n++
		}
	}
	return n
}

// leader returns the oldest ticket that has a place on the server, or nil. New
// tickets share that place, so permits that a caller could use are never idle
// behind a larger request that came after the party.
func (p *party) leader() *ticket {
	for _, t := range p.tickets {
		if t.state != sending {
			return t
		}
	}
	return nil
}

// spare returns the pending ticket that the party can best do without: one that
// has no place yet, or else the newest.
func (p *party) spare() (spare *ticket) {
	for _, t := range p.tickets {
		if t.state == sending || t.state == queued && (spare == nil || spare.state == queued) {
			spare = t
		}
	}
	return spare
}
