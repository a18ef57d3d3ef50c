package contract

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/faultproxy"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/store"
)

// node is a client, which stands for a process, and a record of what it did.
type node struct {
	*client.Client
	w *world
	// proxy carries all its traffic, if it is faulty.
	proxy  *faultproxy.Proxy
	conn   connection
	events harness.Recorder

	// gate keeps its requests from the server while it is locked.
	gate    sync.RWMutex
	mu      sync.Mutex
	notices []store.Notice
	batches [][]store.Kind
	// slowest is the longest that a batch has taken.
	slowest time.Duration
}

func (w *world) node(opts ...client.Option) *node {
	return w.open(&node{conn: w.server.connection}, opts)
}

// faulty returns a node with a network of its own. It has been used, so its
// connections are up and the server knows the script.
func (w *world) faulty(opts ...client.Option) *node {
	w.t.Helper()
	n := &node{proxy: faultproxy.New()}
	var err error
	n.conn, err = w.server.connect(n.proxy)
	require.NoError(w.t, err)
	w.open(n, opts)
	n.inspects(key, key+"+")
	return n
}

func (n *node) inspects(names ...string) {
	for _, name := range names {
		_, err := n.Inspect(n.w.context(), name)
		require.NoError(n.w.t, err)
	}
}

func (w *world) open(n *node, opts []client.Option) *node {
	var err error
	n.Client, err = client.NewWithStore(spy{n}, slices.Concat(w.backend.options(w.prefix), opts, []client.Option{n.events.Option()})...)
	require.NoError(w.t, err)
	n.w, w.nodes = w, append(w.nodes, n)
	return n
}

func (n *node) close() {
	_ = n.Close()
	if n.proxy != nil {
		_ = n.conn.Close()
		n.proxy.Close()
	}
}

// lock takes key in the way f, waiting if need be.
func (n *node) lock(f way, opts ...client.LockOption) (*client.Lease, error) {
	return n.w.track(f(n.w.context(), n.Client, key, false, opts...))
}

func (n *node) try(f way, opts ...client.LockOption) (*client.Lease, error) {
	return n.w.track(f(n.w.context(), n.Client, key, true, opts...))
}

// hold is lock that must succeed.
func (n *node) hold(f way, opts ...client.LockOption) *client.Lease {
	n.w.t.Helper()
	l, err := n.lock(f, opts...)
	require.NoError(n.w.t, err)
	return l
}

// take is try that must succeed.
func (n *node) take(f way, opts ...client.LockOption) *client.Lease {
	n.w.t.Helper()
	l, err := n.try(f, opts...)
	require.NoError(n.w.t, err)
	return l
}

// busy is try that must find the lock busy.
func (n *node) busy(f way, opts ...client.LockOption) {
	n.w.t.Helper()
	_, err := n.try(f, opts...)
	require.ErrorIs(n.w.t, err, client.ErrBusy)
}

// refused is lock that must fail with want. It returns the error's text.
func (n *node) refused(want error, f way, opts ...client.LockOption) string {
	n.w.t.Helper()
	_, err := n.lock(f, opts...)
	require.ErrorIs(n.w.t, err, want)
	return err.Error()
}

// start is lock on a goroutine of its own.
func (n *node) start(f way, opts ...client.LockOption) *call {
	ctx, cancel := context.WithCancel(n.w.context())
	c := &call{w: n.w, cancel: cancel, done: make(chan struct{})}
	n.w.calls = append(n.w.calls, c)
	go func() {
		defer close(c.done)
		c.got, c.err = n.w.track(f(ctx, n.Client, key, false, opts...))
		c.at = time.Now()
	}()
	return c
}

// queue is start that returns once the call has its place in the queue.
func (n *node) queue(f way, opts ...client.LockOption) *call {
	n.w.t.Helper()
	return n.queueMany(1, f, opts...)[0]
}

// queueMany is queue for count calls, in no order.
func (n *node) queueMany(count int, f way, opts ...client.LockOption) []*call {
	n.w.t.Helper()
	time.Sleep(time.Until(n.w.nextPlace))
	defer func() { n.w.nextPlace = time.Now().Add(n.rankDoubt()) }()
	want := len(n.saw(hooks.Wait)) + count
	calls := make([]*call, count)
	for i := range calls {
		calls[i] = n.start(f, opts...)
	}
	n.await(want, hooks.Wait)
	return calls
}

