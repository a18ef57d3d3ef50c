package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/alecthomas/kong"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/testenv"
)

func TestMain(m *testing.M) {
	// Two broken locks: one that admits everybody, and one that admits nobody
	// once the warm-up is over.
	free := func(context.Context) error { return nil }
	contenders["open-door"] = func(workload, endpoint) (lockFunc, error) {
		return func(context.Context, request) (unlockFunc, error) { return free, nil }, nil
	}
	contenders["closed-door"] = func(workload, endpoint) (lockFunc, error) {
		return func(_ context.Context, r request) (unlockFunc, error) {
			if !strings.Contains(r.names[0], ":warm:") {
				select {}
			}
			return free, nil
		}, nil
	}
	runIfChild()
	os.Exit(m.Run())
}

func parse(args ...string) (flags, error) {
	var f flags
	_, err := kong.Must(&f).Parse(args)
	return f, err
}

func command(t *testing.T, args ...string) string {
	t.Helper()
	f, err := parse(args...)
	require.NoError(t, err)
	var out strings.Builder
	require.NoError(t, run(t.Context(), f, &out))
	return out.String()
}

func newRedis(t *testing.T) endpoint {
	t.Helper()
	return endpoint{Addrs: []string{testenv.NewRedis(t).Addr()}}
}

func TestCommandMeasuresSavesAndDraws(t *testing.T) {
	t.Parallel()
	newRedis(t) // skips if there is no redis-server
	dir := t.TempDir()
	saved, profile := filepath.Join(dir, "results.json"), filepath.Join(dir, "cpu.pprof")

	printed := command(t, "-w", "hot-work", "--quick", "-r", "1", "-d", "500ms", "--json", saved, "--profile", profile)
	assert.Regexp(t, `locks/s ÷ peer's .* ≥ 2 .* (met|MISSED)`, printed)
	assert.FileExists(t, profile)

	assert.Equal(t, printed, command(t, "--from", saved))
	assert.Contains(t, command(t, "--from", saved, "--markdown", "--charts", dir), "| baton |")
	assert.FileExists(t, filepath.Join(dir, "throughput.svg"))
	assert.FileExists(t, filepath.Join(dir, "p99.svg"))
}

func TestOverlapsAreCountedAcrossProcesses(t *testing.T) {
	t.Parallel()
	server := newRedis(t)
	// Within its own process, no worker has enough company to overlap with.
	mutex := workload{Procs: 2, Workers: 1, Keys: 1, Work: ms, Delay: ms}
	permits, reads, pairs := mutex, mutex, mutex
	permits.Workers, permits.Permits = 2, 2
	reads.ReadShare = 0.5
	pairs.Keys, pairs.Pairs = 3, true

	for name, test := range map[string]struct {
		workload workload
		sound    []string
	}{
		"mutex":   {mutex, []string{batonName, "redsync-1ms", "rueidislock"}},
		"permits": {permits, []string{batonName, "lua-1ms"}},
		"reads":   {reads, []string{batonName, "lua-1ms"}},
		"pairs":   {pairs, []string{batonName, "redislock-1ms"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, contender := range append(test.sound, "open-door") {
				got, err := measure(t.Context(), job{Workload: test.workload, Contender: contender, Server: server}, 300*ms)
				require.NoError(t, err, contender)
				assert.Positive(t, got[rate], contender)
				faults := results{Outcomes: []outcome{{Rows: []row{{Contender: contender, Median: got}}}}}.faults()
				if contender == "open-door" {
					assert.ErrorContains(t, faults, "let holders overlap")
				} else {
					assert.NoError(t, faults)
				}
			}
		})
	}
}

func TestWaitsStillOpenAtTheEndCount(t *testing.T) {
	t.Parallel()
	j := job{Workload: workload{Procs: 1, Workers: 2, Keys: 1}, Contender: "closed-door", Server: newRedis(t)}
	got, err := measure(t.Context(), j, 500*ms)
	require.NoError(t, err)
	assert.Zero(t, got[rate])
	assert.Greater(t, got[worst], 250.0)
}

func TestScaleChecksRun(t *testing.T) {
	t.Parallel()
	checks, err := leaseScale{leases: 200, ttl: 1500 * ms}.run(t.Context(), newRedis(t))
	require.NoError(t, err)
	assert.Contains(t, checks, newCheck("leases lost", 0, atMost, 0))

	checks, err = queueScale{short: 3, long: 30, samples: 5}.run(t.Context(), newRedis(t))
	require.NoError(t, err)
	require.NotEmpty(t, checks)
	for _, c := range checks {
		assert.Positive(t, c.Value, c.What)
	}
}

func TestFigures(t *testing.T) {
	got := summarize([]tally{
		{Locks: 3, Waits: []time.Duration{3 * ms, ms, 2 * ms}},
		{Locks: 1, Waits: []time.Duration{9 * ms}, Overlaps: 1},
	}, figures{cpu: 100}, 2*time.Second)
	assert.Equal(t, figures{rate: 2, p50: 2, p99: 9, worst: 9, jain: 0.8, cpu: 25, overlaps: 1}, got)

	assert.Equal(t, figures{rate: 2, overlaps: 1},
		medians([]figures{{rate: 9, overlaps: 0}, {rate: 1, overlaps: 1}, {rate: 2, overlaps: 0}}))
}

func TestTargetsAreJudgedAgainstTheFastestPeer(t *testing.T) {
	o := outcome{Rows: []row{
		{Contender: "slow", Median: figures{rate: 10, p99: 100}},
		{Contender: batonName, Median: figures{rate: 100, p99: 5}},
		{Contender: "fast", Median: figures{rate: 50, p99: 10}},
	}}
	o.judge([]target{rate.times(atLeast, 2), p99.times(atMost, 0.25)})
	assert.Equal(t, []check{
		{"locks/s ÷ peer's", 2, atLeast, 2, true},
		{"p99 ms ÷ peer's", 0.5, atMost, 0.25, false},
	}, o.Checks)
}

func TestWorkloadsNameRealContenders(t *testing.T) {
	for _, w := range workloads {
		assert.Contains(t, w.peers, w.rival, w.Name)
		for _, peer := range w.peers {
			assert.Contains(t, contenders, peer, w.Name)
		}
	}
}

func TestBadFlagsAreRefused(t *testing.T) {
	for _, arg := range []string{"--rounds=0", "--duration=0s", "--delay=-1ms", "--workloads=("} {
		_, err := parse(arg)
		name, _, _ := strings.Cut(arg, "=")
		assert.ErrorContains(t, err, name)
	}
	f, err := parse("-w", "ho")
	require.NoError(t, err)
	assert.ErrorContains(t, run(t.Context(), f, os.Stdout), "no workload")
}
