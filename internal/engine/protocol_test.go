package engine_test

// These tests reach corners of the ticket protocol through a real client. The
// promises themselves are tested in internal/test/contract.

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/faultproxy"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/rwlock"
	"github.com/batonlock/baton/semaphore"
)

const patience = 20 * time.Second

// node is a client that tells when its calls queue.
type node struct {
	*client.Client
	t     *testing.T
	waits chan struct{}
}

func newNode(t *testing.T, rdb *redis.Client, opts ...client.Option) node {
	n := node{t: t, waits: make(chan struct{}, 100)}
	var err error
	n.Client, err = client.New(rdb, append(opts, client.WithHooks(hooks.Hooks{
		OnWait: func(context.Context, hooks.Event) { n.waits <- struct{}{} },
	}))...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = n.Close() })
	return n
}

func (n node) must(l *client.Lease, err error) *client.Lease {
	n.t.Helper()
	require.NoError(n.t, err)
	return l
}

// queue starts acquire and returns once it waits.
func (n node) queue(acquire func() (*client.Lease, error)) <-chan *client.Lease {
	granted := make(chan *client.Lease, 1)
	go func() {
		l, _ := acquire()
		granted <- l
	}()
	receive(n.t, n.waits)
	return granted
}

func (n node) queueOn(name string, opts ...client.LockOption) <-chan *client.Lease {
	return n.queue(func() (*client.Lease, error) { return n.Lock(n.t.Context(), name, opts...) })
}

func receive[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(patience):
		t.Fatal("nothing came")
	}
	return v
}

// start returns a server, a node, and one behind a proxy that has run the script.
func start(t *testing.T, opts ...client.Option) (server *testenv.Redis, direct, proxied node, proxy *faultproxy.Proxy) {
	t.Parallel()
	server, proxy = testenv.NewRedis(t), testenv.NewProxy(t)
	direct, proxied = newNode(t, server.Client()), newNode(t, server.ClientVia(proxy), opts...)
	// A try outlasts the new server's pause with no Wait event for [node.queue] to mistake.
	require.NoError(t, proxied.must(proxied.TryLock(t.Context(), "warm")).Unlock(t.Context()))
	return server, direct, proxied, proxy
}

func TestHandedOverLeaseLastsToItsMaxHold(t *testing.T) {
	_, a, b, _ := start(t)
	held := a.must(a.Lock(t.Context(), "k"))
	granted := b.queueOn("k", client.WithTTL(10*time.Minute), client.WithMaxHold(3*time.Second))
	require.NoError(t, held.Unlock(t.Context()))
	ctx := receive(t, granted).Context()
	receive(t, ctx.Done())
	require.ErrorIs(t, context.Cause(ctx), client.ErrRenewLimit)
}

func TestTTLUnderARoundTripFailsInsteadOfLooping(t *testing.T) {
	_, _, b, proxy := start(t)
	proxy.SetDelay(80 * time.Millisecond)
	_, err := b.Lock(t.Context(), "k", client.WithTTL(50*time.Millisecond), client.WithMaxWait(patience))
	require.ErrorContains(t, err, "too slowly")
}

func TestOwnerUnlocksOnAFullServer(t *testing.T) {
	server, a, b, _ := start(t)
	held := a.must(a.Lock(t.Context(), "k", client.WithOwner("token")))
	granted := b.queueOn("k")
	require.NoError(t, server.Client().ConfigSet(t.Context(), "maxmemory", "1").Err())
	require.NoError(t, held.Unlock(t.Context()))
	require.NotNil(t, receive(t, granted))
}

func TestUpgradeThatLandsAfterItsCallerLeftIsUndone(t *testing.T) {
	_, a, b, proxy := start(t)
	l := b.must(rwlock.New(b.Client, "k").RLock(t.Context()))
	trap := proxy.HoldRequest(faultproxy.Contains("upgrade"))
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-trap.Sprung()
		cancel()
	}()
	require.ErrorIs(t, l.Upgrade(ctx), context.Canceled)
	trap.Release()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		info, err := a.Inspect(t.Context(), "k")
		require.NoError(c, err)
		require.Greater(c, info.Holders[0].Fence, l.Fence())
		require.Equal(c, client.Read, info.Holders[0].Mode)
	}, patience, 10*time.Millisecond)
	require.NoError(t, l.Unlock(t.Context()))
}

