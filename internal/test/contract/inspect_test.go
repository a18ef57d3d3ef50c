package contract

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
)

func TestInspectShowsWhoHoldsAndWhoWaitsInOrder(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		host, err := os.Hostname()
		require.NoError(t, err)
		began := time.Now()
		a := w.spawn(job{TTL: longTTL, Content: "A"})
		fence := a.fence()
		w.node().queue(read, client.WithContent("B"), client.WithLabel("report"))
		time.Sleep(moment)
		w.node().queue(permits(2, 5), client.WithContent("C"))

		info := w.inspect(key)
		require.Len(t, info.Holders, 1)
		require.Len(t, info.Waiters, 2)
		holder, b, c := info.Holders[0], info.Waiters[0], info.Waiters[1]
		assert.InDelta(t, longTTL, holder.Age+holder.TimeLeft, float64(promptly))
		assert.LessOrEqual(t, holder.Age, time.Since(began)+time.Millisecond)
		assert.GreaterOrEqual(t, holder.Age, b.Age-time.Millisecond)
		assert.GreaterOrEqual(t, b.Age-c.Age, moment-time.Millisecond)
		timeless := func(t client.TicketInfo) client.TicketInfo {
			t.Age, t.TimeLeft = 0, 0
			t.Place = "" // it comes after a while
			return t
		}
		assert.Equal(t, key, info.Name)
		assert.Equal(t, client.TicketInfo{Host: host, PID: a.process.PID(), Content: "A", Fence: fence}, timeless(holder))
		assert.Equal(t, client.TicketInfo{Mode: client.Read, Host: host, PID: os.Getpid(), Content: "B", Label: "report"}, timeless(b))
		assert.Equal(t, client.TicketInfo{Mode: client.Permits, Permits: 2, Size: 5, Host: host, PID: os.Getpid(), Content: "C"}, timeless(c))

		a.unlock()
		w.awaitTickets(key, 1, 1)
		assert.Less(t, w.holder(key).Age, time.Since(began)-moment, "a holder's age counts from its grant")
	})
}

func TestContentAndTraceAreShownAsGivenAndOwnerTokensNever(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		content := "1 - \x00\xff\r\n%s '\\ ]] " + strings.Repeat("é", 4000)
		span := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{0xab, 1}, SpanID: trace.SpanID{2}, TraceFlags: trace.FlagsSampled})
		ctx := trace.ContextWithSpanContext(w.context(), span)
		w.node().hold(w.own.under(ctx), client.WithContent(content), client.WithOwner("hunter2"))
		check := func() {
			info := w.inspect(key)
			assert.Equal(t, content, info.Holders[0].Content)
			assert.Equal(t, span.TraceID().String(), info.Holders[0].TraceID)
			assert.NotContains(t, fmt.Sprintf("%+v", info), "hunter2")
		}
		check()
		w.node().queue(w.rival) // which changes how the lock is stored
		check()
	})
}

func TestListYieldsEachLiveLockOnce(t *testing.T) {
	stores.runAlone(t, func(t *testing.T, w *world) {
		n, names := w.node(), numbered("order", either(w.backend == mini, 20, 1200))
		assert.Empty(t, w.list(nil))
		w.unlock(n.hold(only("released")))
		n.hold(all(names...))
		n.hold(read)
		n.queue(write)
		assert.Equal(t, []string{key}, w.list(contains("sku")))
		names = append(names, key)
		listed := map[string]int{}
		for info, err := range w.operator().List(w.context(), nil) {
			require.NoError(t, err)
			require.Len(t, info.Holders, 1)
			require.Len(t, info.Waiters, either(info.Name == key, 1, 0))
			listed[info.Name]++
		}
		assert.Len(t, listed, len(names))
		assert.Equal(t, len(names), count(names, func(name string) bool { return listed[name] == 1 }))
		for _, err := range w.operator().List(w.context(), nil) {
			require.NoError(t, err)
			break // panics if List yields again
		}
	})
}

func TestListScansAndNeverUsesKeys(t *testing.T) {
	stores.on(single, cluster).run(t, func(t *testing.T, w *world) {
		n := w.faulty()
		n.hold(exclusive)
		var scans, keys int
		trap := n.proxy.HoldRequest(func(request []byte) bool { // it only looks
			scans += strings.Count(strings.ToLower(string(request)), "\r\nscan\r\n")
			keys += strings.Count(strings.ToLower(string(request)), "\r\nkeys\r\n")
			return false
		})
		for _, err := range n.List(w.context(), nil) {
			require.NoError(t, err)
		}
		trap.Release()
		assert.GreaterOrEqual(t, scans, either(w.backend == cluster, 3, 1))
		assert.Zero(t, keys)
	})
}

