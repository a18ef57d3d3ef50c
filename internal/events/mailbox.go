package events

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/serial"
)

// mailbox keeps a listener that runs users' code away from the locks.
type mailbox struct {
	stream *Stream
	wants  func(context.Context, hooks.Event) bool
	handle func(context.Context, hooks.Event)
	queue  *serial.Queue[letter]
	// overflowing says that drops have begun and are not yet reported.
	overflowing atomic.Bool
	// dropped belongs to the queue's goroutine.
	dropped int
}

type letter struct {
	ctx   context.Context
	event hooks.Event
}

func (s *Stream) listen(wants func(context.Context, hooks.Event) bool, handle func(context.Context, hooks.Event)) {
	m := &mailbox{stream: s, wants: wants, handle: handle}
	m.queue = serial.New(m.deliver, hooks.Backlog, m.reportDropped)
	s.mailboxes = append(s.mailboxes, m)
}

func (m *mailbox) post(ctx context.Context, e hooks.Event) {
	if m.wants(ctx, e) && !m.queue.Push(letter{ctx, e}) {
		m.stream.metrics.dropped.Add(ctx, 1)
		// It may be stuck for good, and never get to report the count.
		if !m.overflowing.Swap(true) {
			m.warnOthers(warning("a slow listener is missing events"))
		}
	}
}

func (m *mailbox) deliver(l letter) {
	defer func() {
		// A warning about a warning would never end.
		if p := recover(); p != nil && l.event.Kind != hooks.Warning {
			m.stream.Notify(hooks.Warning, fmt.Errorf("a listener panicked on %s: %v\n%s", l.event.Kind, p, debug.Stack()))
		}
	}()
	l.event.Dropped = m.dropped
	m.dropped = 0
	m.handle(l.ctx, l.event)
}

// reportDropped warns every listener. This one is told at once, since its queue
// may still be full.
func (m *mailbox) reportDropped(n int) {
	m.dropped += n
	m.overflowing.Store(false)
	w := warning("a slow listener missed %d events", n)
	m.warnOthers(w)
	if m.wants(w.ctx, w.event) {
		m.deliver(w)
	}
}

func (m *mailbox) warnOthers(w letter) {
	for _, other := range m.stream.mailboxes {
		if other != m {
			other.post(w.ctx, w.event)
		}
	}
}

func warning(format string, args ...any) letter {
	return letter{context.Background(), hooks.Event{Kind: hooks.Warning, Time: time.Now(), Err: fmt.Errorf(format, args...)}}
}
