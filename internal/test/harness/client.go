package harness

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/store"
)

// OnEvery returns an option that has f called for events of every kind.
func OnEvery(f func(context.Context, hooks.Event)) client.Option {
	var all hooks.Hooks
	for _, hook := range reflect.ValueOf(&all).Elem().Fields() {
		hook.Set(reflect.ValueOf(f))
	}
	return client.WithHooks(all)
}

// Recorder keeps the events of the clients that have its [Recorder.Option]. The
// zero value is ready, and it is safe for concurrent use.
type Recorder struct {
	mu     sync.Mutex
	events []hooks.Event
}

// Option makes a client report to r.
func (r *Recorder) Option() client.Option { return OnEvery(r.Record) }

// Record is the hook that adds an event.
func (r *Recorder) Record(_ context.Context, e hooks.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, e)
}

// Events returns the events so far of the given kinds, or of all, in order.
func (r *Recorder) Events(kinds ...hooks.Kind) (events []hooks.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.events {
		if len(kinds) == 0 || slices.Contains(kinds, e.Kind) {
			events = append(events, e)
		}
	}
	return events
}

// Await waits until there have been n events of a kind, and returns all there are.
func (r *Recorder) Await(t testing.TB, n int, kind hooks.Kind) []hooks.Event {
	t.Helper()
	enough := func() bool { return len(r.Events(kind)) >= n }
	Eventually(t, "events of the kind "+string(kind)+" come", enough, func() any { return r.Events() })
	return r.Events(kind)
}

// Expect runs causes, and waits for n events of a kind beyond those from before.
func (r *Recorder) Expect(t testing.TB, n int, kind hooks.Kind, causes ...func()) {
	t.Helper()
	n += len(r.Events(kind))
	for _, cause := range causes {
		cause()
	}
	r.Await(t, n, kind)
}

// Client is a lock client, and the events that it has had.
type Client struct {
	*client.Client
	Recorder
}

// NewClient returns a recording client of st, which is closed with the test.
func NewClient(t testing.TB, st store.Store, opts ...client.Option) *Client {
	t.Helper()
	c := &Client{}
	c.Client = Open(t, st, append(slices.Clip(opts), c.Option())...)
	return c
}

// Open returns a plain client of st, which is closed with the test.
func Open(t testing.TB, st store.Store, opts ...client.Option) *client.Client {
	t.Helper()
	c, err := client.NewWithStore(st, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}
