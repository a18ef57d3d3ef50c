package events_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/events"
)

// listeners is a stream with a listener of every sort.
type listeners struct {
	*events.Stream
	journal journal
	spans   *spans
	meters  *meters
	log     bytes.Buffer
}

func newListeners() *listeners {
	l := &listeners{spans: newSpans(), meters: newMeters()}
	l.Stream = events.NewStream(events.Config{
		Hooks:          []hooks.Hooks{{OnWarning: l.journal.Record, OnRecovery: l.journal.Record}},
		Logger:         slog.New(slog.NewTextHandler(&l.log, nil)),
		TracerProvider: l.spans.provider,
		MeterProvider:  l.meters.provider,
	})
	return l
}

func begin(ctx context.Context, s *events.Stream, now time.Time) *events.Flow {
	f := new(events.Flow)
	f.Begin(ctx, s, events.Subject{Name: "sku:42", Lock: hooks.Mutex}, now)
	return f
}

func TestARecoveryIsAWarningOnlyIfItTouchedALease(t *testing.T) {
	t.Parallel()
	l := newListeners()
	l.Recovered(hooks.Event{Paused: 2 * time.Second, Err: errors.New("restart")})
	l.Recovered(hooks.Event{Paused: time.Second, Restored: 3, Lost: 1, Err: errors.New("flush")})
	l.Flush(t.Context())

	assert.Len(t, l.journal.Events(hooks.Recovery), 2)
	assert.Contains(t, l.log.String(), `level=INFO msg="baton: recovery" paused=2s restored=0 lost=0 error=restart`)
	assert.Contains(t, l.log.String(), `level=WARN msg="baton: recovery" paused=1s restored=3 lost=1 error=flush`)
	assert.Equal(t, map[string]int64{"": 2}, l.meters.values(t, "baton.recoveries"))
	assert.Equal(t, map[string]int64{"": 2}, l.meters.values(t, "baton.recovery.duration"))
	assert.Equal(t, map[string]int64{"restored": 3, "lost": 1}, l.meters.values(t, "baton.recovery.leases"))
}

func TestAWarningAboutOneLockHasItsPlaceAndEndsNoSpan(t *testing.T) {
	t.Parallel()
	l, began := newListeners(), time.Now()
	f := begin(t.Context(), l.Stream, began)
	slow := hooks.Event{Kind: hooks.Warning, Place: "shop.go:7", Err: errors.New("slow")}
	for i, e := range []hooks.Event{
		{Kind: hooks.Wait}, slow, {Kind: hooks.Success, Outcome: hooks.Acquired}, slow, {Kind: hooks.Release, Outcome: hooks.Released},
	} {
		e.Time = began.Add(time.Duration(i) * time.Second)
		f.Emit(e)
	}
	l.Flush(t.Context())

	assert.Contains(t, l.log.String(), `level=WARN msg="baton: warning" lock=sku:42 kind=mutex waited=1s place=shop.go:7 error=slow`)
	assert.Contains(t, l.log.String(), `waited=2s place=shop.go:7 held=1s`)
	for _, name := range []string{"baton.wait", "baton.hold"} {
		span := l.spans.only(t, name)
		require.Len(t, span.Events(), 1)
		assert.Equal(t, map[string]string{"baton.place": "shop.go:7"}, attributesOf(span.Events()[0].Attributes))
		assert.Equal(t, codes.Unset, span.Status().Code)
	}
}

func TestADeadlockIsAFaultAndOverloadIsNot(t *testing.T) {
	t.Parallel()
	for outcome, status := range map[hooks.Outcome]codes.Code{hooks.Deadlock: codes.Error, hooks.Shed: codes.Unset, hooks.QueueFull: codes.Unset} {
		l := newListeners()
		begin(t.Context(), l.Stream, time.Now()).Emit(hooks.Event{Kind: hooks.Failure, Time: time.Now(), Outcome: outcome, Err: io.EOF})
		l.Flush(t.Context())
		assert.Equal(t, status, l.spans.only(t, "baton.wait").Status().Code, outcome)
		assert.Equal(t, status == codes.Error, l.log.Len() > 0, outcome)
		assert.Equal(t, map[string]int64{"mutex " + string(outcome): 1}, l.meters.values(t, "baton.acquires"))
	}
}

func TestAWaitIsObservedOnlyIfSomethingWouldSeeIt(t *testing.T) {
	t.Parallel()
	nothing := func(context.Context, hooks.Event) {}
	logAt := func(level slog.Level) *slog.Logger {
		return slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{Level: level}))
	}
	for want, configs := range map[bool][]events.Config{
		false: {
			{}, {Hooks: []hooks.Hooks{{OnLost: nothing}}}, {Logger: logAt(slog.LevelInfo)},
			{TracerProvider: newSpans(sdktrace.WithSampler(sdktrace.NeverSample())).provider},
		},
		true: {
			{Hooks: []hooks.Hooks{{OnWait: nothing}}}, {Logger: logAt(slog.LevelDebug)},
			{TracerProvider: newSpans().provider}, {MeterProvider: newMeters().provider},
		},
	} {
		for i, cfg := range configs {
			assert.Equal(t, want, begin(t.Context(), events.NewStream(cfg), time.Now()).Observed(), i)
		}
	}
}

// attributeSampler samples everything, and keeps what it was shown of each span.
type attributeSampler map[string]map[string]string

func (s attributeSampler) Description() string { return "attributes" }

func (s attributeSampler) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	s[p.Name] = attributesOf(p.Attributes)
	return sdktrace.SamplingResult{Decision: sdktrace.RecordAndSample}
}

func TestASamplerSeesTheNameAndTheKind(t *testing.T) {
	t.Parallel()
	shown := attributeSampler{}
	stream := events.NewStream(events.Config{TracerProvider: newSpans(sdktrace.WithSampler(shown)).provider})
	instrument(t.Context(), stream, new(events.Flow))
	want := map[string]string{"baton.lock.name": "sku:42", "baton.lock.kind": "mutex"}
	assert.Equal(t, attributeSampler{"baton.wait": want, "baton.hold": want}, shown)
}

func TestAWaitSpanShowsItsLongestQueueAndItsPause(t *testing.T) {
	t.Parallel()
	l := newListeners()
	f := begin(t.Context(), l.Stream, time.Now())
	f.Queued("", 7)
	f.Queued("not a trace", 2)
	f.HandedOver("")
	f.Paused(1500 * time.Millisecond)
	f.Emit(hooks.Event{Kind: hooks.Success, Time: time.Now(), Outcome: hooks.Acquired})
	f.Emit(hooks.Event{Kind: hooks.Release, Time: time.Now(), Outcome: hooks.Released})

	wait := l.spans.only(t, "baton.wait")
	assert.Subset(t, attributesOf(wait.Attributes()), map[string]string{"baton.ahead": "7", "baton.recovery.paused": "1.5"})
	assert.Empty(t, wait.Links())
	assert.Equal(t, l.spans.only(t, "baton.hold").SpanContext(), trace.SpanContextFromContext(f.WithSpan(t.Context())))
}
