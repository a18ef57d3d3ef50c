package faults

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
)

// The ways in which programs wrap a go-redis client.
type (
	embedsInterface struct{ redis.UniversalClient }
	embedsCluster   struct{ *redis.ClusterClient }
	embedsRing      struct{ *redis.Ring }
	embedsWrapper   struct {
		embedsInterface
		cache *redis.Client
	}
)

func TestWrappedClientsWork(t *testing.T) {
	t.Parallel()
	c, cache := testenv.NewCluster(t, "--cluster-node-timeout", "15000"), testenv.NewRedis(t)
	pipelined, err := c.Client().AutoPipeline()
	require.NoError(t, err)
	for name, rdb := range map[string]redis.UniversalClient{
		"the interface":         embedsInterface{c.Client()},
		"the concrete type":     &embedsCluster{c.Client()},
		"another wrapper":       &embedsWrapper{embedsInterface{c.Client()}, cache.Client()},
		"an automatic pipeline": pipelined,
	} {
		t.Run(name, func(t *testing.T) {
			l := &line{t: t, name: name, lease: newUser(t, c.Client()).lock(t, name), turns: make(chan turn, 1)}
			l.join(newUser(t, rdb))
			l.unharmed()
		})
	}
}

func TestUnsafeClientsAreRefused(t *testing.T) {
	t.Parallel()
	server := testenv.NewRedis(t)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"only": server.Addr()}})
	defer ring.Close()
	multi, err := redis.NewMultiDBClient(t.Context(), &redis.MultiDBOptions{Clients: []redis.MultiDBClientConfig{{Options: server.Options()}}})
	require.NoError(t, err)
	defer multi.Close()
	pipelined, err := multi.AutoPipeline()
	require.NoError(t, err)

	for cause, clients := range map[string][]redis.UniversalClient{
		"Ring":          {ring, embedsRing{ring}, &embedsInterface{ring}},
		"MultiDBClient": {multi, embedsInterface{multi}, pipelined},
		"wraps 0":       {embedsInterface{}, &embedsCluster{}},
	} {
		for _, rdb := range clients {
			_, err := client.New(rdb)
			assert.ErrorIs(t, err, client.ErrInvalid)
			assert.ErrorContains(t, err, cause)
		}
	}
}

func TestOneAddressThatEnforcesSlots(t *testing.T) {
	t.Parallel()
	for name, rules := range map[string][]string{
		"without CLUSTER":          {"-cluster"},
		"without CLUSTER and INFO": {"-cluster", "-info"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testenv.NewOneNodeCluster(t)
			setUser(t, server, append([]string{"~*", "&*", "+@all"}, rules...)...)
			l := newLine(t, "a", func() redis.UniversalClient { return connectAs(t, password, server) })
			subscribed(t, server, "a", 2)
			useEveryPrimitive(t, l.holder.Client)
			l.unharmed()
			assert.Empty(t, l.waiters[0].had(hooks.Fallback))
		})
	}
}

func TestPublishRefusedInScriptsFallsBackToPolling(t *testing.T) {
	t.Parallel()
	// Baton publishes only from scripts, so this is what it sees of such a server.
	server := testenv.NewRedis(t)
	setUser(t, server, "~*", "&*", "+@all", "-publish")
	l := newLine(t, "a", func() redis.UniversalClient { return connectAs(t, password, server) })
	for _, u := range l.waiters {
		harness.Eventually(t, "the waiter polls", func() bool { return len(u.had(hooks.Fallback)) > 0 })
	}
	time.Sleep(2 * time.Second)
	l.unharmed()
	for _, u := range l.waiters {
		require.NoError(t, u.Close())
		require.Len(t, u.had(hooks.Fallback), 1)
		assert.ErrorContains(t, u.had(hooks.Fallback)[0].Err, "refuses to publish in scripts")
	}
}

func clusterTypeClient(t *testing.T, o *redis.FailoverOptions) redis.UniversalClient {
	o.RouteRandomly = true
	rdb := redis.NewFailoverClusterClient(o)
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

func TestKindsOfSentinelClient(t *testing.T) {
	t.Parallel()
	set := testenv.NewSentinel(t)
	primary := sentinelServers(set).primaryOf(t, "a").Client()
	fenceOf := func(t *testing.T, rdb redis.UniversalClient) int64 {
		lease := newUser(t, rdb).lock(t, "a")
		require.NoError(t, lease.Unlock(t.Context()))
		return lease.Fence()
	}

	t.Run("share fences that are ahead of the clock", func(t *testing.T) {
		last := fenceOf(t, set.Client())
		// The first release's cluster-type client kept a mark for each tag.
		ahead := time.Now().Add(time.Hour).UnixMicro()
		require.NoError(t, primary.Set(t.Context(), slotOf("a")+"fence", ahead, 0).Err())
		last = max(last, ahead<<10)
		for range 2 {
			for _, rdb := range []redis.UniversalClient{clusterTypeClient(t, set.Options()), set.Client()} {
				fence := fenceOf(t, rdb)
				assert.Greater(t, fence, last)
				last = fence
			}
		}
	})
	t.Run("one that uses only replicas is told so", func(t *testing.T) {
		o := set.Options()
		o.ReplicaOnly = true
		rdb := redis.NewFailoverClient(o)
		defer rdb.Close()
		_, err := newUser(t, rdb).Lock(t.Context(), "a")
		assert.ErrorContains(t, err, "ReplicaOnly")
	})
	t.Run("a plain client of a sentinel is told so", func(t *testing.T) {
		_, err := newUser(t, set.Sentinels()[0].Client()).Lock(t.Context(), "a")
		assert.ErrorContains(t, err, "NewFailoverClient")
	})
}
