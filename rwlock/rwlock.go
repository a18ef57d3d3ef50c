// Package rwlock is a distributed read-write lock whose holds are leases: fair,
// fenced, renewed, and each with an expiry of its own.
//
// Readers and writers share one queue, so neither side starves: the readers at
// its head enter together, and a reader that comes after a waiting writer waits
// behind it. The write lock is the lock that [client.Client.Lock] takes on that name.
//
// A lease changes sides with its own Downgrade and Upgrade methods.
package rwlock

import (
	"context"

	"github.com/batonlock/baton/client"
)

// RWLock is a name. It holds no state, and is safe for concurrent use.
type RWLock struct {
	client *client.Client
	name   string
}

// New returns the read-write lock called name.
func New(c *client.Client, name string) *RWLock { return &RWLock{client: c, name: name} }

// RLock waits its turn for a lease shared with other readers, as
// [client.Client.Lock] does for an exclusive one.
func (rw *RWLock) RLock(ctx context.Context, opts ...client.LockOption) (*client.Lease, error) {
	return rw.acquire(ctx, client.Read, false, opts)
}

// TryRLock is RLock that fails with [client.ErrBusy] if a writer holds or anyone waits.
func (rw *RWLock) TryRLock(ctx context.Context, opts ...client.LockOption) (*client.Lease, error) {
	return rw.acquire(ctx, client.Read, true, opts)
}

// Lock waits its turn for the exclusive lease. If ctx comes from a read lease on
// this lock it fails with [client.ErrReentry]: use that lease's Upgrade instead.
func (rw *RWLock) Lock(ctx context.Context, opts ...client.LockOption) (*client.Lease, error) {
	return rw.acquire(ctx, client.Write, false, opts)
}

// TryLock is Lock that fails with [client.ErrBusy] if anyone holds or waits.
func (rw *RWLock) TryLock(ctx context.Context, opts ...client.LockOption) (*client.Lease, error) {
	return rw.acquire(ctx, client.Write, true, opts)
}

func (rw *RWLock) acquire(ctx context.Context, mode client.Mode, noWait bool, opts []client.LockOption) (*client.Lease, error) {
	return rw.client.Acquire(ctx, []client.Claim{{Name: rw.name, Mode: mode, NoWait: noWait}}, opts...)
}
