package engine

import (
	"runtime"
	"slices"
	"time"

	"github.com/batonlock/baton/internal/alarm"
	"github.com/batonlock/baton/store"
)

const (
	// maxCohort bounds the parties of a cohort.
	maxCohort = 128
	// maxGather bounds the wait for a place in the queue, whatever the fair window.
	maxGather = 10 * time.Millisecond
)

// cohort is joint calls that queue together, with one rank, and so can share
// tickets: each name serves them in the order in which they came, but for what they
// lend each other. A joint call cannot board a ticket that is already queued, since it
// would be ahead of others on one name and behind them on another.
type cohort struct {
	engine  *Engine
	since   time.Time
	leases  []*Lease
	parties []*party
	alarm   alarm.Alarm // while it gathers
	// ripe says that nothing of this client's is in its way, and it is about to depart.
	ripe bool
	// blocks is the most pressing kind of waiter that is not joint and waits for it.
	blocks store.Want
}

// joinCohort has a queue on the claims at indexes all at once. A call that must wait
// for another of this client's anyway does so here, gathering company.
func (e *Engine) joinCohort(a *attempt, indexes []int, now time.Time) {
	window := a.lease.settings.FairWindow
	if c := e.gathering; c != nil && (len(c.parties)+len(indexes) > maxCohort || now.Sub(c.since) > window) {
		c.depart(now)
	}
	gathers := window > 0 && slices.ContainsFunc(indexes, func(i int) bool {
		line := e.lines[a.claims[i].Name]
		return line != nil && line.tail.inCohortsWay()
	})
	c := e.gathering
	if c == nil || !gathers {
		c = &cohort{engine: e, since: a.lease.began}
	}
	if gathers && e.gathering == nil {
		e.gathering = c
		e.alarms.Set(&c.alarm, c, now.Add(min(window, maxGather)))
	}
	c.leases = append(c.leases, a.lease)
	a.cohort = c
	a.patience = now.Add(longPatience)
	a.asked = len(indexes)
	a.unanswered = len(indexes)
	for _, i := range indexes {
		h, ask := a.newHold(i)
		ask.flags |= store.Joint
		c.partyFor(a, h, &ask, now).board(h, now)
	}
	if !gathers {
		c.depart(now)
	} else {
		c.departIfClear()
	}
}

func (c *cohort) partyFor(a *attempt, h *hold, ask *ask, now time.Time) *party {
	e := c.engine
	// Only the newest will do, or the caller would pass one that came before it.
	if line := e.lines[h.name]; line != nil && line.tail.cohort == c && line.tail.open && line.tail.equals(ask) {
		return line.tail
	}
	p := e.newParty(a, h, ask, now)
	p.cohort = c
	p.gathering = true
	c.parties = append(c.parties, p)
	return p
}

func (p *party) inCohortsWay() bool { return p.cohort != nil && !p.idle() }

// blocked reports whether a gathering party would only queue behind another cohort's.
func (p *party) blocked() bool {
	before := p.prev
	if p.done || before == nil || before.cohort == p.cohort || !before.inCohortsWay() {
		return false
	}
	return p.Mode == store.Exclusive || p.Mode != before.Mode
}

// departIfClear sends the cohort once no other is in its way. It first lets the
// callers run whose Unlock has just returned, as they are about to join it.
func (c *cohort) departIfClear() {
	if c == nil || c.ripe || slices.ContainsFunc(c.parties, (*party).blocked) {
		return
	}
	c.ripe = true
	go func() {
		e := c.engine
		for joined := -1; ; {
			runtime.Gosched()
			runtime.Gosched()
			e.mu.Lock()
			if joined == len(c.leases) {
				break
			}
			joined = len(c.leases)
			e.mu.Unlock()
		}
		c.depart(time.Now())
		e.unlock()
	}()
}

func (c *cohort) depart(now time.Time) {
	e := c.engine
	if e.gathering == c {
		e.gathering = nil
		e.alarms.Clear(&c.alarm)
	}
	parties := c.parties
	c.parties = nil
	// The latest of the servers' clocks, so that it overtakes nobody on any of them.
	// An earlier rank would only make younger calls yield what they were granted meanwhile.
	var rank int64
	for _, p := range parties {
		estimate := e.serverTime(p.line.name, now, now)
		rank = max(rank, estimate)
		if estimate == 0 {
			rank = 0
			break
		}
	}
	for _, p := range parties {
		p.rank = rank
		p.open = false
		p.gathering = false
		p.advance(now)
	}
}

// Ring ends the gathering.
func (c *cohort) Ring(now time.Time) {
	c.engine.mu.Lock()
	defer c.engine.mu.Unlock()
	c.depart(now)
}

// hurry shortens the patience of the cohort's calls, for which a waiter of the given kind waits.
func (c *cohort) hurry(want store.Want, now time.Time) {
	c.blocks = max(c.blocks, want)
	for _, l := range c.leases {
		if a := l.attempt; a != nil && a.cohort == c {
			a.patience = earlier(a.patience, now.Add(shortPatience))
			a.signal()
		}
	}
}
