package client

import (
	"context"
	"errors"
	"time"

	"github.com/batonlock/baton/internal/engine"
)

// Lease is a held lock. It is renewed in the background until [Lease.Unlock], a limit,
// or its loss. It belongs to no goroutine and is safe for concurrent use.
type Lease engine.Lease

func (l *Lease) engine() *engine.Lease { return (*engine.Lease)(l) }

func leaseOf(l *engine.Lease, err error) (*Lease, error) { return (*Lease)(l), err }

// FromContext returns the innermost lease that ctx comes from, such as that of
// [Client.Do] or of a transaction. It may have ended.
func FromContext(ctx context.Context) (*Lease, bool) {
	l := engine.FromContext(ctx)
	return (*Lease)(l), l != nil
}

// Do runs fn under the lease, and unlocks when fn returns or panics. The context of fn
// ends with ctx or with the lease, whichever is first, but the lock is kept until fn
// returns. If the lease has ended already, fn does not run and the error is [ErrNotHeld].
//
// Do returns the error of fn, joined with the lease's loss if there was one. So nil means
// that fn succeeded under a live lease. A release that fails after that is no error,
// since the work is done: it is retried, and the hooks are told.
func (l *Lease) Do(ctx context.Context, fn func(context.Context) error) error {
	if fn == nil {
		return errors.Join(engine.Invalid("the function is nil"), l.Unlock(ctx))
	}
	return l.engine().Do(ctx, fn)
}

// Unlock ends the lease's context and releases the lock, even if ctx has ended.
//
// It fails with [ErrNotHeld] if the lease was unlocked already, or was lost; the
// error then wraps the cause, and work done under the lease may not have been
// exclusive. After a server's error the lease has ended all the same, and the
// release is retried in the background until the lock would expire or the client
// is closed. Calling Unlock again then waits for another attempt.
func (l *Lease) Unlock(ctx context.Context) error { return l.engine().Unlock(ctx) }

// Context ends when the lease does, and before anyone else can be granted the
// lock; [context.Cause] says why. It has the values of the context that the lease was
// taken with, but not its deadline or cancellation. [Lease.Do] gives one that has both.
func (l *Lease) Context() context.Context { return l.engine().Context() }

// Fence is higher than that of every earlier lease that conflicts with this one, on any
// of its names, and lower than that of every later one. A resource that refuses writes
// with a lower fence than it has seen is safe even from a holder that was paused. It
// exceeds 2^53, so write it as a string in JSON.
func (l *Lease) Fence() int64 { return l.engine().Fence() }

// FenceOf is the fence of one of the lease's names, as [Client.Inspect] shows it, and 0
// for any other name. [Lease.Fence] is the highest of them.
func (l *Lease) FenceOf(name string) int64 { return l.engine().FenceOf(name) }

// Expiry is when the context will end if the lease is not renewed again. Work
// that takes time to stop can start stopping ahead of it.
func (l *Lease) Expiry() time.Time { return l.engine().Expiry() }

// Renew makes the lease last a full TTL from now. It is needed only with
// [WithMaxRenewals], against which it does not count. It fails with [ErrNotHeld]
// once the lease has ended, and with [ErrRenewLimit] if the lease already lasts as
// long as [WithMaxHold] allows. After any other error the lease stands as it was.
func (l *Lease) Renew(ctx context.Context) error { return l.engine().Renew(ctx) }

// Downgrade turns an exclusive lease on one name into a read lease, with no
// moment between at which a writer could enter. Readers at the head of the queue
// then join it. After a server's error it is a read lease all the same, though
// other readers may have to wait for its Unlock.
func (l *Lease) Downgrade(ctx context.Context) error { return l.engine().Downgrade(ctx) }

// Upgrade turns a read lease on one name into a write lease, with a fence above
// every other reader's, if it is the only holder. It never waits for other
// readers, since two that did would deadlock: it fails with [ErrBusy]. After any
// error it is still a read lease.
func (l *Lease) Upgrade(ctx context.Context) error { return l.engine().Upgrade(ctx) }

// Detach ends a lease taken [WithOwner] without releasing its lock, which stays
// for the rest of its TTL for another holder of the token to take over.
func (l *Lease) Detach() error { return l.engine().Detach() }