func TestAnOutageNeverLooksLikeAFreeLock(t *testing.T) {
	stores.on(failFast...).run(t, func(t *testing.T, w *world) {
		n, ctx := w.faulty(), w.context()
		n.proxy.Cut()
		_, err := n.Inspect(ctx, key)
		assert.Error(t, err)
		err = n.ForceReleaseIf(ctx, key, 1<<20, "test")
		assert.Error(t, err)
		assert.NotErrorIs(t, err, client.ErrNotHeld)
		var errs []error
		for _, err := range n.List(ctx, nil) {
			errs = append(errs, err)
		}
		require.Len(t, errs, 1)
		assert.Error(t, errs[0])
	})
}

func TestInspectionReturnsPromptlyOnAStalledConnection(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		n := w.faulty()
		n.proxy.Stall()
		for name, f := range map[string]func(context.Context) error{
			"Inspect":      func(ctx context.Context) error { _, err := n.Inspect(ctx, key); return err },
			"ForceRelease": func(ctx context.Context) error { return n.ForceRelease(ctx, key, "test") },
			"List": func(ctx context.Context) (err error) {
				for _, err = range n.List(ctx, nil) {
					require.Error(t, err)
				}
				return err
			},
		} {
			ctx, cancel := context.WithTimeout(w.context(), moment)
			began := time.Now()
			assert.ErrorIs(t, f(ctx), context.DeadlineExceeded, name)
			assert.Less(t, time.Since(began), moment+promptly, name)
			cancel()
		}
	})
}

func TestAForcedReleaseTellsTheHolderAndLetsTheNextWaiterIn(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		n := w.node()
		holder := n.hold(w.own, either(w.backend.polls, short, client.WithTTL(time.Hour)))
		next := w.node().queue(write)
		require.NoError(t, w.operator().ForceRelease(w.context(), key, "stuck deploy"))
		assert.Greater(t, next.lease().Fence(), holder.Fence())
		assert.ErrorIs(t, w.ended(holder), client.ErrLost)
		assert.ErrorIs(t, n.await(1, hooks.Lost)[0].Err, client.ErrLost)
		assert.ErrorIs(t, holder.Unlock(w.context()), client.ErrNotHeld)
		assert.NoError(t, next.got.Renew(w.context()))
	})
}

func TestAHolderIsToldTheReasonForAForcedRelease(t *testing.T) {
	every.on(pushing...).run(t, func(t *testing.T, w *world) {
		n := w.node()
		// One that is released before its client has subscribed learns only of the loss.
		w.eventually("the holder has the reason", func() bool {
			holder := n.hold(w.own, short)
			require.NoError(t, w.operator().ForceRelease(w.context(), key, "stuck deploy"))
			cause := w.ended(holder)
			require.ErrorIs(t, holder.Unlock(w.context()), client.ErrLost)
			return strings.Contains(cause.Error(), "stuck deploy")
		})
	})
}

func TestForceReleaseTakesEveryHolderAndForceReleaseIfOnlyTheOneInspected(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		n, op, ctx := w.node(), w.operator(), w.context()
		assert.ErrorIs(t, op.ForceRelease(ctx, key, "test"), client.ErrNotHeld)
		gone := n.hold(read)
		inspected := w.holder(key).Fence
		w.unlock(gone)
		a, b, c := n.take(read), n.take(read), n.take(read)
		assert.ErrorIs(t, op.ForceReleaseIf(ctx, key, inspected, "test"), client.ErrNotHeld)
		w.tickets(key, 3, 0)

		require.NoError(t, op.ForceReleaseIf(ctx, key, b.Fence(), "test"))
		assert.ErrorIs(t, b.Renew(ctx), client.ErrLost)
		assert.NoError(t, a.Renew(ctx))
		assert.NoError(t, c.Renew(ctx))

		require.NoError(t, op.ForceRelease(ctx, key, "test"))
		w.free()
		assert.ErrorIs(t, a.Renew(ctx), client.ErrLost)
		assert.ErrorIs(t, c.Renew(ctx), client.ErrLost)
	})
}

func TestAResentForcedReleaseSparesTheNextHolder(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		w.node().hold(exclusive)
		next, n := w.node().queue(exclusive), w.faulty()
		n.losingReply(w.request("evict"), func() { require.NoError(t, n.ForceRelease(w.context(), key, "test")) })
		assert.NoError(t, next.lease().Renew(w.context()))
	})
}

func TestAForcedReleaseEndsAMinimumHold(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		w.unlock(w.node().hold(exclusive, client.WithMinHold(time.Hour)))
		require.NoError(t, w.operator().ForceRelease(w.context(), key, "test"))
		w.free()
	})
}
