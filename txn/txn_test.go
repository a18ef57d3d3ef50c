package txn_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/txn"
)

func TestPreparesAllThenCommitsAllUnderTheLocks(t *testing.T) {
	type key struct{}
	everywhere(t, func(w *world) {
		w.ctx = context.WithValue(w.ctx, key{}, "value")
		locked := func(ctx context.Context) error {
			w.busy("a", "b")
			lease, ok := client.FromContext(ctx)
			require.True(w, ok)
			assert.Equal(w, w.inspect("b").Holders[0].Fence, lease.FenceOf("b"))
			assert.Equal(w, "value", ctx.Value(key{}))
			return ctx.Err()
		}
		require.NoError(w, w.run(w.step("b", on{prepare: locked}), w.step("a", on{commit: locked})))
		w.called("prepare b", "prepare a", "commit b", "commit a")
		w.free("a", "b")
	})
}

func TestNothingToDoIsSuccess(t *testing.T) {
	everywhere(t, func(w *world) {
		require.NoError(w, w.run())
		require.NoError(w, w.run(txn.Step{Lock: "a"}, w.change("b", on{})))
		w.called("commit b")
		w.free("a", "b")
	})
}

func TestRefusalChangesNothing(t *testing.T) {
	everywhere(t, func(w *world) {
		err := w.run(w.step("a", on{}), w.step("b", on{prepare: fail}), w.step("c", on{}))
		w.outcome(err, txn.ErrRefused, "b")
		assert.ErrorIs(w, err, errBoom)
		w.called("prepare a", "prepare b")
		w.free("a", "b", "c")
	})
}

func TestFailedCommitRollsBackInReverseUnderTheLocks(t *testing.T) {
	everywhere(t, func(w *world) {
		locked := func(ctx context.Context) error {
			w.busy("a", "b", "c")
			_, ok := client.FromContext(ctx)
			assert.True(w, ok)
			return nil
		}
		err := w.run(w.change("a", on{rollback: locked}), w.change("b", on{commit: fail}), w.change("c", on{}))
		e := w.outcome(err, txn.ErrRolledBack, "b")
		assert.ErrorIs(w, err, errBoom)
		assert.Equal(w, []string{"b", "a"}, e.RolledBack)
		w.called("commit a", "commit b", "rollback b", "rollback a")
		w.free("a", "b", "c")
	})
}

func TestFailedRollbackStopsNoOther(t *testing.T) {
	everywhere(t, func(w *world) {
		errB, errC := errors.New("stuck"), errors.New("crashed")
		err := w.run(w.change("a", on{}),
			w.change("b", on{rollback: func(context.Context) error { return errB }}),
			w.change("c", on{commit: fail, rollback: func(context.Context) error { panic(errC) }}))
		e := w.outcome(err, txn.ErrPartial, "c")
		for _, cause := range []error{errBoom, errB, errC} {
			assert.ErrorIs(w, err, cause)
		}
		assert.ErrorContains(w, err, "txn_test.go", "the stack of the panic")
		assert.Equal(w, []string{"c", "b"}, left(e))
		assert.Equal(w, []string{"a"}, e.RolledBack)
		w.free("a", "b", "c")
	})
}

func TestCommitWithoutRollback(t *testing.T) {
	everywhere(t, func(w *world) {
		last := txn.Step{Lock: "b", Commit: fail}
		w.outcome(w.run(w.change("a", on{}), last), txn.ErrRolledBack, "b")

		final := txn.Step{Lock: "a", Name: "send mail", Commit: func(context.Context) error { return nil }}
		err := w.run(final, last)
		w.outcome(err, txn.ErrPartial, "b")
		assert.EqualError(w, err, `baton: transaction: left partial: step "b": boom; not undone: step "send mail": it has no Rollback`)
	})
}

func TestPanicGoesOnAfterCleaningUp(t *testing.T) {
	everywhere(t, func(w *world) {
		explode := func(context.Context) error { panic("bang") }
		assert.PanicsWithValue(w, "bang", func() { _ = w.run(w.step("a", on{}), w.step("b", on{prepare: explode})) })
		w.called("prepare a", "prepare b")
		w.free("a", "b")

		assert.PanicsWithValue(w, "bang", func() { _ = w.run(w.change("a", on{}), w.change("b", on{commit: explode})) })
		w.called("commit a", "commit b", "rollback b", "rollback a")
		w.free("a", "b")

		assert.PanicsWithError(w, `baton: transaction: left partial: step "b": panic: bang; not undone: step "a": boom`, func() {
			_ = w.run(w.change("a", on{rollback: fail}), w.change("b", on{commit: explode}))
		})
		w.free("a", "b")
	})
}

