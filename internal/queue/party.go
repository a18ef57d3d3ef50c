package queue

import (
	"math"
	"slices"
	"time"

	"github.com/batonlock/baton/internal/alarm"
	"github.com/batonlock/baton/store"
)

const (
	// TurnBits is how many low bits of a fence count the riders of one grant.
	TurnBits  = 10
	maxRiders = 1 << TurnBits

	// maxSearch is how many of a line's newest parties a rider considers.
	maxSearch = 8

	// A party that wants permits starts with one ticket, since short holds pass
	// through one seat faster than more could be fetched, and leave the other
	// permits to other processes. It asks for a ticket for each rider when riders
	// still wait spreadGranted after the grant, or spreadQueued after it formed
	// (half the fair window at most, so that nobody later gets ahead of them).
	spreadGranted = 200 * time.Microsecond
	spreadQueued  = 5 * time.Millisecond

	// Grace is how long a party whose ticket vanished waits to queue again. The
	// server may have lost the holder's too, who must find that out first.
	Grace = 2 * time.Second
)

// party is riders that asked for the same thing within one fair window.
//
// Order holds because a party's place is taken when it forms: whoever queued
// behind it did so later, and is overtaken by nobody who came more than the
// window after that. A party takes no rider after its first grant, or a busy
// process could keep a lock for the whole window.
type party struct {
	engine     *Engine
	line       *line
	prev, next *party
	alarm      alarm.Alarm

	kind    store.Kind
	request store.Request
	ttl     time.Duration
	window  time.Duration
	depth   int32
	boarded int32

	formed  time.Time
	waiting []*Rider
	tickets []*ticket
	leaving []*ticket
	// seats is how many tickets it may have now.
	seats int
	// holdBack is when it may take a new ticket; zero for at once.
	holdBack time.Time
	// holder is the trace of whoever held the lock when it queued.
	holder string
	// trouble is the server's error, until it answers again.
	trouble error

	// stale counts the grants in a row that arrived too late to use.
	stale uint8
	open  bool
	// gathering says that it waits in the cohort for its ticket.
	gathering bool
	// A party that has had to wait, or is persistent, outlasts an outage.
	queued, persistent bool
	done               bool
}

// partyFor returns an open party that takes q, or forms one.
func (e *Engine) partyFor(q *Request, now time.Time) *party {
	if l := e.lines[q.Name]; l != nil {
		for p, n := l.tail, 0; p != nil && n < maxSearch; p, n = p.prev, n+1 {
			if !p.gathering && p.takes(q) && now.Sub(p.formed) <= p.window {
				return p
			}
		}
	}
	return e.newParty(q, now)
}

func (e *Engine) newParty(q *Request, now time.Time) *party {
	p := &party{
		engine: e, kind: q.Kind, request: q.Request, ttl: q.Terms.TTL, window: q.Window, depth: int32(min(q.Depth, math.MaxInt32)),
		formed: now, seats: 1, persistent: q.Persistent,
		// Turns must be able to fill the lock, or others could pass a waiting rider.
		open: q.Window > 0 && q.Kind == store.Acquire && q.Owner == "" && q.MinHold == 0 && q.Size%q.Weight == 0,
	}
	e.link(q.Name, p)
	return p
}

// takes reports whether the party is open and asks what q does.
func (p *party) takes(q *Request) bool {
	if !p.open || q.Kind != p.kind || q.Terms.TTL != p.ttl || q.Window != p.window || q.Persistent && !p.persistent && !p.queued {
		return false
	}
	same := q.Request
	same.Trace = p.request.Trace
	return same == p.request
}

func (p *party) board(r *Rider, now time.Time) {
	r.state, r.party, p.waiting = waiting, p, append(p.waiting, r)
	r.reads = p.request.Mode == store.Shared
	p.boarded++
	p.open = p.open && p.boarded < maxRiders
	if p.boarded == 2 {
		p.planSpread(p.formed.Add(min(p.window/2, spreadQueued)))
	}
	if p.queued {
		r.announce()
	}
	p.advance(now)
}

