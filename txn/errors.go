package txn

import (
	"errors"
	"fmt"
	"strings"
)

// The outcomes of a transaction that did not simply commit.
var (
	// ErrNotLocked means that the locks could not be taken, or were lost before
	// the first Commit, or that the server could not say whether a condition
	// holds. No Commit ran.
	ErrNotLocked = errors.New("not locked")
	// ErrCondition means that a step's Require is false. No function ran.
	ErrCondition = errors.New("condition failed")
	// ErrRefused means that a Prepare failed, or that the caller's context ended
	// between locking and the first Commit. No Commit ran.
	ErrRefused = errors.New("refused")
	// ErrRolledBack means that the commit was cut short and undone in full.
	ErrRolledBack = errors.New("rolled back")
	// ErrPartial means that the commit was cut short and that the changes in
	// Error.Left may remain.
	ErrPartial = errors.New("left partial")
	// ErrUnconfirmed means that every Commit succeeded, so the transaction must not
	// be run again. But the lease turned out to be lost, so another holder may have
	// overlapped; or the server did not confirm a Step.Keep.
	ErrUnconfirmed = errors.New("committed, but the locks are unconfirmed")

	errNoRollback = errors.New("it has no Rollback")
)

// maxShown bounds the steps in an error's text; its fields have them all.
const maxShown = 8

// Error is every error of Run. errors.Is matches its outcome and all its causes.
type Error struct {
	// Outcome is one of this package's errors, or [client.ErrInvalid]. Go by this
	// field where a step runs a transaction of its own, whose outcome is a cause.
	Outcome error
	// Label is the text of [client.WithLabel].
	Label string
	// Step is where the transaction stopped. It is empty if no one step is at fault.
	Step string
	// Err is why it stopped.
	Err error
	// RolledBack names the steps that were undone, in the order of undoing.
	RolledBack []string
	// Left has the steps whose Commit began and was not undone, and why not.
	Left []*StepError
}

func (e *Error) Error() string {
	var b strings.Builder
	b.WriteString("baton: transaction")
	if e.Label != "" {
		fmt.Fprintf(&b, " %q", e.Label)
	}
	if !errors.Is(e.Err, e.Outcome) {
		fmt.Fprintf(&b, ": %v", e.Outcome)
	}
	if e.Step != "" {
		fmt.Fprintf(&b, ": step %.100q", e.Step)
	}
	fmt.Fprintf(&b, ": %v", e.Err)
	for _, left := range e.Left[:min(len(e.Left), maxShown)] {
		fmt.Fprintf(&b, "; not undone: %v", left)
	}
	if more := len(e.Left) - maxShown; more > 0 {
		fmt.Fprintf(&b, "; and %d more", more)
	}
	return b.String()
}

func (e *Error) Unwrap() []error {
	errs := []error{e.Outcome, e.Err}
	for _, left := range e.Left {
		errs = append(errs, left)
	}
	return errs
}

// StepError is an error and the step that it concerns.
type StepError struct {
	Step string
	Err  error
}

func (e *StepError) Error() string { return fmt.Sprintf("step %.100q: %v", e.Step, e.Err) }
func (e *StepError) Unwrap() error { return e.Err }

// both wraps two errors on one line. It drops an err that only echoes also.
func both(err, also error) error {
	switch {
	case also == nil || errors.Is(err, also):
		return err
	case err == nil || errors.Is(also, err):
		return also
	}
	return fmt.Errorf("%w (%w)", err, also)
}

// panicError wraps the value of a panic.
func panicError(value any) error {
	if err, ok := value.(error); ok {
		return fmt.Errorf("panic: %w", err)
	}
	return fmt.Errorf("panic: %v", value)
}
