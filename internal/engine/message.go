package engine

import (
	"context"
	"sync"
	"time"

	"github.com/batonlock/baton/store"
)

// message is one operation on its way to the server, and then its reply.
type message struct {
	store.Op
	// ticket is nil for a Beat, which has a group, and for the release of a stray.
	ticket *ticket
	group  *group
	// opens is the serial of its note, if its reply lets turns start.
	opens int64
	// valid is the ticket's, after a reply that confirmed its hold.
	valid time.Time
	// made is set for a renewal that readers share.
	made time.Time
	// overtakes marks a release that may reach the server before the Acquire.
	overtakes bool
	// done, if set, is closed when the reply has been applied.
	done chan struct{}
}

var spareMessages = sync.Pool{New: func() any { return new(message) }}

func (m *message) releases() bool { return m.Kind == store.Release || m.Kind == store.Disown }

func (m *message) acquires() bool {
	return m.Kind == store.Acquire || m.Kind == store.Try || m.Kind == store.Seize
}

// outcome is the error of a message that should have confirmed a hold.
func (m *message) outcome() error {
	switch {
	case m.Err != nil:
		return m.Err
	case m.Status == store.Busy:
		return ErrBusy
	case m.Status == store.Paused:
		return errPaused
	case m.valid.IsZero():
		return ErrNotHeld
	}
	return nil
}

func (t *ticket) newMessage(kind store.Kind, ttl time.Duration) *message {
	m := spareMessages.Get().(*message)
	m.ticket = t
	m.Kind = kind
	m.Name = t.party.line.name
	m.Ticket = t.id
	m.TTL = ttl
	m.Known = t.number
	if !m.releases() {
		t.unanswered++
	}
	return m
}

// post puts a new message in the outbox.
func (t *ticket) post(kind store.Kind, ttl time.Duration) *message {
	m := t.newMessage(kind, ttl)
	m.post()
	return m
}

func (m *message) post() {
	e := m.ticket.party.engine
	e.outbox = append(e.outbox, m)
}

// send is the batcher's way to the server.
func (e *Engine) send(messages []*message) {
	e.exchange(context.Background(), messages)
	for _, m := range messages {
		if m.done == nil { // nobody else has it
			*m = message{}
			spareMessages.Put(m)
		}
	}
}

// exchange sends the messages that still matter, and applies their replies.
func (e *Engine) exchange(ctx context.Context, messages []*message) {
	ops := make([]*store.Op, 0, len(messages))
	e.mu.Lock()
	e.batches++
	for _, m := range messages {
		t := m.ticket
		if t != nil && t.state >= leaving && !m.releases() {
			continue
		}
		if t != nil && m.acquires() {
			t.batch = 0
			if !t.sent {
				t.batch = e.batches
			}
		}
		if t != nil {
			t.sent = true
		}
		ops = append(ops, &m.Op)
	}
	e.mu.Unlock()
	sent := time.Now()
	if len(ops) > 0 {
		e.session.Do(ctx, ops)
	}
	e.mu.Lock()
	defer e.unlock()
	now := time.Now()
	for _, m := range messages {
		if m.Err == nil && m.Now != 0 {
			e.readClock(m.Name, m.Now, later(sent, m.Sent), now)
		}
		switch {
		case m.group != nil:
			e.beaten(m, sent, now)
		case m.ticket == nil:
		case m.releases():
			m.ticket.released(m, now)
		default:
			m.ticket.answered(m, sent, now)
		}
		if m.done != nil {
			close(m.done)
		}
	}
}

// do runs ops that need no ticket of this client's, and returns the first error.
func (e *Engine) do(ctx context.Context, ops ...*store.Op) error {
	if len(ops) == 0 {
		return ctx.Err()
	}
	return interruptibly(ctx, func() error {
		e.session.Do(ctx, ops)
		for _, op := range ops {
			if op.Err != nil {
				return op.Err
			}
		}
		return nil
	})
}
