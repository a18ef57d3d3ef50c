package engine

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/batonlock/baton/store"
)

// How deadlocks are found is in doc.go.
const (
	// stallAfter is how long a caller that holds a lock may wait for another at no cost.
	stallAfter = time.Second
	// The search for a cycle is repeated every searchEvery at first. A cycle is closed by
	// its newest wait, so older ones search ever more seldom, down to every slowestSearch.
	searchEvery   = 400 * time.Millisecond
	slowestSearch = 10 * time.Second
	// maxSearched bounds the locks that one search reads.
	maxSearched = 1000
	// maxPrompt is how many notes go out at once for a stall. The heartbeat sends the rest.
	maxPrompt = 64
)

// stall is a long wait of a caller that holds other locks. The notes of those locks
// have it. It does not change: a wait that does becomes a new stall.
type stall struct {
	ID string `json:"id"`
	// Since is when it was noted, in the server's milliseconds.
	Since int64  `json:"since"`
	Name  []byte `json:"name"`
	// Tickets are those on which the caller could get its turn.
	Tickets []string `json:"tickets"`
}

// detector searches for the cycles that this client's stalled calls are in.
type detector struct {
	suspects map[*attempt]*suspect
	running  bool
}

// suspect is how far the search for one stall has got.
type suspect struct {
	stall      *stall
	noted, due time.Time
	// cycle is the one that the last search found, in which this call should fail.
	cycle string
}

// watchForDeadlock notes the wait of a caller that holds other locks, once it has lasted.
// Until then it returns when that will be.
func (a *attempt) watchForDeadlock(now time.Time) (at time.Time) {
	if !a.nested && len(a.claims) == 1 {
		return at
	}
	if at := a.lease.began.Add(stallAfter); now.Before(at) {
		return at
	}
	e := a.lease.engine
	h := a.awaited()
	holdsAny := a.nested || len(a.order) < len(a.claims) || a.firstLacking() > 0
	if h == nil || h.state != waiting || !holdsAny || !a.queued {
		a.endStall(now)
		return now.Add(searchEvery)
	}
	tickets := h.party.serving()
	if s := a.stall; s != nil && string(s.Name) == h.name && slices.Equal(s.Tickets, tickets) {
		return at
	}
	a.endStall(now)
	e.serial++
	a.stall = &stall{
		ID:      fmt.Sprint(e.config.Client, e.serial),
		Since:   e.serverTime(h.name, now, now),
		Name:    []byte(h.name),
		Tickets: tickets,
	}
	a.noteStall(now, func(l *Lease) { l.stalls = append(l.stalls, a.stall) })
	e.suspect(a, now)
	return at
}

// serving returns the ids of the tickets that the party's callers wait behind or for.
func (p *party) serving() (ids []string) {
	tickets := p.tickets
	if len(tickets) == 0 && p.line.first() != nil {
		tickets = p.line.queued[:1] // it is held back, so it comes after that one
	}
	for _, t := range tickets[:min(len(tickets), maxSearched)] {
		ids = append(ids, t.id)
	}
	return ids
}

func (a *attempt) endStall(now time.Time) {
	if a.stall == nil {
		return
	}
	a.noteStall(now, func(l *Lease) { l.stalls = without(l.stalls, a.stall) })
	a.stall = nil
	delete(a.lease.engine.detector.suspects, a)
}

// noteStall changes the stalls of the caller's leases, and has their notes sent anew.
func (a *attempt) noteStall(now time.Time, change func(*Lease)) {
	sent := 0
	for l := a.lease; l != nil; l = l.outer {
		if l.engine != a.lease.engine {
			continue
		}
		change(l)
		for _, h := range l.holds {
			if h == nil || h.state != seated {
				continue
			}
			h.ticket.undescribed = true
			if sent < maxPrompt && !h.ticket.cleared {
				sent++
				h.ticket.describe(now)
			}
		}
	}
}

// stalls returns those that keep h held.
func (h *hold) stalls() (stalls []stall) {
	room := store.MaxNote / maxNoted / 2
	for _, l := range h.liveLeases() {
		for _, s := range l.stalls {
			size := 2*len(s.Name) + (store.TicketLen+3)*(len(s.Tickets)+3)
			if size <= room || len(stalls) == 0 && !h.party.together() {
				room -= size
				stalls = append(stalls, *s)
			}
		}
	}
	return stalls
}

func (e *Engine) suspect(a *attempt, now time.Time) {
	d := &e.detector
	if d.suspects == nil {
		d.suspects = map[*attempt]*suspect{}
	}
	d.suspects[a] = &suspect{stall: a.stall, noted: now}
	if !d.running {
		d.running = true
		go e.detect()
	}
}

// detect searches for cycles while any call is stalled.
func (e *Engine) detect() {
	for sleep(e.background, searchEvery) == nil {
		due, more := e.dueSuspects()
		if !more {
			return
		}
		if len(due) == 0 {
			continue
		}
		graph, err := e.readGraph(slices.Collect(maps.Values(due)))
		if err != nil {
			continue
		}
		cycles := map[*attempt]cycle{}
		for a, s := range due {
			cycles[a] = graph.cycleToBreakAt(s.ID)
		}
		e.judge(due, cycles)
	}
}

// dueSuspects returns the stalls to search from now, and whether any call is stalled.
func (e *Engine) dueSuspects() (due map[*attempt]*stall, more bool) {
	e.mu.Lock()
	defer e.unlock()
	d := &e.detector
	due = map[*attempt]*stall{}
	n := 0
	for a, s := range d.suspects {
		now := time.Now()
		if !now.Before(s.due) {
			s.due = now.Add(min(now.Sub(s.noted)/8, slowestSearch))
			due[a] = s.stall
			a.signal() // its ticket may have changed
		}
		n++
		e.breathe(n)
	}
	d.running = len(d.suspects) > 0
	return due, d.running
}

// judge fails the calls that two searches in a row have found in the same cycle. One
// search reads its locks at different moments, and so could piece one together.
func (e *Engine) judge(due map[*attempt]*stall, cycles map[*attempt]cycle) {
	e.mu.Lock()
	defer e.unlock()
	for a, found := range cycles {
		s := e.detector.suspects[a]
		if s == nil || s.stall != due[a] {
			continue
		}
		if found.key != "" && found.key == s.cycle {
			a.refuse(string(s.stall.Name), fmt.Errorf("%w: %s", ErrDeadlock, found.text))
		}
		s.cycle = found.key
		if found.involved {
			s.due = time.Time{}
		}
	}
}
