package events_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/locktest"
)

// meters is an SDK that is read on demand.
type meters struct {
	reader   *sdkmetric.ManualReader
	provider *sdkmetric.MeterProvider
}

func newMeters() *meters {
	reader := sdkmetric.NewManualReader()
	return &meters{reader, sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))}
}

func (m *meters) option() client.Option { return client.WithMeterProvider(m.provider) }

func (m *meters) collect(t *testing.T) map[string]metricdata.Metrics {
	t.Helper()
	var data metricdata.ResourceMetrics
	require.NoError(t, m.reader.Collect(context.Background(), &data))
	byName := map[string]metricdata.Metrics{}
	for _, scope := range data.ScopeMetrics {
		assert.Equal(t, "github.com/batonlock/baton", scope.Scope.Name)
		for _, metric := range scope.Metrics {
			byName[metric.Name] = metric
		}
	}
	return byName
}

// values maps each series of a metric, named by its attributes' values in the
// order of their keys, to its sum or its histogram's count.
func (m *meters) values(t *testing.T, name string) map[string]int64 {
	t.Helper()
	label := func(set attribute.Set) string {
		var words []string
		for _, a := range set.ToSlice() {
			assert.Contains(t, []attribute.Key{"baton.lock.group", "baton.lock.kind", "baton.outcome"}, a.Key)
			words = append(words, a.Value.AsString())
		}
		return strings.Join(words, " ")
	}
	values := map[string]int64{}
	switch data := m.collect(t)[name].Data.(type) {
	case metricdata.Sum[int64]:
		for _, p := range data.DataPoints {
			values[label(p.Attributes)] = p.Value
		}
	case metricdata.Histogram[float64]:
		for _, p := range data.DataPoints {
			values[label(p.Attributes)] = int64(p.Count)
		}
	}
	return values
}

func (m *meters) total(t *testing.T, name string) (total int64) {
	t.Helper()
	for _, n := range m.values(t, name) {
		total += n
	}
	return total
}

func (m *meters) series(t *testing.T) (series []string) {
	t.Helper()
	for name := range m.collect(t) {
		for label := range m.values(t, name) {
			series = append(series, name+" "+label)
		}
	}
	return series
}

func TestMetricsCountWhatHappened(t *testing.T) {
	onEachServer(t, func(t *testing.T, rdb *redis.Client) {
		var j journal
		m := newMeters()
		ctx := t.Context()
		c := newClient(t, rdb, m.option(), j.Option(), client.WithGroup(beforeColon), client.WithTTL(time.Minute))
		holder := lock(t, c, "sku:1")
		lock(t, c, "job:1")
		impatient, giveUp := context.WithCancel(ctx)
		quitter, stayer := pass(impatient, c, "sku:1"), pass(ctx, c, "sku:1")
		j.await(t, hooks.Wait, 2)
		assert.Equal(t, map[string]int64{"sku mutex": 1, "job mutex": 1}, m.values(t, "baton.holders"))
		assert.Equal(t, map[string]int64{"sku mutex": 2}, m.values(t, "baton.waiters"))

		giveUp()
		require.ErrorIs(t, receive(t, quitter), context.Canceled)
		assert.Equal(t, map[string]int64{"sku mutex": 1}, m.values(t, "baton.waiters"))
		_, _ = c.TryLock(ctx, "sku:1")
		require.NoError(t, holder.Renew(ctx))
		unlock(t, holder)
		require.NoError(t, receive(t, stayer))
		require.NoError(t, c.ForceRelease(ctx, "job:1", ""))
		j.await(t, hooks.Lost, 1)

		acquires := map[string]int64{"sku mutex acquired": 2, "job mutex acquired": 1, "sku mutex busy": 1, "sku mutex canceled": 1}
		for name, want := range map[string]map[string]int64{
			"baton.acquires":      acquires,
			"baton.wait.duration": acquires,
			"baton.hold.duration": {"sku mutex released": 2, "job mutex lost": 1},
			"baton.holders":       {"sku mutex": 0, "job mutex": 0},
			"baton.waiters":       {"sku mutex": 0},
			"baton.renewals":      {"sku mutex": 1},
			"baton.losses":        {"job mutex lost": 1},
		} {
			assert.Equal(t, want, m.values(t, name), name)
		}
	})
}

