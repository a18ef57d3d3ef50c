package txn_test

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/test/faultproxy"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/locktest"
	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/store/mysqlstore"
	"github.com/batonlock/baton/store/redisstore"
	"github.com/batonlock/baton/txn"
)

const patience = harness.Patience

var errBoom = errors.New("boom")

func TestMain(m *testing.M) { os.Exit(harness.Run(m, 8)) }

// A backend returns a way to reach one server through any proxy.
type backend func(*testing.T) func(*faultproxy.Proxy) store.Store

func viaRedis(t *testing.T, addr string) func(*faultproxy.Proxy) store.Store {
	return func(p *faultproxy.Proxy) store.Store {
		rdb := redis.NewClient(&redis.Options{Addr: addr, Dialer: p.Dial})
		t.Cleanup(func() { _ = rdb.Close() })
		return redisstore.New(rdb)
	}
}

var backends = map[string]backend{
	"miniredis": func(t *testing.T) func(*faultproxy.Proxy) store.Store {
		return viaRedis(t, locktest.Redis(t).Options().Addr)
	},
	"redis": func(t *testing.T) func(*faultproxy.Proxy) store.Store {
		return viaRedis(t, harness.Redis(t).Addr())
	},
	"mysql": func(t *testing.T) func(*faultproxy.Proxy) store.Store {
		d := harness.MySQL(t).NewDatabase(t)
		require.NoError(t, mysqlstore.New(d.Open()).Migrate(t.Context()))
		return func(p *faultproxy.Proxy) store.Store { return mysqlstore.New(d.OpenVia(p)) }
	},
}

// world is one test's client, the network of that client, and a rival.
type world struct {
	*testing.T
	ctx      context.Context
	c, rival *client.Client
	net      *faultproxy.Proxy
	// calls lists the functions of the steps, as they are called.
	calls []string
}

func newWorld(t *testing.T, b backend, opts ...client.Option) *world {
	via := b(t)
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	t.Cleanup(cancel)
	opts = append(opts, client.WithPrefix(rand.Text()))
	w := &world{T: t, ctx: ctx, net: testenv.NewProxy(t)}
	w.c = harness.Open(t, via(w.net), opts...)
	w.rival = harness.Open(t, via(testenv.NewProxy(t)), opts...)
	return w
}

func everywhere(t *testing.T, test func(*world)) {
	t.Parallel()
	for name, b := range backends {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newWorld(t, b))
		})
	}
}

type fn = func(context.Context) error

func fail(context.Context) error { return errBoom }

// on has what a step's functions do besides being recorded.
type on struct{ prepare, commit, rollback fn }

func (w *world) step(lock string, does on) txn.Step {
	record := func(phase string, f fn) fn {
		return func(ctx context.Context) error {
			if w.calls = append(w.calls, phase+" "+lock); f != nil {
				return f(ctx)
			}
			return nil
		}
	}
	return txn.Step{Lock: lock, Prepare: record("prepare", does.prepare), Commit: record("commit", does.commit), Rollback: record("rollback", does.rollback)}
}

// change is step without a Prepare.
func (w *world) change(lock string, does on) txn.Step {
	s := w.step(lock, does)
	s.Prepare = nil
	return s
}

func (w *world) run(steps ...txn.Step) error { return txn.Run(w.ctx, w.c, steps) }

// outcome requires that err has this outcome and matches no other.
func (w *world) outcome(err, want error, step string) txn.Error {
	w.Helper()
	var e *txn.Error
	require.ErrorAs(w, err, &e)
	require.Equal(w, want, e.Outcome, "%v", err)
	for _, o := range []error{txn.ErrNotLocked, txn.ErrCondition, txn.ErrRefused, txn.ErrRolledBack, txn.ErrPartial, txn.ErrUnconfirmed, client.ErrInvalid} {
		assert.Equal(w, errors.Is(o, want), errors.Is(err, o), "%v against %v", err, o)
	}
	assert.Equal(w, step, e.Step)
	return *e
}

func left(e txn.Error) (steps []string) {
	for _, l := range e.Left {
		steps = append(steps, l.Step)
	}
	return steps
}

// called asserts the calls since the last time.
func (w *world) called(want ...string) {
	w.Helper()
	assert.Equal(w, want, w.calls)
	w.calls = nil
}

func (w *world) inspect(name string) client.LockInfo {
	w.Helper()
	info, err := w.rival.Inspect(w.ctx, name)
	require.NoError(w, err)
	return info
}

func (w *world) free(names ...string) {
	w.Helper()
	for _, name := range names {
		assert.Equal(w, client.LockInfo{Name: name}, w.inspect(name))
	}
}

// soonFree is free for a run that was cancelled or lost its lease, which waits only a
// second for its release. It gives up long before the locks would expire.
func (w *world) soonFree(names ...string) {
	w.Helper()
	inUse := func(name string) bool { return len(w.inspect(name).Holders) > 0 }
	end := time.Now().Add(3 * time.Second)
	harness.Eventually(w, "the release lands", func() bool { return !slices.ContainsFunc(names, inUse) || time.Now().After(end) })
	w.free(names...)
}

func (w *world) busy(names ...string) {
	w.Helper()
	for _, name := range names {
		_, err := w.rival.TryLock(w.ctx, name)
		assert.ErrorIs(w, err, client.ErrBusy, name)
	}
}

// hold has the rival take name.
func (w *world) hold(name string, opts ...client.LockOption) *client.Lease {
	w.Helper()
	l, err := w.rival.Lock(w.ctx, name, opts...)
	require.NoError(w, err)
	return l
}

func (w *world) awaitWaiter(name string) {
	w.Helper()
	harness.Eventually(w, "someone waits", func() bool { return len(w.inspect(name).Waiters) > 0 })
}

// start is run in the background.
func (w *world) start(steps ...txn.Step) <-chan error {
	done := make(chan error, 1)
	go func() { done <- w.run(steps...) }()
	return done
}

// lose returns a function that has name taken from its lease, and waits until
// the lease knows.
func (w *world) lose(name string) fn {
	return func(ctx context.Context) error {
		require.NoError(w, w.rival.ForceRelease(w.ctx, name, "by the test"))
		lease, _ := client.FromContext(ctx)
		assert.ErrorIs(w, lease.Renew(w.ctx), client.ErrNotHeld) // a store without notices tells it now
		<-ctx.Done()
		return nil
	}
}
