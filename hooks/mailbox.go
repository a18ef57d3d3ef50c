package hooks

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/batonlock/baton/internal/serial"
)

// mailbox keeps a listener that runs users' code away from the locks.
type mailbox struct {
	stream *Stream
	wants  func(context.Context, Event) bool
	handle func(context.Context, Event)
	queue  *serial.Queue[letter]
	// dropped belongs to the queue's goroutine.
	dropped int
}

type letter struct {
	ctx   context.Context
	event Event
}

func (s *Stream) listen(wants func(context.Context, Event) bool, handle func(context.Context, Event)) {
	m := &mailbox{stream: s, wants: wants, handle: handle}
	m.queue = serial.New(m.deliver, Backlog, m.reportDropped)
	s.mailboxes = append(s.mailboxes, m)
}

func (m *mailbox) post(ctx context.Context, e Event) {
	if m.wants(ctx, e) && !m.queue.Push(letter{ctx, e}) {
		m.stream.metrics.dropped.Add(ctx, 1)
	}
}

func (m *mailbox) deliver(l letter) {
	defer func() {
		// A warning about a warning would never end.
		if p := recover(); p != nil && l.event.Kind != Warning {
			m.stream.Notify(Warning, fmt.Errorf("a listener panicked on %s: %v\n%s", l.event.Kind, p, debug.Stack()))
		}
	}()
	l.event.Dropped, m.dropped = m.dropped, 0
	m.handle(l.ctx, l.event)
}

// reportDropped warns every listener. This one is told at once, since its queue
// may still be full.
func (m *mailbox) reportDropped(n int) {
	m.dropped += n
	ctx := context.Background()
	warning := Event{Kind: Warning, Time: time.Now(), Err: fmt.Errorf("a slow listener missed %d events", n)}
	for _, other := range m.stream.mailboxes {
		if other != m {
			other.post(ctx, warning)
		} else if m.wants(ctx, warning) {
			m.deliver(letter{ctx, warning})
		}
	}
}
