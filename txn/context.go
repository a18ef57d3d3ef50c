package txn

import (
	"context"
	"errors"
)

// workContext is the context of Prepare and Commit: the lease's, which also ends
// with the caller's. Being the lease's child, it never outlives the lock.
type workContext struct {
	context.Context
	lease context.Context
}

func newWorkContext(lease, caller context.Context) (ctx context.Context, release func()) {
	if caller.Done() == nil {
		return lease, func() {}
	}
	ctx, expire := lease, context.CancelFunc(func() {})
	deadline, timed := caller.Deadline()
	if timed {
		ctx, expire = context.WithDeadline(ctx, deadline)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(caller, func() {
		// A deadline is left to the timer above, so that Err says DeadlineExceeded.
		if !timed || !errors.Is(caller.Err(), context.DeadlineExceeded) {
			cancel(context.Cause(caller))
		}
	})
	return &workContext{Context: ctx, lease: lease}, func() {
		stop()
		cancel(nil)
		expire()
	}
}

// Err asks the lease first, since that looks at the clock and ends a lease whose
// timer is late.
func (c *workContext) Err() error {
	_ = c.lease.Err()
	return c.Context.Err()
}
