package events_test

import (
	"context"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/faultproxy"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/locktest"
	"github.com/batonlock/baton/store"
)

const (
	patience = harness.Patience
	poll     = 2 * time.Millisecond
	// shortTTL makes renewals and limits quick. A busy machine can cost such a
	// lease, so a test that needs it renewed runs in fake time.
	shortTTL = 900 * time.Millisecond
)

func TestMain(m *testing.M) {
	harness.RunIfChild(lockOnce)
	os.Exit(harness.RunWithoutLeaks(m, 16))
}

// sharedRedis is past the pause with which a new server starts, so that a free
// lock on it is never waited for.
var sharedRedis = harness.Share(func() (*testenv.Redis, error) {
	server, err := testenv.StartRedis("--databases", "4096")
	if err != nil {
		return nil, err
	}
	time.Sleep(store.RecoveryPause + time.Second) // the server counts its age in whole seconds
	return server, nil
})

var databases atomic.Int32

// realRedis returns a client of an unused database, which must not be flushed.
func realRedis(t testing.TB, via ...*faultproxy.Proxy) *redis.Client {
	options := sharedRedis(t).Options()
	options.DB = int(databases.Add(1))
	for _, proxy := range via {
		options.Dialer = proxy.Dial
	}
	rdb := redis.NewClient(options)
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// onEachServer runs test on the embedded server and on a real one.
func onEachServer(t *testing.T, test func(*testing.T, *redis.Client)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		test(t, locktest.Redis(t))
	})
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		test(t, realRedis(t))
	})
}

// inFakeTime runs a test that depends on timers, on a store in memory.
func inFakeTime(t *testing.T, test func(*testing.T, *locktest.Memory)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, locktest.NewMemory(t)) })
}

func newClient(t testing.TB, rdb *redis.Client, opts ...client.Option) *client.Client {
	t.Helper()
	c, err := client.New(rdb, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func lock(t testing.TB, c *client.Client, name string, opts ...client.LockOption) *client.Lease {
	t.Helper()
	return lockIn(t.Context(), t, c, name, opts...)
}

func lockIn(ctx context.Context, t testing.TB, c *client.Client, name string, opts ...client.LockOption) *client.Lease {
	t.Helper()
	lease, err := c.Lock(ctx, name, append([]client.LockOption{client.WithMaxWait(patience)}, opts...)...)
	require.NoError(t, err)
	return lease
}

func unlock(t testing.TB, lease *client.Lease) {
	t.Helper()
	require.NoError(t, lease.Unlock(t.Context()))
}

// pass waits for name in the background, unlocks it, and sends the result.
func pass(ctx context.Context, c *client.Client, name string, opts ...client.LockOption) <-chan error {
	done := make(chan error, 1)
	go func() { done <- c.Do(ctx, name, func(context.Context) error { return nil }, opts...) }()
	return done
}

func receive[T any](t testing.TB, from <-chan T) T {
	t.Helper()
	return harness.Receive(t, "a result", from)
}

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// journal is a set of hooks that keeps every event.
type journal struct{ harness.Recorder }

// await returns the nth event of a kind, from 1, once it has arrived.
func (j *journal) await(t testing.TB, kind hooks.Kind, n int) hooks.Event {
	t.Helper()
	return j.Await(t, n, kind)[n-1]
}

func kindsOf(events []hooks.Event) (kinds []hooks.Kind) {
	for _, e := range events {
		kinds = append(kinds, e.Kind)
	}
	return kinds
}
