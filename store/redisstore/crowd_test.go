package redisstore_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/store"
)

var crowd = flag.Int("crowd", 2500, "how many tickets the tests of large locks use")

// mostCommands is the most that one call of the script may run. Each takes about 4 µs.
const mostCommands = 2000

// add adds n tickets, a batch at a time.
func (p *peer) add(n int, ttl time.Duration, request func(i int) *store.Request) []*store.Op {
	ops := make([]*store.Op, n)
	for i := range ops {
		ops[i] = &store.Op{Kind: store.Acquire, Ticket: p.ticket(0), TTL: ttl, Request: request(i)}
	}
	for batch := range slices.Chunk(ops, 500) {
		p.all(batch...)
	}
	return ops
}

// mixed is a reader: plain, with an owner of its own, or with an owner that others share.
func mixed(i int) *store.Request {
	r := *shared
	if i%3 > 0 {
		r.Owner = fmt.Sprintf("%08x%024d", uint32(i/(1+i%3*10))*2654435761, i%3)
		r.MinHold = time.Minute
	}
	return &r
}

// longestCall runs work, and returns the most commands that one call of the script ran in it.
func longestCall(t *testing.T, rdb *redis.Client, work func()) (most int) {
	ctx := t.Context()
	// The slow log then has each command of a script, followed by the script's call.
	for name, value := range map[string]string{"slowlog-max-len": "1000000", "slowlog-log-slower-than": "0"} {
		require.NoError(t, rdb.ConfigSet(ctx, name, value).Err())
	}
	work()
	require.NoError(t, rdb.ConfigSet(ctx, "slowlog-log-slower-than", "-1").Err())
	log, err := rdb.WithTimeout(harness.Patience).SlowLogGet(ctx, 1000000).Result()
	require.NoError(t, err)
	var commands int
	var times []time.Duration
	for _, entry := range slices.Backward(log) {
		commands++
		if strings.HasPrefix(entry.Args[0], "eval") {
			most = max(most, commands)
			commands = 0
			times = append(times, entry.Duration)
		}
	}
	slices.Sort(times)
	t.Logf("%d calls, of at most %d commands; median %v, longest %v", len(times), most, times[len(times)/2], times[len(times)-1])
	return most
}

func TestNoCallOfTheScriptGrowsWithTheCrowd(t *testing.T) {
	t.Parallel()
	n := *crowd
	// Each returns the work to measure, which checks its own result.
	for name, prepare := range map[string]func(*testing.T, *peer) func(){
		"a writer lets readers in": func(t *testing.T, p *peer) func() {
			writer := p.watch().acquire(store.Held, exclusive, time.Hour)
			p.add(n, time.Hour, mixed)
			return func() {
				p.release(writer)
				harness.Eventually(t, "every reader to hold", func() bool {
					p.beat()
					tickets := p.inspect()
					return len(tickets) == n && tickets[n-1].Number > 0
				})
			}
		},
		"readers expire": func(t *testing.T, p *peer) func() {
			began := time.Now()
			ttl := time.Duration(n) * time.Millisecond
			p.add(n, ttl, mixed)
			time.Sleep(ttl + time.Since(began)/10)
			return func() {
				assert.Equal(t, store.Held, p.do(store.Op{Kind: store.Try, Ticket: p.ticket(0), TTL: time.Hour, Request: exclusive}).Status)
			}
		},
		"readers leave minimum holds": func(t *testing.T, p *peer) func() {
			readers := p.add(n, time.Hour, mixed)
			return func() {
				var ops []*store.Op
				for _, r := range readers[n-200:] {
					ops = append(ops, &store.Op{Kind: store.Release, Ticket: r.Ticket, Known: r.Number, TTL: time.Minute})
				}
				p.all(ops...)
				assert.Len(t, slices.DeleteFunc(p.inspect(), func(h store.Ticket) bool { return !h.Kept }), 200)
			}
		},
		"a seizure evicts readers": func(t *testing.T, p *peer) func() {
			p.add(n, time.Hour, mixed)
			return func() {
				op := p.do(store.Op{Kind: store.Seize, Ticket: p.ticket(0), TTL: time.Hour, Request: exclusive})
				assert.Equal(t, store.TurnWindow, op.Wake)
				assert.Len(t, p.inspect(), 1)
			}
		},
		"the last reader is evicted": func(t *testing.T, p *peer) func() {
			p.add(n, time.Hour, mixed)
			last := p.acquire(store.Held, shared, time.Hour)
			return func() {
				assert.Equal(t, store.Done, p.do(store.Op{Kind: store.Evict, Known: last.Number}).Status)
				assert.Len(t, p.inspect(), n)
			}
		},
		"dead waiters are dropped": func(t *testing.T, p *peer) func() {
			writer := p.acquire(store.Held, exclusive, time.Hour)
			p.add(n, time.Hour, func(int) *store.Request { return exclusive })
			p.beat()
			time.Sleep(store.WaitTTL)
			p.inspect()
			p.do(store.Op{Kind: store.Try, Ticket: p.ticket(0), TTL: time.Hour, Request: exclusive}) // ends the stall
			return func() {
				p.release(writer)
				harness.Eventually(t, "the lock to be free", func() bool {
					return p.do(store.Op{Kind: store.Try, Ticket: p.ticket(0), TTL: time.Hour, Request: exclusive}).Status == store.Held
				})
			}
		},
		"waiters come back by age": func(t *testing.T, p *peer) func() {
			p.watch().acquire(store.Held, exclusive, time.Hour)
			queued := p.add(n, time.Hour, func(int) *store.Request { return exclusive })
			return func() {
				var ops []*store.Op
				for range 8 {
					since := queued[rand.N(n)].Now
					ops = append(ops, &store.Op{Kind: store.Acquire, Ticket: p.ticket(0), TTL: time.Hour, Request: exclusive, Since: since})
				}
				p.all(ops...)
				ranks := map[string]string{}
				for _, op := range slices.Concat(queued, ops) {
					since := op.Since
					if since == 0 {
						since = op.Now
					}
					ranks[op.Ticket] = fmt.Sprint(since, op.Ticket)
				}
				waiters := p.inspect()[1:]
				require.Len(t, waiters, n+len(ops))
				assert.True(t, slices.IsSortedFunc(waiters, func(a, b store.Ticket) int { return strings.Compare(ranks[a.ID], ranks[b.ID]) }))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rdb := testenv.NewRedis(t).Client()
			work := prepare(t, newPeer(t, rdb))
			assert.Less(t, longestCall(t, rdb, work), mostCommands)
		})
	}
}
