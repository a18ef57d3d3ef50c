package events_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/faultproxy"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/locktest"
)

// spans is an SDK that keeps every span.
type spans struct {
	*tracetest.SpanRecorder
	provider *sdktrace.TracerProvider
}

func newSpans(opts ...sdktrace.TracerProviderOption) *spans {
	recorder := tracetest.NewSpanRecorder()
	return &spans{recorder, sdktrace.NewTracerProvider(append(opts, sdktrace.WithSpanProcessor(recorder))...)}
}

func (s *spans) option() client.Option { return client.WithTracerProvider(s.provider) }

func (s *spans) start(ctx context.Context, name string) (context.Context, trace.Span) {
	return s.provider.Tracer("test").Start(ctx, name)
}

func (s *spans) named(name string) []sdktrace.ReadOnlySpan {
	return slices.DeleteFunc(s.Ended(), func(span sdktrace.ReadOnlySpan) bool { return span.Name() != name })
}

func (s *spans) only(t *testing.T, name string) sdktrace.ReadOnlySpan {
	t.Helper()
	found := s.named(name)
	require.Len(t, found, 1, name)
	return found[0]
}

func attributesOf(attrs []attribute.KeyValue) map[string]string {
	texts := map[string]string{}
	for _, a := range attrs {
		texts[string(a.Key)] = a.Value.String()
	}
	return texts
}

func TestSpansShowTheWaitApartFromTheHold(t *testing.T) {
	onEachServer(t, func(t *testing.T, rdb *redis.Client) {
		var j journal
		s := newSpans()
		c := newClient(t, rdb, s.option(), j.Option(), client.WithGroup(beforeColon))
		rival := lock(t, newClient(t, rdb), "sku:42")
		ctx, request := s.start(t.Context(), "request")
		done := make(chan error, 1)
		go func() {
			done <- c.Do(ctx, "sku:42", func(ctx context.Context) error {
				_, work := s.start(ctx, "work")
				work.End()
				return nil
			}, client.WithLabel("checkout"))
		}()
		j.await(t, hooks.Wait, 1)
		time.Sleep(200 * time.Millisecond)
		unlock(t, rival)
		require.NoError(t, receive(t, done))
		release := j.await(t, hooks.Release, 1)

		wait, hold := s.only(t, "baton.wait"), s.only(t, "baton.hold")
		assert.Equal(t, request.SpanContext(), wait.Parent())
		assert.Equal(t, request.SpanContext(), hold.Parent())
		assert.Equal(t, hold.SpanContext(), s.only(t, "work").Parent())
		assert.GreaterOrEqual(t, wait.EndTime().Sub(wait.StartTime()), 200*time.Millisecond)
		assert.Equal(t, wait.EndTime(), hold.StartTime())
		assert.Equal(t, release.Held, hold.EndTime().Sub(hold.StartTime()))
		assert.Empty(t, wait.Links(), "the holder had no trace")
		assert.Equal(t, "github.com/batonlock/baton", wait.InstrumentationScope().Name)

		want := map[string]string{
			"baton.lock.name": "sku:42", "baton.lock.kind": "mutex", "baton.lock.group": "sku", "baton.label": "checkout",
			"baton.fence": fmt.Sprint(release.Fence), "baton.outcome": "acquired",
		}
		want["baton.ahead"] = "1"
		assert.Equal(t, want, attributesOf(wait.Attributes()))
		delete(want, "baton.ahead")
		want["baton.outcome"] = "released"
		want["baton.renewals"] = "0"
		assert.Equal(t, want, attributesOf(hold.Attributes()))
	})
}

func TestWithoutACallersSpanTheWaitAndTheHoldShareATrace(t *testing.T) {
	t.Parallel()
	s := newSpans()
	lease := lock(t, locktest.New(t, s.option()), "a")
	unlock(t, lease)
	wait, hold := s.only(t, "baton.wait"), s.only(t, "baton.hold")
	assert.False(t, wait.Parent().IsValid())
	assert.Equal(t, wait.SpanContext(), hold.Parent())
	assert.Equal(t, hold.SpanContext(), trace.SpanContextFromContext(lease.Context()))
}

