package redisstore_test

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/store/redisstore"
)

// BenchmarkScript reports the server's own time in the script for one lock and
// unlock, with and without a queue. It takes the best of many short runs, which
// a busy machine disturbs least.
func BenchmarkScript(b *testing.B) {
	for _, waiters := range []int{0, 15} {
		b.Run(fmt.Sprint("waiters=", waiters), func(b *testing.B) {
			ctx, rdb := context.Background(), testenv.NewRedis(b).Client()
			session, err := redisstore.New(rdb).Open(store.Config{Prefix: "baton", Polling: true})
			require.NoError(b, err)
			defer session.Close()
			request := &store.Request{Mode: store.Exclusive, Weight: 1, Info: store.Info{Host: "worker-7", PID: 4242}}
			run := func(op store.Op, ticket int) {
				op.Name, op.Ticket = "sku:42", fmt.Sprintf("%0*d", store.TicketLen, ticket)
				session.Do(ctx, []*store.Op{&op})
				require.NoError(b, op.Err)
				require.NotEqual(b, store.Gone, op.Status)
			}
			acquire := store.Op{Kind: store.Acquire, TTL: 10 * time.Second, Request: request}
			next := 0
			for ; next < waiters; next++ {
				run(acquire, next)
			}
			const round = 20
			best := math.Inf(1)
			for b.Loop() {
				require.NoError(b, rdb.ConfigResetStat(ctx).Err())
				for range round {
					run(acquire, next)
					run(store.Op{Kind: store.Release}, next-waiters)
					next++
				}
				_, stat, _ := strings.Cut(rdb.InfoMap(ctx, "commandstats").Item("Commandstats", "cmdstat_evalsha"), "usec=")
				micros, err := strconv.ParseFloat(strings.Split(stat, ",")[0], 64)
				require.NoError(b, err)
				best = min(best, micros/round)
			}
			b.ReportMetric(best, "script-µs/lock")
		})
	}
}
