package engine

import (
	"time"

	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/watchdog"
)

// maxUnanswered bounds a ticket's unanswered messages.
const maxUnanswered = 3

// A ticket's states are drawn in doc.go.
type ticketState uint8

const (
	sending ticketState = iota // its Acquire is unanswered
	queued
	granted
	leaving // its Release is unanswered
	gone
)

// ticket is a party's place on the server. One that queues again is a new ticket,
// so that no old notice or reply can be taken for it.
type ticket struct {
	party *party
	id    string
	state ticketState

	// Its messages, in any state.
	unanswered uint8 // releases aside
	acquiring  bool  // one of those is the Acquire
	sent       bool  // so the server may have the ticket
	shaky      bool  // the server has failed since it last answered
	// putBack says that a Restore may have come after its release. The second release
	// waits for the answer to the first, which would otherwise find the ticket gone.
	putBack bool
	// undescribed says that its note is out of date.
	undescribed bool
	next        *wakeup // for the next message
	// doubted, unless zero, is when the server may have lost it. No turn starts until
	// a message sent since has confirmed it.
	doubted time.Time
	// since is when it came into its state.
	since time.Time

	// While it is sending: the notices that overtook the reply.
	early []store.Notice
	// firstTry is how long a try took to find the lock lingering elsewhere.
	firstTry time.Duration
	// While it is queued: its index in the line's heap, and what [line.contenders] goes by.
	// batch is that of its Acquire, or 0 if it took several. The server's rank for it lies
	// between the other two.
	place                    int32
	batch                    uint32
	earliestRank, latestRank int64

	// Once it is granted.
	number int64
	// valid is the local time up to which the server is sure to keep it, less the margin.
	valid   time.Time
	seated  []*hold
	oneSeat [1]*hold
	turns
	keepUntil time.Time
	renewal   *message   // the watchdog's, while it is unanswered
	mode      store.Mode // as the server has it, or will
	want      store.Want
	upgraded  bool // an Upgrade was sent, so number may rise
	adopted   bool // it joined an owner's hold and is in charge of it
	waited    bool // it was queued
	unlocked  bool // its last caller left by Unlock

	// receipt is settled by the answer to its release, or to the confirmation that
	// follows a turn.
	receipt *receipt
}

// ownerMark follows the flags in the id of a ticket that has an owner. Such a one
// may have been detached, so it must not be released as a stray.
const ownerMark = 'O'

// spareSerials is how many serials a joint party sets aside.
const spareSerials = 16

// nextSerial numbers a ticket. Tickets of one rank are ordered by it, so those of a joint
// party must stay together: one that yields would otherwise fall behind another cohort's
// on that name alone, and the two would wait for each other.
func (p *party) nextSerial() int64 {
	e := p.engine
	if p.cohort == nil {
		e.serial++
		return e.serial
	}
	if p.spareSerials == 0 {
		p.serial = e.serial
		p.spareSerials = spareSerials
		e.serial += spareSerials
	}
	p.spareSerials--
	p.serial++
	return p.serial
}

func (p *party) newTicketID() string {
	const digits = "0123456789ABCDEFGHIJKLMNOPQRSTUV"
	e := p.engine
	var id [store.TicketLen]byte
	copy(id[:], e.config.Client)
	flags := p.flags
	if p.lingers {
		flags |= store.Lingers
	}
	id[store.ClientLen] = flags.Letter()
	id[store.ClientLen+1] = '0'
	if p.Owner != "" {
		id[store.ClientLen+1] = ownerMark
	}
	for i, n := len(id)-1, p.nextSerial(); i > store.ClientLen+1; i, n = i-1, n>>5 {
		id[i] = digits[n&31]
	}
	return string(id[:])
}

func (p *party) issue(now time.Time) {
	e := p.engine
	t := &ticket{party: p, id: p.newTicketID(), mode: p.Mode, undescribed: true, since: now}
	t.seated = t.oneSeat[:0]
	p.tickets = append(p.tickets, t)
	p.ticketed = true
	p.line.countPending(p, 1)
	e.tickets[t.id] = t
	e.startHeart(now)
	t.acquire()
}

