package faults

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/rwlock"
	"github.com/batonlock/baton/semaphore"
	"github.com/batonlock/baton/store"
)

const password = "s3cret-of-the-test"

func TestScriptFlushGoesUnnoticed(t *testing.T) {
	t.Parallel()
	server := testenv.NewRedis(t)
	l := newLine(t, "a", singleServers(server).connect)
	flush := func() { require.NoError(t, server.Client().ScriptFlush(t.Context()).Err()) }
	flush()
	require.NoError(t, l.lease.Renew(t.Context()))
	flush()
	l.join(newUser(t, server.Client()))
	flush()
	l.unlock()
	l.servedInOrder()
}

func TestWaitersOutliveTheirSubscription(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"killed", "silent"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			server, network := testenv.NewRedis(t), testenv.NewProxy(t)
			breakAll := map[string]func() int{"killed": network.KillSubscribers, "silent": network.BlackholeSubscribers}[how]
			connect := func() redis.UniversalClient { return server.ClientVia(network) }

			missed := newLine(t, "missed", connect)
			subscribed(t, server, "missed", 2)
			require.Positive(t, breakAll())
			missed.unharmed()

			// The server cannot tell that a silent connection is dead, so its
			// replacement shows as a second subscriber.
			replaced, rdb := newLine(t, "replaced", connect), server.Client()
			subscribed(t, server, "replaced", 2)
			lane := rdb.PubSubChannels(t.Context(), keyOf("replaced")+":*").Val()[0]
			require.Positive(t, breakAll())
			for _, u := range replaced.waiters {
				require.Eventually(t, func() bool { return len(u.had(hooks.Fallback)) > 0 }, patience, tick)
			}
			want := map[string]int64{"killed": 1, "silent": 2}[how]
			require.Eventually(t, func() bool { return rdb.PubSubNumSub(t.Context(), lane).Val()[lane] == want }, patience, tick)
			replaced.unharmed()
		})
	}
}

// Its grant expires before it can hear of it, so it may lose its place.
func TestShortTTLWaiterWithASilentSubscriptionIsServed(t *testing.T) {
	t.Parallel()
	server, network := testenv.NewRedis(t), testenv.NewProxy(t)
	l := &line{t: t, name: "a", lease: newUser(t, server.Client()).lock(t, "a"), turns: make(chan turn, 2)}
	l.join(newUser(t, server.ClientVia(network), client.WithTTL(store.Heartbeat/2)))
	l.join(newUser(t, server.Client()))
	subscribed(t, server, "a", 2)
	network.SilenceSubscribers()
	l.unlock()
	l.served()
}

func TestFullServerStillRenewsReleasesAndHandsOver(t *testing.T) {
	t.Parallel()
	server := testenv.NewRedis(t)
	rdb := server.Client()
	l := newLine(t, "contended", singleServers(server).connect)
	lone := l.holder.lock(t, "lone")
	require.NoError(t, rdb.ConfigSet(t.Context(), "maxmemory", "1").Err())
	require.ErrorContains(t, rdb.Set(t.Context(), "k", "v", 0).Err(), "OOM")

	_, err := l.holder.TryLock(t.Context(), "new")
	assert.ErrorContains(t, err, "OOM")
	assert.NotErrorIs(t, err, client.ErrBusy)
	assert.NoError(t, lone.Renew(t.Context()))
	assert.NoError(t, lone.Unlock(t.Context()))
	time.Sleep(store.WaitTTL + store.Heartbeat) // the waiters must renew too
	l.unharmed()
	assert.Eventually(t, func() bool { return len(rdb.Keys(t.Context(), "baton:v1:{*}:*").Val()) == 0 }, patience, tick)
}

func setUser(t *testing.T, server *testenv.Redis, rules ...string) {
	t.Helper()
	require.NoError(t, server.Client().ACLSetUser(t.Context(), "baton", slices.Concat([]string{"on", ">" + password}, rules)...).Err())
}

