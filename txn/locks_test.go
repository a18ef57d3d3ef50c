package txn_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/rwlock"
	"github.com/batonlock/baton/txn"
)

func TestWaitsOrTriesOnce(t *testing.T) {
	everywhere(t, func(w *world) {
		holder := w.hold("b")
		err := w.run(w.step("a", on{}), txn.Step{Lock: "b", Name: "second", NoWait: true})
		w.outcome(err, txn.ErrNotLocked, "second")
		assert.ErrorIs(w, err, client.ErrBusy)
		w.free("a")

		err = txn.Run(w.ctx, w.c, []txn.Step{w.step("b", on{})}, client.WithMaxWait(50*time.Millisecond))
		w.outcome(err, txn.ErrNotLocked, "b")
		assert.ErrorIs(w, err, client.ErrWaitTimeout)
		w.called()

		done := w.start(w.change("a", on{}), w.change("b", on{}))
		w.awaitWaiter("b")
		require.NoError(w, holder.Unlock(w.ctx))
		require.NoError(w, <-done)
		w.called("commit a", "commit b")
	})
}

func TestSharedLockAdmitsOnlyReaders(t *testing.T) {
	everywhere(t, func(w *world) {
		require.NoError(w, w.run(txn.Step{Lock: "a", Shared: true, Commit: func(context.Context) error {
			w.busy("a")
			reader, err := rwlock.New(w.rival, "a").TryRLock(w.ctx)
			require.NoError(w, err)
			return reader.Unlock(w.ctx)
		}}))
	})
}

func TestOneLockNamedTwiceIsTakenTheStrongestWay(t *testing.T) {
	everywhere(t, func(w *world) {
		require.NoError(w, w.run(txn.Step{Lock: "a", Shared: true, Keep: time.Hour}, w.change("a", on{}),
			txn.Step{Lock: "a", Content: "mark", Keep: time.Minute}, w.change("a", on{})))
		w.called("commit a", "commit a")
		holders := w.inspect("a").Holders
		require.Len(w, holders, 1)
		assert.Equal(w, client.Exclusive, holders[0].Mode)
		assert.Equal(w, "mark", holders[0].Content)
		assert.Greater(w, holders[0].TimeLeft, 50*time.Minute)

		assert.ErrorIs(w, w.run(txn.Step{Lock: "a", NoWait: true}, txn.Step{Lock: "a"}), client.ErrBusy)
	})
}

func TestTimedLockIsSpentOnlyByACommit(t *testing.T) {
	everywhere(t, func(w *world) {
		cooldown := txn.Step{Lock: "cooldown", NoWait: true, Keep: time.Hour}
		w.hold("taken")
		for _, failing := range []txn.Step{
			{Lock: "taken", NoWait: true},
			{Lock: "absent", Require: txn.Held},
			w.step("a", on{prepare: fail}),
			w.step("a", on{commit: fail}),
			w.step("a", on{commit: fail, rollback: fail}),
		} {
			require.Error(w, w.run(cooldown, failing))
			w.free("cooldown")
		}
		require.NoError(w, w.run(cooldown, w.step("a", on{})))
		w.free("a")
		assert.True(w, w.inspect("cooldown").Holders[0].Kept)
		w.outcome(w.run(cooldown), txn.ErrNotLocked, "cooldown")
	})
}

func TestTimedLockEndsItsPeriodAfterTheCommit(t *testing.T) {
	everywhere(t, func(w *world) {
		const period = 200 * time.Millisecond
		var committed time.Time
		require.NoError(w, w.run(txn.Step{Lock: "a", Keep: period, Commit: func(context.Context) error {
			time.Sleep(period)
			committed = time.Now()
			return nil
		}}))
		w.hold("a")
		assert.GreaterOrEqual(w, time.Since(committed), period-2*time.Millisecond) // servers count whole milliseconds
	})
}

func TestForceTellsTheHolder(t *testing.T) {
	everywhere(t, func(w *world) {
		victim := w.hold("a", client.WithTTL(3*time.Second))
		forced := txn.Step{Lock: "a", Force: true, Commit: func(ctx context.Context) error {
			lease, _ := client.FromContext(ctx)
			assert.Greater(w, lease.FenceOf("a"), victim.Fence())
			<-victim.Context().Done()
			return nil
		}}
		w.hold("z")
		w.outcome(w.run(forced, txn.Step{Lock: "z", NoWait: true}), txn.ErrNotLocked, "z")
		w.outcome(w.run(forced, txn.Step{Lock: "z", Require: txn.NotHeld}), txn.ErrCondition, "z")
		require.NoError(w, victim.Renew(w.ctx), "force comes last")

		require.NoError(w, w.run(forced))
		assert.ErrorIs(w, context.Cause(victim.Context()), client.ErrLost)
		w.free("a")
	})
}

