package queue

import (
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/batonlock/baton/internal/alarm"
	"github.com/batonlock/baton/store"
)

// maxAsking bounds a ticket's unanswered requests.
const maxAsking = 3

// A ticket goes through these states in order, and may skip any.
type ticketState uint8

const (
	sending ticketState = iota // its Acquire is unanswered
	queued
	granted
	leaving // its Release is unanswered
	gone
)

// ticket is a party's place on the server. One that queues again is a new
// ticket, so that no old notice or reply can be taken for it.
type ticket struct {
	party *party
	id    string
	state ticketState

	// Its requests, in any state.
	alarm     alarm.Alarm // for the next
	retry     backoff.BackOff
	asking    uint8 // how many are unanswered, releases aside
	acquiring bool  // one of those is the Acquire
	sent      bool  // so the server may have the ticket
	shaky     bool  // the server has failed since it last answered
	// valid is the local time up to which the server is sure to keep the ticket.
	valid time.Time

	// While it is sending: the notices that overtook the reply.
	early []store.Notice

	// While it is queued. anchor pairs a local time with a server time that is no
	// earlier: when a request was sent, and the time in its reply. Notices are read
	// against it, since one may have been on its way for any length of time.
	anchor   time.Time
	anchorAt int64
	wake     time.Time // when the alarm rings

	// Once it is granted.
	number int64
	riders []*Rider
	// fresh is the last moment at which to seat a rider without asking.
	fresh time.Time
	// doubted, unless zero, is when the server may have lost it. No rider is
	// seated until a request sent since has confirmed it.
	doubted   time.Time
	keepUntil time.Time
	turns     uint16     // riders seated so far
	mode      store.Mode // as the server has it, or will
	upgraded  bool       // an Upgrade was sent, so number may rise
	adopted   bool       // it joined an owner's hold and is in charge of it
	unlocked  bool       // its last rider left by Unlock

	// While it is leaving.
	leftAt  time.Time
	receipt *Receipt
}

func (p *party) issue() {
	e := p.engine
	t := &ticket{party: p, id: e.newTicketID(), mode: p.request.Mode}
	p.tickets, e.tickets[t.id] = append(p.tickets, t), t
	t.acquire()
}

// fullTTL covers a minimum hold from the start, so that it outlasts a crash.
func (t *ticket) fullTTL() time.Duration { return max(t.party.ttl, t.party.request.MinHold) }

func (t *ticket) acquire() {
	t.acquiring = true
	c := t.post(t.party.kind, t.fullTTL())
	c.Request = &t.party.request
	if leader := t.party.leader(); leader != nil {
		c.After = leader.id
	}
}

func (t *ticket) setState(state ticketState) {
	e, l := t.party.engine, t.party.line
	if t.state == queued {
		if l.queued--; l.queued == 0 {
			e.session.Unwatch(l.name)
		}
	}
	if state == queued {
		if l.queued++; l.queued == 1 {
			e.session.Watch(l.name)
		}
	} else if t.state != sending || t.retry != nil {
		e.clock.Clear(&t.alarm)
	}
	if p := t.party; state >= leaving {
		delete(e.tickets, t.id)
		p.tickets, p.leaving = without(p.tickets, t), without(p.leaving, t)
		if state == leaving {
			p.leaving = append(p.leaving, t)
		}
	}
	t.state, t.retry = state, nil
}

// needsReply says that a notice is not enough to enter on: the grant needs a
// write of this client's own, or more than a notice tells.
func (t *ticket) needsReply() bool {
	p := t.party
	return p.engine.cfg.Store.Replicas > 0 || p.request.Owner != "" || p.request.MinHold > 0
}

// ask has the server say where the ticket stands, and keep it alive. It extends
// a hold only where a waiting rider needs that to enter; the rest is the
// watchdog's business. If no answer comes, the alarm asks again.
func (t *ticket) ask(now time.Time) {
	if ttl := t.fullTTL(); t.asking < maxAsking {
		if len(t.party.waiting) == 0 || t.state == queued && !t.needsReply() {
			ttl = 0
		}
		t.post(store.Renew, ttl)
	}
	t.setAlarm(t.heartbeat(now))
}

// beat is the longest that a ticket goes without asking: short enough to keep it
// alive, and to find a grant whose notice was lost before that expires.
func (t *ticket) beat() time.Duration { return min(store.Heartbeat, t.party.ttl/2) }

// heartbeat is the next beat after now. Tickets beat in step, so that a client's
// waiters cost one request together.
func (t *ticket) heartbeat(now time.Time) time.Time {
	return t.party.engine.clock.Floor(now.Add(t.beat()), t.beat())
}

func (t *ticket) setAlarm(at time.Time) {
	t.wake = at
	t.party.engine.clock.Set(&t.alarm, t, at)
}

// backOff is the pause before a poll or a retry. It is a beat at most, whatever
// the policy says.
func (t *ticket) backOff() time.Duration {
	if t.retry == nil {
		t.retry = t.party.engine.cfg.Store.Backoff()
	}
	if pause := t.retry.NextBackOff(); pause != backoff.Stop && pause < t.beat() {
		return max(pause, time.Millisecond)
	}
	return t.beat()
}

// Ring sends the request that the ticket's state calls for.
func (t *ticket) Ring(now time.Time) {
	t.party.engine.mu.Lock()
	defer t.party.engine.mu.Unlock()
	switch t.state {
	case sending:
		t.acquire()
	case queued:
		t.ask(now)
	case granted:
		if !t.doubted.IsZero() || len(t.party.waiting) > 0 && now.After(t.fresh) {
			t.ask(now)
		}
	case leaving:
		if t.shaky { // and not an alarm from before it left
			t.release(now)
		}
	case gone:
	}
}
