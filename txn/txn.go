// Package txn runs changes to several resources so that they commit or roll back
// together, under locks. It is for what one MULTI or SQL transaction cannot reach:
// keys in different cluster slots, or resources in different systems.
//
// # What is not promised
//
// Rollback is compensation by the calling process, and there is no journal: a
// crash in the middle of a commit is not undone. Nor is a commit whose lease is
// lost, which Run reports as ErrPartial. Readers that take no lock see each step
// as it commits. docs/transactions.md has the details.
package txn

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/batonlock/baton/client"
)

// Run takes the locks of all steps under one lease, checks their conditions, runs
// every Prepare and then every Commit in order, and unlocks. It returns nil if
// all committed, as an empty list does, and otherwise an *Error.
//
// If a Commit fails, or ctx ends before the last one starts, Run rolls back in
// reverse every step whose Commit began, still under the locks. A Rollback that
// fails or panics does not stop the others. Once the lease is lost nothing more
// starts, not even a Rollback, which could overwrite the next holder's work.
//
// The functions run on the calling goroutine, and client.FromContext gives them
// the lease. Their contexts end with it; those of Prepare and Commit also with ctx.
//
// A panic or runtime.Goexit in Prepare or Commit goes on after rolling back and
// unlocking. If changes are left, the panic's value becomes the *Error that says so.
func Run(ctx context.Context, c *client.Client, steps []Step, opts ...client.LockOption) (err error) {
	if c == nil {
		return &Error{Outcome: client.ErrInvalid, Err: invalid("the client is nil")}
	}
	t := &transaction{client: c, caller: ctx, steps: steps}
	if !t.lock(opts) {
		return t.result()
	}
	defer func() {
		panicked := recover()
		if t.unlock(); panicked != nil {
			if len(t.report.Left) == 0 {
				panic(panicked)
			}
			t.stop(ErrPartial, both(panicError(panicked), t.report.Err))
			panic(t.result())
		}
		err = t.result()
	}()
	defer t.rollBack()
	work, release := newWorkContext(t.lease.Context(), ctx)
	defer release()
	t.committed = t.check(work) && t.prepare(work) && t.commit(work)
	return nil
}

// transaction is one Run. Its phases return whether to go on, and if not have
// filled in the report.
type transaction struct {
	client *client.Client
	caller context.Context
	steps  []Step
	lease  *client.Lease

	begun     []*Step // those whose Commit was called
	succeeded int     // how many of begun returned nil
	committed bool
	report    Error
}

func (t *transaction) result() error {
	if t.report.Outcome == nil {
		return nil
	}
	report := t.report
	return &report
}

func (t *transaction) stop(outcome, cause error) bool {
	t.report.Outcome, t.report.Err = outcome, cause
	return false
}

// loss is why the lease has ended, if it has.
func (t *transaction) loss() error {
	if t.lease == nil || t.lease.Context().Err() == nil {
		return nil
	}
	return context.Cause(t.lease.Context())
}

func (t *transaction) lock(opts []client.LockOption) bool {
	var err error
	if t.report.Label, err = t.client.Label(opts...); err != nil {
		return t.stop(client.ErrInvalid, err)
	}
	claims, bad := claimsOf(t.steps)
	if bad != nil {
		t.report.Step = bad.Step
		return t.stop(client.ErrInvalid, bad.Err)
	}
	if len(claims) == 0 {
		t.check(t.caller) // there is nothing else to do
		return false
	}
	if t.lease, err = t.client.Acquire(t.caller, claims, opts...); err == nil {
		return true
	}
	if named, ok := errors.AsType[*client.Error](err); ok {
		if s := t.stepOn(named.Name); s != nil {
			if t.report.Step = s.name(); s.Require == NotHeld && t.taken(s.Lock, err) {
				return t.stop(ErrCondition, fmt.Errorf("%.100q is held or awaited", s.Lock))
			}
		}
	}
	if errors.Is(err, client.ErrInvalid) {
		return t.stop(client.ErrInvalid, err)
	}
	return t.stop(ErrNotLocked, err)
}

// stepOn returns the step to blame for name: a condition, or else the first.
func (t *transaction) stepOn(name string) (first *Step) {
	for i := range t.steps {
		if s := &t.steps[i]; s.Lock == name && (first == nil || s.Require > first.Require) {
			first = s
		}
	}
	return first
}