func TestWithoutAProviderWorkStaysUnderTheCallersSpan(t *testing.T) {
	t.Parallel()
	s := newSpans()
	ctx, request := s.start(t.Context(), "request")
	lease := lockIn(ctx, t, locktest.New(t), "a")
	assert.Equal(t, request.SpanContext(), trace.SpanContextFromContext(lease.Context()))
	unlock(t, lease)
	assert.Empty(t, s.Ended(), "the caller's span must be left alone")
}

func TestALinkCostsNoRoundTrip(t *testing.T) {
	t.Parallel()
	server, proxy := testenv.NewRedis(t), testenv.NewProxy(t)
	var j journal
	theirs, ours := newSpans(), newSpans()
	lock(t, newClient(t, server.Client(), theirs.option()), "held")
	// With no subscription, the only traffic is that of the calls.
	c := newClient(t, server.ClientVia(proxy), ours.option(), j.Option(), client.WithPolling(), client.WithTTL(time.Minute))
	unlock(t, lock(t, c, "warm"))
	require.Eventually(t, func() bool {
		before := proxy.Stats().RoundTrips
		unlock(t, lock(t, c, "free"))
		return proxy.Stats().RoundTrips-before == 2
	}, patience, poll, "a traced lock and unlock take one round trip each")

	// The acquire gets its reply, and then the server hears nothing more.
	ours.Reset()
	isAcquire, asked := faultproxy.Contains(":held"), false
	trap := proxy.HoldRequest(func(request []byte) bool {
		late := asked
		asked = asked || isAcquire(request)
		return late
	})
	defer trap.Release()
	ctx, cancel := context.WithCancel(t.Context())
	done := pass(ctx, c, "held")
	j.await(t, hooks.Wait, 1)
	links := ours.Started()[0].Links()
	cancel()
	require.ErrorIs(t, receive(t, done), context.Canceled)
	require.Len(t, links, 1)
	assert.Equal(t, theirs.only(t, "baton.wait").SpanContext().TraceID(), links[0].SpanContext.TraceID())
}

func TestAnUnsampledTraceRecordsNothing(t *testing.T) {
	t.Parallel()
	s := newSpans(sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.NeverSample())))
	ctx, request := s.start(t.Context(), "request")
	lease := lockIn(ctx, t, locktest.New(t, s.option()), "a")
	unlock(t, lease)
	assert.Equal(t, request.SpanContext().TraceID(), trace.SpanContextFromContext(lease.Context()).TraceID())
	assert.Empty(t, s.Started())
}

func TestRenewalsAreABoundedNumberOfSpanEvents(t *testing.T) {
	t.Parallel()
	const renewals = 600
	s := newSpans()
	lease := lock(t, newClient(t, realRedis(t), s.option()), "a", client.WithTTL(time.Hour))
	for range renewals {
		require.NoError(t, lease.Renew(t.Context()))
	}
	unlock(t, lease)

	hold := s.only(t, "baton.hold")
	var want, got []string
	for n := 1; n <= 32; n++ {
		want = append(want, fmt.Sprint("renew ", n))
	}
	for _, e := range hold.Events() {
		got = append(got, e.Name+" "+attributesOf(e.Attributes)["baton.renewals"])
	}
	assert.Equal(t, append(want, "renew 64", "renew 128", "renew 256", "renew 512"), got)
	assert.Equal(t, fmt.Sprint(renewals), attributesOf(hold.Attributes())["baton.renewals"])
}