func TestGoexitCleansUp(t *testing.T) {
	everywhere(t, func(w *world) {
		exit := func(context.Context) error { runtime.Goexit(); return nil }
		exits := func(steps ...txn.Step) {
			done := make(chan struct{})
			go func() {
				defer close(done)
				w.Errorf("Run returned %v", w.run(steps...))
			}()
			<-done
			w.free("a", "b")
		}
		exits(w.step("a", on{}), w.step("b", on{prepare: exit}))
		w.called("prepare a", "prepare b")
		exits(w.change("a", on{}), w.change("b", on{commit: exit}))
		w.called("commit a", "commit b", "rollback b", "rollback a")
		exits(w.change("a", on{}), w.change("b", on{commit: fail, rollback: exit}))
		w.called("commit a", "commit b", "rollback b", "rollback a")
	})
}

func TestCallerGivesUp(t *testing.T) {
	everywhere(t, func(w *world) {
		var cancel context.CancelFunc
		run := func(steps ...txn.Step) error {
			var ctx context.Context
			ctx, cancel = context.WithCancel(w.ctx)
			defer w.soonFree("a", "b")
			defer cancel()
			return txn.Run(ctx, w.c, steps)
		}
		quit := func(context.Context) error { cancel(); return nil }
		alive := func(ctx context.Context) error { w.busy("a", "b"); return ctx.Err() }

		err := run(w.step("a", on{prepare: quit}), w.step("b", on{}))
		w.outcome(err, txn.ErrRefused, "b")
		assert.ErrorIs(w, err, context.Canceled)
		w.called("prepare a")

		err = run(w.change("a", on{commit: quit, rollback: alive}), w.change("b", on{}))
		w.outcome(err, txn.ErrRolledBack, "b")
		assert.ErrorIs(w, err, context.Canceled)
		w.called("commit a", "rollback a")

		interrupted := func(ctx context.Context) error { cancel(); <-ctx.Done(); return ctx.Err() }
		w.outcome(run(w.change("a", on{rollback: alive}), w.change("b", on{commit: interrupted})), txn.ErrRolledBack, "b")
		w.called("commit a", "commit b", "rollback b", "rollback a")

		assert.NoError(w, run(w.change("a", on{}), w.change("b", on{commit: quit})), "too late to stop")
	})
}

func TestCommitHasTheCallersDeadline(t *testing.T) {
	everywhere(t, func(w *world) {
		require.NoError(w, w.run(txn.Step{Lock: "warm"})) // connecting must not use up the time
		deadline := time.Now().Add(2 * time.Second)
		ctx, cancel := context.WithDeadline(w.ctx, deadline)
		defer cancel()
		err := txn.Run(ctx, w.c, []txn.Step{w.change("a", on{commit: func(ctx context.Context) error {
			got, _ := ctx.Deadline()
			assert.Equal(w, deadline, got)
			<-ctx.Done()
			return ctx.Err()
		}})})
		w.outcome(err, txn.ErrRolledBack, "a")
		assert.ErrorIs(w, err, context.DeadlineExceeded)
	})
}

func TestNothingStartsOnceTheLeaseIsLost(t *testing.T) {
	everywhere(t, func(w *world) {
		lost := func(err, outcome error, step string) txn.Error {
			w.Helper()
			assert.ErrorIs(w, err, client.ErrLost)
			defer w.soonFree("a", "b", "c")
			return w.outcome(err, outcome, step)
		}
		lost(w.run(w.step("a", on{prepare: w.lose("a")})), txn.ErrNotLocked, "a")
		w.called("prepare a")

		e := lost(w.run(w.change("a", on{}), w.change("b", on{commit: w.lose("a")}), w.change("c", on{})), txn.ErrPartial, "c")
		assert.Equal(w, []string{"b", "a"}, left(e))
		w.called("commit a", "commit b")

		e = lost(w.run(w.change("a", on{}), w.change("b", on{commit: fail, rollback: w.lose("a")})), txn.ErrPartial, "b")
		assert.Equal(w, []string{"a"}, left(e))
		w.called("commit a", "commit b", "rollback b")

		e = lost(w.run(w.change("a", on{commit: fail, rollback: w.lose("a")})), txn.ErrPartial, "a")
		assert.Equal(w, []string{"a"}, left(e), "its rollback was not exclusive")
		w.called("commit a", "rollback a")

		lost(w.run(w.change("a", on{}), w.change("b", on{commit: w.lose("a")})), txn.ErrUnconfirmed, "")
		w.called("commit a", "commit b")
	})
}

