package events_test

import (
	"context"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/events"
	"github.com/batonlock/baton/internal/test/testenv"
)

// instrument does all that one uncontended lock and unlock ask of the stream,
// with the readings of the clock.
func instrument(ctx context.Context, s *events.Stream, f *events.Flow) {
	f.Begin(ctx, s, events.Subject{Name: "sku:42", Lock: hooks.Mutex}, time.Now())
	_ = f.Trace()
	f.Emit(hooks.Event{Kind: hooks.Success, Time: time.Now(), Fence: 1, Outcome: hooks.Acquired})
	f.Emit(hooks.Event{Kind: hooks.Release, Time: time.Now(), Fence: 1, Outcome: hooks.Released})
}

// BenchmarkInstrumentation times the events of one lock and unlock, with no server.
func BenchmarkInstrumentation(b *testing.B) {
	nothing := func(context.Context, hooks.Event) {}
	for _, setup := range []struct {
		name string
		cfg  events.Config
	}{
		{"off", events.Config{}},
		{"hooks", events.Config{Hooks: []hooks.Hooks{{OnSuccess: nothing, OnRelease: nothing}}}},
		{"metrics", events.Config{MeterProvider: newMeters().provider}},
		{"spans", events.Config{TracerProvider: sdktrace.NewTracerProvider()}},
	} {
		b.Run(setup.name, func(b *testing.B) {
			b.ReportAllocs()
			s, f := events.NewStream(setup.cfg), new(events.Flow)
			for b.Loop() {
				instrument(b.Context(), s, f)
			}
			s.Flush(b.Context())
		})
	}
}

// BenchmarkShareOfAnUncontendedLock times a lock and unlock on a real Redis with
// no provider and no hook. Instrumentation cannot be compiled out, so its share
// is found by timing as many rounds of it alone.
func BenchmarkShareOfAnUncontendedLock(b *testing.B) {
	b.ReportAllocs()
	ctx, c := context.Background(), newClient(b, testenv.NewRedis(b).Client())
	unlock(b, lock(b, c, "sku:42")) // waits out a new server's pause
	for b.Loop() {
		lease, err := c.Lock(ctx, "sku:42")
		if err == nil {
			err = lease.Unlock(ctx)
		}
		if err != nil {
			b.Fatal(err)
		}
	}
	s, f, began := events.NewStream(events.Config{}), new(events.Flow), time.Now()
	for range b.N {
		instrument(ctx, s, f)
	}
	b.ReportMetric(100*time.Since(began).Seconds()/b.Elapsed().Seconds(), "%instrumentation")
}