func (p *party) planSpread(at time.Time) {
	if p.seats < p.request.Size/p.request.Weight && p.holdBack.IsZero() {
		p.engine.clock.Set(&p.alarm, p, at)
	}
}

// Ring ends a hold-back, or the wait to spread.
func (p *party) Ring(now time.Time) {
	p.engine.mu.Lock()
	defer p.engine.mu.Unlock()
	p.seats = max(1, p.request.Size/p.request.Weight)
	if !now.Before(p.holdBack) {
		p.holdBack = time.Time{}
	}
	p.advance(now)
}

// queue tells the waiting riders, once, that they have to wait.
func (p *party) queue(holder string) {
	if !p.queued {
		p.queued, p.holder = true, holder
		for _, r := range p.waiting {
			r.announce()
		}
	}
}

func (r *Rider) announce() { r.observer.Queued(r.party.holder) }

// fail sends the waiting riders away with err.
func (p *party) fail(now time.Time, err error) {
	for _, r := range p.waiting {
		r.state = left
		r.observer.Failed(err)
	}
	p.waiting = nil
	p.advance(now)
}

// advance restores the party's rules after any change: free seats are taken,
// no ticket is kept without a rider for it, and no rider without a ticket to
// wait for.
func (p *party) advance(now time.Time) {
	if p.done {
		return
	}
	pending := 0
	for _, t := range p.tickets {
		if t.state == granted {
			t.seat(now)
		} else {
			pending++
		}
	}
	for ; pending > len(p.waiting); pending-- {
		p.spare().leave(now)
	}
	for i := len(p.tickets) - 1; i >= 0; i-- {
		switch t := p.tickets[i]; {
		case t.state != granted:
		case len(t.riders) == 0 && (len(p.waiting) == 0 || !t.keepUntil.IsZero()):
			t.leave(now)
		default:
			t.shareIfAllRead()
		}
	}
	for ; pending < len(p.waiting) && p.seatsTaken() < p.seats && p.holdBack.IsZero() && !p.gathering; pending++ {
		if len(p.tickets) > 0 && p.leader() == nil {
			break
		}
		p.issue()
	}
	if len(p.waiting) == 0 && len(p.tickets) == 0 {
		p.done = true
		p.engine.unlink(p)
		p.engine.clock.Clear(&p.alarm)
		p.engine.cohort.departIfClear(now)
	}
}

// seatsTaken counts the tickets that can serve a waiting rider. One that is to be
// kept cannot.
func (p *party) seatsTaken() (n int) {
	for _, t := range p.tickets {
		if t.keepUntil.IsZero() {
			n++
		}
	}
	return n
}

// leader returns the oldest ticket that has a place on the server, or nil. New
// tickets share that place, so permits that a rider could use are never idle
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

// seat lets in as many waiting riders as the granted ticket t has room for.
func (t *ticket) seat(now time.Time) {
	p := t.party
	together := p.request.Mode == store.Shared || p.request.Mode == store.Vacant
	for len(p.waiting) > 0 && (together || len(t.riders) == 0) && t.keepUntil.IsZero() {
		if !t.doubted.IsZero() || now.After(t.fresh) {
			if t.asking == 0 {
				t.ask(now)
			} else {
				t.setAlarm(t.heartbeat(now)) // that answer may be out of date, or never come
			}
			return
		}
		r := p.waiting[0]
		p.waiting[0], p.waiting = nil, p.waiting[1:]
		r.state, r.ticket, t.riders, t.unlocked = holding, t, append(t.riders, r), false
		p.engine.pool.Start(&r.lease, (*watched)(r), r.terms, now, t.valid)
		r.observer.Entered(t.fence(t.turns))
		if t.turns++; t.turns == 1 && !together && len(p.waiting) > 0 {
			p.queue(p.request.Trace)
			p.planSpread(now.Add(spreadGranted))
		}
	}
}

// fence is that of the rider with the given turn on t, counting from 0.
func (t *ticket) fence(turn uint16) int64 { return t.number<<TurnBits | int64(turn) }

func without[T comparable](list []T, item T) []T {
	if i := slices.Index(list, item); i >= 0 {
		return slices.Delete(list, i, i+1)
	}
	return list
}
