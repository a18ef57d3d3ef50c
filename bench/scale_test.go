package main

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/testenv"
)

func newMariaDB(t *testing.T) *server {
	t.Helper()
	maria := testenv.NewMySQL(t)
	return &server{endpoint: endpoint{DSN: maria.NewDatabase(t).DSN()}, process: maria}
}

// Only counts are asserted, since times depend on the machine.
func TestScaleChecksRunAtASmallSize(t *testing.T) {
	t.Parallel()
	const (
		noneLost      = "leases lost"
		noneOvertaken = "waiters overtaken"
	)
	small := crowdSize{clients: 3, keys: 4, waiters: 40}
	for name, test := range map[string]struct {
		server         func(*testing.T) *server
		run            func(context.Context, *server) ([]check, error)
		zero, positive []string
	}{
		"leases": {
			newRedis, leaseScale{leases: 200, ttl: 3 * time.Second}.run,
			[]string{noneLost}, []string{"round trips per 100 renewals"},
		},
		"queue": {
			newRedis, queueScale{short: 3, long: 30, samples: 5}.run,
			nil, []string{"hand-over script µs, long ÷ short", "cancel script µs, long ÷ short"},
		},
		"asleep": {newRedis, sleepScale{small, 600 * ms}.run, nil, []string{"% of a Redis core"}},
		"drain":  {newRedis, drainScale{small}.run, []string{noneLost, noneOvertaken}, []string{"seconds to serve all"}},
		"stall":  {newRedis, stallScale{small, 200 * ms, 100 * ms}.run, []string{noneLost, noneOvertaken}, nil},
		"connections": {
			newRedis, connectionScale{clients: 5, stall: 200 * ms, settle: 600 * ms}.run,
			[]string{noneLost}, []string{"connections in the end"},
		},
		"readers": {newRedis, readerScale{readers: 130, hold: 100 * ms}.run, nil, nil},
		"mysql-queue": {
			newMariaDB, sqlQueueScale{clients: 2, short: 4, long: 20}.run,
			[]string{noneLost}, []string{"hand-over ms, long ÷ short"},
		},
		"mysql-stall": {
			newMariaDB, sqlStallScale{clients: 2, workers: 2, stall: 300 * ms}.run,
			[]string{"calls failed"}, []string{"most connections of one client", "most connections on the server ÷ clients"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			checks, err := test.run(ctx, test.server(t))
			require.NoError(t, err)
			require.NotEmpty(t, checks)
			values := map[string]float64{}
			for _, c := range checks {
				values[c.What] = c.Value
			}
			for _, what := range test.zero {
				assert.Contains(t, values, what)
				assert.Zero(t, values[what], what)
			}
			for _, what := range test.positive {
				assert.Positive(t, values[what], what)
			}
		})
	}
}

func TestACrowdNoticesOvertaking(t *testing.T) {
	c := &crowd{latest: make([]int, 2)}
	for _, arrival := range []int{1, 4, 0, 2, 3, 6} {
		c.enter(arrival%2, arrival)
	}
	assert.Equal(t, 2, c.overtaken)
}
