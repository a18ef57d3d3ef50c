package client

import (
	"github.com/batonlock/baton/internal/engine"
	"github.com/batonlock/baton/store"
)

var (
	// ErrBusy means that a call that does not wait would have had to.
	ErrBusy = engine.ErrBusy
	// ErrWaitTimeout means that the limit of [WithMaxWait] passed.
	ErrWaitTimeout = engine.ErrWaitTimeout
	// ErrQueueFull means that as many callers as [WithMaxWaiters] allows wait already.
	ErrQueueFull = engine.ErrQueueFull
	// ErrDeadlock means that the call waited in a cycle of callers that each hold a lock
	// that the next one wants. The error's text has the cycle. The others go on once this
	// caller has unlocked what it holds.
	ErrDeadlock = engine.ErrDeadlock
	// ErrLost ends a lease that could not be renewed in time, that the server no
	// longer has, that someone else released, or that was taken under a lost lease.
	ErrLost = engine.ErrLost
	// ErrRenewLimit ends a lease that ran out at [WithMaxRenewals] or [WithMaxHold].
	ErrRenewLimit = engine.ErrRenewLimit
	// ErrNotHeld means that the lease has ended. If it was lost, the error wraps
	// the cause too.
	ErrNotHeld = engine.ErrNotHeld
	// ErrReentry means that the caller holds the lock already and may not enter again.
	// See [WithReentry].
	ErrReentry = engine.ErrReentry
	// ErrClosed means that [Client.Close] or [Client.Shutdown] was called.
	ErrClosed = engine.ErrClosed
	// ErrInvalid means a bad name, option or client. Nothing was changed.
	ErrInvalid = engine.ErrInvalid
	// ErrNotReplicated means that fewer replicas than [WithReplicas] asks confirmed the lock.
	ErrNotReplicated = store.ErrNotReplicated
)

// Error wraps one of this package's errors with the lock that it concerns. Its fields
// are Name, the lock's; Label, the text of [WithLabel]; and Err, the error that it wraps.
type Error = engine.Error
