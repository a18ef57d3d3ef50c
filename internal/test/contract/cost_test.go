package contract

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/store"
)

func numbered(kind string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = client.Name(kind, i)
	}
	return names
}

// roundTrips counts those that f makes, and any that the client's upkeep makes meanwhile.
func (n *node) roundTrips(f func()) int {
	before := n.proxy.Stats().RoundTrips
	f()
	return n.proxy.Stats().RoundTrips - before
}

func TestAFreeLockTakesOneRoundTripToLockAndOneToUnlock(t *testing.T) {
	every.on(mini, single, polling, cluster, sentinel).run(t, func(_ *testing.T, w *world) {
		n, want := w.faulty(), 1
		if w.backend == cluster && w.primitive == several {
			want = 2 // one to each primary, side by side
		}
		w.eventually("there is one round trip each way, with no heartbeat between", func() bool {
			var l *client.Lease
			lock := n.roundTrips(func() { l = n.hold(w.own) })
			unlock := n.roundTrips(func() { w.unlock(l) })
			return min(lock, unlock) >= 1 && max(lock, unlock) <= want
		})
	})
}

func TestAThousandFreeNamesTakeAFewRoundTrips(t *testing.T) {
	stores.on(single, cluster, sentinel, sqlDB).runAlone(t, func(t *testing.T, w *world) {
		n, names := w.faulty(), numbered("order", 1000)
		w.unlock(n.hold(all(names...))) // opens the connections
		before := n.acquires()
		var l *client.Lease
		// The proxy counts heartbeats too, and a long pipeline once for each time that
		// replies overlap it.
		few := len(names) / 5
		assert.Less(t, n.roundTrips(func() { l = n.hold(all(names...)) }), few)
		assert.LessOrEqual(t, n.acquires()-before, 12)
		for _, name := range names {
			require.Positive(t, l.FenceOf(name))
		}
		w.tickets(names[999], 1, 0)
		assert.Less(t, n.roundTrips(func() { w.unlock(l) }), few)
	})
}

func TestGoroutinesAndConnectionsDoNotGrowWithLeases(t *testing.T) {
	stores.on(single, cluster, sqlDB).serially().runAlone(t, func(t *testing.T, w *world) {
		const leases = 400
		n := w.faulty()
		w.unlock(n.hold(exclusive))
		before := runtime.NumGoroutine()
		var held []*client.Lease
		for i, name := range numbered("order", leases) {
			held = append(held, n.hold(primitives[i%len(primitives)].own.at(name)))
		}
		// A slow server gets more connections, and each costs the proxy four goroutines.
		assert.Less(t, runtime.NumGoroutine()-before, leases/2)
		assert.Less(t, n.proxy.Stats().Accepted, leases/8)
		w.unlock(held...)
	})
}

func TestRenewalsGoOutInBatches(t *testing.T) {
	stores.on(single, sqlDB).runAlone(t, func(t *testing.T, w *world) {
		const leases = 200
		n := w.node(client.WithTTL(2 * shortTTL))
		calls := make([]*call, leases)
		for i, name := range numbered("order", leases) {
			calls[i] = n.start(way(exclusive).at(name))
		}
		for _, c := range calls {
			c.lease()
		}
		before := n.requests()
		n.await(leases, hooks.Renew)
		assert.Less(t, n.requests()-before, leases/5)
	})
}

func TestWaitersOnManyNamesShareOneSubscription(t *testing.T) {
	stores.on(single, cluster).run(t, func(t *testing.T, w *world) {
		names, n := numbered("order", 30), w.faulty()
		w.node().hold(all(names...))
		for _, name := range names {
			n.start(way(exclusive).at(name))
		}
		w.eventually("every name is subscribed", func() bool { return n.heard(store.Watching) >= len(names) })
		assert.LessOrEqual(t, n.proxy.KillSubscribers(), either(w.backend == cluster, 1+3, 1), "and one for each cluster primary")
	})
}

// commands is how many the server has run, those inside scripts included.
func (w *world) commands() int {
	for line := range strings.Lines(w.server.rdb.Info(w.context(), "stats").Val()) {
		if text, ok := strings.CutPrefix(strings.TrimSpace(line), "total_commands_processed:"); ok {
			n, err := strconv.Atoi(text)
			require.NoError(w.t, err)
			return n
		}
	}
	require.FailNow(w.t, "INFO has no count of commands")
	return 0
}

func TestTheWorkOfAHandOverDoesNotGrowWithTheQueue(t *testing.T) {
	b, _ := private(t)
	every.on(b).of(mutex, permit).serially().runAlone(t, func(t *testing.T, w *world) {
		n := w.node()
		handOver := func(length int) int {
			name := fmt.Sprint("queue:", length)
			holder, waiters := n.hold(w.own.at(name)), w.node(strict)
			defer waiters.close()
			waiters.queueMany(length, w.own.at(name))
			waiters.gate.Lock() // so that the server runs nothing else
			defer waiters.gate.Unlock()
			before := w.commands()
			w.unlock(holder)
			return w.commands() - before
		}
		few, many := handOver(5), handOver(500)
		assert.Positive(t, few)
		assert.LessOrEqual(t, many, few+100) // heartbeats and probes may come between
	})
}