func connectAs(t *testing.T, password string, servers ...*testenv.Redis) redis.UniversalClient {
	o := &redis.UniversalOptions{Username: "baton", Password: password}
	for _, server := range servers {
		o.Addrs = append(o.Addrs, server.Addr())
	}
	rdb := redis.NewUniversalClient(o)
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

func TestACLWithoutChannelsFallsBackToPolling(t *testing.T) {
	t.Parallel()
	server := testenv.NewRedis(t)
	setUser(t, server, "~*", "+@all", "resetchannels")
	l := newLine(t, "a", func() redis.UniversalClient { return connectAs(t, password, server) })
	time.Sleep(store.WaitTTL + store.Heartbeat)
	l.unharmed()

	// A later wait is part of the same outage.
	again := &line{t: t, name: "b", holder: l.holder, lease: l.holder.lock(t, "b"), turns: make(chan turn, 1)}
	again.join(l.waiters[0])
	again.unharmed()
	for _, u := range l.waiters {
		require.NoError(t, u.Close())
		require.Len(t, u.had(hooks.Fallback), 1)
		assert.ErrorContains(t, u.had(hooks.Fallback)[0].Err, "NOPERM")
	}
}

// documentedRules returns the rules of the manual's nth ACL SETUSER command.
func documentedRules(t *testing.T, n int) []string {
	manual, err := os.ReadFile("../../../docs/operations.md")
	require.NoError(t, err)
	commands := regexp.MustCompile(`(?m)^ACL SETUSER baton (?:on >\S+ )?(.*)$`).FindAllStringSubmatch(string(manual), -1)
	require.Greater(t, len(commands), n)
	return strings.Fields(commands[n][1])
}

func TestDocumentedACLIsEnough(t *testing.T) {
	t.Parallel()
	const locks, extras, cluster, sharded, sentinel = 0, 1, 2, 3, 4
	type site struct {
		nodes   []*testenv.Redis
		rules   []int
		connect func() redis.UniversalClient
	}
	for name, start := range map[string]func(*testing.T) site{
		"single": func(t *testing.T) site {
			server := testenv.NewRedis(t)
			_, err := server.AddReplica()
			require.NoError(t, err)
			return site{[]*testenv.Redis{server}, []int{locks}, func() redis.UniversalClient { return connectAs(t, password, server) }}
		},
		"sentinel": func(t *testing.T) site {
			set := testenv.NewSentinel(t)
			o := set.Options()
			o.Username = "baton"
			o.Password = password
			return site{set.Nodes(), []int{locks, sentinel}, func() redis.UniversalClient { return failoverClient(t, o) }}
		},
		"cluster": func(t *testing.T) site {
			nodes, rules := testenv.NewCluster(t, "--cluster-node-timeout", "15000").Nodes(), []int{locks, cluster}
			if hasShardedPubSub(t, nodes[0]) {
				rules = append(rules, sharded)
			}
			return site{nodes, rules, func() redis.UniversalClient { return connectAs(t, password, nodes...) }}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			site, ctx := start(t), t.Context()
			nodes, connect := site.nodes, site.connect
			allow := func(rules int) {
				for _, node := range nodes {
					setUser(t, node, documentedRules(t, rules)...)
				}
			}
			for _, rules := range site.rules {
				allow(rules)
			}
			l := newLine(t, "a", connect)
			info, err := l.holder.Inspect(ctx, "a")
			require.NoError(t, err)
			assert.Len(t, info.Waiters, 2)
			l.unharmed()
			useEveryPrimitive(t, l.holder.Client)
			time.Sleep(3 * time.Second) // for the subscription's probe, and to unsubscribe

			allow(extras)
			u := newUser(t, connect(), client.WithReplicas(1, 3*time.Second))
			u.lock(t, "b")
			for _, err := range u.List(ctx, nil) {
				require.NoError(t, err)
			}
			for _, node := range nodes {
				denials, err := node.Client().ACLLog(ctx, 100).Result()
				require.NoError(t, err)
				for _, denial := range denials {
					// go-redis introduces itself with CLIENT, and does without it.
					assert.Regexp(t, `^client`, denial.Object)
				}
			}
		})
	}
}

func useEveryPrimitive(t *testing.T, c *client.Client) {
	ctx := t.Context()
	permit, err := semaphore.New(c, "pool", 2).Acquire(ctx, 1)
	require.NoError(t, err)
	reader, err := rwlock.New(c, "catalog").RLock(ctx)
	require.NoError(t, err)
	require.NoError(t, reader.Upgrade(ctx))
	require.NoError(t, reader.Downgrade(ctx))
	both, err := c.LockAll(ctx, []string{"x", "y"})
	require.NoError(t, err)
	for _, lease := range []*client.Lease{permit, reader, both} {
		require.NoError(t, lease.Renew(ctx))
		require.NoError(t, lease.Unlock(ctx))
	}
	forced, err := c.Lock(ctx, "forced")
	require.NoError(t, err)
	require.NoError(t, c.ForceRelease(ctx, "forced", "test"))
	require.Eventually(t, func() bool { return forced.Context().Err() != nil }, patience, tick)
}

func TestNoPasswordInErrorsOrLogs(t *testing.T) {
	t.Parallel()
	server, ctx := testenv.NewRedis(t), t.Context()
	setUser(t, server, "~*", "&*", "+@all")
	var log bytes.Buffer
	logger := client.WithLogger(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})))
	right, wrong := newUser(t, connectAs(t, password, server), logger), newUser(t, connectAs(t, password+"-wrong", server), logger)
	lease := right.lock(t, "a")

	var errs []error
	try := func(u *user) {
		_, lockErr := u.Lock(ctx, "b", client.WithMaxWait(patience))
		_, inspectErr := u.Inspect(ctx, "b")
		errs = append(errs, lockErr, inspectErr)
	}
	try(wrong)
	assert.ErrorContains(t, errs[0], "WRONGPASS")
	setUser(t, server, "-@all")
	try(right)
	assert.ErrorContains(t, errs[2], "NOPERM")
	server.Kill()
	try(right)
	errs = append(errs, lease.Renew(ctx), lease.Unlock(ctx))
	for _, err := range errs {
		require.Error(t, err)
		assert.NotContains(t, fmt.Sprintf("%+v", err), password)
	}
	require.NoError(t, right.Close())
	require.NoError(t, wrong.Close())
	assert.Contains(t, log.String(), "WRONGPASS")
	assert.NotContains(t, log.String(), password)
}
