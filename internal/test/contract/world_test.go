package contract

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/test/harness"
)

const (
	// patience bounds a wait for what must happen.
	patience = harness.Patience
	// longTTL is the clients' default. It outlasts patience, so no test passes
	// because a lock that should have been released ran out.
	longTTL = time.Minute
	// shortTTL can be waited out, and still survives a busy machine.
	shortTTL = 2 * time.Second
	// promptly bounds what should take a round trip, where the alternative is a
	// driver's timeout or a TTL.
	promptly = 2 * time.Second
	// grace is how long the server is waited for by Close, by a call that finds a name
	// busy, and by an Unlock whose context or lease has ended.
	grace = time.Second
	// moment is how long to watch for what must not happen.
	moment = 300 * time.Millisecond

	// key is the name that a test locks unless it says otherwise.
	key = "sku:42"
)

var (
	short  = client.WithTTL(shortTTL)
	strict = client.WithFairWindow(0)
	// wide makes the waiters of one client ride one ticket, however slowly they come.
	wide = client.WithFairWindow(time.Hour)

	prefixes atomic.Int64
)

// world is one test's prefix on one back end.
type world struct {
	*primitive
	// nextPlace is when a call can queue behind the last one for sure.
	nextPlace time.Time
	t         *testing.T
	backend   *backend
	server    *server
	prefix    string
	// spoiled says that the test has changed the keys that its prefix keeps for good.
	spoiled bool
	// operator is a client that takes no part, to inspect with.
	operator func() *client.Client

	mu     sync.Mutex
	leases []*client.Lease
	nodes  []*node
	calls  []*call
}

func newWorld(t *testing.T, b *backend, p *primitive) *world {
	admit(t)
	w := &world{primitive: p, t: t, backend: b, server: b.server(t)}
	w.prefix = w.server.takePrefix()
	w.operator = sync.OnceValue(func() *client.Client {
		c, err := client.NewWithStore(w.server.Store, client.WithPrefix(w.prefix), client.WithPolling())
		require.NoError(t, err)
		return c
	})
	t.Cleanup(w.end)
	return w
}

// end unlocks what the test still holds, and checks that nothing else is left.
func (w *world) end() {
	defer w.operator().Close()
	for _, c := range w.calls {
		c.cancel()
		<-c.done
	}
	for _, n := range w.nodes {
		if n.proxy != nil {
			n.proxy.Restore()
		}
	}
	for _, l := range w.leases {
		_ = l.Unlock(context.Background())
	}
	for _, n := range w.nodes {
		if !w.t.Failed() {
			n.answered() // what Close cannot withdraw in time stays for a TTL
		}
		n.close()
	}
	if w.t.Failed() {
		return
	}
	w.eventually("nothing is left", func() bool { return len(w.leftovers()) == 0 }, func() any { return w.leftovers() })
	if !w.spoiled {
		w.server.spare <- w.prefix
	}
}

// takePrefix returns a prefix that no running test has. One that an earlier test left
// clean is used again, since a new one costs a cluster two keys for each slot.
func (s *server) takePrefix() string {
	select {
	case prefix := <-s.spare:
		return prefix
	default:
		return fmt.Sprintf("t%d.", prefixes.Add(1))
	}
}

// groupKey matches the keys that belong to no one lock, such as the fence marks.
var groupKey = regexp.MustCompile(`^[^{]*\{...\}[a-z]+$`)

// leftovers lists the locks, keys and channels of the prefix, but for the keys that
// stay for good.
func (w *world) leftovers() (left []string) {
	ctx := context.Background()
	if w.backend == sqlDB { // its rows are swept later
		for info, err := range w.operator().List(ctx, nil) {
			require.NoError(w.t, err)
			left = append(left, info.Name)
		}
	}
	for _, rdb := range w.server.nodes {
		pipe := rdb.Pipeline()
		keys, channels := pipe.Keys(ctx, w.prefix+"*"), pipe.PubSubChannels(ctx, w.prefix+"*")
		_, err := pipe.Exec(ctx)
		require.NoError(w.t, err)
		left = slices.Concat(left, keys.Val(), channels.Val())
	}
	return slices.DeleteFunc(left, func(key string) bool { return groupKey.MatchString(key) })
}

// lanes lists the channels on which waiters listen for key.
func (w *world) lanes() (lanes []string) {
	for _, rdb := range w.server.nodes {
		lanes = append(lanes, rdb.PubSubChannels(w.context(), w.prefix+"*:"+key+":*").Val()...)
	}
	return lanes
}

// eventually waits for cond, and on failure shows the values of details.
func (w *world) eventually(what string, cond func() bool, details ...func() any) {
	w.t.Helper()
	harness.Eventually(w.t, what, cond, details...)
}

func receive[T any](w *world, what string, c <-chan T) T {
	w.t.Helper()
	return harness.Receive(w.t, what, c)
}

