package engine

import (
	"errors"
	"time"

	"github.com/batonlock/baton/store"
)

// release takes holds out. With unlocked they have done their work, and one that is
// in charge of an owner's hold releases it for all. The receipt is nil if there is
// nothing to wait for.
func (e *Engine) release(holds []*hold, unlocked bool) *receipt {
	if len(holds) == 0 {
		return nil
	}
	e.mu.Lock()
	defer e.unlock()
	now := time.Now()
	var r *receipt
	for i, h := range holds {
		if i%stride == 0 && i > 0 {
			r = r.holdOpen(func() { e.breathe(i) })
		}
		if h.state == seated {
			h.ticket.unlocked = unlocked && h.loss() == nil
		}
		h.leave(now)
		r = r.track(h, now)
	}
	if r != nil && r.pending == 0 {
		close(r.done)
	}
	return r
}

// leave gives the ticket up. If its Acquire is still on its way, it is released
// both now and after that, since either may reach the server first.
func (t *ticket) leave(now time.Time) {
	if !t.sent {
		t.setState(gone)
		return
	}
	t.setState(leaving)
	t.since = now
	t.shaky = false
	t.release(now)
}

func (t *ticket) release(now time.Time) {
	kind := store.Release
	if t.adopted && t.unlocked {
		kind = store.Disown
	}
	m := t.post(kind, max(0, t.keepUntil.Sub(now)))
	m.overtakes = t.acquiring
	if t.number == 0 {
		return
	}
	m.Floor = t.floor()
	m.Trace = t.trace
	if t.mode == t.party.Mode {
		m.Request = &t.party.Request
	}
}

// releaseStray releases a ticket of this client's that it no longer knows: one that a
// late message, or an old snapshot, has put on the server. If that fails it expires.
func (e *Engine) releaseStray(name, id string) {
	if name != "" && len(id) == store.TicketLen && id[store.ClientLen+1] != ownerMark {
		e.outbox = append(e.outbox, &message{Op: store.Op{Kind: store.Release, Name: name, Ticket: id}})
	}
}

// released applies the reply to a release, which is retried until it succeeds
// or the ticket must have expired.
func (t *ticket) released(m *message, now time.Time) {
	p := t.party
	e := p.engine
	switch {
	case t.state == gone:
	case m.Err != nil:
		t.shaky = true
		tried := now.Sub(t.since)
		expiry := later(t.since.Add(max(t.fullTTL(), store.WaitTTL)), t.keepUntil)
		expired := !now.Before(expiry)
		hopeless := m.Final || expired || e.background.Err() != nil
		if hopeless || !errors.Is(m.Err, store.ErrUnanswered) || tried > stallPatience {
			t.settle(m.Err)
		}
		switch {
		case expired:
			t.setState(gone)
			p.advance(now)
		case hopeless:
			t.wakeup().by(e, t, expiry) // Unlock may try again until then
		default:
			t.wakeup().backOff(e, t)
		}
	case !m.overtakes:
		var err error
		// After a failure, it may be this ticket's own release that got there.
		if m.Status == store.Gone && t.unlocked && !m.Resent && !t.shaky {
			err = errVanished
		}
		t.setState(gone)
		t.settle(err)
		if t.putBack {
			e.releaseStray(m.Name, t.id)
		}
		p.advance(now)
		if line := e.lines[m.Name]; line != nil && !e.link.up && line.first() != nil {
			line.poll.tries = 0
			line.check(now) // no notice will tell this client's next waiter
		}
	}
}

// receipt tells when the server has answered for the tickets that holds gave up.
type receipt struct {
	pending int
	// err is, once done is closed, a server's error, or ErrLost if a lock was gone already.
	err  error
	done chan struct{}
}

// track adds to r, which may be nil, the tickets that h's leaving has given up.
func (r *receipt) track(h *hold, now time.Time) *receipt {
	p := h.party
	if t := h.ticket; t != nil && t.state < leaving {
		// It has only passed its turn on. Without notices, the confirmation that the
		// next turn waits for is the first chance to learn of a forced release.
		if t.state == granted && t.unanswered > 0 && len(t.seated) == 0 && t.receipt == nil && !p.engine.link.up {
			return r.add(t)
		}
		return r
	}
	for _, t := range p.leaving {
		if t.receipt == r && r != nil {
			continue
		}
		if t.receipt != nil { // an earlier call gave up waiting for it
			if r == nil && t == h.ticket {
				r = t.receipt
			}
			continue
		}
		r = r.add(t)
		if t.shaky {
			t.release(now) // rather than wait for its retry
		}
	}
	return r
}

func (r *receipt) add(t *ticket) *receipt {
	if r == nil {
		r = &receipt{done: make(chan struct{})}
	}
	r.pending++
	t.receipt = r
	return r
}

// holdOpen keeps r from being done while f has released the engine's mutex.
func (r *receipt) holdOpen(f func()) *receipt {
	if r == nil {
		f()
		return nil
	}
	r.pending++
	f()
	r.pending--
	return r
}

// settle tells the ticket's receipt, if it has one, how it fared.
func (t *ticket) settle(err error) {
	r := t.receipt
	if r == nil {
		return
	}
	t.receipt = nil
	if r.err == nil {
		r.err = err
	}
	r.pending--
	if r.pending == 0 {
		close(r.done)
	}
}
