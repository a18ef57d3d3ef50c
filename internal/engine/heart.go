package engine

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/batonlock/baton/store"
)

const (
	// Notices and the server's own sweep wake a waiter. As a safety net each line also
	// asks every checkEvery, but only maxChecks of them in one heartbeat, so that
	// sleeping waiters cost the server no more when there are more of them.
	checkEvery = 2 * time.Second
	maxChecks  = 2
	// maxNotes bounds the notes that go out in one heartbeat.
	maxNotes = 4096
	// maxBeats bounds a group's unanswered Beats.
	maxBeats = 2
)

// heart does the client's upkeep every store.Heartbeat, while it has any ticket.
type heart struct {
	next   wakeup
	groups map[int]*group
	// waitingLines is how many lines had a queued ticket at the last heartbeat.
	waitingLines int
}

// group is the names that share Beats and pauses on the server.
type group struct {
	// name is one of them, and highest the highest number that a ticket here holds.
	name    string
	highest int64
	// oldest is when the first of the parties with a ticket here formed.
	oldest time.Time
	// beats counts those that are unanswered, and failure is the last one's error.
	beats   int
	failure error
	// hopeless says that asking again cannot cure that, which the waiters must hear.
	hopeless bool
	// answered is when the last one was.
	answered time.Time
	// epoch is the last that a Beat returned, and stale says that it has changed since
	// the tickets were last checked.
	epoch int64
	stale bool
	// restoreBy, unless zero, is when a holder that the server has not confirmed is lost.
	restoreBy time.Time
}

// behind reports whether g's server has stopped answering Beats. Waiters then send it
// nothing, which would only add to its backlog.
func (g *group) behind(now time.Time) bool {
	return errors.Is(g.failure, store.ErrUnanswered) || g.beats > 0 && now.Sub(g.answered) > 2*store.Heartbeat
}

// pulse is the Engine as its heart's alarm sees it.
type pulse Engine

func (e *Engine) startHeart(now time.Time) {
	if !e.heart.next.set() {
		e.heart.next.by(e, (*pulse)(e), now.Add(store.Heartbeat))
	}
}

func (e *Engine) beatNow(now time.Time) {
	if len(e.tickets) > 0 {
		e.heart.next.by(e, (*pulse)(e), now)
	}
}

func (e *Engine) groupOfName(name string) *group {
	number := e.session.Group(name)
	g := e.heart.groups[number]
	if g == nil {
		g = new(group)
		e.heart.groups[number] = g
	}
	return g
}

// Ring is one heartbeat.
func (p *pulse) Ring(now time.Time) {
	e := (*Engine)(p)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.heart.next.rang()
	if len(e.tickets) == 0 || e.phase == closed {
		return
	}
	e.startHeart(now)
	round := upkeep{engine: e, active: map[*group]struct{}{}}
	e.eachTicket(round.visit)
	e.heart.waitingLines = round.waitingLines
	failing := false
	for g := range round.active {
		failing = failing || g.failure != nil
		if g.beats < maxBeats {
			g.beats++
			e.outbox = append(e.outbox, &message{group: g, Op: store.Op{Kind: store.Beat, Name: g.name, Known: g.highest}})
		}
	}
	if !failing {
		e.heart.next.tries = 0
	}
}

// upkeep is one heartbeat's pass over the tickets.
type upkeep struct {
	engine                      *Engine
	active                      map[*group]struct{}
	waitingLines, checks, notes int
}

func (u *upkeep) visit(t *ticket, now time.Time) {
	if t.state >= leaving || !t.sent {
		return
	}
	line := t.party.line
	g := u.engine.groupOfName(line.name)
	if _, seen := u.active[g]; !seen {
		u.active[g] = struct{}{}
		g.name = line.name
		g.highest = 0
		g.oldest = now
	}
	g.oldest = earlier(g.oldest, t.party.since)
	if t.doubted.IsZero() {
		g.highest = max(g.highest, t.number)
	}
	if t.state == sending {
		return
	}
	if t == line.first() {
		u.checkLine(line, g, now)
	}
	if t.unanswered > 0 || t.shaky && g.failure != nil || t.state == queued && g.behind(now) {
		return
	}
	switch {
	case t.needsNote(now) && u.notes < maxNotes:
		u.notes++
		t.describe(now)
	case t.party.idle() && t.valid.Sub(now) < t.party.ttl/4*3:
		t.ask(now) // so that the next caller finds enough of its TTL
	}
}

func (u *upkeep) checkLine(line *line, g *group, now time.Time) {
	u.waitingLines++
	switch first := line.first(); {
	case !u.engine.link.up:
		line.poll.by(u.engine, line, now.Add(store.Heartbeat))
	case g.hopeless:
		line.poll.by(u.engine, line, now)
	case g.behind(now), now.Sub(later(line.checked, first.since)) < checkEvery:
	case u.checks < maxChecks:
		u.checks++
		line.check(now)
	}
}

// beaten applies the reply to a Beat.
func (e *Engine) beaten(m *message, sent, now time.Time) {
	g := m.group
	stalled := g.failure != nil || now.Sub(later(sent, g.answered)) > 2*store.Heartbeat
	g.beats--
	g.failure = m.Err
	g.hopeless = m.Final
	if m.Err != nil {
		e.heart.next.backOff(e, (*pulse)(e))
		return
	}
	g.answered = now
	if stalled {
		// Every client hears at this moment, and has upkeep to make up for.
		e.heart.next.by(e, (*pulse)(e), now.Add(rand.N(store.Heartbeat/2)))
	}
	e.noteEpoch(g, &m.Reply, sent, now)
}
