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
	batches int
	ops     []store.Kind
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
	if n.w.primitive == several { // such a call's place is right only to within a round trip
		time.Sleep(moment - time.Since(n.w.lastQueued))
		defer func() { n.w.lastQueued = time.Now() }()
	}
	want := len(n.saw(hooks.Wait)) + count
	calls := make([]*call, count)
	for i := range calls {
		calls[i] = n.start(f, opts...)
	}
	n.await(want, hooks.Wait)
	return calls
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
	return n.batches
}

// sent counts the operations of the given kinds that it has given the store.
func (n *node) sent(kinds ...store.Kind) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return count(n.ops, func(kind store.Kind) bool { return slices.Contains(kinds, kind) })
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
	s.n.mu.Lock()
	s.n.batches++
	for _, op := range ops {
		s.n.ops = append(s.n.ops, op.Kind)
	}
	s.n.mu.Unlock()
	s.Session.Do(ctx, ops)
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
