//go:build unix

package contract

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/store"
)

// pause returns once every thread of the child has stopped.
func (c *child) pause() {
	require.NoError(c.w.t, c.process.Signal(syscall.SIGSTOP))
	var status syscall.WaitStatus
	_, err := syscall.Wait4(c.process.PID(), &status, syscall.WUNTRACED, nil)
	require.NoError(c.w.t, err)
}

func (c *child) resume() { require.NoError(c.w.t, c.process.Signal(syscall.SIGCONT)) }

func TestAPausedHolderIsFencedOutAndKnowsItOnWaking(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		paused := w.spawn(job{TTL: shortTTL})
		stale := paused.fence()
		paused.pause()
		rival := w.node().hold(w.rival)
		assert.Less(t, stale, rival.Fence(), "a resource that saw the rival's write would accept the stale one")

		paused.unlock() // the first thing it does on waking
		paused.resume()
		assert.Equal(t, "live=false lost=true", paused.line())
		assert.NoError(t, rival.Renew(w.context()))
	})
}

func TestAPausedWaiterDoesNotUseAGrantThatHasExpired(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		n := w.node()
		holder := n.hold(w.rival)
		paused := w.spawn(job{TTL: shortTTL})
		w.awaitTickets(key, 1, 1)
		paused.pause()
		w.unlock(holder) // the grant waits in its socket
		rival := n.hold(w.rival)

		paused.resume()
		w.awaitTickets(key, 1, 1)
		require.Zero(t, paused.process.Unread(), "it entered beside the rival")
		w.unlock(rival)
		assert.Greater(t, paused.fence(), rival.Fence())
		paused.unlock()
		assert.Equal(t, "live=true lost=false", paused.line())
	})
}

func TestAPauseOfUnderHalfTheTTLCostsNoPlaceAndNoLease(t *testing.T) {
	every.on(pushing...).of(oneName...).run(t, func(t *testing.T, w *world) {
		holder := w.node().hold(w.rival)
		paused := w.spawn(job{TTL: longTTL})
		w.awaitTickets(key, 1, 1)
		w.eventually("the child listens", func() bool { return len(w.lanes()) > 0 })
		next := w.node().queue(w.rival)
		paused.pause()
		time.Sleep(store.WaitTTL + moment)
		w.unlock(holder)
		time.Sleep(store.WaitTTL + moment)
		paused.resume()

		fence := paused.fence()
		require.False(t, next.returned())
		paused.unlock()
		assert.Equal(t, "live=true lost=false", paused.line())
		assert.Greater(t, next.lease().Fence(), fence)
	})
}