// taken says whether err, from a claim on name, means that name is in use. The
// caller's own lease may be a hold, or only an outer transaction's NotHeld.
func (t *transaction) taken(name string, err error) bool {
	if errors.Is(err, client.ErrReentry) {
		held, _ := t.held(t.caller, name, "") // if this fails, err is reported as it is
		return held
	}
	return errors.Is(err, client.ErrBusy)
}

func (t *transaction) held(ctx context.Context, name, content string) (bool, error) {
	info, err := t.client.Inspect(ctx, name)
	return slices.ContainsFunc(info.Holders, func(h client.TicketInfo) bool {
		return h.Mode != client.Vacant && (content == "" || h.Content == content)
	}), err
}

// check tests the Held conditions. Those that are NotHeld are part of the lease.
func (t *transaction) check(ctx context.Context) bool {
	for i := range t.steps {
		s := &t.steps[i]
		if s.Require != Held {
			continue
		}
		t.report.Step = s.name()
		switch held, err := t.held(ctx, s.Lock, s.Content); {
		case err != nil:
			return t.stop(ErrNotLocked, both(err, t.loss()))
		case !held && s.Content != "":
			return t.stop(ErrCondition, fmt.Errorf("%.100q is not held with content %.100q", s.Lock, s.Content))
		case !held:
			return t.stop(ErrCondition, fmt.Errorf("%.100q is not held", s.Lock))
		}
	}
	return true
}

// reach says whether a function of s may start.
func (t *transaction) reach(s *Step) bool {
	t.report.Step = s.name()
	return t.passed(both(t.caller.Err(), t.loss()))
}

// passed stops the transaction on an error, with the outcome that it has if no
// Commit has begun.
func (t *transaction) passed(err error) bool {
	if err == nil {
		return true
	}
	if loss := t.loss(); loss != nil {
		return t.stop(ErrNotLocked, both(err, loss))
	}
	return t.stop(ErrRefused, err)
}

func (t *transaction) prepare(ctx context.Context) bool {
	for i := range t.steps {
		if s := &t.steps[i]; s.Prepare != nil && (!t.reach(s) || !t.passed(s.Prepare(ctx))) {
			return false
		}
	}
	return true
}

func (t *transaction) commit(ctx context.Context) bool {
	for i := range t.steps {
		s := &t.steps[i]
		if s.Commit == nil {
			continue
		}
		if !t.reach(s) {
			return false
		}
		if t.begun = append(t.begun, s); !t.passed(s.Commit(ctx)) {
			return false
		}
		t.succeeded++
	}
	return true
}

func (t *transaction) rollBack() {
	if t.committed || len(t.begun) == 0 {
		return
	}
	t.report.Outcome = ErrRolledBack
	// Deferred calls run in reverse, and all of them even if one ends the goroutine.
	for i, s := range t.begun {
		defer t.undo(s, i < t.succeeded)
	}
}

func (t *transaction) undo(s *Step, succeeded bool) {
	defer func() {
		if panicked := recover(); panicked != nil {
			t.leave(s.name(), fmt.Errorf("%w\n%s", panicError(panicked), debug.Stack()))
		}
	}()
	if loss := t.loss(); loss != nil {
		t.leave(s.name(), loss)
	} else if s.Rollback == nil {
		if succeeded {
			t.leave(s.name(), errNoRollback)
		}
	} else if err := s.Rollback(t.lease.Context()); err != nil {
		t.leave(s.name(), both(err, t.loss()))
	} else {
		t.report.RolledBack = append(t.report.RolledBack, s.name())
	}
}

func (t *transaction) leave(step string, why error) {
	t.report.Outcome, t.report.Left = ErrPartial, append(t.report.Left, &StepError{Step: step, Err: why})
}

// unlock ends the lease. A release that merely failed is no news for the caller,
// who might take an error for a reason to commit again: the client retries it, and
// tells the hooks.
func (t *transaction) unlock() {
	keeps := t.committed && slices.ContainsFunc(t.steps, func(s Step) bool { return s.Keep > 0 })
	if keeps {
		t.lease.Keep()
	}
	err := t.lease.Unlock(t.caller)
	lost := errors.Is(err, client.ErrNotHeld)
	switch {
	case t.committed && (lost || keeps && err != nil):
		t.report.Step = ""
		t.stop(ErrUnconfirmed, err)
	case lost && len(t.report.Left) == 0:
		// The loss may have come before the rollbacks, unnoticed.
		for _, step := range t.report.RolledBack {
			t.leave(step, err)
		}
		t.report.RolledBack = nil
	}
}
