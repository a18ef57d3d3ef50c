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
	"github.com/batonlock/baton/internal/engine"
	"github.com/batonlock/baton/store"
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
// The functions run on the calling goroutine, and [client.FromContext] gives them
// the lease. Their contexts end with it; those of Prepare and Commit also with ctx.
//
// Like [client.Client.Do], Run gives up a wait that leaves too little of the deadline of ctx.
//
// A panic or runtime.Goexit in Prepare or Commit goes on after rolling back and
// unlocking. If changes are left, the panic's value becomes the *Error that says so.
func Run(ctx context.Context, c *client.Client, steps []Step, opts ...client.LockOption) error {
	if c == nil {
		return &Error{Outcome: client.ErrInvalid, Err: engine.Invalid("the client is nil")}
	}
	t := &transaction{engine: (*engine.Engine)(c), caller: ctx, steps: steps}
	if !t.lock(opts) {
		return t.result()
	}
	defer func() {
		panicked := recover()
		if panicked == nil {
			return
		}
		t.settle(t.lease.Loss())
		if len(t.report.Left) == 0 {
			panic(panicked)
		}
		t.stop(ErrPartial, both(panicError(panicked), t.report.Err))
		panic(t.result())
	}()
	t.settle(t.lease.Do(ctx, t.work))
	return t.result()
}

// work runs under the lease. What goes wrong in it is in the report.
func (t *transaction) work(ctx context.Context) error {
	defer t.rollBack()
	t.committed = t.check(ctx) && t.prepare(ctx) && t.commit(ctx)
	if t.committed && slices.ContainsFunc(t.claims, func(c engine.Claim) bool { return c.Keep > 0 }) {
		t.lease.Keep(t.claims)
	}
	return nil
}

// transaction is one Run. Its phases return whether to go on, and if not have
// filled in the report.
type transaction struct {
	engine *engine.Engine
	caller context.Context
	steps  []Step
	claims []engine.Claim
	lease  *engine.Lease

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
	t.report.Outcome = outcome
	t.report.Err = cause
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
	settings, err := engine.Resolve(t.engine, opts)
	t.report.Label = settings.Label
	if err != nil {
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
	t.claims = claims
	t.lease, err = engine.Acquire(t.caller, t.engine, claims, opts, engine.ForWork)
	if err == nil {
		return true
	}
	if named, ok := errors.AsType[*client.Error](err); ok {
		if s := t.stepOn(named.Name); s != nil {
			t.report.Step = s.name()
			if s.Require == NotHeld && t.taken(s.Lock, err) {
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
	lock, err := t.engine.InspectInUse(ctx, name)
	return slices.ContainsFunc(lock.Holders, func(h engine.Entry) bool {
		return h.Mode != store.Vacant && !h.Idle && (content == "" || h.Content == content)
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
		t.begun = append(t.begun, s)
		if !t.passed(s.Commit(ctx)) {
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
	t.report.Outcome = ErrPartial
	t.report.Left = append(t.report.Left, &StepError{Step: step, Err: why})
}

// settle completes the report with how the lease ended: nil, its loss, or the failure of
// a release that should have kept a lock.
func (t *transaction) settle(ended error) {
	switch {
	case ended == nil:
	case t.committed:
		if !errors.Is(ended, client.ErrClosed) { // the locks were not taken away
			t.report.Step = ""
			t.stop(ErrUnconfirmed, ended)
		}
	case t.report.Outcome == nil:
		t.stop(ErrNotLocked, ended) // it ended before any step ran
	case len(t.report.Left) == 0 && !errors.Is(ended, client.ErrClosed):
		// The loss may have come before the rollbacks, unnoticed.
		for _, step := range t.report.RolledBack {
			t.leave(step, ended)
		}
		t.report.RolledBack = nil
	}
}
