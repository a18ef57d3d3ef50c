package faults

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/testenv"
)

func TestStalledNodeDelaysOnlyItsOwnLocks(t *testing.T) {
	t.Parallel()
	c, ctx := testenv.NewCluster(t, "--cluster-node-timeout", "60000"), t.Context()
	rdb := c.Client()
	stalled := clusterServers(c).primaryOf(t, "a")
	var stuck, free []string
	for i := 0; len(stuck) < 40 || len(free) < 40; i++ {
		name := fmt.Sprint("name:", i)
		primary, err := rdb.MasterForKey(ctx, keyOf(name))
		require.NoError(t, err)
		if primary.Options().Addr == stalled.Addr() {
			stuck = append(stuck, name)
		} else {
			free = append(free, name)
		}
	}

	u := newUser(t, rdb, client.WithTTL(3*time.Second))
	var doomed, safe []*client.Lease
	for i := range 20 {
		doomed, safe = append(doomed, u.lock(t, stuck[i])), append(safe, u.lock(t, free[i]))
	}
	require.NoError(t, stalled.Pause())
	t.Cleanup(func() { _ = stalled.Resume() })

	// Names that the client knows and names that it does not, all asked for together.
	var callers sync.WaitGroup
	for i := 20; i < 40; i++ {
		go func() { _, _ = u.Lock(ctx, stuck[i-20]) }()
		go func() { _, _ = u.Lock(ctx, stuck[i]) }()
		callers.Go(func() {
			bounded, cancel := context.WithTimeout(ctx, patience/2)
			defer cancel()
			assert.NoError(t, u.Do(bounded, free[i], func(context.Context) error { return nil }))
		})
	}
	callers.Wait()
	for _, lease := range doomed {
		require.Eventually(t, func() bool { return lease.Context().Err() != nil }, patience, tick)
	}
	u.expect(t, 2*len(safe), hooks.Renew)
	for _, lease := range safe {
		assert.NoError(t, lease.Unlock(ctx))
	}
}

func TestCluster(t *testing.T) {
	t.Parallel()
	c := testenv.NewCluster(t, "--cluster-node-timeout", "15000")

	t.Run("a plain client is told to use a cluster client", func(t *testing.T) {
		for _, node := range c.Nodes() {
			_, err := newUser(t, node.Client()).Lock(t.Context(), "plain")
			assert.ErrorContains(t, err, "ClusterClient")
		}
	})
	t.Run("connections do not grow with keys", func(t *testing.T) { testConnections(t, c) })
}

func testConnections(t *testing.T, c *testenv.Cluster) {
	const subscriptions = 3
	const most = 3*24 + subscriptions
	network := testenv.NewProxy(t)
	holder, waiter := newUser(t, c.Client()), newUser(t, c.ClientVia(network))
	for _, keys := range []int{10, 120} {
		names := make([]string, keys)
		for i := range names {
			names[i] = fmt.Sprint("many:", i)
		}
		all, err := holder.LockAll(t.Context(), names)
		require.NoError(t, err)
		var callers sync.WaitGroup
		waiter.expect(t, keys, hooks.Wait, func() {
			for _, name := range names {
				callers.Go(func() { assert.NoError(t, waiter.Do(t.Context(), name, func(context.Context) error { return nil })) })
			}
		})
		require.NoError(t, all.Unlock(t.Context()))
		callers.Wait()
		t.Logf("%d connections after waiting for %d keys at once", network.Stats().Open, keys)
		assert.LessOrEqual(t, network.Stats().Open, most)
	}
	assert.Equal(t, subscriptions, network.KillSubscribers())
}

// nameOn returns a name that primary serves, or with on false one that it does not.
func nameOn(t *testing.T, c *testenv.Cluster, primary *testenv.Redis, on bool) string {
	for i := 0; ; i++ {
		name := fmt.Sprint("name:", i)
		if (clusterServers(c).primaryOf(t, name) == primary) == on {
			return name
		}
	}
}

func TestHoldersEndWithAPrimaryThatIsCutOffFromTheCluster(t *testing.T) {
	t.Parallel()
	c := testenv.NewCluster(t)
	alone := clusterServers(c).primaryOf(t, "a")
	u := newUser(t, c.Client())
	cutOff, elsewhere := u.lock(t, "a"), u.lock(t, nameOn(t, c, alone, false))
	for _, node := range c.Nodes() {
		if node != alone {
			require.NoError(t, node.Pause())
		}
	}
	require.Eventually(t, func() bool { return cutOff.Context().Err() != nil }, patience, tick)
	assert.ErrorIs(t, context.Cause(cutOff.Context()), client.ErrLost)
	assert.ErrorContains(t, context.Cause(cutOff.Context()), "cut off")
	assert.NoError(t, elsewhere.Context().Err(), "a lock on another primary was ended")
}

// Until a dead primary has a successor, the others answer CLUSTERDOWN too.
func TestHoldersOutlastTheDeathOfAnotherShard(t *testing.T) {
	t.Parallel()
	c := testenv.NewCluster(t)
	s := clusterServers(c)
	l := newLine(t, "a", s.connect)
	other := nameOn(t, c, s.primaryOf(t, "a"), false)
	primary, replica := s.primaryOf(t, other), s.replicasOf(t, other)[0]
	require.NoError(t, replica.Pause())
	primary.Kill()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.ErrorContains(c, l.lease.Renew(t.Context()), "CLUSTERDOWN")
	}, patience, tick)
	require.NoError(t, replica.Resume())
	require.NoError(t, c.Settle())
	l.stillHeld()
	l.unlock()
	l.served()
}