// fullTTL covers a minimum hold from the start, so that it outlasts a crash.
func (t *ticket) fullTTL() time.Duration { return max(t.party.ttl, t.party.MinHold) }

func (t *ticket) acquire() {
	p := t.party
	t.acquiring = true
	m := t.post(p.kind, t.fullTTL())
	m.Request = &p.Request
	if p.kind != store.Acquire {
		return
	}
	leader := p.leader()
	// A leader gives the exact place, and a rank only the millisecond. But a server that
	// has lost one of the party's tickets may have lost the leader too.
	if leader == nil || p.displaced {
		m.Since = p.rank
	}
	if leader != nil {
		m.After = leader.id
	} else if before := p.prev; before != nil && len(before.tickets) > 0 && before.rank != 0 && before.rank <= p.rank {
		m.After = before.tickets[0].id
	}
	if p.line.extraCallers() > 0 && p.line.countsCallers() {
		m.Note = t.newNote(note{})
	}
}

func (t *ticket) setState(state ticketState) {
	p := t.party
	e := p.engine
	was := t.state
	t.state = state
	if was == queued {
		p.line.dequeue(t)
	} else if state == queued {
		t.waited = true
		p.line.enqueue(t)
	}
	if was < granted && state >= granted {
		p.line.countPending(p, -1)
	}
	if t.next != nil {
		t.next.clear(e)
		t.next = nil
	}
	if was < leaving && state >= leaving {
		p.tickets = without(p.tickets, t)
		if c := p.line.crowd; c != nil && c.counted == t {
			c.counted = nil
		}
	}
	if state == leaving {
		p.leaving = append(p.leaving, t)
		e.leaving++
	} else if was == leaving {
		p.leaving = without(p.leaving, t)
		e.lower(&e.leaving)
	}
	if state == gone {
		delete(e.tickets, t.id)
	}
}

// needsReply says that a notice is not enough to enter on: the grant needs a
// write of this client's own, or more than a notice tells.
func (t *ticket) needsReply() bool {
	p := t.party
	return p.engine.config.Replicas > 0 || p.Owner != "" || p.MinHold > 0
}

// ask has the server say where the ticket stands. It extends a hold only where a
// waiting caller needs that to enter; the rest is the watchdog's business.
func (t *ticket) ask(now time.Time) *message {
	if t.unanswered >= maxUnanswered {
		t.wakeup().backOff(t.party.engine, t)
		return nil
	}
	var ttl time.Duration
	if len(t.party.waiting) > 0 || t.party.idle() {
		ttl = t.fullTTL()
	}
	m := t.newRenewal(ttl, now)
	m.post()
	return m
}

// newRenewal returns the message that keeps t for ttl, and puts a holder back if the
// server may have lost it.
func (t *ticket) newRenewal(ttl time.Duration, now time.Time) *message {
	m := t.newMessage(store.Renew, ttl)
	if t.state != granted {
		return m
	}
	m.Floor = t.floor()
	if !t.doubted.IsZero() {
		request := t.party.Request
		request.Mode = t.mode
		// The server must keep it for as long as its callers believe that it does.
		left := t.valid.Sub(now)
		m.Kind = store.Restore
		m.Request = &request
		m.TTL = max(ttl, left+2*watchdog.Margin(t.party.ttl, left), t.keepUntil.Sub(now))
	}
	return m
}

func (t *ticket) wakeup() *wakeup {
	if t.next == nil {
		t.next = new(wakeup)
	}
	return t.next
}

// Ring sends the message that the ticket's state calls for.
func (t *ticket) Ring(now time.Time) {
	p := t.party
	p.engine.mu.Lock()
	defer p.engine.mu.Unlock()
	if t.next == nil { // it is from an earlier state
		return
	}
	t.next.rang()
	switch t.state {
	case sending:
		if !t.acquiring {
			t.acquire()
		}
	case queued:
		t.ask(now)
	case granted:
		if !t.doubted.IsZero() && len(t.seated) > 0 {
			t.ask(now)
		}
		p.advance(now)
	case leaving:
		if t.shaky {
			t.release(now)
		}
	case gone:
	}
}
