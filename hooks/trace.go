package hooks

import (
	"encoding/hex"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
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
func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

func (s *Subject) attributes(more ...attribute.KeyValue) []attribute.KeyValue {
	attrs := append(make([]attribute.KeyValue, 0, 4+len(more)), keyName.String(text(s.Name)), keyKind.String(string(s.Lock)))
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
	return append(attrs, more...)
}

func (f *Flow) startWaitSpan() {
	ctx, span := f.stream.tracer.Start(f.caller, "baton.wait")
	// With no SDK the span is only its parent again, and the rest can be skipped.
	if span.IsRecording() || span.SpanContext().SpanID() != trace.SpanContextFromContext(f.caller).SpanID() {
		f.ctx, f.span = ctx, span
	}
}

// trace is the listener that keeps the spans.
func (f *Flow) trace(e *Event) {
	span := f.span
	if e.Kind == Success {
		// The hold is the wait's sibling, or without a parent its child, so that the
		// two are always in one trace.
		parent := f.caller
		if !trace.SpanContextFromContext(parent).IsValid() {
			parent = f.ctx
		}
		f.ctx, f.span = f.stream.tracer.Start(parent, "baton.hold", trace.WithTimestamp(e.Time))
	}
	switch {
	case !span.IsRecording() || e.Kind == Wait:
	case e.Kind == Renew || e.Kind == RenewExpired:
		if n := e.Renewals; n <= maxRenewEvents || n&(n-1) == 0 || e.Kind == RenewExpired {
			span.AddEvent(string(e.Kind), trace.WithTimestamp(e.Time), trace.WithAttributes(keyRenewals.Int(n)))
		}
	default:
		more := append(make([]attribute.KeyValue, 0, 3), keyOutcome.String(string(e.Outcome)))
		if e.Kind != Failure {
			more = append(more, keyFence.String(strconv.FormatInt(e.Fence, 10)))
		}
		if e.Kind == Release || e.Kind == Lost {
			more = append(more, keyRenewals.Int(e.Renewals))
		}
		span.SetAttributes(f.subject.attributes(more...)...)
		if e.faulty() {
			span.SetStatus(codes.Error, text(e.Err.Error()))
		}
		span.End(trace.WithTimestamp(e.Time))
	}
}

// Trace names the wait's span in 50 hex digits, for other waiters to link to. It
// is empty when there is no trace.
func (f *Flow) Trace() string {
	sc := trace.SpanContextFromContext(f.ctx)
	if !sc.IsValid() {
		return ""
	}
	traceID, spanID := sc.TraceID(), sc.SpanID()
	var raw [25]byte
	copy(raw[:], traceID[:])
	copy(raw[16:], spanID[:])
	raw[24] = byte(sc.TraceFlags())
	return hex.EncodeToString(raw[:])
}

// Link ties the wait's span to the Trace of a holder that it waits for.
func (f *Flow) Link(holder string) {
	if f.span == nil || !f.span.IsRecording() {
		return
	}
	if raw, err := hex.DecodeString(holder); err == nil && len(raw) == 25 {
		f.span.AddLink(trace.Link{SpanContext: trace.NewSpanContext(trace.SpanContextConfig{
			TraceID: trace.TraceID(raw), SpanID: trace.SpanID(raw[16:]), TraceFlags: trace.TraceFlags(raw[24]), Remote: true,
		})})
	}
}
