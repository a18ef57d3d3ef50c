package faults

import (
	"context"
	"fmt"
	"hash/crc32"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/store/redisstore"
)

const (
	// patience bounds a wait for something that must happen.
	patience = harness.Patience
	tick     = 10 * time.Millisecond
	// longTTL outlasts any test, so that expiry cannot be what ends a lease or frees a lock.
	longTTL = 5 * time.Minute
)

// CI runs fewer at once, since the race detector makes each need more of the machine.
func TestMain(m *testing.M) { os.Exit(harness.Run(m, harness.Size(28, 8))) }

// slotOf is the start of the keys in the slot of name.
func slotOf(name string) string {
	return fmt.Sprintf("baton:v1:{%03x}", crc32.ChecksumIEEE([]byte(name))%1024)
}

func keyOf(name string) string { return slotOf(name) + ":" + name }

// servers is any topology.
type servers struct {
	connect  func() redis.UniversalClient
	primary  func(key string) (*testenv.Redis, error)
	replicas func(key string) ([]*testenv.Redis, error)
}

func singleServers(r *testenv.Redis, replicas ...*testenv.Redis) servers {
	return servers{
		connect:  func() redis.UniversalClient { return r.Client() },
		primary:  func(string) (*testenv.Redis, error) { return r, nil },
		replicas: func(string) ([]*testenv.Redis, error) { return replicas, nil },
	}
}

func sentinelServers(s *testenv.Sentinel) servers {
	return servers{
		connect:  func() redis.UniversalClient { return s.Client() },
		primary:  func(string) (*testenv.Redis, error) { return s.Primary() },
		replicas: func(string) ([]*testenv.Redis, error) { return s.Replicas() },
	}
}

func clusterServers(c *testenv.Cluster) servers {
	return servers{
		connect: func() redis.UniversalClient { return c.Client() },
		primary: c.Primary,
		replicas: func(key string) ([]*testenv.Redis, error) {
			replica, err := c.Replica(key)
			return []*testenv.Redis{replica}, err
		},
	}
}

// steadyCluster returns a cluster that takes no node for dead. It forms with the usual
// timeout, since a long one slows gossip.
func steadyCluster(t *testing.T) *testenv.Cluster {
	c := testenv.NewCluster(t)
	for _, node := range c.Nodes() {
		require.NoError(t, node.Client().ConfigSet(t.Context(), "cluster-node-timeout", "60000").Err())
	}
	return c
}

func (s servers) primaryOf(t *testing.T, name string) *testenv.Redis {
	t.Helper()
	primary, err := s.primary(keyOf(name))
	require.NoError(t, err)
	return primary
}

func (s servers) replicasOf(t *testing.T, name string) []*testenv.Redis {
	t.Helper()
	replicas, err := s.replicas(keyOf(name))
	require.NoError(t, err)
	return replicas
}

// replicate waits until the replicas have all that was written about name.
func (s servers) replicate(t *testing.T, name string) {
	t.Helper()
	conn, n := s.primaryOf(t, name).Client().Conn(), len(s.replicasOf(t, name))
	defer conn.Close()
	require.NoError(t, conn.Set(t.Context(), slotOf(name)+"probe", 1, time.Second).Err())
	require.Eventually(t, func() bool { return conn.Wait(t.Context(), n, time.Second).Val() == int64(n) }, patience, tick)
}

// A user is a lock client, and the events that it has had.
type user struct {
	*client.Client
	events harness.Recorder
}

func newUser(t *testing.T, rdb redis.UniversalClient, opts ...client.Option) *user {
	t.Helper()
	u := &user{}
	u.Client = harness.Open(t, redisstore.New(rdb), append([]client.Option{client.WithTTL(longTTL), u.events.Option()}, opts...)...)
	return u
}

func (u *user) had(kind hooks.Kind) []hooks.Event { return u.events.Events(kind) }