func TestUnlockAgainWaitsForTheRelease(t *testing.T) {
	_, a, b, proxy := start(t)
	l := b.must(b.Lock(t.Context(), "k", client.WithTTL(time.Minute)))
	proxy.Stall()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, l.Unlock(ended), context.DeadlineExceeded)
	time.AfterFunc(100*time.Millisecond, proxy.Restore)
	require.NoError(t, l.Unlock(t.Context()))
	a.must(a.TryLock(t.Context(), "k"))
}

func TestUnlockSurvivesNoScriptAndThenALostReply(t *testing.T) {
	server, _, b, proxy := start(t)
	l := b.must(b.Lock(t.Context(), "k"))
	require.NoError(t, server.Client().ScriptFlush(t.Context()).Err())
	trap := proxy.LoseReply(faultproxy.Contains("local function"))
	require.NoError(t, l.Unlock(t.Context()))
	receive(t, trap.Sprung())
}

func TestACallerOnASharedTicketKeepsItsPlaceBehindANestedMinHold(t *testing.T) {
	_, a, b, _ := start(t, client.WithFairWindow(time.Minute))
	ctx := t.Context()
	held := a.must(a.Lock(ctx, "k", client.WithFairWindow(0)))
	first, second, late := b.queueOn("k"), b.queueOn("k"), a.queueOn("k")
	require.NoError(t, held.Unlock(ctx))
	l := receive(t, first)
	require.NoError(t, b.must(b.Lock(l.Context(), "k", client.WithReentry(2), client.WithMinHold(time.Second))).Unlock(ctx))
	require.NoError(t, l.Unlock(ctx))
	require.NoError(t, receive(t, second).Unlock(ctx))
	require.NotNil(t, receive(t, late))
}

func TestCallersOnASharedTicketUseIdlePermitsAheadOfALaterLargeRequest(t *testing.T) {
	_, a, b, _ := start(t, client.WithFairWindow(time.Minute))
	ctx := t.Context()
	acquire := func(n node, permits int) func() (*client.Lease, error) {
		return func() (*client.Lease, error) { return semaphore.New(n.Client, "k", 3).Acquire(ctx, permits) }
	}
	held := a.must(acquire(a, 3)())
	callers := []<-chan *client.Lease{b.queue(acquire(b, 1))}
	large := a.queue(acquire(a, 3))
	callers = append(callers, b.queue(acquire(b, 1)), b.queue(acquire(b, 1)))
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		info, _ := a.Inspect(ctx, "k")
		require.Len(c, info.Waiters, 4)
	}, patience, 10*time.Millisecond)
	require.NoError(t, held.Unlock(ctx))
	for _, l := range []*client.Lease{receive(t, callers[0]), receive(t, callers[1]), receive(t, callers[2])} {
		require.Empty(t, large)
		require.NoError(t, l.Unlock(ctx))
	}
	require.NotNil(t, receive(t, large))
}

func TestLostLeaseStopsRenewingItsOtherNames(t *testing.T) {
	_, a, b, _ := start(t)
	l := b.must(b.LockAll(t.Context(), []string{"a", "b"}, client.WithTTL(2*time.Second)))
	require.NoError(t, a.ForceRelease(t.Context(), "a", ""))
	a.must(a.Lock(t.Context(), "b", client.WithMaxWait(patience)))
	require.ErrorIs(t, context.Cause(l.Context()), client.ErrLost)
}

func TestRefusedSubscriptionDoesNotKeepHoldersAsking(t *testing.T) {
	t.Parallel()
	rdb := testenv.NewRedis(t, "--rename-command", "SUBSCRIBE", "").Client()
	n := newNode(t, rdb, client.WithTTL(time.Hour))
	for i := range 10 {
		n.must(n.Lock(t.Context(), fmt.Sprint(i)))
	}
	require.Eventually(t, func() bool {
		rdb.ConfigResetStat(t.Context())
		time.Sleep(time.Second)
		var calls int
		_, err := fmt.Sscanf(rdb.InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_evalsha"), "calls=%d", &calls)
		return err == nil && calls <= 3 // only the heartbeats
	}, patience, time.Millisecond)
}
