package engine_test

import (
	"context"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/memstore"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/store"
)

func TestMain(m *testing.M) { os.Exit(harness.Run(m, 16)) }

// trip is the length of a round trip in a site.
const trip = time.Millisecond

// site is a store in memory, on a fake clock. Times are exact there.
type site struct {
	t     *testing.T
	store *memstore.Store
}

func inSite(t *testing.T, opts memstore.Options, test func(*testing.T, *site)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Hour) }) // for the last messages
		test(t, &site{t: t, store: memstore.New(opts)})
	})
}

// bothStores runs test with notices, and without them as on MySQL.
func bothStores(t *testing.T, test func(*testing.T, *site)) {
	t.Parallel()
	t.Run("notices", func(t *testing.T) { inSite(t, memstore.Options{}, test) })
	t.Run("polling", func(t *testing.T) { inSite(t, memstore.Options{NoNotices: true, Places: 4}, test) })
}

// process is a client, and a count of the operations that it has sent.
type process struct {
	*harness.Client
	site *site
	sent [store.Detach + 1]atomic.Int64
	// fault is set by intercept.
	fault atomic.Pointer[func(*store.Op) error]
}

// intercept has fault see each operation from now on. One for which it returns an error
// fails with that, and does not reach the store.
func (p *process) intercept(fault func(*store.Op) error) { p.fault.Store(&fault) }

func (s *site) process(opts ...client.Option) *process {
	p := &process{site: s}
	p.Client = harness.NewClient(s.t, p, opts...)
	synctest.Wait()
	return p
}

func (p *process) Open(cfg store.Config) (store.Session, error) {
	session, err := p.site.store.Open(cfg)
	return distant{session, p}, err
}

type distant struct {
	store.Session
	process *process
}

func (d distant) Do(ctx context.Context, ops []*store.Op) {
	var passed []*store.Op
	for _, op := range ops {
		d.process.sent[op.Kind].Add(1)
		if fault := d.process.fault.Load(); fault != nil {
			op.Err = (*fault)(op)
		}
		if op.Err == nil {
			passed = append(passed, op)
		}
	}
	time.Sleep(trip / 2)
	d.Session.Do(ctx, passed)
	time.Sleep(trip / 2)
}

func (p *process) must(l *client.Lease, err error) *client.Lease {
	p.site.t.Helper()
	require.NoError(p.site.t, err)
	return l
}

func (p *process) lock(name string, opts ...client.LockOption) *client.Lease {
	p.site.t.Helper()
	return p.must(p.Lock(context.Background(), name, opts...))
}

func (p *process) inspect(name string) client.LockInfo {
	info, err := p.Inspect(context.Background(), name)
	require.NoError(p.site.t, err)
	return info
}

func (s *site) unlock(leases ...*client.Lease) {
	s.t.Helper()
	for _, l := range leases {
		require.NoError(s.t, l.Unlock(context.Background()))
	}
}

// pending is a call on a goroutine of its own.
type pending struct {
	done  chan struct{}
	lease *client.Lease
	err   error
	at    time.Time
}

// begin returns once the call has returned or had time to queue.
func begin(call func() (*client.Lease, error)) *pending {
	c := &pending{done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.lease, c.err = call()
		c.at = time.Now()
	}()
	settle(3 * trip)
	return c
}

func (p *process) begin(ctx context.Context, names ...string) *pending {
	return begin(func() (*client.Lease, error) { return p.LockAll(ctx, names) })
}

func (c *pending) returned() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

func (s *site) granted(c *pending) *client.Lease {
	s.t.Helper()
	harness.Receive(s.t, "the call's return", c.done)
	require.NoError(s.t, c.err)
	return c.lease
}

func settle(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
