package contract

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
)

// expiry is when the server drops the only holder of key, give or take a round trip.
func (w *world) expiry() (earliest, latest time.Time) {
	w.t.Helper()
	before := time.Now()
	left := w.holder(key).TimeLeft
	return before.Add(left - 2*time.Millisecond), time.Now().Add(left)
}

func TestAKilledHoldersLockPassesOnAtItsExpiry(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		holder := w.spawn(job{TTL: 2 * shortTTL})
		fence := holder.fence()
		next := w.node().queue(w.rival)
		holder.kill()
		earliest, latest := w.expiry()
		assert.Greater(t, next.lease().Fence(), fence)
		assert.WithinRange(t, next.at, earliest, latest.Add(shortTTL+promptly))
	})
}

// Redis's own expiry cycle takes seconds to find one key among many. The simulation
// has the exact bound.
func TestAKilledHoldersLockPassesOnAmongManyExpiringKeys(t *testing.T) {
	b, server := private(t)
	pipe := server.Client().Pipeline()
	for i := range 10_000 {
		pipe.Set(t.Context(), fmt.Sprint("session:", i), "", time.Hour)
	}
	_, err := pipe.Exec(t.Context())
	require.NoError(t, err)

	stores.on(b).run(t, func(t *testing.T, w *world) {
		holder := w.spawn(job{TTL: shortTTL})
		holder.fence()
		next := w.node().queue(w.rival)
		holder.kill()
		earliest, latest := w.expiry()
		next.lease()
		assert.WithinRange(t, next.at, earliest, latest.Add(promptly))
	})
}

func TestAKilledProcessWithManyWaitersDelaysTheQueueBy3sAtMost(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		waiters := either(w.backend.slow || w.primitive == several, 20, 100)
		holder := w.node().hold(w.rival)
		doomed := w.spawn(job{TTL: time.Hour, Calls: waiters})
		w.eventually("they all wait", func() bool { return w.inspect(key).Waiting == waiters })
		w.eventually("it listens", func() bool { return w.backend.polls || len(w.lanes()) > 0 })
		lanes := w.lanes()
		next := w.node().queue(w.rival)
		doomed.kill()
		killed := time.Now()
		// A server may run a later command before it sees a connection close.
		w.eventually("its subscription has ended", func() bool {
			return !slices.ContainsFunc(w.lanes(), func(c string) bool { return slices.Contains(lanes, c) })
		})
		w.unlock(holder)
		next.lease()
		assert.Less(t, next.at.Sub(killed), 3*time.Second+promptly) // the simulation has the exact bound
	})
}

func TestAKilledReaderExpiresAloneAndTheWriterStaysOut(t *testing.T) {
	stores.of(reader).run(t, func(t *testing.T, w *world) {
		doomed := w.spawn(job{TTL: shortTTL})
		doomed.fence()
		nodes, tickets := []*node{w.node(), w.node()}, either(w.backend.slow, 5, 19)
		var readers []*client.Lease
		for i := range tickets {
			readers = append(readers, nodes[i%2].take(read, short))
		}
		began := time.Now()
		next := w.node().queue(write)
		doomed.kill()
		w.awaitTickets(key, tickets, 1)
		time.Sleep(time.Until(began.Add(3 * shortTTL)))
		w.live(readers...)
		w.tickets(key, tickets, 1)
		w.unlock(readers[1:]...)
		w.stillWaiting(next)
		w.unlock(readers[0])
		assert.Greater(t, next.lease().Fence(), readers[tickets-1].Fence())
	})
}

func TestAKilledHoldersPermitReturnsAndALiveOnesNeverEarly(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		one, n := permits(1, 3), w.node()
		began, alive := time.Now(), []*client.Lease{w.node().take(one, short), w.node().take(one, short)}
		doomed := w.spawn(job{TTL: shortTTL, Size: 3})
		doomed.fence()
		next := n.queue(one)
		doomed.kill()
		killed := time.Now()
		next.lease()
		assert.Less(t, next.at.Sub(killed), shortTTL+promptly)

		last := n.queue(one)
		time.Sleep(time.Until(began.Add(5 * shortTTL)))
		w.stillWaiting(last)
		w.live(alive...)
		w.unlock(alive[0])
		last.lease()
	})
}
