//go:build unix

package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/test/testenv"
)

// BenchmarkRun times the whole of "baton run x -- true", which should take under 50 ms.
func BenchmarkRun(b *testing.B) {
	s := onRedis(b, testenv.NewRedis(b))
	s.baton("run", "x", "--", "true").exits(0) // waits out a new server's pause
	var worst time.Duration
	for b.Loop() {
		began := time.Now()
		s.baton("run", "x", "--", "true").exits(0)
		worst = max(worst, time.Since(began))
	}
	b.ReportMetric(worst.Seconds()*1000, "worst-ms")
}

// BenchmarkLs times "baton ls" over 100,000 locks, which should take under 3 s.
// block-ms is Redis's slowest command meanwhile, which should be under 10 ms.
// SLOWLOG counts time off the CPU too, so on a busy machine trust the median,
// which is of the commands over 0.2 ms.
func BenchmarkLs(b *testing.B) {
	const locks = 100_000
	r := testenv.NewRedis(b, "--slowlog-log-slower-than", "200", "--slowlog-max-len", "100000")
	s, rdb := onRedis(b, r), r.Client()
	names := make([]string, locks)
	for i := range names {
		names[i] = client.Name("sku", i)
	}
	for part := range slices.Chunk(names, 1000) {
		_, err := s.TryLockAll(b.Context(), part, client.WithTTL(time.Hour), client.WithLabel("restock"))
		require.NoError(b, err)
	}
	require.NoError(b, s.Close()) // the locks stay

	for format, lines := range map[string]int{"table": locks + 1, "json": locks} {
		b.Run(format, func(b *testing.B) {
			s := bare(b, s.env...)
			require.NoError(b, rdb.Do(b.Context(), "slowlog", "reset").Err())
			var cpu time.Duration
			for b.Loop() {
				p := s.baton("ls", fmt.Sprint("--json=", format == "json"))
				require.Equal(b, lines, strings.Count(p.exits(0), "\n"))
				cpu += p.ProcessState.UserTime() + p.ProcessState.SystemTime()
			}
			entries, err := rdb.SlowLogGet(b.Context(), -1).Result()
			require.NoError(b, err)
			require.NotEmpty(b, entries)
			slices.SortFunc(entries, func(a, b redis.SlowLog) int { return cmp.Compare(b.Duration, a.Duration) })
			b.ReportMetric(entries[0].Duration.Seconds()*1000, "block-ms")
			b.ReportMetric(entries[len(entries)/2].Duration.Seconds()*1000, "median-block-ms")
			b.ReportMetric(cpu.Seconds()*1000/float64(b.N), "baton-cpu-ms/op")
		})
	}
}
