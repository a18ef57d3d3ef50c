package client

import (
	"context"
	"errors"
	"fmt"

	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/queue"
	"github.com/batonlock/baton/store"
)

var (
	// ErrBusy means that a call that does not wait would have had to.
	ErrBusy = queue.ErrBusy
	// ErrWaitTimeout means that the limit of WithMaxWait passed.
	ErrWaitTimeout = errors.New("wait limit reached")
	// ErrLost ends a lease that could not be renewed in time, that the server no
	// longer has, or that someone else released.
	ErrLost = queue.ErrLost
	// ErrRenewLimit ends a lease that ran out at WithMaxRenewals or WithMaxHold.
	ErrRenewLimit = queue.ErrRenewLimit
	// ErrNotHeld means that the lease has ended. If it was lost, the error wraps
	// the cause too.
	ErrNotHeld = queue.ErrNotHeld
	// ErrReentry means that the caller holds the lock already and may not enter again.
	ErrReentry = queue.ErrReentry
	// ErrClosed means that the client was closed.
	ErrClosed = queue.ErrClosed
	// ErrInvalid means a bad name, option or client. Nothing was changed.
	ErrInvalid = queue.ErrInvalid
	// ErrNotReplicated means that fewer replicas than WithReplicas asks confirmed the lock.
	ErrNotReplicated = store.ErrNotReplicated

	// errUnlocked is the cause of a context that Unlock ended.
	errUnlocked = fmt.Errorf("baton: %w: %w by Unlock", ErrNotHeld, context.Canceled)

	sentinels = []error{ErrBusy, ErrWaitTimeout, ErrLost, ErrRenewLimit, ErrNotHeld, ErrReentry, ErrClosed, ErrInvalid, ErrNotReplicated}
)

// Error wraps one of this package's errors with the lock that it concerns.
type Error struct {
	Name string
	// Label is the text of WithLabel.
	Label string
	Err   error
}

func (e *Error) Error() string {
	if e.Label != "" {
		return fmt.Sprintf("baton: lock %.100q for %q: %v", e.Name, e.Label, e.Err)
	}
	return fmt.Sprintf("baton: lock %.100q: %v", e.Name, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// named wraps err in an Error if it is one of this package's, and not yet wrapped.
func named(name, label string, err error) error {
	if _, wrapped := errors.AsType[*Error](err); err == nil || wrapped {
		return err
	}
	for _, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			return &Error{Name: name, Label: label, Err: err}
		}
	}
	return err
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// failureOutcome sorts the error of an acquire made with ctx.
func failureOutcome(ctx context.Context, err error) hooks.Outcome {
	switch ended := ctx.Err() != nil && errors.Is(err, ctx.Err()); {
	case errors.Is(err, ErrBusy):
		return hooks.Busy
	case errors.Is(err, ErrWaitTimeout), ended && errors.Is(err, context.DeadlineExceeded):
		return hooks.TimedOut
	case ended:
		return hooks.Canceled
	case errors.Is(err, ErrInvalid), errors.Is(err, ErrReentry):
		return hooks.Refused
	case errors.Is(err, ErrClosed):
		return hooks.Closed
	default:
		return hooks.Errored
	}
}

func lossOutcome(cause error) hooks.Outcome {
	switch {
	case errors.Is(cause, ErrRenewLimit):
		return hooks.AtLimit
	case errors.Is(cause, ErrClosed):
		return hooks.Closed
	default:
		return hooks.Expired
	}
}