func TestContentionIsNotAnErrorStatusButAFaultIs(t *testing.T) {
	onEachServer(t, func(t *testing.T, rdb *redis.Client) {
		s := newSpans()
		prefix := rand.Text()
		ctx, c := t.Context(), newClient(t, rdb, s.option(), client.WithPrefix(prefix))
		lock(t, c, "a", client.WithTTL(time.Hour))
		_, _ = c.TryLock(ctx, "a")
		_, _ = c.Lock(ctx, "a", client.WithMaxWait(10*time.Millisecond))
		_, _ = c.Lock(cancelled(), "a")
		_, _ = c.Lock(ctx, "")
		unlock(t, lock(t, c, "b"))
		lock(t, c, "c", client.WithMaxHold(2*time.Second))
		// A holder that has yet to subscribe, or is asking the server just then, gets no reason.
		harness.Eventually(t, "the holder has settled", func() bool {
			info, err := c.Inspect(ctx, "a")
			require.NoError(t, err)
			return info.Holders[0].Place != "" && len(rdb.PubSubChannels(ctx, prefix+":v1:client:*").Val()) > 0
		})
		require.NoError(t, c.ForceRelease(ctx, "a", "stuck"))
		require.Eventually(t, func() bool { return len(s.named("baton.hold")) == 3 }, patience, poll)
		require.NoError(t, rdb.Close())
		_, _ = c.Lock(ctx, "a")

		statuses := map[string]codes.Code{}
		for _, span := range s.Ended() {
			outcome := attributesOf(span.Attributes())["baton.outcome"]
			statuses[span.Name()+" "+outcome] = span.Status().Code
			switch outcome {
			case "lost":
				assert.Contains(t, span.Status().Description, "stuck")
			case "renew_limit":
				require.Len(t, span.Events(), 1)
				assert.Equal(t, "renew_expired", span.Events()[0].Name)
			}
		}
		assert.Equal(t, map[string]codes.Code{
			"baton.wait acquired": codes.Unset, "baton.wait busy": codes.Unset, "baton.wait timeout": codes.Unset,
			"baton.wait canceled": codes.Unset, "baton.wait refused": codes.Error, "baton.wait error": codes.Error,
			"baton.hold released": codes.Unset, "baton.hold lost": codes.Error, "baton.hold renew_limit": codes.Error,
		}, statuses)
	})
}

func TestSpansOfAnyNamesAreSmallAndValidText(t *testing.T) {
	t.Parallel()
	s := newSpans()
	c := newClient(t, realRedis(t), s.option(), client.WithGroup(beforeColon))
	names := make([]string, 200)
	for i := range names {
		names[i] = fmt.Sprint("\xff:", i)
	}
	lease, err := c.LockAll(t.Context(), names, client.WithLabel("\xfe"))
	require.NoError(t, err)
	unlock(t, lease)

	attrs := attribute.NewSet(s.only(t, "baton.hold").Attributes()...)
	listed, _ := attrs.Value("baton.lock.names")
	count, _ := attrs.Value("baton.lock.count")
	assert.Len(t, listed.AsStringSlice(), 16)
	assert.EqualValues(t, len(names), count.AsInt64())
	for _, a := range attrs.ToSlice() {
		assert.True(t, utf8.ValidString(a.Value.AsString()+fmt.Sprint(a.Value.AsStringSlice())), a.Key)
	}
}

// stuckExport blocks the end of the spans of lost leases.
type stuckExport struct {
	*tracetest.SpanRecorder
	stuck <-chan struct{}
}

func (p stuckExport) OnEnd(span sdktrace.ReadOnlySpan) {
	if span.Status().Code == codes.Error {
		<-p.stuck
	}
}

func TestAStuckExporterDelaysNoRenewalAndNoLoss(t *testing.T) {
	inFakeTime(t, func(t *testing.T, mem *locktest.Memory) {
		stuck, _ := gate(t)
		s := newSpans(sdktrace.WithSpanProcessor(stuckExport{tracetest.NewSpanRecorder(), stuck}))
		c := mem.Client(s.option())
		kept := lock(t, c, "kept", client.WithTTL(shortTTL))
		for _, name := range []string{"a", "b"} {
			receive(t, lock(t, c, name, client.WithMaxHold(200*time.Millisecond)).Context().Done())
		}
		beyond := kept.Expiry().Add(shortTTL)
		require.Eventually(t, func() bool { return kept.Expiry().After(beyond) }, patience, poll)
		unlock(t, kept)
	})
}