func TestHistogramsShowTheWaitApartFromTheHold(t *testing.T) {
	onEachServer(t, func(t *testing.T, rdb *redis.Client) {
		var j journal
		m := newMeters()
		rival := lock(t, newClient(t, rdb), "a")
		done := pass(t.Context(), newClient(t, rdb, m.option(), j.Option()), "a")
		j.await(t, hooks.Wait, 1)
		time.Sleep(200 * time.Millisecond)
		unlock(t, rival)
		require.NoError(t, receive(t, done))
		e := j.await(t, hooks.Release, 1)
		require.GreaterOrEqual(t, e.Waited, 200*time.Millisecond)

		for name, want := range map[string]time.Duration{"baton.wait.duration": e.Waited, "baton.hold.duration": e.Held} {
			metric := m.collect(t)[name]
			assert.Equal(t, "s", metric.Unit)
			point := metric.Data.(metricdata.Histogram[float64]).DataPoints[0]
			assert.InDelta(t, want.Seconds(), point.Sum, 1e-9, name)
			assert.LessOrEqual(t, point.Bounds[0], 0.0001, "a turn passed in memory has a bucket")
			assert.GreaterOrEqual(t, point.Bounds[len(point.Bounds)-1], 600.0, "so has a long job")
			for i := 1; point.Bounds[i] <= 60; i++ {
				assert.LessOrEqual(t, point.Bounds[i]/point.Bounds[i-1], 3.0, "the step to %v is too coarse", point.Bounds[i])
			}
		}
	})
}

func TestNamesAddNoSeries(t *testing.T) {
	t.Parallel()
	// One name in 20 is locked. The other calls are cancelled, which is measured
	// just the same and needs no server.
	const workers, names, every = 50, 100_000, 20
	m := newMeters()
	c := newClient(t, realRedis(t), m.option(), client.WithGroup(beforeColon), client.WithTTL(time.Minute))
	gone := cancelled()
	use := func(i int) {
		ctx := gone
		if i%every == 0 {
			ctx = t.Context()
		}
		_ = c.Do(ctx, fmt.Sprint("sku:", i), func(context.Context) error { return nil })
	}
	use(-1)
	use(-every)
	before := m.series(t)
	var wg sync.WaitGroup
	for w := range workers {
		wg.Go(func() {
			for i := range names / workers {
				use(w*names/workers + i)
			}
		})
	}
	wg.Wait()
	assert.Equal(t, map[string]int64{
		"sku mutex acquired": 1 + names/every, "sku mutex canceled": 1 + names - names/every,
	}, m.values(t, "baton.acquires"))
	assert.ElementsMatch(t, before, m.series(t))
}

func TestWithoutAGroupOrAWaitNoPartOfANameIsAnAttribute(t *testing.T) {
	t.Parallel()
	m := newMeters()
	unlock(t, lock(t, locktest.New(t, m.option()), "sku:42", client.WithLabel("checkout")))
	assert.ElementsMatch(t, []string{
		"baton.acquires mutex acquired", "baton.wait.duration mutex acquired",
		"baton.hold.duration mutex released", "baton.holders mutex",
		"baton.fallbacks ", "baton.events.dropped ", "baton.recoveries ", "baton.recovery.leases restored", "baton.recovery.leases lost",
	}, m.series(t))
	assert.Empty(t, m.gauge(t, "baton.hot.waiters"), "nobody waited")
}

func TestAnUnboundedGroupIsCutOff(t *testing.T) {
	t.Parallel()
	m := newMeters()
	c := locktest.New(t, m.option(), client.WithGroup(func(name string) string { return name }))
	for range 2 {
		for i := range 1000 {
			_, _ = c.Lock(cancelled(), fmt.Sprint(i))
		}
	}
	values := m.values(t, "baton.acquires")
	assert.Len(t, values, 201)
	assert.EqualValues(t, 2, values["0 mutex canceled"])
	assert.EqualValues(t, 2*800, values["_OTHER mutex canceled"])
}

// Global providers cannot be unset, so the test runs in a process of its own.
func TestGlobalProvidersAreTheDefault(t *testing.T) {
	t.Parallel()
	const inChild = "BATON_TEST_GLOBAL_PROVIDERS"
	if os.Getenv(inChild) == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), inChild+"=1")
		out, err := child.CombinedOutput()
		require.NoError(t, err, "%s", out)
		require.Contains(t, string(out), "--- PASS: "+t.Name())
		return
	}
	early := locktest.New(t)
	unmeasured := lock(t, early, "a")
	m, s := newMeters(), newSpans()
	otel.SetMeterProvider(m.provider)
	otel.SetTracerProvider(s.provider)
	unlock(t, unmeasured)
	for _, c := range []*client.Client{early, locktest.New(t), locktest.New(t, newMeters().option(), newSpans().option())} {
		unlock(t, lock(t, c, "a"))
	}
	assert.Equal(t, map[string]int64{"mutex acquired": 2}, m.values(t, "baton.acquires"))
	assert.Equal(t, map[string]int64{"mutex": 0}, m.values(t, "baton.holders"), "a lease older than the provider must not count")
	assert.Len(t, s.named("baton.hold"), 2)
}

func TestTheClientLinksOnlyTheOpenTelemetryAPI(t *testing.T) {
	t.Parallel()
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "../../client").Output()
	require.NoError(t, err)
	assert.Contains(t, string(deps), "go.opentelemetry.io/otel/trace\n")
	assert.NotContains(t, string(deps), "go.opentelemetry.io/otel/sdk")
	assert.NotContains(t, string(deps), "go.opentelemetry.io/otel/exporters")
}
