package queue

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/batonlock/baton/store"
)

var errVanished = fmt.Errorf("%w: the server no longer has it", ErrLost)

// call is one request about a ticket.
type call struct {
	store.Op
	ticket *ticket
	// valid is the ticket's, after a reply that confirmed its hold.
	valid time.Time
	// overtakes marks a release that may reach the server before the Acquire.
	overtakes bool
	// done, if set, is closed when the reply has been applied.
	done chan struct{}
}

func (c *call) releases() bool { return c.Kind == store.Release || c.Kind == store.Disown }

// outcome is the error of a call that should have confirmed a hold.
func (c *call) outcome() error {
	switch {
	case c.Err != nil:
		return c.Err
	case c.Status == store.Busy:
		return ErrBusy
	case c.valid.IsZero():
		return ErrNotHeld
	}
	return nil
}

func (t *ticket) newCall(kind store.Kind, ttl time.Duration) *call {
	c := &call{ticket: t, Op: store.Op{Kind: kind, Name: t.party.line.name, Ticket: t.id, TTL: ttl, Known: t.number}}
	if !c.releases() {
		t.asking++
	}
	return c
}

// post puts a new call in the outbox.
func (t *ticket) post(kind store.Kind, ttl time.Duration) *call {
	c, e := t.newCall(kind, ttl), t.party.engine
	e.outbox = append(e.outbox, c)
	return c
}

// exchange sends the calls that still matter, and applies their replies.
func (e *Engine) exchange(ctx context.Context, calls []*call) {
	ops := make([]*store.Op, 0, len(calls))
	e.mu.Lock()
	for _, c := range calls {
		if c.ticket.state < leaving || c.releases() {
			c.ticket.sent, ops = true, append(ops, &c.Op)
		}
	}
	e.mu.Unlock()
	sent := time.Now()
	if len(ops) > 0 {
		e.session.Do(ctx, ops)
	}
	e.mu.Lock()
	defer e.unlock()
	now := time.Now()
	for _, c := range calls {
		if c.releases() {
			c.ticket.released(c, now)
		} else {
			c.ticket.answered(c, sent, now)
		}
		if c.done != nil {
			close(c.done)
		}
	}
}

// answered applies the reply to anything but a release. Replies to one ticket
// may come in any order.
func (t *ticket) answered(c *call, sent, now time.Time) {
	p := t.party
	t.asking--
	switch {
	case t.state >= leaving:
		if c.Request != nil && t.state == leaving {
			t.acquiring = false
			t.release(now)
		}
		return
	case c.Err != nil:
		t.acquiring = false
		t.failed(c, now)
		return
	}
	suspect := t.shaky || c.Resent || now.Before(t.valid)
	t.acquiring, t.shaky, p.trouble = false, false, nil
	switch c.Status {
	case store.Held:
		t.held(c, sent, now)
	case store.Queued:
		if c.Known != 0 {
			t.vanish(errVanished, true, now) // the server has gone back in time
		} else if t.state != granted {
			t.wait(&c.Reply, sent, now)
		} else {
			p.advance(now) // its grant overtook this reply, and may need confirming
		}
	case store.Gone:
		t.vanish(errVanished, suspect, now)
	default:
		if c.Request != nil {
			t.setState(gone)
			p.fail(now, refusal(c))
		}
	}
	early := t.early
	t.early = nil
	for _, n := range early {
		t.notice(n, now)
	}
}

func refusal(c *call) error {
	switch c.Status {
	case store.WrongSize:
		return fmt.Errorf("%w: size %d disagrees with the live size %d", ErrInvalid, c.Request.Size, c.Reply.Size)
	case store.WrongMode:
		return fmt.Errorf("%w: the owner holds it in another mode", ErrReentry)
	default:
		return ErrBusy
	}
}

func (t *ticket) held(c *call, sent, now time.Time) {
	p := t.party
	if known := c.Known; known != 0 && (c.Number < known || c.Number > known && !t.upgraded) {
		// A server that lost data granted it anew. Others may have held between.
		t.vanish(errVanished, true, now)
		return
	}
	if t.state != granted && c.Depth > 1 {
		if t.adopted = p.depth == 0; !t.adopted && c.Depth > p.depth {
			p.fail(now, fmt.Errorf("%w: the owner's hold is at depth %d", ErrReentry, p.depth))
			return
		}
	}
	if !sent.Before(t.doubted) {
		t.doubted = time.Time{}
	}
	t.retry = nil
	t.hold(c.Number, sent, c.Left, now, now)
	if t.state == granted {
		c.valid = t.valid
	}
}

// failed handles a server error. Riders that have a place in the queue outlast
// it; those that never got one are told.
func (t *ticket) failed(c *call, now time.Time) {
	p := t.party
	t.shaky, p.trouble = true, c.Err
	if !p.queued || c.Final || errors.Is(c.Err, store.ErrNotReplicated) {
		p.fail(now, c.Err)
	}
	if t.state < leaving {
		t.setAlarm(now.Add(t.backOff()))
	}
}

// released applies the reply to a release, which is retried until it succeeds
// or the ticket must have expired.
func (t *ticket) released(c *call, now time.Time) {
	e := t.party.engine
	switch {
	case t.state == gone:
	case c.Err != nil:
		t.receipt.settle(c.Err)
		if t.receipt, t.shaky = nil, true; !c.Final && now.Before(t.valid) {
			t.setAlarm(now.Add(t.backOff()))
		}
	case !c.overtakes:
		var err error
		if c.Status == store.Gone && t.unlocked && !c.Resent && !t.shaky {
			err = errVanished
		}
		t.setState(gone)
		t.receipt.settle(err)
		e.nudge(c.Name, now)
	}
}