func TestForceExtendsATimedLockOnlyByACommit(t *testing.T) {
	everywhere(t, func(w *world) {
		kept := func(content string, most time.Duration) {
			w.Helper()
			holders := w.inspect("ban").Holders
			require.Len(w, holders, 1)
			assert.Equal(w, content, holders[0].Content)
			assert.InDelta(w, most.Minutes(), holders[0].TimeLeft.Minutes(), 1)
		}
		require.NoError(w, w.run(txn.Step{Lock: "ban", Content: "first", Keep: time.Hour}))
		extend := txn.Step{Lock: "ban", Content: "second", Keep: 2 * time.Hour, Force: true}
		w.outcome(w.run(extend, w.step("a", on{commit: fail})), txn.ErrRolledBack, "a")
		kept("first", time.Hour)
		require.NoError(w, w.run(extend))
		kept("second", 2*time.Hour)
	})
}

func TestHeld(t *testing.T) {
	everywhere(t, func(w *world) {
		held := func(content string) error {
			return w.run(w.change("a", on{}), txn.Step{Lock: "door", Require: txn.Held, Content: content})
		}
		w.outcome(held(""), txn.ErrCondition, "door")
		holder := w.hold("door", client.WithContent("job10"))
		w.outcome(held("job1"), txn.ErrCondition, "door")
		w.called()
		w.free("a")

		require.NoError(w, held(""))
		require.NoError(w, held("job10"))
		w.called("commit a", "commit a")
		require.NoError(w, w.run(txn.Step{Lock: "door", Require: txn.Held}))
		require.NoError(w, holder.Unlock(w.ctx))
		w.outcome(w.run(txn.Step{Lock: "door", Require: txn.Held}), txn.ErrCondition, "door")

		require.NoError(w, w.run(txn.Step{Lock: "door", Content: "mark", Keep: time.Hour}))
		require.NoError(w, held("mark"))
	})
}

func TestNotHeldStaysTrueThroughTheCommit(t *testing.T) {
	everywhere(t, func(w *world) {
		vacant := txn.Step{Lock: "door", Require: txn.NotHeld}
		entered := make(chan *client.Lease, 1)
		require.NoError(w, w.run(vacant, w.change("a", on{commit: func(context.Context) error {
			w.busy("door")
			assert.NoError(w, txn.Run(w.ctx, w.rival, []txn.Step{vacant}), "others may require the same")
			w.outcome(txn.Run(w.ctx, w.rival, []txn.Step{{Lock: "door", Require: txn.Held}}), txn.ErrCondition, "door")
			go func() { entered <- w.hold("door") }()
			w.awaitWaiter("door")
			return nil
		}})))
		w.called("commit a")

		holder := <-entered
		w.outcome(w.run(vacant, w.step("a", on{})), txn.ErrCondition, "door")
		w.outcome(w.run(txn.Step{Lock: "door", Name: "lock"}, vacant), txn.ErrCondition, "door")
		w.outcome(txn.Run(holder.Context(), w.rival, []txn.Step{vacant}), txn.ErrCondition, "door")
		w.called()
		w.free("a")
		require.NoError(w, holder.Unlock(w.ctx))
		require.NoError(w, w.run(w.change("door", on{}), vacant), "its own lock does not count")
	})
}

func TestConditionsAreCheckedOnceAllLocksAreTaken(t *testing.T) {
	everywhere(t, func(w *world) {
		gate, closed := w.hold("z"), w.hold("a")
		done := w.start(txn.Step{Lock: "a", Require: txn.NotHeld}, txn.Step{Lock: "b", Require: txn.Held}, w.change("z", on{}))
		w.awaitWaiter("z")
		require.NoError(w, closed.Unlock(w.ctx))
		w.hold("b")
		require.NoError(w, gate.Unlock(w.ctx))
		require.NoError(w, <-done)
		w.called("commit z")
	})
}

func TestOutageIsNeverAnAnswer(t *testing.T) {
	everywhere(t, func(w *world) {
		w.net.Cut()
		defer w.net.Restore()
		for _, steps := range [][]txn.Step{
			{{Lock: "door", Require: txn.NotHeld, Commit: fail}},
			{{Lock: "door", Require: txn.Held}},
		} {
			err := w.run(steps...)
			assert.ErrorIs(w, err, txn.ErrNotLocked)
			for _, not := range []error{txn.ErrCondition, client.ErrBusy, errBoom} {
				assert.NotErrorIs(w, err, not)
			}
		}
	})
}

