package faults

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/faultproxy"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/store"
)

// plainClient returns a client of server whose options change has changed.
func plainClient(t *testing.T, server *testenv.Redis, change func(*redis.Options)) *redis.Client {
	o := server.Options()
	change(o)
	rdb := redis.NewClient(o)
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// widen keeps u busy until it has at least n connections through network.
func widen(t *testing.T, u *user, network *faultproxy.Proxy, n int) {
	network.SetDelay(20 * time.Millisecond)
	defer network.SetDelay(0)
	harness.Eventually(t, "the client has more connections", func() bool {
		var callers sync.WaitGroup
		for range 24 {
			callers.Go(func() { _, _ = u.Inspect(t.Context(), "any") })
		}
		callers.Wait()
		return network.Stats().Open >= n
	})
}

func TestLockingFollowsASwapBehindOneName(t *testing.T) {
	t.Parallel()
	old := testenv.NewRedis(t)
	successor, err := old.AddReplica()
	require.NoError(t, err)
	var behindName atomic.Pointer[testenv.Redis]
	behindName.Store(old)
	l := newLine(t, "a", func() redis.UniversalClient {
		return plainClient(t, old, func(o *redis.Options) {
			o.Dialer = func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, behindName.Load().Addr())
			}
		})
	})
	singleServers(old, successor).replicate(t, "a")

	require.NoError(t, successor.Promote())
	host, port, err := net.SplitHostPort(successor.Addr())
	require.NoError(t, err)
	require.NoError(t, old.Client().Do(t.Context(), "replicaof", host, port).Err())
	behindName.Store(successor)

	subscribed(t, successor, "a", len(l.waiters))
	require.NoError(t, l.holder.lock(t, "b").Unlock(t.Context()))
	l.unharmed()
}

func TestAFullPoolCostsNoLease(t *testing.T) {
	t.Parallel()
	server := testenv.NewRedis(t)
	rdb := plainClient(t, server, func(o *redis.Options) {
		o.PoolSize = 1
		o.MaxActiveConns = 1
	})
	go rdb.BLPop(context.Background(), 0, "never")
	harness.Eventually(t, "the pool is full", func() bool { return rdb.PoolStats().TotalConns == 1 })

	l := newLine(t, "a", func() redis.UniversalClient { return rdb }, client.WithTTL(3*time.Second))
	l.holder.expect(t, 4, hooks.Renew)
	l.unharmed()
}

func TestALeaseSurvivesSilentConnections(t *testing.T) {
	t.Parallel()
	for name, readTimeout := range map[string]time.Duration{"default timeout": 0, "no timeout": -1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, network := testenv.NewRedis(t), testenv.NewProxy(t)
			u := newUser(t, plainClient(t, server, func(o *redis.Options) {
				o.Dialer = network.Dial
				o.ReadTimeout = readTimeout
			}))
			lease := u.lock(t, "a", client.WithTTL(6*time.Second))
			widen(t, u, network, 7)

			// Trying each of them in turn would take longer than the TTL.
			network.Blackhole()
			silenced := time.Now()
			require.NoError(t, lease.Renew(t.Context()))
			t.Logf("the renewal took %v", time.Since(silenced))
			u.expect(t, 3, hooks.Renew)
			require.NoError(t, u.lock(t, "b").Unlock(t.Context()))
			assert.NoError(t, lease.Unlock(t.Context()))
		})
	}
}

func TestAStallKeepsTheSubscriptionAndLeavesNoConnections(t *testing.T) {
	t.Parallel()
	server, network := testenv.NewRedis(t), testenv.NewProxy(t)
	l := &line{t: t, name: "a", lease: newUser(t, server.Client()).lock(t, "a"), turns: make(chan turn, 1)}
	u := newUser(t, server.ClientVia(network))
	l.join(u)
	subscribed(t, server, "a", 1)
	widen(t, u, network, 6)
	before := network.Stats().Open

	require.NoError(t, server.Pause())
	var callers sync.WaitGroup
	for i := range 100 {
		callers.Go(func() {
			assert.NoError(t, u.Do(t.Context(), fmt.Sprint(i), func(context.Context) error { return nil }))
		})
	}
	time.Sleep(3 * time.Second)
	assert.LessOrEqual(t, network.Stats().Open, before+3, "two dials, and one that is being closed")
	require.NoError(t, server.Resume())
	callers.Wait()

	harness.Eventually(t, "the extra connections are closed", func() bool { return network.Stats().Open <= 3 })
	assert.Empty(t, u.had(hooks.Fallback))
	l.unharmed()
}

func TestARequestOutlastsAStallWithoutBeingSentAgain(t *testing.T) {
	t.Parallel()
	server := testenv.NewRedis(t)
	u := newUser(t, server.Client())
	require.NoError(t, u.lock(t, "warm").Unlock(t.Context()))
	admin := server.Client()
	require.NoError(t, admin.ConfigSet(t.Context(), "slowlog-log-slower-than", "0").Err())

	require.NoError(t, server.Pause())
	time.AfterFunc(2*time.Second, func() { assert.NoError(t, server.Resume()) })
	_, err := u.Inspect(t.Context(), "a")
	require.NoError(t, err)
	commands, err := admin.SlowLogGet(t.Context(), 128).Result()
	require.NoError(t, err)
	commands = slices.DeleteFunc(commands, func(c redis.SlowLog) bool { return !slices.Contains(c.Args, "inspect") })
	assert.Len(t, commands, 1)
}

