package client

import (
	"context"
	"iter"
	"time"

	"github.com/batonlock/baton/internal/engine"
	"github.com/batonlock/baton/store"
)

// LockInfo is a lock as the server saw it at one moment. What it says of callers is
// right to within about a second.
type LockInfo struct {
	Name    string
	Holders []TicketInfo
	// Waiters are the places in the queue, in the order in which they will be served.
	// Several callers may share one.
	Waiters []TicketInfo
	// Waiting is the number of callers that wait.
	Waiting int
	// PermitsInUse is how many permits the holders have, and Size the smallest size that
	// any of them gave, which is the one in force. Both are 0 but for a semaphore.
	PermitsInUse, Size int
}

// TicketInfo is one place in a lock's queue. Goroutines of one client that asked within
// the fair window share one, and take turns on it. It describes the caller whose turn it
// is, or the first that waits.
type TicketInfo struct {
	// Mode is never [Write], which shows as [Exclusive].
	Mode Mode
	// Permits and Size are set for the mode [Permits].
	Permits, Size int

	Host           string
	PID            int
	Content, Label string
	// TraceID is empty if the caller had no trace.
	TraceID string
	// Place is the file and line of the call, once it has held or waited for about a second.
	Place string
	// WaitsFor is another lock for which this holder has waited for over a second.
	WaitsFor string

	// Fence is what [Client.ForceReleaseIf] takes; 0 for a waiter.
	Fence int64
	// Age is how long it has held, or waited.
	Age time.Duration
	// TimeLeft is how long it stays if nothing more is heard from its client.
	TimeLeft time.Duration
	// Kept says that it was unlocked, and stays for [WithMinHold] or a transaction's Keep.
	Kept bool
	// Idle says that nobody is using it: its client keeps it [WithLinger].
	Idle bool
}

var modeOf = map[store.Mode]Mode{store.Exclusive: Exclusive, store.Shared: Read, store.Permits: Permits, store.Vacant: Vacant}

func lockInfo(lock engine.Lock) LockInfo {
	info := LockInfo{Name: lock.Name, Waiting: lock.Waiting}
	counted := map[int64]bool{} // an owner's holders share their permits
	for _, holder := range lock.Holders {
		info.Holders = append(info.Holders, ticketInfo(holder))
		if holder.Mode != store.Permits || counted[holder.Number] {
			continue
		}
		counted[holder.Number] = true
		if !holder.Idle {
			info.PermitsInUse += holder.Weight
		}
		if info.Size == 0 || holder.Size < info.Size {
			info.Size = holder.Size
		}
	}
	for _, waiter := range lock.Waiters {
		info.Waiters = append(info.Waiters, ticketInfo(waiter))
	}
	return info
}

func ticketInfo(t engine.Entry) TicketInfo {
	const traceIDLength = 32
	info := TicketInfo{
		Mode:     modeOf[t.Mode],
		Host:     t.Host,
		PID:      t.PID,
		Content:  t.Content,
		Label:    t.Label,
		TraceID:  t.Trace[:min(len(t.Trace), traceIDLength)],
		Place:    t.Place,
		WaitsFor: t.WaitsFor,
		Fence:    t.Fence,
		Age:      t.Age,
		TimeLeft: t.Left,
		Kept:     t.Kept,
		Idle:     t.Idle,
	}
	if t.Mode == store.Permits {
		info.Permits, info.Size = t.Weight, t.Size
	}
	return info
}

// Inspect says who holds and who awaits name. A free lock has neither.
func (c *Client) Inspect(ctx context.Context, name string) (LockInfo, error) {
	lock, err := c.engine().Inspect(ctx, name)
	return lockInfo(lock), err
}

// List yields each lock in use whose name match accepts (all, if match is nil),
// once and in no order. It scans in small steps, so it is no snapshot: only a
// lock that is in use throughout is sure to be seen. An error ends it.
func (c *Client) List(ctx context.Context, match func(name string) bool) iter.Seq2[LockInfo, error] {
	return func(yield func(LockInfo, error) bool) {
		for lock, err := range c.engine().List(ctx, match) {
			if !yield(lockInfo(lock), err) {
				return
			}
		}
	}
}

// ForceRelease takes name from whoever holds it. The holders' contexts end with [ErrLost]
// and the reason (without pub/sub, at their next renewal and with no reason), but only
// their fences stop work that is already under way. The next waiter enters a quarter of
// a second later, when the call returns. It fails with [ErrNotHeld] if nobody holds the lock.
func (c *Client) ForceRelease(ctx context.Context, name, reason string) error {
	return c.engine().ForceRelease(ctx, name, reason)
}

// ForceReleaseIf is [Client.ForceRelease] if the caller with this fence, as
// [Client.Inspect] or [Lease.Fence] gave it, still holds. Otherwise it fails with
// [ErrNotHeld]. Readers that share a place in the queue with that caller lose the lock
// too. For a hold that has only just begun, the call can take a second or two.
func (c *Client) ForceReleaseIf(ctx context.Context, name string, fence int64, reason string) error {
	return c.engine().ForceReleaseIf(ctx, name, fence, reason)
}
