package client

import (
	"context"
	"fmt"
)

// Downgrade turns an exclusive lease on one name into a read lease, with no
// moment between at which a writer could enter. Readers at the head of the queue
// then join it. After a server's error it is a read lease all the same, though
// other readers may have to wait for its Unlock.
func (l *Lease) Downgrade(ctx context.Context) error {
	return l.convert(Read, func(h *hold) (int64, error) { return 0, l.client.engine.Downgrade(ctx, &h.rider) })
}

// Upgrade turns a read lease on one name into a write lease, with a fence above
// every other reader's, if it is the only holder. It never waits for other
// readers, since two that did would deadlock: it fails with ErrBusy. After any
// error it is still a read lease.
func (l *Lease) Upgrade(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return l.convert(Write, func(h *hold) (int64, error) { return l.client.engine.Upgrade(ctx, &h.rider) })
}

func (l *Lease) convert(to Mode, change func(*hold) (fence int64, err error)) error {
	if err := l.notHeld(); err != nil {
		return err
	}
	h := l.holds[0]
	l.mu.Lock()
	var err error
	switch from := h.mode; {
	case len(l.holds) > 1:
		err = invalid("a lease on several names cannot change its mode")
	case to == Read && !from.exclusive(), to == Write && from != Read:
		err = invalid("a %v lease cannot become a %v lease", from, to)
	case len(h.leases) > 1:
		err = fmt.Errorf("%w: a re-entered lock cannot change its mode", ErrReentry)
	case h.converting:
		err = fmt.Errorf("%w: its mode is being changed", ErrBusy)
	default:
		h.converting, h.mode = true, Read
	}
	l.mu.Unlock()
	if err != nil {
		return l.named(err)
	}
	fence, err := change(h)
	l.mu.Lock()
	if h.converting = false; err == nil {
		h.mode, h.fence = to, max(h.fence, fence)
	}
	l.mu.Unlock()
	if ended := l.notHeld(); ended != nil {
		return ended
	}
	return l.named(err)
}
