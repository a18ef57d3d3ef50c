package events

import (
	"context"
	"encoding/hex"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/batonlock/baton/hooks"
)

const (
	scope = "github.com/batonlock/baton"

	keyName     = attribute.Key("baton.lock.name")
	keyNames    = attribute.Key("baton.lock.names")
	keyCount    = attribute.Key("baton.lock.count")
	keyKind     = attribute.Key("baton.lock.kind")
	keyGroup    = attribute.Key("baton.lock.group")
	keyLabel    = attribute.Key("baton.label")
	keyFence    = attribute.Key("baton.fence")
	keyOutcome  = attribute.Key("baton.outcome")
	keyRenewals = attribute.Key("baton.renewals")
	keyAhead    = attribute.Key("baton.ahead")
	keyLink     = attribute.Key("baton.link")
	keyPaused   = attribute.Key("baton.recovery.paused")
	keyPlace    = attribute.Key("baton.place")
	keyClient   = attribute.Key("baton.client")

	// maxSpanNames bounds the names on the span of a multi-key lock.
	maxSpanNames = 16
	// Past maxRenewEvents, only renewals whose count is a power of two are span
	// events, so a hold of any length stays under the SDK's limit of 128.
	maxRenewEvents = 32
)

var version = sync.OnceValue(func() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, dep := range info.Deps {
			if dep.Path == scope {
				return dep.Version
			}
		}
	}
	return ""
})

func newTracer(provider trace.TracerProvider) trace.Tracer {
	if provider == nil {
		provider = otel.GetTracerProvider()
	}
	return provider.Tracer(scope, trace.WithInstrumentationVersion(version()))
}

// text makes s fit for export: OTLP rejects a whole batch over one invalid byte.
func text(s string) string {
	if utf8.ValidString(s) {
		return s // several times quicker
	}
	return strings.ToValidUTF8(s, "\uFFFD")
}

// details returns the attributes that a span does not start with.
func (s *Subject) details() []attribute.KeyValue {
	attrs := make([]attribute.KeyValue, 0, 5)
	if s.Group != "" {
		attrs = append(attrs, keyGroup.String(text(s.Group)))
	}
	if s.Label != "" {
		attrs = append(attrs, keyLabel.String(text(s.Label)))
	}
	if s.Names != nil {
		names := make([]string, min(len(s.Names), maxSpanNames))
		for i := range names {
			names[i] = text(s.Names[i])
		}
		attrs = append(attrs, keyNames.StringSlice(names), keyCount.Int(len(s.Names)))
	}
	return attrs
}

// startOptions carries the attributes that a sampler sees. It is pooled so that
// a program with no tracer allocates nothing for them.
type startOptions struct {
	attrs [2]attribute.KeyValue
	list  []trace.SpanStartOption
}

var startPool = sync.Pool{New: func() any {
	o := new(startOptions)
	o.list = []trace.SpanStartOption{trace.WithAttributes(o.attrs[:]...)}
	return o
}}

func (s *Subject) identity() [2]attribute.KeyValue {
	return [2]attribute.KeyValue{keyName.String(text(s.Name)), keyKind.String(string(s.Lock))}
}

func (f *Flow) startWaitSpan() {
	options := startPool.Get().(*startOptions)
	options.attrs = f.subject.identity()
	ctx, span := f.stream.tracer.Start(f.caller, "baton.wait", options.list...)
	id := span.SpanContext().SpanID()
	f.inTrace = id.IsValid()
	// With no SDK the span is only its parent again, and the rest can be skipped.
	if !span.IsRecording() && (!f.inTrace || id == trace.SpanContextFromContext(f.caller).SpanID()) {
		startPool.Put(options) // only here, since a real tracer may keep them
		return
	}
	f.ctx = ctx
	f.span = span
}

// startHoldSpan makes the hold the wait's sibling, or without a parent its
// child, so that the two are always in one trace.
func (f *Flow) startHoldSpan(at time.Time) {
	parent := f.caller
	if !trace.SpanContextFromContext(parent).IsValid() {
		parent = f.ctx
	}
	attrs := f.subject.identity()
	f.ctx, f.span = f.stream.tracer.Start(parent, "baton.hold", trace.WithTimestamp(at), trace.WithAttributes(attrs[:]...))
}

