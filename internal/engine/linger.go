package engine

import (
	"time"

	"github.com/batonlock/baton/store"
)

// The rule for lingering is in doc.go.
const (
	// maxLingering bounds the locks that a client keeps.
	maxLingering = 10_000
	// recallPatience is how long a try waits for an idle lock to be given back.
	recallPatience = 250 * time.Millisecond
	// After maxRecalls in a row of a lock that no caller had used again, its name does
	// not linger for noLingerSpell.
	maxRecalls    = 3
	noLingerSpell = 10 * time.Second
)

func (e *Engine) mayLinger(name string, now time.Time) bool {
	notices := !e.config.Polling && e.link.err == nil
	return notices && e.phase == open && e.lingering < maxLingering && !now.Before(e.recollect(name).noLingerUntil)
}

// lingering reports whether the party may take callers after its grant, and stay
// without any. It rests on notices, by which it would be recalled.
func (p *party) lingering() bool { return p.lingers && p.engine.link.up }

// idle reports whether the party holds a lock only because it lingers.
func (p *party) idle() bool {
	return p.lingers && len(p.waiting) == 0 && len(p.tickets) == 1 && p.tickets[0].state == granted && len(p.tickets[0].seated) == 0
}

// lingeringFor returns a lingering party that can serve ask, or nil. Only a call for
// one exclusive name may wait there for its turn; the others need a free seat now.
func (l *line) lingeringFor(ask *ask, oneOfSeveral bool, now time.Time) *party {
	if ask.linger == 0 {
		return nil
	}
	mayWait := ask.kind == store.Acquire && ask.Mode != store.Permits && !oneOfSeveral
	for p, n := l.tail, 0; p != nil && n < maxSearch; p, n = p.prev, n+1 {
		t := p.granted()
		if t == nil || !p.lingering() || !p.describes(ask) || t.mode != p.Mode || len(t.seated)+len(p.waiting) >= maxParty {
			continue
		}
		if len(p.waiting) == 0 && t.hasRoom() && t.ready(now) || mayWait && p.cohort == nil && t.keepUntil.IsZero() {
			return p
		}
	}
	return nil
}

// enterLingering takes the claims at indexes from memory, if they all linger here.
func (a *attempt) enterLingering(indexes []int, now time.Time) bool {
	e := a.lease.engine
	if a.lease.settings.Linger == 0 {
		return false
	}
	parties := make([]*party, len(indexes))
	for n, i := range indexes {
		line := e.lines[a.claims[i].Name]
		if line == nil {
			return false
		}
		ask := a.askFor(&a.claims[i])
		parties[n] = line.lingeringFor(&ask, true, now)
		if parties[n] == nil {
			return false
		}
	}
	a.asked = len(indexes)
	a.unanswered = len(indexes)
	for n, i := range indexes {
		h, _ := a.newHold(i)
		parties[n].board(h, now)
	}
	return true
}

// reused reports whether a caller has entered on t from memory.
func (t *ticket) reused() bool { return t.count > max(1, int64(t.party.boarded)) }

// linger keeps a ticket that has no caller left, and reports whether it did.
func (t *ticket) linger(now time.Time) bool {
	p := t.party
	if !p.lingering() || !t.unlocked || t.want != store.WantNone || len(p.tickets) > 1 || t.mode != p.Mode || !t.keepUntil.IsZero() {
		return false
	}
	if t.waited && !t.reused() {
		return false // it was taken from another client, which is likelier to want it next
	}
	if t.idleCount != t.count {
		t.idleCount = t.count
		t.idleAfter = now.Sub(t.since)
	}
	until := t.since.Add(t.idleAfter + p.linger)
	if !now.Before(until) || !now.Before(t.valid) {
		return false
	}
	t.wakeup().by(p.engine, t, until)
	return true
}

// recall stops the lingering because someone else wants the lock.
func (p *party) recall(now time.Time) {
	if !p.lingers {
		return
	}
	t := p.granted()
	if t == nil {
		p.stopLingering(now)
		return
	}
	h := p.engine.remember(p.line.name)
	h.recalls++
	if t.reused() {
		h.recalls = 0 // lingering has paid
	} else if h.recalls >= maxRecalls {
		h.noLingerUntil = now.Add(noLingerSpell)
	}
	p.stopLingering(now)
	if t.state == granted {
		t.describe(now) // a try that waits for the recall can stop
	}
}

// stopLingering makes the party an ordinary one, and gives its lock back if it is idle.
func (p *party) stopLingering(now time.Time) {
	if !p.lingers {
		return
	}
	p.lingers = false
	p.engine.lingering--
	p.advance(now)
}

// recallLocally spares the server a recall of this client's own locks, which the new
// party p would have to wait for.
func (p *party) recallLocally(now time.Time) {
	for before, n := p.prev, 0; before != nil && n < maxSearch; n++ {
		next := before.prev
		if before.Mode == store.Exclusive || before.Mode != p.Mode {
			if before.granted() != nil {
				before.stopLingering(now)
			}
		}
		before = next
	}
}

// recalling reports whether a Busy reply found only locks that may be idle.
func recalling(m *message) bool {
	return m.Err == nil && m.Status == store.Busy && m.Want == store.WantAny && !decodeNote(m.HolderNote).Recalled
}

// recallPause is how long to wait before asking again, after waiting for a recall so far.
func recallPause(waited time.Duration) time.Duration { return max(time.Millisecond, waited/2) }

// awaitRecall has a try ask again in a moment, and reports whether it will, if the
// lock may only be lingering. A run of several does not: its call then queues.
func (t *ticket) awaitRecall(m *message, now time.Time) bool {
	p := t.party
	if !recalling(m) || len(p.waiting) == 0 || p.waiting[0].waits {
		return false
	}
	if t.firstTry == 0 {
		t.firstTry = max(now.Sub(t.since), 1)
	}
	// The recall takes the holder about as long as a message takes this client.
	waited := now.Sub(t.since) - t.firstTry
	if waited > recallPatience+2*t.firstTry {
		return false
	}
	t.wakeup().by(p.engine, t, now.Add(recallPause(waited)))
	return true
}
