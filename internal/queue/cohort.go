package queue

import (
	"slices"
	"time"

	"github.com/batonlock/baton/internal/alarm"
	"github.com/batonlock/baton/store"
)

const (
	// maxCohort keeps a cohort's tickets within one atomic batch of the store's.
	maxCohort = 64
	// maxGather bounds the wait for a place in the queue, whatever the fair window.
	maxGather = 10 * time.Millisecond
)

// cohort brings turns to callers that queue on several names in one step.
//
// Such a caller cannot board a ticket that is already queued: it would be ahead
// of others on one name and behind them on another, and they would deadlock. But
// callers that reach the server in one step can share tickets, if each name
// serves them in the order in which they came. So a caller that must wait for
// another of this client's anyway waits here, and the cohort goes out when all of
// those are done, or after the fair window or maxGather, whichever is less.
type cohort struct {
	engine  *Engine
	alarm   alarm.Alarm
	parties []*party // which have no ticket yet
}

// JoinAtOnce is Join for one caller's requests, which must all queue in one step.
func (e *Engine) JoinAtOnce(requests []Request, now time.Time) {
	e.mu.Lock()
	defer e.flushAndUnlock()
	c := &e.cohort
	if len(c.parties)+len(requests) > maxCohort {
		c.depart(now)
	}
	gathers := requests[0].Window > 0 && slices.ContainsFunc(requests, func(q Request) bool { return e.lines[q.Name] != nil })
	if gathers && len(c.parties) == 0 {
		e.clock.Set(&c.alarm, c, now.Add(min(requests[0].Window, maxGather)))
	}
	for i := range requests {
		q := &requests[i]
		if e.admit(q) {
			c.partyFor(q, gathers, now).board(q.Rider, now)
		}
	}
	c.departIfClear(now)
}

func (c *cohort) partyFor(q *Request, gathers bool, now time.Time) *party {
	// Only the newest will do, or the rider would pass one that came before it.
	if l := c.engine.lines[q.Name]; l != nil && gathers && l.tail.gathering && l.tail.takes(q) {
		return l.tail
	}
	p := c.engine.newParty(q, now)
	p.open, p.gathering = p.open && gathers, gathers
	if gathers {
		c.parties = append(c.parties, p)
	}
	return p
}

// departIfClear sends the cohort once no other party of this client is in its way.
func (c *cohort) departIfClear(now time.Time) {
	if !slices.ContainsFunc(c.parties, (*party).blocked) {
		c.depart(now)
	}
}

func (p *party) blocked() bool {
	return p.prev != nil && !p.prev.gathering && (p.request.Mode == store.Exclusive || p.request.Mode != p.prev.request.Mode)
}

func (c *cohort) depart(now time.Time) {
	if len(c.parties) == 0 {
		return
	}
	parties := c.parties
	c.parties = nil
	c.engine.clock.Clear(&c.alarm)
	for _, p := range parties {
		p.open, p.gathering = false, false
		p.advance(now)
	}
}

func (c *cohort) Ring(now time.Time) {
	c.engine.mu.Lock()
	defer c.engine.mu.Unlock()
	c.depart(now)
}