// trace is the listener that keeps the spans.
func (f *Flow) trace(e *hooks.Event) {
	span := f.span
	if e.Kind == hooks.Success {
		f.startHoldSpan(e.Time)
	}
	if !span.IsRecording() {
		return
	}
	switch e.Kind {
	case hooks.Success, hooks.Failure, hooks.Release, hooks.Lost:
		f.end(span, e)
	case hooks.Renew:
		if n := e.Renewals; n <= maxRenewEvents || n&(n-1) == 0 {
			addEvent(span, e, keyRenewals.Int(n))
		}
	case hooks.RenewExpired:
		addEvent(span, e, keyRenewals.Int(e.Renewals))
	case hooks.Warning:
		addEvent(span, e, keyPlace.String(text(e.Place)))
	default:
	}
}

func addEvent(span trace.Span, e *hooks.Event, attr attribute.KeyValue) {
	span.AddEvent(string(e.Kind), trace.WithTimestamp(e.Time), trace.WithAttributes(attr))
}

func (f *Flow) end(span trace.Span, e *hooks.Event) {
	attrs := append(f.subject.details(), keyOutcome.String(string(e.Outcome)))
	if e.Kind != hooks.Failure {
		attrs = append(attrs, keyFence.String(strconv.FormatInt(e.Fence, 10)))
	}
	if e.Kind == hooks.Release || e.Kind == hooks.Lost {
		attrs = append(attrs, keyRenewals.Int(e.Renewals))
	}
	span.SetAttributes(attrs...)
	if faulty(e) {
		span.SetStatus(codes.Error, text(e.Err.Error()))
	}
	span.End(trace.WithTimestamp(e.Time))
}

func (f *Flow) recording() bool { return f.span != nil && f.span.IsRecording() }

// WithSpan returns ctx with the hold's span. Any goroutine may call it after Success.
func (f *Flow) WithSpan(ctx context.Context) context.Context {
	if f.span == nil {
		return ctx
	}
	return trace.ContextWithSpan(ctx, f.span)
}

// Trace names the current span in 50 hex digits, for other waiters to link to. It
// is empty when there is no trace.
func (f *Flow) Trace() string {
	if !f.inTrace {
		return ""
	}
	sc := trace.SpanContextFromContext(f.ctx)
	traceID, spanID := sc.TraceID(), sc.SpanID()
	var raw [25]byte
	copy(raw[:], traceID[:])
	copy(raw[16:], spanID[:])
	raw[24] = byte(sc.TraceFlags())
	return hex.EncodeToString(raw[:])
}

// Queued notes on the wait's span how many were ahead of it, and links it to the
// [Flow.Trace] of the holder that it queued behind, if that has one. An acquire
// of several names shows its longest queue.
func (f *Flow) Queued(holder string, ahead int) {
	if !f.recording() {
		return
	}
	f.ahead = max(f.ahead, int32(ahead))
	f.span.SetAttributes(keyAhead.Int(int(f.ahead)))
	f.link(holder, "queued_behind")
}

// HandedOver links the wait's span to the [Flow.Trace] of the caller whose
// release let it in, if that has one.
func (f *Flow) HandedOver(from string) {
	if f.recording() {
		f.link(from, "handed_over")
	}
}

// Paused notes on the wait's span that d of the wait, in all, was spent in the
// server's recovery pauses.
func (f *Flow) Paused(d time.Duration) {
	if f.recording() {
		f.span.SetAttributes(keyPaused.Float64(d.Seconds()))
	}
}

func (f *Flow) link(to, role string) {
	raw, err := hex.DecodeString(to)
	if err != nil || len(raw) != 25 {
		return
	}
	target := trace.NewSpanContext(trace.SpanContextConfig{
		TraceID: trace.TraceID(raw), SpanID: trace.SpanID(raw[16:]), TraceFlags: trace.TraceFlags(raw[24]), Remote: true,
	})
	f.span.AddLink(trace.Link{SpanContext: target, Attributes: []attribute.KeyValue{keyLink.String(role)}})
}
