package main

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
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
	openDoor := func(ctx context.Context, _ request, work workFunc) error { return work(ctx) }
	renewing["open-door"] = func(endpoint) (lockFunc, error) { return openDoor, nil }
	contenders["open-door"] = func(workload, endpoint) (lockFunc, error) { return openDoor, nil }
	contenders["closed-door"] = func(workload, endpoint) (lockFunc, error) {
		return func(_ context.Context, r request, _ workFunc) error {
			if !strings.Contains(r.names[0], ":warm:") {
				select {}
			}
			return nil
		}, nil
	}
	runIfChild()
	os.Exit(m.Run())
}

// steady is a window that a busy machine cannot sleep through.
const steady = 2 * time.Second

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

func newRedis(t *testing.T) *server {
	t.Helper()
	return singleServer(testenv.NewRedis(t))
}

func TestCommandMeasuresSavesAndDraws(t *testing.T) {
	t.Parallel()
	newRedis(t) // skips if there is no redis-server
	dir := t.TempDir()
	saved, profile := filepath.Join(dir, "results.json"), filepath.Join(dir, "cpu.pprof")

	printed := command(t, "-w", "hot-work", "--quick", "-r", "1", "-d", steady.String(), "--json", saved, "--profile", profile)
	assert.Regexp(t, `locks/s ÷ peer's .* ≥ 2 .* (met|MISSED)`, printed)
	assert.FileExists(t, profile)

	assert.Equal(t, printed, command(t, "--from", saved))
	page := filepath.Join(dir, "page.md")
	const unrun = "<!-- bench:faults -->\nkept\n<!-- /bench -->\n"
	require.NoError(t, os.WriteFile(page, []byte("Intro\n<!-- bench:one-lock -->\nstale\n<!-- /bench -->\n"+unrun), 0o600))
	markdown := command(t, "--from", saved, "--markdown", "--charts", dir, "--pages", page)
	assert.FileExists(t, filepath.Join(dir, "throughput.svg"))
	assert.FileExists(t, filepath.Join(dir, "p99.svg"))

	filled, err := os.ReadFile(page)
	require.NoError(t, err)
	table := regexp.MustCompile(`(?s)\| Row \| Workload.*?hot-work.*?\n`).FindString(markdown)
	require.NotEmpty(t, table)
	assert.Equal(t, "Intro\n<!-- bench:one-lock -->\n\n"+table+"\n<!-- /bench -->\n"+unrun, string(filled))
}

func TestTheManualHasAPlaceForEveryTable(t *testing.T) {
	page, err := os.ReadFile("../docs/performance.md")
	require.NoError(t, err)
	for _, g := range (results{}).summaries() {
		assert.Contains(t, string(page), "<!-- bench:"+g.id+" -->")
	}
}

func TestALaterFileReplacesOnlyItsOwnWorkloads(t *testing.T) {
	first, second := filepath.Join(t.TempDir(), "first"), filepath.Join(t.TempDir(), "second")
	require.NoError(t, save(results{Outcomes: []outcome{{Name: "a", Error: "broke"}, {Name: "b"}}}, first))
	require.NoError(t, save(results{Outcomes: []outcome{{Name: "a"}}}, second))
	f, err := parse("--from", first, "--from", second)
	require.NoError(t, err)
	r, err := load(f)
	require.NoError(t, err)
	assert.Equal(t, []outcome{{Name: "a"}, {Name: "b"}}, r.Outcomes)
}