func TestARenewalDoesNotWaitBehindOtherRequests(t *testing.T) {
	t.Parallel()
	server, network := testenv.NewRedis(t), testenv.NewProxy(t)
	u := newUser(t, server.ClientVia(network))
	lease := u.lock(t, "a")
	widen(t, u, network, 9)
	var inspections sync.WaitGroup
	defer inspections.Wait()
	var traps []*faultproxy.Trap
	for range 32 {
		trap := network.HoldRequest(faultproxy.Contains("stuck"))
		defer trap.Release()
		traps = append(traps, trap)
	}
	var ended atomic.Int32
	for range 32 {
		inspections.Go(func() {
			_, _ = u.Inspect(t.Context(), "stuck")
			ended.Add(1)
		})
	}
	harness.Receive(t, "eight requests to be stuck", traps[7].Sprung())
	require.NoError(t, lease.Renew(t.Context()))
	assert.Zero(t, ended.Load())
}

func TestLockingWorksOverASlowLink(t *testing.T) {
	t.Parallel()
	server, network := testenv.NewRedis(t), testenv.NewProxy(t)
	newUser(t, server.Client()).lock(t, "warm")
	network.SetDelay(800 * time.Millisecond)
	u := newUser(t, server.ClientVia(network))
	lease := u.lock(t, "a", client.WithTTL(10*time.Second))
	require.NoError(t, lease.Renew(t.Context()))
	assert.NoError(t, lease.Unlock(t.Context()))
}

func TestWaitersAndReleasesRideOutALatePassword(t *testing.T) {
	t.Parallel()
	server := testenv.NewRedis(t)
	setUser(t, server, "~*", "&*", "+@all")
	var provided atomic.Value
	provided.Store(password)
	l := newLine(t, "a", func() redis.UniversalClient {
		return plainClient(t, server, func(o *redis.Options) {
			o.CredentialsProvider = func() (string, string) { return "baton", provided.Load().(string) }
		})
	})

	admin := server.Client()
	require.NoError(t, admin.ACLSetUser(t.Context(), "baton", "resetpass", ">rotated").Err())
	require.NoError(t, admin.ClientKillByFilter(t.Context(), "user", "baton").Err())
	time.AfterFunc(time.Second, func() { provided.Store("rotated") })
	_ = l.lease.Unlock(t.Context()) // it may report the refusal, and goes on trying
	l.served()
}

// watcher is a go-redis hook and limiter that counts what it sees.
type watcher struct{ seen atomic.Int32 }

func (w *watcher) Allow() error       { w.seen.Add(1); return nil }
func (w *watcher) ReportResult(error) {}

func (w *watcher) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		w.seen.Add(1)
		return next(ctx, network, addr)
	}
}

func (w *watcher) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		w.seen.Add(1)
		return next(ctx, cmd)
	}
}

func (w *watcher) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		w.seen.Add(1)
		return next(ctx, cmds)
	}
}

func TestConnectionsHaveTheUsersSettingsButNotTheirHooks(t *testing.T) {
	t.Parallel()
	server := testenv.NewRedis(t, "--requirepass", password)
	var w watcher
	var greeted atomic.Int32
	rdb := plainClient(t, server, func(o *redis.Options) {
		o.DB = 3
		o.ClientName = "shop"
		o.Limiter = &w
		o.OnConnect = func(context.Context, *redis.Conn) error { greeted.Add(1); return nil }
	})
	rdb.AddHook(&w)
	l := newLine(t, "a", func() redis.UniversalClient { return rdb })
	subscribed(t, server, "a", 2)

	admin := plainClient(t, server, func(o *redis.Options) { o.DB = 3 })
	assert.EqualValues(t, 1, admin.Exists(t.Context(), keyOf("a")).Val())
	assert.Contains(t, admin.ClientList(t.Context()).Val(), "name=shop")
	l.unharmed()
	assert.GreaterOrEqual(t, greeted.Load(), int32(5))
	assert.Zero(t, w.seen.Load())
}

func TestClosingLeavesNothingOpen(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T, *faultproxy.Proxy) redis.UniversalClient{
		"single": func(t *testing.T, p *faultproxy.Proxy) redis.UniversalClient { return testenv.NewRedis(t).ClientVia(p) },
		"sentinel": func(t *testing.T, p *faultproxy.Proxy) redis.UniversalClient {
			return testenv.NewSentinel(t).ClientVia(p)
		},
		"cluster": func(t *testing.T, p *faultproxy.Proxy) redis.UniversalClient {
			return testenv.NewCluster(t).ClientVia(p)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			network := testenv.NewProxy(t)
			rdb := start(t, network)

			closed := newUser(t, rdb)
			lease := closed.lock(t, "a")
			require.NoError(t, closed.Close())
			// It waits only a second, which a new connection may need on a busy machine.
			harness.Eventually(t, "Unlock works after Close", func() bool { return lease.Unlock(t.Context()) == nil })

			// The go-redis client is closed first, and the lock client never.
			l := newLine(t, "a", func() redis.UniversalClient { return rdb })
			require.NoError(t, rdb.Close())
			_, err := l.holder.Lock(t.Context(), "b")
			assert.ErrorIs(t, err, redis.ErrClosed)
			for range l.waiters {
				assert.ErrorIs(t, harness.Receive(t, "a waiter to fail", l.turns).err, redis.ErrClosed)
			}
			harness.Eventually(t, "nothing is open", func() bool { return network.Stats().Open == 0 })
		})
	}
}

func TestAStalledServerIsNamedAsTheCause(t *testing.T) {
	t.Parallel()
	server := testenv.NewRedis(t)
	u := newUser(t, plainClient(t, server, func(o *redis.Options) { o.ReadTimeout = -1 }))
	u.lock(t, "a")
	require.NoError(t, server.Pause())
	_, err := u.Inspect(t.Context(), "a")
	assert.ErrorIs(t, err, store.ErrUnanswered)
	assert.NotErrorIs(t, err, context.DeadlineExceeded)
}
