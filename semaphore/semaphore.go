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

// New returns the semaphore of size permits called name. All its users must agree
// on the size, which can change only while nobody holds or awaits a permit.
func New(c *client.Client, name string, size int) *Semaphore {
	return &Semaphore{client: c, name: name, size: size}
}

// Acquire waits its turn for n permits, as client.Client.Lock does for a lock;
// the lease's Unlock returns them. It fails at once with client.ErrInvalid if n
// is not from 1 to the size, or the size is not the one in use.
func (s *Semaphore) Acquire(ctx context.Context, n int, opts ...client.LockOption) (*client.Lease, error) {
	return s.acquire(ctx, n, false, opts)
}

// TryAcquire is Acquire that fails with client.ErrBusy if too few permits are
// free or anyone is waiting.
func (s *Semaphore) TryAcquire(ctx context.Context, n int, opts ...client.LockOption) (*client.Lease, error) {
	return s.acquire(ctx, n, true, opts)
}

func (s *Semaphore) acquire(ctx context.Context, n int, noWait bool, opts []client.LockOption) (*client.Lease, error) {
	return s.client.Acquire(ctx, []client.Claim{{Name: s.name, Mode: client.Permits, Permits: n, Size: s.size, NoWait: noWait}}, opts...)
}