func TestInsideALease(t *testing.T) {
	everywhere(t, func(w *world) {
		require.NoError(w, w.c.Do(w.ctx, "a", func(ctx context.Context) error {
			steps := []txn.Step{w.change("a", on{}), w.change("b", on{})}
			assert.ErrorIs(w, txn.Run(ctx, w.c, steps), client.ErrReentry)
			assert.NoError(w, txn.Run(ctx, w.c, steps, client.WithReentry(2)))
			w.called("commit a", "commit b")
			w.busy("a")
			w.free("b")
			return nil
		}))
	})
}

func TestOppositeOrdersNeitherDeadlockNorOverlap(t *testing.T) {
	everywhere(t, func(w *world) {
		var inside, commits atomic.Int32
		enter := func(context.Context) error { assert.EqualValues(w, 1, inside.Add(1)); return nil }
		leave := func(context.Context) error { inside.Add(-1); commits.Add(1); return nil }
		var wg sync.WaitGroup
		for i := range 4 {
			c, names := []*client.Client{w.c, w.rival}[i/2], [][]string{{"a", "b"}, {"b", "a"}}[i%2]
			wg.Go(func() {
				for range 10 {
					assert.NoError(w, txn.Run(w.ctx, c, []txn.Step{{Lock: names[0], Prepare: enter}, {Lock: names[1], Commit: leave}}))
				}
			})
		}
		wg.Wait()
		assert.EqualValues(w, 40, commits.Load())
	})
}

func TestLabelShowsInErrorsSpansAndInspection(t *testing.T) {
	t.Parallel()
	spans := tracetest.NewSpanRecorder()
	w := newWorld(t, backends["miniredis"], client.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))))
	label := client.WithLabel("refund")
	var parent trace.SpanID
	err := txn.Run(w.ctx, w.c, []txn.Step{{Lock: "a", Prepare: func(ctx context.Context) error {
		assert.Equal(t, "refund", w.inspect("a").Holders[0].Label)
		parent = trace.SpanContextFromContext(ctx).SpanID()
		return errBoom
	}}}, label)
	assert.EqualError(t, err, `baton: transaction "refund": refused: step "a": boom`)
	require.Len(t, spans.Ended(), 2)
	for _, span := range spans.Ended() {
		assert.Contains(t, span.Attributes(), attribute.String("baton.label", "refund"))
	}
	assert.Equal(t, spans.Ended()[1].SpanContext().SpanID(), parent, "steps run under the hold's span")

	cancelled, cancel := context.WithCancel(w.ctx)
	cancel()
	assert.EqualError(t, txn.Run(cancelled, w.c, []txn.Step{{Lock: "a"}}, label), `baton: transaction "refund": not locked: context canceled`)
	assert.EqualError(t, txn.Run(w.ctx, w.c, []txn.Step{{Lock: "a", Require: txn.Held}}, label),
		`baton: transaction "refund": condition failed: step "a": "a" is not held`)
}

func TestTwoStepsCostNoMoreRoundTripsThanLockAll(t *testing.T) {
	everywhere(t, func(w *world) {
		// The least of several runs leaves out dialling and loading scripts.
		cost := func(f func() error) int {
			least := 1 << 30
			for range 5 {
				before := w.net.Stats().RoundTrips
				require.NoError(w, f())
				least = min(least, w.net.Stats().RoundTrips-before)
			}
			return least
		}
		plain := cost(func() error {
			lease, err := w.c.LockAll(w.ctx, []string{"a", "b"})
			require.NoError(w, err)
			return lease.Unlock(w.ctx)
		})
		require.Positive(w, plain)
		got := cost(func() error { return w.run(w.step("a", on{}), w.step("b", on{})) })
		assert.LessOrEqual(w, got, plain)
		marks, limit := 0, plain
		if strings.HasSuffix(w.Name(), "/mysql") {
			limit++ // keeping one row and deleting another are two statements
		}
		assert.LessOrEqual(w, cost(func() error {
			marks++
			return w.run(txn.Step{Lock: "a", Shared: true}, txn.Step{Lock: client.Name("mark", marks), Content: "x", Keep: time.Hour})
		}), limit, "shared, marked and timed")
		w.Logf("round trips: transaction %d, LockAll and Unlock %d", got, plain)
	})
}
