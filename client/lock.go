package client

import (
	"context"

	"github.com/batonlock/baton/internal/engine"
)

// Do runs fn under the lock on name: it is [Client.Lock] and then [Lease.Do]. It never
// runs fn without the lock, and returns nil if fn succeeded under a live lease.
//
// If ctx has a deadline, Do gives up a wait once less time is left than such work on
// this name has lately needed, with an error that matches [context.DeadlineExceeded].
// So under overload the lock goes to callers that can still finish.
func (c *Client) Do(ctx context.Context, name string, fn func(context.Context) error, opts ...LockOption) error {
	if fn == nil {
		return engine.Named(name, "", engine.Invalid("the function is nil"))
	}
	l, err := engine.Acquire(ctx, c.engine(), []engine.Claim{{Name: name}}, opts, engine.ForWork)
	if err != nil {
		return err
	}
	return l.Do(ctx, fn)
}

// Guard turns fn into a function that runs it with [Client.Do], under the lock that name
// picks for its argument, and returns its value. The value comes with the error
// when fn ran, so that one made under a lost lease can be cleaned up.
func Guard[A, R any](c *Client, name func(A) string, fn func(context.Context, A) (R, error), opts ...LockOption) func(context.Context, A) (R, error) {
	return func(ctx context.Context, arg A) (result R, err error) {
		err = c.Do(ctx, name(arg), func(ctx context.Context) (err error) {
			result, err = fn(ctx, arg)
			return err
		}, opts...)
		return result, err
	}
}

// Lock waits for the exclusive lock on name, until ctx ends or the limit of [WithMaxWait]
// passes. After an error it holds nothing and has left the queue.
//
// A server's error ends the call only until it has a place in the queue; from
// then on it waits an outage out. If ctx comes from a live lease, the new lease is lost
// whenever that one is. If that lease is on name, the call re-enters or fails with
// [ErrReentry].
func (c *Client) Lock(ctx context.Context, name string, opts ...LockOption) (*Lease, error) {
	return leaseOf(engine.Acquire(ctx, c.engine(), []engine.Claim{{Name: name}}, opts, engine.ForLease))
}

// TryLock is [Client.Lock] that fails with [ErrBusy] if anyone holds or awaits the lock.
func (c *Client) TryLock(ctx context.Context, name string, opts ...LockOption) (*Lease, error) {
	return leaseOf(engine.Acquire(ctx, c.engine(), []engine.Claim{{Name: name, NoWait: true}}, opts, engine.ForLease))
}

// LockAll is [Client.Lock] for several names, all or none, under one lease that is lost
// if any of them is. Repeats count once. Calls cannot deadlock each other, whatever the
// order of their names, nor with callers that nest locks in the byte order of the names.
func (c *Client) LockAll(ctx context.Context, names []string, opts ...LockOption) (*Lease, error) {
	return leaseOf(engine.Acquire(ctx, c.engine(), claimsOf(names, false), opts, engine.ForLease))
}

// TryLockAll is [Client.LockAll] that fails with [ErrBusy] instead of waiting.
func (c *Client) TryLockAll(ctx context.Context, names []string, opts ...LockOption) (*Lease, error) {
	return leaseOf(engine.Acquire(ctx, c.engine(), claimsOf(names, true), opts, engine.ForLease))
}

// claimsOf goes one past the limit on names, for the engine to refuse.
func claimsOf(names []string, noWait bool) []engine.Claim {
	claims := make([]engine.Claim, min(len(names), engine.MaxNames+1))
	for i := range claims {
		claims[i] = engine.Claim{Name: names[i], NoWait: noWait}
	}
	return claims
}

// Mode says whom a [Claim] shares its name with.
type Mode uint8

const (
	// Exclusive shares with nobody.
	Exclusive = Mode(engine.Exclusive)
	// Write is [Exclusive] under another name in events.
	Write = Mode(engine.Write)
	// Read shares with other readers.
	Read = Mode(engine.Read)
	// Permits takes some permits of a semaphore.
	Permits = Mode(engine.Permits)
	// Vacant keeps a name unheld, as a transaction's condition does, and shares with
	// other Vacant claims. It never waits, and is made after the claims that do.
	Vacant = Mode(engine.Vacant)
)

// String is the mode's name in events and inspection.
func (m Mode) String() string { return engine.Mode(m).String() }

// Claim is one name of a [Client.Acquire], and how to take it.
type Claim struct {
	// Name is any 1 to 1,024 bytes.
	Name string
	Mode Mode
	// NoWait fails the call with [ErrBusy] instead of waiting for this name.
	NoWait bool
	// Permits of a semaphore of Size are taken in the mode [Permits].
	Permits, Size int
	// Content, if set, replaces [WithContent] for this name.
	Content string
}

// Acquire is [Client.LockAll] with each name claimed in a way of its own.
func (c *Client) Acquire(ctx context.Context, claims []Claim, opts ...LockOption) (*Lease, error) {
	var one [1]engine.Claim
	converted := one[:0]
	for _, claim := range claims[:min(len(claims), engine.MaxNames+1)] {
		converted = append(converted, engine.Claim{
			Name:    claim.Name,
			Mode:    engine.Mode(claim.Mode),
			NoWait:  claim.NoWait,
			Permits: claim.Permits,
			Size:    claim.Size,
			Content: claim.Content,
		})
	}
	return leaseOf(engine.Acquire(ctx, c.engine(), converted, opts, engine.ForLease))
}
