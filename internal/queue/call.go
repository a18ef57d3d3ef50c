package queue

import (
	"context"
	"sync"
	"time"

	"github.com/batonlock/baton/store"
)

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

var spareCalls = sync.Pool{New: func() any { return new(call) }}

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
	c := spareCalls.Get().(*call)
	*c = call{ticket: t, Op: store.Op{Kind: kind, Name: t.party.line.name, Ticket: t.id, TTL: ttl, Known: t.number}}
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

// send is the batcher's way to the server.
func (e *Engine) send(calls []*call) {
	e.exchange(context.Background(), calls)
	for _, c := range calls {
		if c.done == nil { // nobody else has it
			*c = call{}
			spareCalls.Put(c)
		}
	}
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
	defer e.flushAndUnlock()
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
