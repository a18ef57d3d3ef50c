// Package events takes a client's lock events to its listeners: hooks, log/slog,
// and OpenTelemetry spans and metrics.
//
// A client has one [Stream], and each acquire has a [Flow]. Spans and metrics are
// recorded by the goroutine that emits the event. Hooks and the logger each have
// a mailbox with a goroutine of its own.
package events

import (
	"context"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/batonlock/baton/hooks"
)

// Config lists a [Stream]'s listeners. Nil providers mean the global ones.
type Config struct {
	Hooks          []hooks.Hooks
	Logger         *slog.Logger
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	// Census, if not nil, yields one [Activity] for each name in use. It is called
	// whenever metrics are collected, from any goroutine, between the start of
	// [NewStream] and the end of [Stream.Close]. yield runs no user code.
	Census func(yield func(Activity))
}

// Stream takes one client's events to its listeners.
type Stream struct {
	tracer    trace.Tracer
	metrics   *metrics
	gauges    *gauges // nil without a census
	mailboxes []*mailbox
}

// NewStream returns a stream with the listeners of cfg.
func NewStream(cfg Config) *Stream {
	meter := newMeter(cfg.MeterProvider)
	s := &Stream{tracer: newTracer(cfg.TracerProvider), metrics: newMetrics(meter)}
	for _, h := range cfg.Hooks {
		s.listen(
			func(_ context.Context, e hooks.Event) bool { return hookFor(&h, e.Kind) != nil },
			func(ctx context.Context, e hooks.Event) { hookFor(&h, e.Kind)(ctx, e) })
	}
	if cfg.Logger != nil {
		l := logger{cfg.Logger}
		s.listen(l.wants, l.write)
	}
	if cfg.Census != nil {
		s.gauges = newGauges(meter, s.metrics, cfg.Census)
	}
	return s
}

// Notify emits a Fallback, or a Warning about the whole client. It does not block.
func (s *Stream) Notify(kind hooks.Kind, err error) {
	ctx := context.Background()
	if kind == hooks.Fallback {
		s.metrics.fallbacks.Add(ctx, 1)
	}
	s.post(ctx, &hooks.Event{Kind: kind, Time: time.Now(), Err: err})
}

// Recovered emits a Recovery with e's Paused, Restored, Lost and Err. A zero
// Time means now. It does not block.
func (s *Stream) Recovered(e hooks.Event) {
	ctx := context.Background()
	e.Kind = hooks.Recovery
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	s.metrics.recordRecovery(ctx, &e)
	s.post(ctx, &e)
}

// Flush waits, while ctx lasts, for the hooks and the logger to catch up.
func (s *Stream) Flush(ctx context.Context) {
	for _, m := range s.mailboxes {
		m.queue.Wait(ctx)
	}
}

// Close ends the calls of the census. It may wait for one that is under way, so
// its caller must not hold a mutex that the census takes. Events are still
// delivered afterwards, and Close may be called again.
func (s *Stream) Close() {
	if s.gauges != nil {
		s.gauges.close()
	}
}

func (s *Stream) post(ctx context.Context, e *hooks.Event) {
	for _, m := range s.mailboxes {
		m.post(ctx, *e)
	}
}

func hookFor(h *hooks.Hooks, kind hooks.Kind) func(context.Context, hooks.Event) {
	switch kind {
	case hooks.Wait:
		return h.OnWait
	case hooks.Success:
		return h.OnSuccess
	case hooks.Failure:
		return h.OnFailure
	case hooks.Renew:
		return h.OnRenew
	case hooks.RenewExpired:
		return h.OnRenewExpired
	case hooks.Lost:
		return h.OnLost
	case hooks.Release:
		return h.OnRelease
	case hooks.Fallback:
		return h.OnFallback
	case hooks.Recovery:
		return h.OnRecovery
	default:
		return h.OnWarning
	}
}

// faulty reports whether e tells of a fault, rather than of contention or a
// caller's change of mind.
func faulty(e *hooks.Event) bool {
	switch e.Kind {
	case hooks.Failure:
		return e.Outcome == hooks.Errored || e.Outcome == hooks.Refused || e.Outcome == hooks.Deadlock
	case hooks.Recovery:
		return e.Restored+e.Lost > 0
	default:
		return e.Err != nil
	}
}
