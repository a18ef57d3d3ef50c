package faults

import (
	"flag"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
)

var primaries = flag.Int("primaries", 3, "the size of the cluster whose bus is measured")

// hasShardedPubSub reports whether server is Redis 7 or later, or Valkey.
func hasShardedPubSub(t *testing.T, server *testenv.Redis) bool {
	return server.Client().PubSubShardNumSub(t.Context(), "any").Err() == nil
}

// busCounter returns the sum over c's nodes of the CLUSTER INFO fields that match a pattern.
func busCounter(t *testing.T, c *testenv.Cluster, fields string) func() int {
	counter := regexp.MustCompile(`cluster_stats_` + fields + `:(\d+)`)
	return func() (total int) {
		for _, node := range c.Nodes() {
			info, err := node.Client().ClusterInfo(t.Context()).Result()
			require.NoError(t, err)
			for _, match := range counter.FindAllStringSubmatch(info, -1) {
				n, _ := strconv.Atoi(match[1])
				total += n
			}
		}
		return total
	}
}

func TestAHandOverReachesNoOtherShard(t *testing.T) {
	t.Parallel()
	const locks = 50
	c := testenv.NewClusterOf(t, *primaries, "--cluster-node-timeout", "15000")
	sent := busCounter(t, c, `messages_publish(?:shard)?_sent`)
	sentBytes := busCounter(t, c, `pubsub_bytes_sent`) // only Valkey counts them
	want := 1.0                                        // to the primary's replica
	if !hasShardedPubSub(t, c.Nodes()[0]) {
		want = float64(len(c.Nodes()) - 1)
	}
	// A wait for a new cluster's pause ends in a notice, which would pass for a probe.
	require.NoError(t, newUser(t, c.Client(), client.WithPolling()).lock(t, "bus").Unlock(t.Context()))
	before := sent()
	users := []*user{newUser(t, c.Client()), newUser(t, c.Client())}
	lease := users[1].lock(t, "bus")
	next := make(chan *client.Lease)
	queue := func(u *user) {
		u.expect(t, 1, hooks.Wait, func() {
			go func() {
				lease, err := u.Lock(t.Context(), "bus")
				assert.NoError(t, err)
				next <- lease
			}()
		})
	}
	handOver := func() {
		require.NoError(t, lease.Unlock(t.Context()))
		lease = harness.Receive(t, "the hand-over", next)
		require.NotNil(t, lease)
	}

	// Each subscription publishes once, to learn whether it may.
	queue(users[0])
	harness.Eventually(t, "both clients have probed", func() bool { return float64(sent()-before) >= 2*want })
	before = sent()
	time.Sleep(3 * time.Second)
	assert.Equal(t, before, sent(), "a client that holds or waits used the bus")
	handOver()

	before = sent()
	bytesBefore := sentBytes()
	for i := range locks {
		queue(users[(i+1)%2])
		handOver()
	}
	each := float64(sent()-before) / locks
	t.Logf("%.2f bus messages for each hand-over, on %d primaries and as many replicas", each, *primaries)
	assert.InDelta(t, want, each, want/10)
	if bytes := sentBytes() - bytesBefore; bytes > 0 {
		t.Logf("%d bus bytes for each hand-over", bytes/locks)
	}

	before = sent()
	for range locks {
		require.NoError(t, lease.Unlock(t.Context()))
		lease = users[0].lock(t, "bus")
	}
	assert.Equal(t, before, sent(), "an uncontended lock used the bus")
}

func TestSubscriptionsFollowTheirSlot(t *testing.T) {
	t.Parallel()
	c := testenv.NewCluster(t)
	s := clusterServers(c)
	for name, move := range map[string]func(key string) error{
		"failover": c.Failover,
		"migration": func(key string) error {
			m, err := c.BeginMigration(key)
			if err != nil {
				return err
			}
			return m.Finish()
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLine(t, name, s.connect)
			subscribed(t, s.primaryOf(t, name), name, len(l.waiters))
			require.NoError(t, move(keyOf(name)))

			primary := s.primaryOf(t, name)
			subscribed(t, primary, name, len(l.waiters))
			if rdb := primary.Client(); hasShardedPubSub(t, primary) {
				harness.Eventually(t, "the lanes and the three inboxes are sharded", func() bool {
					return len(rdb.PubSubShardChannels(t.Context(), slotOf(name)+"*").Val()) == len(l.waiters)+3
				})
			}
			l.stillHeld()
			// With a TTL of minutes, only a notice ends the lease in time.
			require.NoError(t, l.waiters[0].ForceRelease(t.Context(), name, "moved"))
			harness.Receive(t, "the holder to be told", l.lease.Context().Done())
			l.forced = true
			l.served()
		})
	}
}