// expect waits for n events of a kind beyond those that come before do.
func (u *user) expect(t *testing.T, n int, kind hooks.Kind, do ...func()) {
	t.Helper()
	u.events.Expect(t, n, kind, do...)
}

func (u *user) lock(t *testing.T, name string, opts ...client.LockOption) *client.Lease {
	t.Helper()
	lease, err := u.Lock(t.Context(), name, append(opts, client.WithMaxWait(patience))...)
	require.NoError(t, err)
	return lease
}

// A turn is how a waiter fared.
type turn struct {
	waiter int
	fence  int64
	at     time.Time
	// intruded says that the first holder's context was still live.
	intruded bool
	err      error
}

// A line is a holder and the waiters behind it, each with a client of its own.
// A waiter unlocks as soon as it has entered.
type line struct {
	t       *testing.T
	name    string
	holder  *user
	lease   *client.Lease
	waiters []*user
	turns   chan turn
	// forced says that the lock was taken from the holder, who may hear of it late.
	forced bool
}

func newLine(t *testing.T, name string, connect func() redis.UniversalClient, opts ...client.Option) *line {
	t.Helper()
	l := &line{t: t, name: name, holder: newUser(t, connect(), opts...), turns: make(chan turn, 8)}
	l.lease = l.holder.lock(t, name)
	for range 2 {
		l.join(newUser(t, connect(), opts...))
	}
	return l
}

// join returns once u has its place.
func (l *line) join(u *user) {
	l.t.Helper()
	waiter := len(l.waiters)
	l.waiters = append(l.waiters, u)
	u.expect(l.t, 1, hooks.Wait, func() {
		go func() {
			lease, err := u.Lock(l.t.Context(), l.name)
			if err != nil {
				l.turns <- turn{waiter: waiter, err: err}
				return
			}
			l.turns <- turn{waiter: waiter, fence: lease.Fence(), at: time.Now(), intruded: l.lease.Context().Err() == nil}
			_ = lease.Unlock(context.Background()) // the next turn shows that it worked
		}()
	})
	time.Sleep(2 * time.Millisecond) // a place that the server loses is put back to the millisecond
}

// stillHeld checks that the holder can renew, once the server is back, and that nobody has entered.
func (l *line) stillHeld() {
	l.t.Helper()
	require.EventuallyWithT(l.t, func(t *assert.CollectT) { assert.NoError(t, l.lease.Renew(l.t.Context())) }, patience, tick)
	require.Empty(l.t, l.turns)
}

// served waits until every waiter has entered, alone and with a rising fence.
func (l *line) served() (turns []turn) {
	l.t.Helper()
	fence := l.lease.Fence()
	for range l.waiters {
		select {
		case turn := <-l.turns:
			require.NoError(l.t, turn.err)
			assert.False(l.t, turn.intruded && !l.forced, "a waiter entered before the holder's context ended")
			assert.Greater(l.t, turn.fence, fence)
			fence, turns = turn.fence, append(turns, turn)
		case <-time.After(patience):
			require.FailNow(l.t, "a waiter is stranded")
		}
	}
	return turns
}

func (l *line) servedInOrder() {
	l.t.Helper()
	for i, turn := range l.served() {
		assert.Equal(l.t, i, turn.waiter, "the waiters entered out of order")
	}
}

func (l *line) unlock() {
	l.t.Helper()
	require.NoError(l.t, l.lease.Unlock(l.t.Context()))
}

// unharmed checks that the holder has kept the lock, and the waiters their order.
func (l *line) unharmed() {
	l.t.Helper()
	l.stillHeld()
	l.unlock()
	l.servedInOrder()
}

// subscribed waits until n clients listen for their turn on name at server.
func subscribed(t *testing.T, server *testenv.Redis, name string, n int) {
	t.Helper()
	rdb := server.Client()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.Len(c, rdb.PubSubChannels(t.Context(), keyOf(name)+":*").Val(), n)
	}, patience, tick)
}
