package events

import (
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/batonlock/baton/hooks"
)

// Activity is what one client's callers are doing with one name.
type Activity struct {
	Name                   string
	Lock                   hooks.LockKind
	Group                  string
	Waiting, Holding       int
	OldestWait, OldestHold time.Duration
}

func (a *Activity) add(other Activity) {
	a.Waiting += other.Waiting
	a.Holding += other.Holding
	a.OldestWait = max(a.OldestWait, other.OldestWait)
	a.OldestHold = max(a.OldestHold, other.OldestHold)
}

// gauges reports the waits and holds in progress, which a histogram learns of
// only when they end.
type gauges struct {
	metrics *metrics
	census  func(yield func(Activity))
	// client tells this client's series from those of the process's other clients.
	// Of two values for one series, a gauge would keep only the last.
	client attribute.KeyValue
	hot    hotNames
	close  func()

	oldestWait, oldestHold, hotWait, hotHold metric.Float64ObservableGauge
	hotWaiters                               metric.Int64ObservableGauge
}

func newGauges(meter metric.Meter, m *metrics, census func(func(Activity))) *gauges {
	age := func(name, about string) metric.Float64ObservableGauge {
		return made(meter.Float64ObservableGauge(name, metric.WithUnit("s"), metric.WithDescription(about)))
	}
	number := clientNumbers.take()
	g := &gauges{
		metrics:    m,
		census:     census,
		client:     keyClient.Int(number),
		oldestWait: age("baton.wait.oldest", "Age of the oldest wait in progress."),
		oldestHold: age("baton.hold.oldest", "Age of the oldest hold in progress."),
		hotWait:    age("baton.hot.wait.oldest", "Age of the oldest wait for a hot name."),
		hotHold:    age("baton.hot.hold.oldest", "Age of the oldest hold of a hot name."),
		hotWaiters: made(meter.Int64ObservableGauge("baton.hot.waiters",
			metric.WithUnit("{acquire}"), metric.WithDescription("Acquires waiting for a hot name."))),
	}
	registration := made(meter.RegisterCallback(g.observe, g.oldestWait, g.oldestHold, g.hotWait, g.hotHold, g.hotWaiters))
	g.close = sync.OnceFunc(func() {
		defer clientNumbers.free(number)
		if registration == nil {
			return
		}
		if err := registration.Unregister(); err != nil {
			otel.Handle(err)
		}
	})
	return g
}

// observe reports zeros for what is idle, because a backend that is pushed to
// goes on showing the last value of a series that has stopped.
func (g *gauges) observe(_ context.Context, o metric.Observer) error {
	totals := map[*series]Activity{}
	for _, s := range g.metrics.allSeries() {
		totals[s] = Activity{}
	}
	awaited := map[string]Activity{}
	g.census(func(a Activity) {
		addTo(totals, g.metrics.seriesFor(seriesKey{a.Lock, a.Group}), a)
		if a.Waiting > 0 || g.hot.has(text(a.Name)) {
			addTo(awaited, text(a.Name), a)
		}
	})
	for s, a := range totals {
		attrs := metric.WithAttributes(append(s.set.ToSlice(), g.client)...)
		o.ObserveFloat64(g.oldestWait, a.OldestWait.Seconds(), attrs)
		o.ObserveFloat64(g.oldestHold, a.OldestHold.Seconds(), attrs)
	}
	for _, name := range g.hot.update(awaited, time.Now()) {
		a := awaited[name]
		attrs := metric.WithAttributes(keyName.String(name), g.client)
		o.ObserveInt64(g.hotWaiters, int64(a.Waiting), attrs)
		o.ObserveFloat64(g.hotWait, a.OldestWait.Seconds(), attrs)
		o.ObserveFloat64(g.hotHold, a.OldestHold.Seconds(), attrs)
	}
	return nil
}

func addTo[K comparable](totals map[K]Activity, key K, a Activity) {
	total := totals[key]
	total.add(a)
	totals[key] = total
}

// clientNumbers is shared by the whole process, because two providers may be one:
// the global provider forwards to another.
var clientNumbers numbers

// numbers hands out the lowest number that is not in use, so that clients that
// come and go add no series.
type numbers struct {
	mu   sync.Mutex
	used []bool
}

func (n *numbers) take() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	for i, used := range n.used {
		if !used {
			n.used[i] = true
			return i
		}
	}
	n.used = append(n.used, true)
	return len(n.used) - 1
}

func (n *numbers) free(i int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.used[i] = false
}
