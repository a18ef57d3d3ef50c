package events

import (
	"context"
	"maps"
	"slices"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/batonlock/baton/hooks"
)

// maxSeries bounds the pairs of lock kind and group, in case a group function
// is not bounded itself. Later groups are reported as otherGroup.
const (
	maxSeries  = 200
	otherGroup = "_OTHER"
)

// buckets run from a turn passed in memory to a long job, in seconds.
var buckets = []float64{
	0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800,
}

var outcomes = []hooks.Outcome{
	hooks.Acquired, hooks.Busy, hooks.TimedOut, hooks.Canceled, hooks.QueueFull, hooks.Shed, hooks.Deadlock,
	hooks.Refused, hooks.Errored, hooks.Released, hooks.Expired, hooks.AtLimit, hooks.Closed,
}

// metrics is the listener that records measurements.
type metrics struct {
	wait, hold, pauses                             metric.Float64Histogram
	holders, waiters                               metric.Int64UpDownCounter
	acquires, renewals, losses, fallbacks, dropped metric.Int64Counter
	recoveries, recovered                          metric.Int64Counter

	mu     sync.RWMutex
	series map[seriesKey]*series
}

type seriesKey struct {
	lock  hooks.LockKind
	group string
}

// series holds the options of one kind and group, built once because building
// them costs more than recording. It does not change.
type series struct {
	set      attribute.Set
	plain    attributes
	outcomes map[hooks.Outcome]attributes
}

type attributes struct {
	add    []metric.AddOption
	record []metric.RecordOption
}

func newAttributes(attrs ...attribute.KeyValue) attributes {
	set := metric.WithAttributeSet(attribute.NewSet(attrs...))
	return attributes{[]metric.AddOption{set}, []metric.RecordOption{set}}
}

// made hands an instrument's error to OpenTelemetry. The instrument still works.
func made[T any](instrument T, err error) T {
	if err != nil {
		otel.Handle(err)
	}
	return instrument
}

func newMeter(provider metric.MeterProvider) metric.Meter {
	if provider == nil {
		provider = otel.GetMeterProvider()
	}
	return provider.Meter(scope, metric.WithInstrumentationVersion(version()))
}

func newMetrics(meter metric.Meter) *metrics {
	histogram := func(name, about string) metric.Float64Histogram {
		return made(meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(about),
			metric.WithExplicitBucketBoundaries(buckets...)))
	}
	gauge := func(name, unit, about string) metric.Int64UpDownCounter {
		return made(meter.Int64UpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(about)))
	}
	counter := func(name, unit, about string) metric.Int64Counter {
		return made(meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(about)))
	}
	m := &metrics{
		wait:       histogram("baton.wait.duration", "Time from an acquire's call to its outcome."),
		hold:       histogram("baton.hold.duration", "Time from a lease's start to its release or loss."),
		holders:    gauge("baton.holders", "{lease}", "Leases held now."),
		waiters:    gauge("baton.waiters", "{acquire}", "Acquires waiting in a queue now."),
		acquires:   counter("baton.acquires", "{acquire}", "Acquires, by outcome."),
		renewals:   counter("baton.renewals", "{renewal}", "Lease renewals."),
		losses:     counter("baton.losses", "{lease}", "Leases that ended other than by Unlock."),
		fallbacks:  counter("baton.fallbacks", "{outage}", "Times that waiting fell back from pub/sub to retries."),
		dropped:    counter("baton.events.dropped", "{event}", "Events that a slow hook or logger missed."),
		recoveries: counter("baton.recoveries", "{recovery}", "Times that the server may have lost data and paused its grants."),
		pauses:     histogram("baton.recovery.duration", "Time for which a recovery paused grants."),
		recovered:  counter("baton.recovery.leases", "{lease}", "Leases that a recovery restored or lost."),
		series:     map[seriesKey]*series{},
	}
	// Prometheus sees no increase in a counter that first appears at 1.
	ctx := context.Background()
	m.fallbacks.Add(ctx, 0)
	m.dropped.Add(ctx, 0)
	m.recoveries.Add(ctx, 0)
	m.countLeases(ctx, 0, 0)
	return m
}

// seriesOf returns nil if nothing would be recorded. That is decided once for an
// acquire, so that a provider installed halfway cannot unbalance the gauges.
func (m *metrics) seriesOf(ctx context.Context, subject *Subject) *series {
	if !m.wait.Enabled(ctx) && !m.hold.Enabled(ctx) && !m.holders.Enabled(ctx) && !m.waiters.Enabled(ctx) &&
		!m.acquires.Enabled(ctx) && !m.renewals.Enabled(ctx) && !m.losses.Enabled(ctx) {
		return nil
	}
	return m.seriesFor(seriesKey{subject.Lock, subject.Group})
}

func (m *metrics) seriesFor(key seriesKey) *series {
	m.mu.RLock()
	s := m.series[key]
	m.mu.RUnlock()
	if s != nil {
		return s
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.series[key] == nil && len(m.series) >= maxSeries {
		key.group = otherGroup
	}
	if m.series[key] == nil {
		m.series[key] = newSeries(key)
	}
	return m.series[key]
}

func (m *metrics) allSeries() []*series {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Collect(maps.Values(m.series))
}

func newSeries(key seriesKey) *series {
	attrs := []attribute.KeyValue{keyKind.String(string(key.lock))}
	if key.group != "" {
		attrs = append(attrs, keyGroup.String(text(key.group)))
	}
	s := &series{set: attribute.NewSet(attrs...), plain: newAttributes(attrs...), outcomes: map[hooks.Outcome]attributes{}}
	for _, o := range outcomes {
		s.outcomes[o] = newAttributes(append([]attribute.KeyValue{keyOutcome.String(string(o))}, attrs...)...)
	}
	return s
}

// record measures an event of f, which has a series.
func (m *metrics) record(ctx context.Context, f *Flow, e *hooks.Event) {
	plain, outcome := f.series.plain, f.series.outcomes[e.Outcome]
	switch e.Kind {
	case hooks.Wait:
		m.waiters.Add(ctx, 1, plain.add...)
	case hooks.Success, hooks.Failure:
		if f.queued {
			m.waiters.Add(ctx, -1, plain.add...)
		}
		if e.Kind == hooks.Success {
			m.holders.Add(ctx, 1, plain.add...)
		}
		m.acquires.Add(ctx, 1, outcome.add...)
		m.wait.Record(ctx, e.Waited.Seconds(), outcome.record...)
	case hooks.Renew:
		m.renewals.Add(ctx, 1, plain.add...)
	case hooks.Release, hooks.Lost:
		if e.Kind == hooks.Lost {
			m.losses.Add(ctx, 1, outcome.add...)
		}
		m.holders.Add(ctx, -1, plain.add...)
		m.hold.Record(ctx, e.Held.Seconds(), outcome.record...)
	default:
	}
}

func (m *metrics) recordRecovery(ctx context.Context, e *hooks.Event) {
	m.recoveries.Add(ctx, 1)
	m.pauses.Record(ctx, e.Paused.Seconds())
	m.countLeases(ctx, e.Restored, e.Lost)
}

func (m *metrics) countLeases(ctx context.Context, restored, lost int) {
	m.recovered.Add(ctx, int64(restored), metric.WithAttributes(keyOutcome.String("restored")))
	m.recovered.Add(ctx, int64(lost), metric.WithAttributes(keyOutcome.String("lost")))
}
