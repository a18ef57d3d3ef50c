package events_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/events"
	"github.com/batonlock/baton/locktest"
)

// points calls yield with each series of a gauge.
func (m *meters) points(t *testing.T, name string, yield func(attribute.Set, float64)) {
	switch data := m.collect(t)[name].Data.(type) {
	case metricdata.Gauge[int64]:
		for _, p := range data.DataPoints {
			yield(p.Attributes, float64(p.Value))
		}
	case metricdata.Gauge[float64]:
		for _, p := range data.DataPoints {
			yield(p.Attributes, p.Value)
		}
	}
}

// gauge is [meters.values] for a gauge, summed over clients.
func (m *meters) gauge(t *testing.T, name string) map[string]float64 {
	values := map[string]float64{}
	m.points(t, name, func(attrs attribute.Set, value float64) {
		var words []string
		for _, a := range attrs.ToSlice() {
			if a.Key != "baton.client" {
				words = append(words, a.Value.AsString())
			}
		}
		values[strings.Join(words, " ")] += value
	})
	return values
}

// census is a stream whose activity the test dictates.
type census struct {
	*events.Stream
	now []events.Activity
}

func newCensus(t *testing.T, m *meters, now ...events.Activity) *census {
	c := &census{now: now}
	c.Stream = events.NewStream(events.Config{MeterProvider: m.provider, Census: func(yield func(events.Activity)) {
		for _, a := range c.now {
			yield(a)
		}
	}})
	t.Cleanup(c.Close)
	return c
}

func sku(id any, waiting int, wait, hold time.Duration) events.Activity {
	return events.Activity{
		Name: fmt.Sprint("sku:", id), Lock: hooks.Mutex, Group: "sku", Waiting: waiting, Holding: 1, OldestWait: wait, OldestHold: hold,
	}
}

func TestGaugesShowTheOldestOfEachGroupAndThenZero(t *testing.T) {
	t.Parallel()
	m := newMeters()
	job := events.Activity{Name: "job:1", Lock: hooks.Read, Group: "job", Holding: 2, OldestHold: time.Hour}
	c := newCensus(t, m, sku(1, 3, time.Second, time.Minute), sku(2, 120, 40*time.Second, time.Second), job)
	assert.Equal(t, map[string]float64{"sku mutex": 40, "job read": 0}, m.gauge(t, "baton.wait.oldest"))
	assert.Equal(t, map[string]float64{"sku mutex": 60, "job read": 3600}, m.gauge(t, "baton.hold.oldest"))
	assert.Equal(t, map[string]float64{"sku:1": 3, "sku:2": 120}, m.gauge(t, "baton.hot.waiters"))
	assert.Equal(t, map[string]float64{"sku:1": 1, "sku:2": 40}, m.gauge(t, "baton.hot.wait.oldest"))
	assert.Equal(t, map[string]float64{"sku:1": 60, "sku:2": 1}, m.gauge(t, "baton.hot.hold.oldest"))

	c.now = nil
	assert.Equal(t, map[string]float64{"sku mutex": 0, "job read": 0}, m.gauge(t, "baton.hold.oldest"))
	assert.Equal(t, map[string]float64{"sku:1": 0, "sku:2": 0}, m.gauge(t, "baton.hot.waiters"))
}

// It is not parallel, since other tests' clients would take the numbers that it frees.
func TestClientsOfOneProviderKeepTheirOwnValuesAndReuseSeries(t *testing.T) {
	m := newMeters()
	newCensus(t, m, sku(1, 100, time.Minute, 0))
	series := map[attribute.Distinct]bool{}
	for range 10 {
		brief := newCensus(t, m, sku(1, 20, time.Second, 0))
		assert.Equal(t, map[string]float64{"sku:1": 120}, m.gauge(t, "baton.hot.waiters"))
		assert.Equal(t, map[string]float64{"sku mutex": 61}, m.gauge(t, "baton.wait.oldest"))
		m.points(t, "baton.wait.oldest", func(attrs attribute.Set, _ float64) { series[attrs.Equivalent()] = true })
		brief.Close()
		assert.Equal(t, map[string]float64{"sku:1": 100}, m.gauge(t, "baton.hot.waiters"))
	}
	assert.Len(t, series, 2)
}

func TestAtMostFiftyNamesAreAddedInAnHour(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		m := newMeters()
		c := newCensus(t, m)
		seen := map[string]float64{}
		for minute := range 180 {
			c.now = nil
			for i := range 60 {
				c.now = append(c.now, sku(minute*60+i, 1000, time.Second, 0))
			}
			listed := m.gauge(t, "baton.hot.waiters")
			require.Len(t, listed, 50)
			maps.Copy(seen, listed)
			time.Sleep(time.Minute)
		}
		assert.Len(t, seen, 150)
	})
}

func TestPassingContentionLeavesRoomForAStuckName(t *testing.T) {
	t.Parallel()
	m := newMeters()
	c := newCensus(t, m)
	for i := range 200 {
		c.now = []events.Activity{sku(i, 1+i%8, time.Millisecond, 0)}
		require.LessOrEqual(t, len(m.gauge(t, "baton.hot.waiters")), 8)
	}
	c.now = append(c.now, sku("stuck", 1, 30*time.Second, 0), sku("\xff", 40, time.Millisecond, 0))
	assert.Subset(t, m.gauge(t, "baton.hot.waiters"), map[string]float64{"sku:stuck": 1, "sku:\uFFFD": 40})
}

func TestANameStaysListedWhileItIsHot(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		m := newMeters()
		c := newCensus(t, m, sku(1, 9, 0, 0), sku(2, 9, 0, 0))
		require.Len(t, m.gauge(t, "baton.hot.waiters"), 2)
		c.now = c.now[:1]
		time.Sleep(61 * time.Minute)
		assert.Equal(t, map[string]float64{"sku:1": 9}, m.gauge(t, "baton.hot.waiters"))
	})
}

func TestOneStuckKeyAmongHealthyOnesShowsInTheGauges(t *testing.T) {
	t.Parallel()
	const buyers = 120
	var j journal
	m := newMeters()
	c := locktest.New(t, m.option(), j.Option(), client.WithGroup(beforeColon))
	hung := lock(t, c, "sku:13")
	var waiters []<-chan error
	for range buyers {
		waiters = append(waiters, pass(t.Context(), c, "sku:13"))
	}
	j.await(t, hooks.Wait, buyers)
	since := time.Now()
	for i := range 10 {
		unlock(t, lock(t, c, client.Name("sku", i)))
		time.Sleep(30 * time.Millisecond)
	}
	stuck := time.Since(since).Seconds()
	assert.GreaterOrEqual(t, m.gauge(t, "baton.wait.oldest")["sku mutex"], stuck)
	assert.GreaterOrEqual(t, m.gauge(t, "baton.hold.oldest")["sku mutex"], stuck)
	assert.Equal(t, map[string]float64{"sku:13": buyers}, m.gauge(t, "baton.hot.waiters"))

	unlock(t, hung)
	for _, done := range waiters {
		require.NoError(t, receive(t, done))
	}
	assert.Equal(t, map[string]float64{"sku mutex": 0}, m.gauge(t, "baton.wait.oldest"))
	require.NoError(t, c.Close())
	assert.Empty(t, m.gauge(t, "baton.wait.oldest"))
}
