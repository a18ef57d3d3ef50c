package faults

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/testenv"
)

func TestStalledNodeDelaysOnlyItsOwnLocks(t *testing.T) {
	t.Parallel()
	c, ctx := testenv.NewCluster(t, "--cluster-node-timeout", "60000"), t.Context()
	options := c.Options()
	options.ReadTimeout = longTTL // so that whatever waits for the node waits for good
	rdb := redis.NewClusterClient(options)
	t.Cleanup(func() { _ = rdb.Close() })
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
	t.Run("bus messages", func(t *testing.T) { testBusMessages(t, c) })
	t.Run("connections do not grow with keys", func(t *testing.T) { testConnections(t, c) })
}

func testConnections(t *testing.T, c *testenv.Cluster) {
	const subscriptions = 3
	const most = 3*24 + subscriptions
	network := testenv.NewProxy(t)
	holder, waiter := newUser(t, c.Client()), newUser(t, c.ClientVia(network))
	for _, keys := range []int{10, 500} {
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

func testBusMessages(t *testing.T, c *testenv.Cluster) {
	const locks = 50
	others := float64(len(c.Nodes()) - 1)
	counter := regexp.MustCompile(`cluster_stats_messages_publish_sent:(\d+)`)
	sent := func() (total int) {
		for _, node := range c.Nodes() {
			info, err := node.Client().ClusterInfo(t.Context()).Result()
			require.NoError(t, err)
			if match := counter.FindStringSubmatch(info); match != nil {
				n, _ := strconv.Atoi(match[1])
				total += n
			}
		}
		return total
	}
	measure := func(what string, lock func(i int)) float64 {
		before := sent()
		for i := range locks {
			lock(i)
		}
		each := float64(sent()-before) / locks
		t.Logf("%.2f bus messages for each %s, on %v nodes", each, what, others+1)
		return each
	}
	// The slack is for the subscriptions' probes.
	users := []*user{newUser(t, c.Client()), newUser(t, c.Client())}
	assert.Less(t, measure("uncontended lock", func(int) { require.NoError(t, users[0].lock(t, "bus").Unlock(t.Context())) }), others/2)

	lease, next := users[1].lock(t, "bus"), make(chan *client.Lease)
	assert.InDelta(t, others, measure("hand-over", func(i int) {
		u := users[i%2]
		u.expect(t, 1, hooks.Wait, func() {
			go func() {
				lease, err := u.Lock(t.Context(), "bus")
				assert.NoError(t, err)
				next <- lease
			}()
		})
		require.NoError(t, lease.Unlock(t.Context()))
		lease = <-next
		require.NotNil(t, lease)
	}), others/2)
}