func TestOverlapsAreCountedAcrossProcesses(t *testing.T) {
	t.Parallel()
	server := newRedis(t).endpoint
	// Within its own process, no worker has enough company to overlap with.
	mutex := workload{Procs: 2, Workers: 1, Keys: 1, Work: ms, Delay: ms}
	permits, reads, pairs := mutex, mutex, mutex
	permits.Workers, permits.Permits = 2, 2
	reads.ReadShare = 0.5
	pairs.Keys, pairs.Together = 3, 2
	pairs.NestShare = 0.5

	for name, test := range map[string]struct {
		workload workload
		sound    []string
	}{
		"mutex":   {mutex, []string{batonName, "redsync-1ms", "rueidislock"}},
		"permits": {permits, []string{batonName, "lua-1ms"}},
		"reads":   {reads, []string{batonName, "lua-1ms"}},
		"pairs":   {pairs, []string{batonName, "redislock-1ms", "redsync-1ms"}},
	} {
		t.Run(name, func(t *testing.T) {
			names := slices.Concat(test.sound, []string{"open-door"})
			got := make([]figures, len(names))
			// Each has locks of its own, so they can share the time.
			require.NoError(t, inParallel(0, len(names), func(i int) (err error) {
				got[i], err = measure(t.Context(), test.workload, job{Contender: names[i], Server: server}, steady)
				return err
			}))
			for i, contender := range names {
				if contender != "rueidislock" { // its waiters can sleep through a whole window
					assert.Positive(t, got[i][rate], contender)
				}
				failures := results{Outcomes: []outcome{{Rows: []row{{Contender: contender, Median: got[i]}}}}}.failures()
				if contender == "open-door" {
					assert.ErrorContains(t, failures, "let holders overlap")
				} else {
					assert.NoError(t, failures)
				}
			}
		})
	}
}

func TestWaitsStillOpenAtTheEndCount(t *testing.T) {
	t.Parallel()
	j := job{Contender: "closed-door", Server: newRedis(t).endpoint}
	for _, perSecond := range []float64{0, 200} {
		got, err := measure(t.Context(), workload{Procs: 1, Workers: 2, Keys: 1, Rate: perSecond}, j, steady)
		require.NoError(t, err)
		assert.Zero(t, got[rate])
		assert.Greater(t, got[worst], 250.0)
	}
}

func TestChoosersFollowTheWorkload(t *testing.T) {
	const draws = 20_000
	share := func(w workload, counts func(keys []int) bool) float64 {
		ch := newChooser(&crew{workload: w, proc: 1, names: numbered(w.Keys)}, 0)
		n := 0.0
		for range draws {
			if counts(ch.next().keys) {
				n++
			}
		}
		return n / draws
	}
	// The first of 1,000 terms of k^-1.2 is 23% of their sum.
	assert.InDelta(t, 0.23, share(workload{Keys: 1000, Zipf: 1.2}, func(keys []int) bool { return keys[0] == 0 }), 0.03)
	assert.InDelta(t, 0.95, share(workload{Procs: 4, Keys: 1000, HomeShare: 0.95}, func(keys []int) bool { return keys[0]%4 == 1 }), 0.03)
	distinct := func(keys []int) bool { return len(keys) == 2 && keys[0] != keys[1] }
	assert.InDelta(t, 1, share(workload{Procs: 16, Workers: 1, Keys: 16, Together: 2}, distinct), 0)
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
		{Contender: "lucky", Median: figures{rate: 60, p99: 10}, Trial: true},
		{Contender: batonNested, Median: figures{rate: 200, p99: 1}},
	}}
	o.judge([]target{rate.times(atLeast, 2), p99.times(atMost, 0.25), rate.times(atLeast, 1).of(batonNested)})
	assert.Equal(t, []check{
		{"locks/s ÷ peer's", 2, atLeast, 2, true},
		{"p99 ms ÷ peer's", 0.5, atMost, 0.25, false},
		{"locks/s ÷ baton-nested's", 0.5, atLeast, 1, false},
	}, o.Checks)
}

func TestWorkloadsNameRealContenders(t *testing.T) {
	all := slices.Concat(oneLockWorkloads, severalNamesWorkloads, lingerWorkloads, primitiveWorkloads, overloadWorkloads, loadWorkloads)
	f, err := parse()
	require.NoError(t, err)
	for _, w := range all {
		field := f.field(w)
		assert.Greater(t, len(field), 1, w.Name)
		assert.Subset(t, slices.Collect(maps.Keys(contenders)), field, w.Name)
		if len(w.peers) > 0 {
			assert.Contains(t, w.peers, w.rival, w.Name)
		}
		for _, target := range w.targets {
			if target.against == bestPeer {
				assert.NotEmpty(t, w.peers, w.Name)
			} else if target.against != "" {
				assert.Equal(t, w.variant, target.against, w.Name)
			}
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
