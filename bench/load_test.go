package main

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// keepsUpTo is a library whose waits are short up to a load, and long beyond.
func keepsUpTo(limit float64) func(float64) (figures, error) {
	return func(load float64) (figures, error) {
		f := figures{offered: load, rate: load, p99: 2}
		if load > limit {
			f[p99] = 100
		}
		return f, nil
	}
}

func TestSearchFindsTheHighestLoadKeptUpWith(t *testing.T) {
	for limit, want := range map[float64]float64{0: 0, 300: 250, 5100: 5000, 1e6: lastLoad} {
		tried, err := searchLoad(keepsUpTo(limit))
		require.NoError(t, err)
		assert.InDelta(t, want, highestKept(tried)[offered], 0, "limit %v", limit)
	}
}

func TestOneHiccupDoesNotEndASearch(t *testing.T) {
	runs := 0
	tried, err := searchLoad(func(load float64) (figures, error) {
		runs++
		if runs == 1 {
			return figures{offered: load, rate: load, p99: waitLimit + 1, overlaps: 1}, nil
		}
		return keepsUpTo(2000)(load)
	})
	require.NoError(t, err)
	assert.Equal(t, figures{offered: 2000, rate: 2000, p99: 2, overlaps: 1}, highestKept(tried))
}

func TestEachLibraryIsShownAtItsBestSetting(t *testing.T) {
	o := outcome{Name: "load", Section: underLoad}
	for name, limit := range map[string]float64{batonName: 6000, "redislock-1ms": 500, "redislock-100µs": 1000} {
		tried, err := searchLoad(keepsUpTo(limit))
		require.NoError(t, err)
		o.Rows = append(o.Rows, row{Contender: name, Median: highestKept(tried), Rounds: tried})
	}
	assert.ElementsMatch(t, []row{o.row(batonName), o.row("redislock-100µs")}, o.bestSettings())
	o.judge([]target{offered.times(atLeast, 5)})
	assert.Equal(t, []check{{"calls/s offered ÷ peer's", 6, atLeast, 5, true}}, o.Checks)

	path := filepath.Join(t.TempDir(), "load.svg")
	require.NoError(t, drawLoad(results{Outcomes: []outcome{o}}, path))
	chart, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Contains(t, string(chart), "bsm/redislock")
}

func TestArrivalsComeAtTheirRate(t *testing.T) {
	from := time.Now()
	times := slices.Collect(arrivals(rand.New(rand.NewPCG(1, 2)), 1000, from, from.Add(10*time.Second)))
	assert.InEpsilon(t, 10_000, len(times), 0.05)
	assert.True(t, slices.IsSortedFunc(times, time.Time.Compare))
}

func TestOnlyWorkThatBeatsItsDeadlineIsGoodput(t *testing.T) {
	t.Parallel()
	j := job{Contender: batonName, Server: newRedis(t).endpoint}
	w := workload{Procs: 1, Workers: 1, Rate: 100, Keys: 1, Work: 20 * ms, Deadline: 500 * ms}
	got, err := measure(t.Context(), w, j, steady+w.Deadline)
	require.NoError(t, err)
	assert.Positive(t, got[goodput])

	j.Contender = "open-door"
	w.Deadline = 50 * ms
	w.Work = steady // the deadline must come first even if its timer is late
	got, err = measure(t.Context(), w, j, steady)
	require.NoError(t, err)
	assert.Positive(t, got[rate])
	assert.Zero(t, got[goodput])
}

func TestAStampedeIsFilledOnce(t *testing.T) {
	t.Parallel()
	server := newRedis(t).endpoint
	s := stampede{Procs: 2, Callers: 10, Fill: 100 * ms}
	for _, contender := range []string{batonName, batonPlainDo} {
		got, err := s.measure(t.Context(), job{Task: s, Contender: contender, Server: server})
		require.NoError(t, err, contender)
		assert.InDelta(t, 1, got[fills], 0, contender)
		assert.GreaterOrEqual(t, got[p50], 100.0, contender)
	}
}
