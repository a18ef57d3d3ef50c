package client

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/batonlock/baton/internal/queue"
	"github.com/batonlock/baton/store"
)

// LockInfo is a lock as the server saw it at one moment.
type LockInfo struct {
	Name    string
	Holders []TicketInfo
	// Waiters are in the order in which they will be served.
	Waiters []TicketInfo
}

// TicketInfo is one place in a lock's queue. Goroutines of one client that asked
// within the fair window share one, and the first of them describes it.
type TicketInfo struct {
	// Mode is never Write, which shows as Exclusive.
	Mode Mode
	// Permits and Size are set for the mode Permits.
	Permits, Size int

	Host           string
	PID            int
	Content, Label string
	// TraceID is empty if the caller had no trace.
	TraceID string

	// Fence is that of the first goroutine to hold by this ticket; 0 for a waiter.
	Fence int64
	// Age is how long it has held, or waited.
	Age time.Duration
	// TimeLeft is how long it stays if it is not renewed.
	TimeLeft time.Duration
	// Kept says that it was unlocked, and stays for WithMinHold or Claim.Keep.
	Kept bool
}

var modeOf = map[store.Mode]Mode{store.Exclusive: Exclusive, store.Shared: Read, store.Permits: Permits, store.Vacant: Vacant}

func lockInfo(op *store.Op) LockInfo {
	info := LockInfo{Name: op.Name}
	for _, t := range op.Tickets {
		ticket := TicketInfo{
			Mode: modeOf[t.Mode], Host: t.Host, PID: t.PID, Content: t.Content, Label: t.Label, TraceID: t.Trace[:min(len(t.Trace), 32)],
			Fence: t.Number << queue.TurnBits, Age: t.Age, TimeLeft: t.Left, Kept: t.Kept,
		}
		if t.Mode == store.Permits {
			ticket.Permits, ticket.Size = t.Weight, t.Size
		}
		if t.Number > 0 {
			info.Holders = append(info.Holders, ticket)
		} else {
			info.Waiters = append(info.Waiters, ticket)
		}
	}
	return info
}

// do runs ops that need no ticket of this client's, and returns the first error.
func (c *Client) do(ctx context.Context, ops ...*store.Op) error {
	return interruptibly(ctx, func() error {
		c.engine.Session().Do(ctx, ops)
		for _, op := range ops {
			if op.Err != nil {
				return op.Err
			}
		}
		return nil
	})
}

// Inspect says who holds and who awaits name. A free lock has neither.
func (c *Client) Inspect(ctx context.Context, name string) (LockInfo, error) {
	if err := checkName(name); err != nil {
		return LockInfo{}, named(name, "", err)
	}
	op := &store.Op{Kind: store.Inspect, Name: name}
	if err := c.do(ctx, op); err != nil {
		return LockInfo{}, err
	}
	return lockInfo(op), nil
}

// List yields each lock in use whose name match accepts (all, if match is nil),
// once and in no order. It scans in small steps, so it is no snapshot: only a
// lock that is in use throughout is sure to be seen. An error ends it.
func (c *Client) List(ctx context.Context, match func(name string) bool) iter.Seq2[LockInfo, error] {
	return func(yield func(LockInfo, error) bool) {
		// The scan has a goroutine of its own, since a driver may ignore ctx.
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		pages := make(chan []string)
		var scanErr error
		go func() {
			defer close(pages)
			scanErr = c.engine.Session().Scan(ctx, func(names []string) bool {
				select {
				case pages <- names:
					return true
				case <-ctx.Done():
					return false
				}
			})
		}()
		seen := map[string]bool{}
		for more := true; more; {
			var names []string
			var err error
			select {
			case names, more = <-pages:
				if !more {
					err = scanErr
				}
			case <-ctx.Done():
			}
			var ops []*store.Op
			for _, name := range names {
				if (match == nil || match(name)) && !seen[name] {
					seen[name], ops = true, append(ops, &store.Op{Kind: store.Inspect, Name: name})
				}
			}
			if err = cmp.Or(err, c.do(ctx, ops...)); err != nil {
				yield(LockInfo{}, err)
				return
			}
			for _, op := range ops {
				if len(op.Tickets) > 0 && !yield(lockInfo(op), nil) {
					return
				}
			}
		}
	}
}

// ForceRelease takes name from whoever holds it, and lets the next waiter in at
// once. The holders' contexts end with ErrLost and the reason (without pub/sub, at
// their next renewal and with no reason), but only their fences stop work that is
// already under way. Goroutines that were waiting for a turn on a holder's ticket
// queue again, at the back. It fails with ErrNotHeld if nobody holds the lock.
func (c *Client) ForceRelease(ctx context.Context, name, reason string) error {
	// Naming the holders keeps a resent request from hitting their successors. On
	// a hot key they may be gone by then, which has the same effect.
	info, err := c.Inspect(ctx, name)
	if err != nil {
		return err
	}
	if len(info.Holders) == 0 {
		return named(name, "", ErrNotHeld)
	}
	fences := make([]int64, len(info.Holders))
	for i, holder := range info.Holders {
		fences[i] = holder.Fence
	}
	_, err = c.evict(ctx, name, reason, fences)
	return err
}

// ForceReleaseIf is ForceRelease for the one ticket that fence belongs to, as
// Inspect or Lease.Fence gave it. It fails with ErrNotHeld if that no longer holds.
func (c *Client) ForceReleaseIf(ctx context.Context, name string, fence int64, reason string) error {
	found, err := c.evict(ctx, name, reason, []int64{fence})
	if err == nil && !found {
		return named(name, "", fmt.Errorf("%w with fence %d", ErrNotHeld, fence))
	}
	return err
}

func (c *Client) evict(ctx context.Context, name, reason string, fences []int64) (found bool, err error) {
	err = cmp.Or(checkName(name), checkLength("reason", reason, maxLabel))
	ops := make([]*store.Op, len(fences))
	for i, fence := range fences {
		if ops[i] = (&store.Op{Kind: store.Evict, Name: name, Known: fence >> queue.TurnBits, Reason: reason}); ops[i].Known <= 0 {
			err = invalid("%d is not a fence", fence)
		}
	}
	if err == nil {
		err = c.do(ctx, ops...)
	}
	if err != nil {
		return false, named(name, "", err)
	}
	return slices.ContainsFunc(ops, func(op *store.Op) bool { return op.Status == store.Done || op.Resent }), nil
}
