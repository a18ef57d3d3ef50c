package mysqlstore

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/store"
)

// A long queue is written in part, and by merged batches.
func TestLongQueueKeepsEveryTicket(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	s := open(t, db, "")
	readers := make([]*store.Op, 60)
	for i := range readers {
		readers[i] = acquire("a")
		readers[i].Request.Mode = store.Shared
		readers[i].Request.Content = strconv.Itoa(i) + strings.Repeat("é\xff\x00'", 300)
	}
	want(t, s, store.Held, readers[:20]...)
	for _, op := range readers[20:] {
		want(t, s, store.Held, op)
	}
	for random := rand.New(rand.NewPCG(1, 2)); len(readers) > 0; {
		var wanted, got []string
		for _, op := range readers {
			wanted = append(wanted, op.Request.Content)
		}
		for _, ticket := range want(t, s, store.Done, inspect("a")).Tickets {
			got = append(got, ticket.Content)
		}
		require.Equal(t, wanted, got)

		var leaving sync.WaitGroup
		for range min(1+random.IntN(4), len(readers)) {
			i := random.IntN(len(readers))
			op := release(readers[i])
			readers = slices.Delete(readers, i, i+1)
			leaving.Go(func() {
				do(s, op)
				assert.Equal(t, store.Done, op.Status, op.Err)
			})
		}
		leaving.Wait()
	}
	assert.Empty(t, want(t, s, store.Done, inspect("a")).Tickets)
}

func TestConvoyMergesCallsAndPassesAStalledOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sizes := make(chan int, 2)
		cs := convoys{turn: make(chan struct{}, 1), run: func(ctx context.Context, ops []*store.Op) {
			if sizes <- len(ops); ops[0].Name == "stalls" {
				<-ctx.Done()
			}
			for _, op := range ops {
				op.Status, op.Err = store.Done, ctx.Err()
			}
		}}
		var calls sync.WaitGroup
		call := func(name string, limit time.Duration) *store.Op {
			op := inspect(name)
			calls.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), limit)
				defer cancel()
				cs.do(ctx, []*store.Op{op})
			})
			synctest.Wait()
			return op
		}
		stalled, hasty, patient := call("stalls", time.Hour), call("a", maxTurnWait/2), call("a", time.Minute)
		calls.Wait()

		assert.Equal(t, []int{1, 2}, []int{<-sizes, <-sizes})
		require.ErrorIs(t, stalled.Err, context.DeadlineExceeded)
		require.ErrorIs(t, hasty.Err, context.DeadlineExceeded)
		require.NoError(t, patient.Err, "the caller that formed the convoy left it")
		assert.Equal(t, store.Done, patient.Status)
	})
}
