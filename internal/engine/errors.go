package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/store"
)

// The errors that callers get. Package client documents them.
var (
	ErrBusy        = errors.New("busy")
	ErrWaitTimeout = errors.New("wait limit reached")
	ErrQueueFull   = errors.New("too many callers wait")
	ErrDeadlock    = errors.New("deadlock")
	ErrLost        = errors.New("lease lost")
	ErrRenewLimit  = errors.New("renewal or hold limit reached")
	ErrNotHeld     = errors.New("not held")
	ErrReentry     = errors.New("re-entry refused")
	ErrClosed      = errors.New("client closed")
	ErrInvalid     = errors.New("invalid argument")
)

var (
	// errUnlocked is the cause of a context that Unlock ended.
	errUnlocked = fmt.Errorf("baton: %w: %w by Unlock", ErrNotHeld, context.Canceled)
	errVanished = fmt.Errorf("%w: the server no longer has it", ErrLost)
	errExpired  = fmt.Errorf("%w: not renewed in time", ErrLost)
	errShed     = errors.New("gave up the wait early")

	sentinels = []error{
		ErrBusy, ErrWaitTimeout, ErrQueueFull, ErrDeadlock, ErrLost, ErrRenewLimit, ErrNotHeld,
		ErrReentry, ErrClosed, ErrInvalid, store.ErrNotReplicated, errShed,
	}
)

// Error wraps one of Baton's errors with the lock that it concerns.
type Error struct {
	Name string
	// Label is the text of client.WithLabel.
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

// Named wraps err in an [Error] if it is one of Baton's, and not yet wrapped.
func Named(name, label string, err error) error {
	if err == nil {
		return nil
	}
	if _, wrapped := errors.AsType[*Error](err); wrapped {
		return err
	}
	for _, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			return &Error{Name: name, Label: label, Err: err}
		}
	}
	return err
}

// Invalid returns an [ErrInvalid] that names its cause.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// failureOutcome sorts the error of an acquire made with ctx.
func failureOutcome(ctx context.Context, err error) hooks.Outcome {
	ended := ctx.Err() != nil && errors.Is(err, ctx.Err())
	switch {
	case errors.Is(err, ErrBusy):
		return hooks.Busy
	case errors.Is(err, errShed):
		return hooks.Shed
	case errors.Is(err, ErrWaitTimeout), ended && errors.Is(err, context.DeadlineExceeded):
		return hooks.TimedOut
	case ended:
		return hooks.Canceled
	case errors.Is(err, ErrQueueFull):
		return hooks.QueueFull
	case errors.Is(err, ErrDeadlock):
		return hooks.Deadlock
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
