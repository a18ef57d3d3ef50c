package events

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/batonlock/baton/hooks"
)

// Subject is what an acquire asks for.
type Subject struct {
	Name  string
	Names []string
	Lock  hooks.LockKind
	Group string
	Label string
}

// Flow is the events of one acquire and its lease. Its calls must not overlap
// until Success has been emitted; from then on it does not change, and they may.
// Success, Failure, Release and Lost end a span, and so may block in an exporter.
type Flow struct {
	stream  *Stream
	subject Subject
	// caller is the acquire's context; ctx is that with the current span.
	caller, ctx context.Context
	span        trace.Span // nil if nothing is traced
	series      *series    // nil if nothing is measured
	began       time.Time
	waited      time.Duration // up to the last event before the hold
	ahead       int32
	inTrace     bool // true for a caller in a trace even if span is nil
	queued      bool
	granted     bool
}

// Begin starts f, and the span of its wait.
func (f *Flow) Begin(ctx context.Context, s *Stream, subject Subject, now time.Time) {
	*f = Flow{stream: s, subject: subject, caller: ctx, ctx: ctx, began: now}
	f.series = s.metrics.seriesOf(ctx, &subject)
	f.startWaitSpan()
}

// Context is the caller's context with the current span: that of the hold, from
// Success on.
func (f *Flow) Context() context.Context { return f.ctx }

// Observed reports whether anything would see a Wait event: a metric, a
// recording span, a hook or the logger.
func (f *Flow) Observed() bool {
	if f.series != nil || f.recording() {
		return true
	}
	for _, m := range f.stream.mailboxes {
		if m.wants(f.ctx, hooks.Event{Kind: hooks.Wait}) {
			return true
		}
	}
	return false
}

// Emit delivers e, which needs Kind and Time. It fills in the subject, Waited and Held.
func (f *Flow) Emit(e hooks.Event) {
	if !f.granted {
		f.waited = e.Time.Sub(f.began)
		f.queued = f.queued || e.Kind == hooks.Wait
		f.granted = e.Kind == hooks.Success
	}
	if f.span == nil && f.series == nil && len(f.stream.mailboxes) == 0 {
		return
	}
	e.Name = f.subject.Name
	e.Names = f.subject.Names
	e.Lock = f.subject.Lock
	e.Group = f.subject.Group
	e.Label = f.subject.Label
	e.Waited = f.waited
	e.Held = e.Time.Sub(f.began) - f.waited
	if f.span != nil {
		f.trace(&e)
	}
	ctx := context.WithoutCancel(f.ctx)
	if f.series != nil {
		f.stream.metrics.record(ctx, f, &e)
	}
	f.stream.post(ctx, &e)
}