// rankDoubt is how much later than a call another must come, to be sure of a place behind
// it. A place that is put back is right to the millisecond, and one that its client ranks
// only to within a round trip.
func (n *node) rankDoubt() time.Duration {
	if n.w.primitive != several && n.w.backend != sqlDB {
		return 2 * time.Millisecond
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return moment + n.slowest
}

// answered waits until none of its requests is under way.
func (n *node) answered() {
	n.w.t.Helper()
	n.w.eventually("the requests are answered", n.gate.TryLock)
	n.gate.Unlock()
}

// briefly runs a call that waits for the server for grace at most. If it took that
// long, briefly waits for the rest.
func (n *node) briefly(call func()) {
	n.w.t.Helper()
	began := time.Now()
	call()
	if time.Since(began) >= grace {
		n.answered()
	}
}

// saw returns the events so far of the given kinds, or of all.
func (n *node) saw(kinds ...hooks.Kind) []hooks.Event { return n.events.Events(kinds...) }

// await waits for count events of a kind, and returns all there are.
func (n *node) await(count int, kind hooks.Kind) []hooks.Event {
	n.w.t.Helper()
	return n.events.Await(n.w.t, count, kind)
}

// story lists the kinds of the events so far about the lease with this fence.
func (n *node) story(fence int64) (kinds []hooks.Kind) {
	for _, e := range n.saw() {
		if e.Fence == fence {
			kinds = append(kinds, e.Kind)
		}
	}
	return kinds
}

// requests counts the batches that it has given the store.
func (n *node) requests() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.batches)
}

// acquires counts those of its batches that ask for a lock.
func (n *node) acquires() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return count(n.batches, func(batch []store.Kind) bool {
		return slices.Contains(batch, store.Acquire) || slices.Contains(batch, store.Try)
	})
}

// sent counts the operations of the given kinds that it has given the store.
func (n *node) sent(kinds ...store.Kind) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return count(slices.Concat(n.batches...), func(kind store.Kind) bool { return slices.Contains(kinds, kind) })
}

// heard counts the notices of the given kinds that it has had.
func (n *node) heard(kinds ...store.NoticeKind) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return count(n.notices, func(notice store.Notice) bool { return slices.Contains(kinds, notice.Kind) })
}

// subscribed waits until it hears of grants, on a back end that pushes them.
func (n *node) subscribed() {
	n.w.t.Helper()
	n.w.eventually("the waiter is subscribed", func() bool { return n.w.backend.polls || n.heard(store.Watching) > 0 })
}

func count[T any](list []T, match func(T) bool) (n int) {
	for _, item := range list {
		if match(item) {
			n++
		}
	}
	return n
}

// spy is a node's store, which tells the node of all that passes.
type spy struct{ n *node }

func (s spy) Open(cfg store.Config) (store.Session, error) {
	cfg.Listener = spyListener{cfg.Listener, s.n}
	session, err := s.n.conn.Open(cfg)
	return spySession{session, s.n}, err
}

type spySession struct {
	store.Session
	n *node
}

func (s spySession) Do(ctx context.Context, ops []*store.Op) {
	s.n.gate.RLock()
	defer s.n.gate.RUnlock()
	var batch []store.Kind
	for _, op := range ops {
		batch = append(batch, op.Kind)
	}
	s.n.mu.Lock()
	s.n.batches = append(s.n.batches, batch)
	s.n.mu.Unlock()

	began := time.Now()
	s.Session.Do(ctx, ops)
	s.n.mu.Lock()
	s.n.slowest = max(s.n.slowest, time.Since(began))
	s.n.mu.Unlock()
}

type spyListener struct {
	store.Listener
	n *node
}

func (l spyListener) Notice(notice store.Notice) {
	l.n.mu.Lock()
	l.n.notices = append(l.n.notices, notice)
	l.n.mu.Unlock()
	l.Listener.Notice(notice)
}