func TestLimitEndsAHungCommit(t *testing.T) {
	everywhere(t, func(w *world) {
		hang := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
		err := txn.Run(w.ctx, w.c, []txn.Step{w.change("a", on{}), w.change("b", on{commit: hang})}, client.WithMaxHold(2*time.Second))
		assert.Equal(w, []string{"b", "a"}, left(w.outcome(err, txn.ErrPartial, "b")))
		assert.ErrorIs(w, err, client.ErrRenewLimit)
		w.called("commit a", "commit b")
	})
}

func TestFailedUnlockAfterAFullCommit(t *testing.T) {
	everywhere(t, func(w *world) {
		step := w.change("a", on{commit: func(context.Context) error { w.net.Cut(); return nil }})
		require.NoError(w, w.run(step))
		w.net.Restore()
		require.Eventually(w, func() bool { return len(w.inspect("a").Holders) == 0 }, patience, 10*time.Millisecond)

		step.Keep = time.Hour
		w.outcome(w.run(step), txn.ErrUnconfirmed, "")
		w.net.Restore()
		w.called("commit a", "commit a")
	})
}

func TestErrorTextIsBounded(t *testing.T) {
	t.Parallel()
	w := newWorld(t, backends["miniredis"])
	var steps []txn.Step
	for i := range 500 {
		steps = append(steps, txn.Step{Lock: "a", Name: fmt.Sprint(i, strings.Repeat("x", 1000)), Commit: func(context.Context) error { return nil }})
	}
	err := w.run(append(steps, txn.Step{Lock: "a", Commit: fail})...)
	assert.Len(t, w.outcome(err, txn.ErrPartial, "a").Left, 500)
	assert.Less(t, len(err.Error()), 2000)
	assert.ErrorContains(t, err, "and 492 more")
}

func TestBadStepsChangeNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, backends["miniredis"])
	victim := w.hold("forced")
	for want, steps := range map[string][]txn.Step{
		"has 0 bytes":         {{Name: "a"}},
		"has 1025 bytes":      {{Name: "a", Lock: strings.Repeat("x", 1025), Require: txn.Held}},
		"no Commit to undo":   {{Lock: "a", Rollback: fail}},
		"under 0":             {{Lock: "a", Keep: time.Hour}, {Lock: "a", Keep: -1}},
		"cannot be forced":    {{Lock: "a"}, {Lock: "a", Shared: true, Force: true}},
		"no condition 9":      {{Lock: "a", Require: 9}},
		"takes no lock":       {{Lock: "a", Require: txn.Held, Keep: time.Hour}},
		"has no content":      {{Lock: "a", Require: txn.NotHeld, Content: "x"}},
		"different content":   {{Lock: "a", Content: "x"}, {Lock: "a", Content: "y"}},
		"locks this name":     {{Lock: "a", Require: txn.Held}, {Lock: "a"}},
		"by force":            {{Lock: "a", Require: txn.NotHeld}, {Lock: "a", Force: true}},
		"content has 9000 by": {{Lock: "a", Content: strings.Repeat("x", 9000)}},
	} {
		err := w.run(append(steps, txn.Step{Lock: "forced", Force: true}, w.step("b", on{}))...)
		w.outcome(err, client.ErrInvalid, "a")
		assert.ErrorContains(t, err, want)
	}
	assert.ErrorContains(t, w.run(txn.Step{Lock: "forced", Require: txn.Held, Commit: fail}), "under no lock")
	assert.ErrorIs(t, txn.Run(w.ctx, nil, nil), client.ErrInvalid)
	assert.ErrorIs(t, txn.Run(w.ctx, w.c, []txn.Step{w.step("a", on{})}, client.WithTTL(0)), client.ErrInvalid)
	w.called()
	assert.NoError(t, victim.Unlock(w.ctx))
}
