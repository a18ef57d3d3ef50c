package events_test

import (
	"context"
	"flag"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/locktest"
)

const (
	patience = 20 * time.Second
	poll     = 2 * time.Millisecond
	// shortTTL makes renewals and limits quick, and still survives a busy machine.
	shortTTL = 900 * time.Millisecond
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // most tests sleep
	goleak.VerifyTestMain(m)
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
		test(t, testenv.NewRedis(t).Client())
	})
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
	select {
	case v := <-from:
		return v
	case <-time.After(patience):
		require.FailNow(t, "nothing arrived")
		panic("unreachable")
	}
}

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func onEvery(f func(context.Context, hooks.Event)) client.Option {
	return client.WithHooks(hooks.Hooks{
		OnWait: f, OnSuccess: f, OnFailure: f, OnRenew: f, OnRenewExpired: f,
		OnLost: f, OnRelease: f, OnFallback: f, OnRecovery: f, OnWarning: f,
	})
}

// journal is a set of hooks that keeps every event.
type journal struct {
	mu     sync.Mutex
	events []hooks.Event
}

func (j *journal) option() client.Option { return onEvery(j.add) }

func (j *journal) add(_ context.Context, e hooks.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.events = append(j.events, e)
}

// of returns the events of the given kinds, or all of them.
func (j *journal) of(kinds ...hooks.Kind) []hooks.Event {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(j.events), func(e hooks.Event) bool {
		return len(kinds) > 0 && !slices.Contains(kinds, e.Kind)
	})
}

// await returns the nth event of a kind, from 1, once it has arrived.
func (j *journal) await(t testing.TB, kind hooks.Kind, n int) hooks.Event {
	t.Helper()
	require.Eventually(t, func() bool { return len(j.of(kind)) >= n }, patience, poll, "%s event %d", kind, n)
	return j.of(kind)[n-1]
}

func kindsOf(events []hooks.Event) (kinds []hooks.Kind) {
	for _, e := range events {
		kinds = append(kinds, e.Kind)
	}
	return kinds
}