// context returns one that ends if the test hangs.
func (w *world) context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	w.t.Cleanup(cancel)
	return ctx
}

// track has the lease of an acquire unlocked when the test ends.
func (w *world) track(l *client.Lease, err error) (*client.Lease, error) {
	if err == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.leases = append(w.leases, l)
	}
	return l, err
}

func (w *world) unlock(leases ...*client.Lease) {
	w.t.Helper()
	for _, l := range leases {
		require.NoError(w.t, l.Unlock(w.context()))
	}
}

// unlockBriefly is unlock where ctx or the lease has ended. If the server takes longer
// than grace, it requires that the lock leaves l all the same.
func (w *world) unlockBriefly(ctx context.Context, l *client.Lease) {
	w.t.Helper()
	began := time.Now()
	err := l.Unlock(ctx)
	if errors.Is(err, context.DeadlineExceeded) && time.Since(began) >= grace {
		w.eventually("the release arrives", func() bool {
			return !slices.ContainsFunc(w.inspect(key).Holders, func(h client.TicketInfo) bool { return h.Fence == l.FenceOf(key) })
		})
		err = l.Unlock(w.context()) // it only collects the answer
	}
	require.NoError(w.t, err)
}

// ended waits for the end of a lease's context, and returns the cause.
func (w *world) ended(l *client.Lease) error {
	w.t.Helper()
	receive(w, "the end of the lease", l.Context().Done())
	return context.Cause(l.Context())
}

func (w *world) live(leases ...*client.Lease) {
	w.t.Helper()
	for _, l := range leases {
		if l.Context().Err() != nil {
			require.FailNow(w.t, "the lease has ended", "%v", context.Cause(l.Context()))
		}
	}
}

// after is f, with a check at the moment of its grant that it succeeds earlier.
func (w *world) after(earlier *client.Lease, f way) way {
	return func(ctx context.Context, c *client.Client, name string, try bool, opts ...client.LockOption) (*client.Lease, error) {
		l, err := f(ctx, c, name, try, opts...)
		if err == nil {
			assert.Error(w.t, earlier.Context().Err(), "two conflicting leases are live")
			assert.Greater(w.t, l.Fence(), earlier.Fence())
		}
		return l, err
	}
}

func (w *world) inspect(name string) client.LockInfo {
	w.t.Helper()
	info, err := w.operator().Inspect(context.Background(), name)
	require.NoError(w.t, err)
	return info
}

// holder requires that name has one holder, and returns it.
func (w *world) holder(name string) client.TicketInfo {
	w.t.Helper()
	holders := w.inspect(name).Holders
	require.Len(w.t, holders, 1)
	return holders[0]
}

func (w *world) has(name string, holders, waiters int) bool {
	info := w.inspect(name)
	return len(info.Holders) == holders && len(info.Waiters) == waiters
}

// tickets requires that the server has so many tickets for name now.
func (w *world) tickets(name string, holders, waiters int) {
	w.t.Helper()
	info := w.inspect(name)
	require.Len(w.t, info.Holders, holders, "holders of %q", name)
	require.Len(w.t, info.Waiters, waiters, "waiters for %q", name)
}

// awaitTickets waits until the server has so many tickets for name.
func (w *world) awaitTickets(name string, holders, waiters int) {
	w.t.Helper()
	w.eventually(fmt.Sprintf("%q has %d holders and %d waiters", name, holders, waiters),
		func() bool { return w.has(name, holders, waiters) }, func() any { return w.inspect(name) })
}

// free requires that nobody holds or awaits the primitive's names now.
func (w *world) free() {
	w.t.Helper()
	if w.tickets(key, 0, 0); w.primitive == several {
		w.tickets(key+"+", 0, 0)
	}
}

func (w *world) awaitFree() {
	w.t.Helper()
	if w.awaitTickets(key, 0, 0); w.primitive == several {
		w.awaitTickets(key+"+", 0, 0)
	}
}

// call is an acquire on a goroutine of its own.
type call struct {
	w      *world
	cancel context.CancelFunc
	done   chan struct{}
	// These are set once it is done.
	got *client.Lease
	err error
	at  time.Time
}

func (c *call) returned() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// lease waits for the call to succeed.
func (c *call) lease() *client.Lease {
	c.w.t.Helper()
	require.NoError(c.w.t, c.result())
	return c.got
}

// result waits for the call to return.
func (c *call) result() error {
	c.w.t.Helper()
	receive(c.w, "an acquire to return", c.done)
	return c.err
}

// stillWaiting requires that none of calls returns for a moment.
func (w *world) stillWaiting(calls ...*call) {
	w.t.Helper()
	time.Sleep(moment)
	for i, c := range calls {
		if c.returned() {
			require.FailNow(w.t, "a call that should wait has returned", "call %d: %v", i, c.err)
		}
	}
}
