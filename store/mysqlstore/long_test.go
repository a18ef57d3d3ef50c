package mysqlstore

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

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
