package queue

import (
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/batonlock/baton/internal/alarm"
	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/watchdog"
)

const (
	// recent is how long after the server confirmed a ticket a rider may still be
	// seated on it without asking again.
	recent = time.Second
	// maxAsking bounds a ticket's unanswered requests.
	maxAsking = 3
	// maxStale is how many grants in a row may arrive too late to use.
	maxStale = 5
)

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
	alarm alarm.Alarm // for its next request
	retry backoff.BackOff

	// anchor pairs a local time with a server time that is no earlier: when a
	// request was sent, and the time in its reply. Notices are read against it,
	// since one may have been on its way for any length of time.
	anchor   time.Time
	anchorAt int64
	// early holds the notices that overtook the reply to the Acquire.
	early []store.Notice
	// wake is when its alarm rings, while it is queued.
	wake time.Time

	// valid is the local time up to which the server is sure to keep it.
	valid time.Time
	// fresh is the last moment at which to seat a rider without asking.
	fresh time.Time
	// doubted, unless zero, is when the server may have lost it. No rider is
	// seated until a request sent since has confirmed it.
	doubted time.Time
	number  int64
	riders  []*Rider
	turns   int // riders seated so far

	keepUntil time.Time
	receipt   *Receipt

	state  ticketState
	mode   store.Mode
	asking uint8 // unanswered requests, releases aside
	stale  uint8
	sent   bool // the server may have it
	// shaky says that the server failed since it last answered for this ticket.
	shaky     bool
	acquiring bool // an Acquire is unanswered
	upgraded  bool // so its number may rise
	adopted   bool // it joined an owner's hold and is in charge of it
	unlocked  bool // its last rider left by Unlock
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
	if c.Request = &t.party.request; t.party.leader() != nil {
		c.After = t.party.leader().id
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
		t.release(now)
	case gone:
	}
}

// local converts a server time to a local one that is no later.
func (t *ticket) local(serverMillis int64) time.Time {
	return t.anchor.Add(time.Duration(serverMillis-t.anchorAt) * time.Millisecond)
}

// wait records a Queued reply to a request sent at sent.
func (t *ticket) wait(reply *store.Reply, sent, now time.Time) {
	e := t.party.engine
	if t.state == sending {
		t.setState(queued)
		t.party.queue(reply.Holder)
		t.party.advance(now) // more tickets may follow this one
		e.checkFallback()
	}
	if sent.After(t.anchor) {
		t.anchor, t.anchorAt, t.valid = sent, reply.Now, sent.Add(reply.Left)
	}
	// A notice that overtook this reply may have asked for an earlier time.
	if beat := t.heartbeat(now); !t.wake.After(now) || beat.Before(t.wake) {
		t.setAlarm(beat)
	}
	if reply.Wake > 0 {
		t.wakeBy(sent.Add(reply.Wake), now)
	}
	if !e.linked {
		t.wakeBy(now.Add(t.backOff()), now)
	}
}

func (t *ticket) wakeBy(at, now time.Time) {
	if at.Before(now) {
		at = now
	}
	if at = at.Add(time.Millisecond); at.Before(t.wake) {
		t.setAlarm(at)
	}
}

// hold records that the server keeps the ticket, as a holder, until since+left.
// It said so no earlier than confirmed.
func (t *ticket) hold(number int64, since time.Time, left time.Duration, confirmed, now time.Time) {
	p := t.party
	valid := since.Add(left - watchdog.Margin(p.ttl, left))
	first := t.state != granted
	if first || valid.After(t.valid) {
		t.valid = valid
	}
	if first {
		t.setState(granted)
		p.open = false
	}
	t.number = max(t.number, number)
	// A rider needs time to extend the ticket.
	t.fresh = t.valid.Add(-min(p.ttl, store.WaitTTL) / 3)
	if limit := confirmed.Add(recent); limit.Before(t.fresh) {
		t.fresh = limit
	}
	if !now.After(t.fresh) {
		t.stale = 0
	} else if t.stale++; t.stale >= maxStale && len(t.riders) == 0 {
		p.fail(now, fmt.Errorf("%w: the server answers too slowly for a TTL of %v", ErrLost, p.ttl))
	}
	p.advance(now)
	if first && len(p.waiting) > 0 && len(t.riders) > 0 {
		p.queue(p.request.Trace)
		p.planSpread(now.Add(spreadGranted))
	}
}

// vanish ends a ticket that the server no longer keeps as it was. Its holders
// are lost, and its waiting riders queue again.
func (t *ticket) vanish(cause error, holdBack bool, now time.Time) {
	p := t.party
	for _, r := range t.riders {
		r.lose(cause)
		r.state = left
	}
	t.riders, t.keepUntil, t.unlocked, p.open = nil, time.Time{}, false, false
	if holdBack && len(p.waiting) > 0 {
		p.holdBack = now.Add(Grace)
		p.engine.clock.Set(&p.alarm, p, p.holdBack)
	}
	t.leave(now)
	if p.kind != store.Acquire { // it must not wait
		p.fail(now, cause)
	}
	p.advance(now)
}

// leave gives the ticket up. If its Acquire is still on its way, it is released
// both now and after that, since either may reach the server first.
func (t *ticket) leave(now time.Time) {
	if !t.sent {
		t.setState(gone)
		return
	}
	// From here on, valid is when the server is sure to have dropped it.
	t.valid = now.Add(max(t.fullTTL(), store.WaitTTL, t.keepUntil.Sub(now)))
	t.shaky = false
	t.setState(leaving)
	t.release(now)
}

func (t *ticket) release(now time.Time) {
	kind, keep := store.Release, time.Duration(0)
	if t.adopted && t.unlocked {
		kind = store.Disown
	}
	if t.keepUntil.After(now) {
		keep = t.keepUntil.Sub(now)
	}
	t.post(kind, keep).overtakes = t.acquiring
}
