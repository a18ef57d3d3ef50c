package redisstore_test

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/store"
)

// reportScript reports the server's own time in the script for one of the units
// that step does. It takes the best of many short runs, which a busy machine
// disturbs least.
func reportScript(b *testing.B, rdb *redis.Client, units int, step func()) {
	round := max(20/units, 1)
	best := math.Inf(1)
	for b.Loop() {
		require.NoError(b, rdb.ConfigResetStat(b.Context()).Err())
		for range round {
			step()
		}
		_, stat, _ := strings.Cut(rdb.InfoMap(b.Context(), "commandstats").Item("Commandstats", "cmdstat_evalsha"), "usec=")
		micros, err := strconv.ParseFloat(strings.Split(stat, ",")[0], 64)
		require.NoError(b, err)
		best = min(best, micros/float64(round*units))
	}
	b.ReportMetric(best, "script-µs/unit")
}

// BenchmarkLock times one lock and unlock, with and without a queue.
func BenchmarkLock(b *testing.B) {
	for _, waiters := range []int{0, 1, 15} {
		b.Run(fmt.Sprint("waiters=", waiters), func(b *testing.B) {
			rdb := harness.Redis(b).Client()
			p := newPeer(b, rdb).watch()
			var queue []*store.Op
			add := func() {
				queue = append(queue, p.do(store.Op{Kind: store.Acquire, Ticket: p.ticket(0), TTL: 10 * time.Second, Request: exclusive}))
			}
			for range waiters {
				add()
			}
			reportScript(b, rdb, 1, func() {
				add()
				p.release(queue[0])
				queue = queue[1:]
			})
			for _, op := range queue {
				p.release(op)
			}
		})
	}
}

// BenchmarkHandOver times a lock that one rival queues for, from free to free again,
// with the tickets of calls for several names.
func BenchmarkHandOver(b *testing.B) {
	for _, names := range []int{1, 16} {
		b.Run(fmt.Sprint("names=", names), func(b *testing.B) {
			rdb := harness.Redis(b).Client()
			p := newPeer(b, rdb)
			for i := range names {
				p.Watch(strconv.Itoa(i))
				p.await(store.Watching)
			}
			add := func() (ops []*store.Op) {
				for i := range names {
					ops = append(ops, &store.Op{
						Kind: store.Acquire, Name: strconv.Itoa(i), Ticket: p.ticket(store.Joint),
						TTL: 10 * time.Second, Request: exclusive, Since: time.Now().UnixMilli(),
					})
				}
				p.all(ops...)
				return ops
			}
			reportScript(b, rdb, names, func() {
				for _, ops := range [][]*store.Op{add(), add()} {
					for _, op := range ops {
						*op = store.Op{Kind: store.Release, Name: op.Name, Ticket: op.Ticket, Known: op.Number}
					}
					p.all(ops...)
				}
			})
		})
	}
}

// BenchmarkBatch times operations on 128 names at once.
func BenchmarkBatch(b *testing.B) {
	const names = 128
	for _, work := range []string{"lock", "renewal", "noted renewal", "beat"} {
		b.Run(work, func(b *testing.B) {
			rdb := harness.Redis(b).Client()
			p := newPeer(b, rdb)
			ops := make([]*store.Op, names)
			for i := range ops {
				ops[i] = &store.Op{Name: strconv.Itoa(i), Ticket: p.ticket(0), Request: exclusive}
			}
			run := func(kind store.Kind, ttl time.Duration, note string) {
				for _, op := range ops {
					op.Kind, op.TTL = kind, ttl
					op.Known, op.Note = op.Number, note
				}
				p.all(ops...)
			}
			switch work {
			case "lock":
				reportScript(b, rdb, names, func() {
					run(store.Acquire, time.Minute, "")
					run(store.Release, 0, "")
				})
			case "beat":
				reportScript(b, rdb, 1, func() { p.beat() })
			default:
				run(store.Acquire, time.Minute, map[string]string{"noted renewal": "000000000001 a note"}[work])
				reportScript(b, rdb, names, func() { run(store.Renew, time.Minute, "") })
				run(store.Release, 0, "")
			}
		})
	}
}
