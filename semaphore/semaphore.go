// Package semaphore is a distributed, weighted semaphore whose permits are
// leases: fair, fenced, renewed, and returned by themselves when a holder dies.
//
// Requests are served in order, so a large one is not starved by small ones,
// and small ones wait behind it even when they would fit.
package semaphore

import (
	"context"

	"github.com/batonlock/baton/client"
)

// Semaphore is a name and a size. It holds no state, and is safe for concurrent use.
type Semaphore struct {
	client *client.Client
	name   string
	size   int
}

// New returns the semaphore of size permits called name. Its users may give
// different sizes, as during a rolling deploy: a request is granted when it fits the
// smallest size among itself and the holders.
func New(c *client.Client, name string, size int) *Semaphore {
	return &Semaphore{client: c, name: name, size: size}
}

// Acquire waits its turn for n permits, as [client.Client.Lock] does for a lock;
// the lease's Unlock returns them. A call with the context of other permits takes more.
// It fails at once with [client.ErrInvalid] if n is not from 1 to the size.
func (s *Semaphore) Acquire(ctx context.Context, n int, opts ...client.LockOption) (*client.Lease, error) {
	return s.acquire(ctx, n, false, opts)
}

// TryAcquire is Acquire that fails with [client.ErrBusy] if too few permits are
// free or anyone is waiting.
func (s *Semaphore) TryAcquire(ctx context.Context, n int, opts ...client.LockOption) (*client.Lease, error) {
	return s.acquire(ctx, n, true, opts)
}

func (s *Semaphore) acquire(ctx context.Context, n int, noWait bool, opts []client.LockOption) (*client.Lease, error) {
	return s.client.Acquire(ctx, []client.Claim{{Name: s.name, Mode: client.Permits, Permits: n, Size: s.size, NoWait: noWait}}, opts...)
}
