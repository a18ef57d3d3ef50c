package mysqlstore

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/harness"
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
				assert.True(t, isDone(op), "%+v", op)
			})
		}
		leaving.Wait()
	}
	assert.Empty(t, want(t, s, store.Done, inspect("a")).Tickets)
}

// crowdOn queues enough waiters, each of another client, to give "a" a roll.
func crowdOn(t *testing.T, s store.Session) []*store.Op {
	var line []*store.Op
	for range crowd + 2 {
		line = append(line, acquire("a"))
	}
	want(t, s, store.Queued, line...)
	return line
}

func TestCrowdIsHeardWithoutDisturbingAWriter(t *testing.T) {
	t.Parallel()
	d, db := migrated(t)
	s, m := meddled(t, d)
	holder := want(t, s, store.Held, acquire("a"))
	others := unswept(t, db)
	line := crowdOn(t, others)
	stamp := func() int { return count(t, db, "SELECT stamp FROM baton_locks"+locks) }

	// Waiters are heard between a renewal's read and its write. A try is void if the
	// machine is so slow that the roll is due to be folded, or the write is late.
	harness.Eventually(t, "a write goes through beside signatures", func() bool {
		time.Sleep(store.Heartbeat)
		want(t, s, store.Held, renew(holder))
		var undisturbed bool
		var heard time.Time
		m.around(func(write func()) error {
			before := stamp()
			heard = time.Now()
			want(t, others, store.Queued, each(line, renew)...)
			signed := stamp()
			write()
			undisturbed = signed == before && stamp() != before
			return nil
		})
		want(t, s, store.Held, renew(holder))
		for _, waiter := range want(t, s, store.Done, inspect("a")).Tickets[1:] {
			undisturbed = undisturbed && waiter.Left >= store.WaitTTL-time.Since(heard)
		}
		return undisturbed
	})
}

func TestCrowdThatOnlyPollsKeepsItsOrderAndItsSize(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	s := open(t, db, "")
	holder := want(t, s, store.Held, acquire("a"))
	line := crowdOn(t, s)
	size := func() int { return count(t, db, "SELECT LENGTH(queue) FROM baton_locks"+locks) }
	limit := size() + 3*len(line)*len(appendSignature(nil, clientOf(holder.Ticket), holder.Number))

	live := line[1:]
	for start := time.Now(); time.Since(start) < store.WaitTTL+time.Second; time.Sleep(100 * time.Millisecond) {
		want(t, s, store.Queued, each(live, renew)...)
		require.LessOrEqual(t, size(), limit)
	}
	want(t, s, store.Done, release(holder))
	for _, next := range live {
		harness.Eventually(t, "the next waiter holds", func() bool {
			do(s, each(live, renew)...)
			return persist(t, s, renew(next)).Status == store.Held
		})
		want(t, s, store.Done, release(next))
	}
}

// It runs alone, since the other tests could stall it for longer than the store allows.
func TestHolderWritesFromMemoryOnlyIfItIsRight(t *testing.T) {
	d, db := migrated(t)
	own := d.Open()
	own.SetMaxOpenConns(1)
	s, other := unswept(t, own), unswept(t, db)
	reads := func() (n int) {
		require.NoError(t, own.QueryRowContext(t.Context(), "SHOW SESSION STATUS LIKE 'Com_select'").Scan(new(string), &n))
		return n
	}
	holder := want(t, s, store.Held, acquire("a"))
	next := want(t, s, store.Queued, acquire("a"))
	harness.Eventually(t, "a claim, a new ticket and a release take one read", func() bool {
		before := reads()
		want(t, s, store.Held, renew(holder))
		again := want(t, s, store.Queued, acquire("a"))
		want(t, s, store.Done, release(holder))
		holder, next = next, again
		return reads() == before+1
	})

	want(t, s, store.Held, renew(holder))
	between := want(t, other, store.Queued, acquire("a"))
	want(t, s, store.Done, release(holder), release(next))
	want(t, other, store.Held, renew(between))
}
