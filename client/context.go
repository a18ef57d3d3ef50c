package client

import "context"

type leaseKey struct{}

// leaseContext is a cancellable context that knows its lease.
type leaseContext struct {
	context.Context
	lease *Lease
}

func (c *leaseContext) Value(key any) any {
	if key == (leaseKey{}) {
		return c.lease
	}
	return c.Context.Value(key)
}

// Err looks at the clock itself, so that a holder who asks just after a pause
// is not misled by a timer that has yet to fire.
func (c *leaseContext) Err() error {
	if err := c.Context.Err(); err != nil {
		return err
	}
	c.lease.check()
	return c.Context.Err()
}

// FromContext returns the innermost lease that ctx comes from, such as that of
// Do or of a transaction. It may have ended.
func FromContext(ctx context.Context) (*Lease, bool) {
	l, ok := ctx.Value(leaseKey{}).(*Lease)
	return l, ok
}
