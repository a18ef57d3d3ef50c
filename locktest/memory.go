package locktest

import (
	"testing"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/memstore"
)

// Memory keeps locks in memory, for any number of clients. It opens no socket, so
// it works inside a [testing/synctest] bubble, where an hour's TTL passes at once.
// It is safe for concurrent use.
type Memory struct {
	t     testing.TB
	store *memstore.Store
}

// NewMemory returns an empty store. In a bubble, call it with the bubble's t.
func NewMemory(t testing.TB) *Memory {
	return &Memory{t: t, store: memstore.New(memstore.Options{})}
}

// Client returns a new client, which stands for one process. It is closed when the
// test ends. An invalid option fails the test.
func (m *Memory) Client(opts ...client.Option) *client.Client {
	m.t.Helper()
	c, err := client.NewWithStore(m.store, opts...)
	if err != nil {
		m.t.Fatal(err)
	}
	m.t.Cleanup(func() { _ = c.Close() })
	return c
}

// Lose takes the lock on name from all who hold it. When it returns, their contexts
// have ended with [client.ErrLost], and the lock is free or has gone to the next
// waiter. It does nothing to a free lock.
func (m *Memory) Lose(name string) { m.store.Lose(name, "lost by locktest") }

// Fail begins an outage in which every request fails with err, and Fail(nil) ends
// it. Clients treat it like a server that is down: new calls fail, waiters wait it
// out, and a lease is lost if the outage outlasts it.
func (m *Memory) Fail(err error) { m.store.Fail(err) }
