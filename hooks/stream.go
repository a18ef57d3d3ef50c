package hooks

import (
	"context"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
)

// Config lists a Stream's listeners. Nil providers mean the global ones.
type Config struct {
	Hooks          []Hooks
	Logger         *slog.Logger
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
}

// Stream takes one client's events to its listeners. Package client makes and
// feeds it; programs that only use locks have no need of it.
type Stream struct {
	tracer    trace.Tracer
	metrics   *metrics
	mailboxes []*mailbox
}

// NewStream returns a stream with the listeners of cfg.
func NewStream(cfg Config) *Stream {
	s := &Stream{tracer: newTracer(cfg.TracerProvider), metrics: newMetrics(cfg.MeterProvider)}
	for _, h := range cfg.Hooks {
		s.listen(
			func(_ context.Context, e Event) bool { return h.of(e.Kind) != nil },
			func(ctx context.Context, e Event) { h.of(e.Kind)(ctx, e) })
	}
	if l := (logger{cfg.Logger}); l.Logger != nil {
		s.listen(l.wants, l.write)
	}
	return s
}

// Notify emits a Fallback or a Warning. It does not block.
func (s *Stream) Notify(kind Kind, err error) {
	s.emit(context.Background(), &Flow{}, &Event{Kind: kind, Time: time.Now(), Err: err})
}

// Flush waits, while ctx lasts, for the hooks and the logger to catch up.
func (s *Stream) Flush(ctx context.Context) {
	for _, m := range s.mailboxes {
		m.queue.Wait(ctx)
	}
}

// emit is the one place where events reach listeners.
func (s *Stream) emit(ctx context.Context, f *Flow, e *Event) {
	if f.series != nil || len(s.mailboxes) > 0 {
		ctx = context.WithoutCancel(ctx)
	}
	s.metrics.record(ctx, f, e)
	for _, m := range s.mailboxes {
		m.post(ctx, *e)
	}
}

// Subject is what an acquire asks for.
type Subject struct {
	Name  string
	Names []string
	Lock  LockKind
	Group string
	Label string
}

// Flow is the events of one acquire and its lease. Its calls must not overlap.
// Success, Failure, Release and Lost end a span, and so may block in an
// exporter; the others do not block.
type Flow struct {
	stream  *Stream
	subject Subject
	// caller is the acquire's context; ctx is that with the current span.
	caller, ctx context.Context
	span        trace.Span // nil if nothing is traced
	series      *series    // nil if nothing is measured
	began       time.Time
	waited      time.Duration // once it is over
	queued      bool
}

// Begin starts f, and the span of its wait.
func (f *Flow) Begin(ctx context.Context, s *Stream, subject Subject, now time.Time) {
	*f = Flow{stream: s, subject: subject, caller: ctx, ctx: ctx, began: now, series: s.metrics.seriesOf(ctx, &subject)}
	f.startWaitSpan()
}

// Context is the caller's context with the current span: that of the hold, from
// Success on.
func (f *Flow) Context() context.Context { return f.ctx }

// Emit completes e, which needs Kind and Time, and delivers it.
func (f *Flow) Emit(e Event) {
	e.Name, e.Names, e.Lock, e.Group, e.Label = f.subject.Name, f.subject.Names, f.subject.Lock, f.subject.Group, f.subject.Label
	if e.Kind == Wait || e.Kind == Success || e.Kind == Failure {
		f.waited = e.Time.Sub(f.began)
		f.queued = f.queued || e.Kind == Wait
	}
	e.Waited, e.Held = f.waited, e.Time.Sub(f.began)-f.waited
	if f.span != nil {
		f.trace(&e)
	}
	f.stream.emit(f.ctx, f, &e)
}
