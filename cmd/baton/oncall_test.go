//go:build unix

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/semaphore"
	"github.com/batonlock/baton/store/mysqlstore"
)

// onEachStore runs test on Redis and on MySQL.
func onEachStore(t *testing.T, test func(*testing.T, *site)) {
	t.Parallel()
	t.Run("redis", func(t *testing.T) { test(t, newSite(t)) })
	t.Run("mysql", func(t *testing.T) {
		t.Parallel()
		db := harness.MySQL(t).NewDatabase(t)
		s := bare(t, "BATON_MYSQL_DSN="+db.DSN())
		s.baton("migrate").exits(0)
		test(t, s.with(client.NewWithStore(mysqlstore.New(db.Open()))))
	})
}

func (s *site) inspectJSON(name string) (lock lockJSON) {
	s.Helper()
	require.NoError(s, json.Unmarshal([]byte(s.baton("inspect", name, "--json").exits(0)), &lock))
	return lock
}

// awaitInfo waits until the server's account of a lock meets cond.
func (s *site) awaitInfo(name, what string, cond func(client.LockInfo) bool) {
	s.Helper()
	harness.Eventually(s, what, func() bool { return cond(s.info(name)) }, func() any { return s.info(name) })
}

// lineAfter is the place n lines below the caller's.
func lineAfter(n int) string {
	_, _, line, _ := runtime.Caller(1)
	return "baton/oncall_test.go:" + strconv.Itoa(line+n)
}

// crowd has n goroutines, each with a trace of its own, queue for name behind a
// holder that then unlocks. Each calls work with its number in the order of entry.
// The result is the place of their call.
func (s *site) crowd(name string, n int, work func(ctx context.Context, turn int)) string {
	var mu sync.Mutex
	var turns int
	var at string
	var callers sync.WaitGroup
	s.Cleanup(callers.Wait)
	tracer := sdktrace.NewTracerProvider().Tracer("test")
	enter := func(ctx context.Context) error {
		mu.Lock()
		turns++
		turn := turns
		mu.Unlock()
		work(ctx, turn)
		return nil
	}
	gate := s.hold(name)
	for range n {
		callers.Go(func() {
			ctx, _ := tracer.Start(s.Context(), "request")
			mu.Lock()
			at = lineAfter(2)
			mu.Unlock()
			_ = s.Do(ctx, name, enter, client.WithFairWindow(time.Minute), client.WithLabel("checkout"))
		})
	}
	s.awaitInfo(name, "all have queued", func(lock client.LockInfo) bool { return lock.Waiting == n })
	require.NoError(s, gate.Unlock(s.Context()))
	return at
}

func TestTheHungCallerAndAllWhoWaitBehindItAreShown(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		const finished, waiting = 3, 200
		hung := make(chan context.Context, 1)
		place := s.crowd("sku", finished+1+waiting, func(ctx context.Context, turn int) {
			if turn == finished+1 {
				hung <- ctx
				<-ctx.Done()
			}
		})
		ctx := harness.Receive(t, "the caller that hangs", hung)
		lease, _ := client.FromContext(ctx)
		s.awaitInfo("sku", "the hung caller shows", func(lock client.LockInfo) bool {
			return lock.Waiting == waiting && len(lock.Holders) == 1 && lock.Holders[0].Fence == lease.Fence()
		})

		traceID := trace.SpanContextFromContext(ctx).TraceID().String()
		lock := s.inspectJSON("sku")
		require.Len(t, lock.Holders, 1)
		assert.Equal(t, waiting, lock.Waiting)
		holder := lock.Holders[0]
		assert.Equal(t, []any{lease.Fence(), traceID, place, "checkout"}, []any{holder.Fence, holder.TraceID, holder.Place, holder.Label})
		assert.Regexp(t, fmt.Sprintf(`(?s)^sku: 1 holding, 200 waiting\n.* %d +%s +%s .*processes above: 200\n$`, lease.Fence(), traceID, place),
			s.baton("inspect", "sku").exits(0))
		assert.Regexp(t, `\nsku +exclusive .* 200 +`+place, s.baton("ls").exits(0))
		assert.Regexp(t, `(?s)1 contended, 200 waiting.*\nsku +200 +\? .*`+place, s.baton("top").exits(0))
		s.baton("run", "sku", "-n", "--", "true").fails(exitBusy, "200 ahead")

		s.baton("unlock", "sku", "--force", "--fence", fmt.Sprint(holder.Fence-1)).fails(exitFailed, "with fence")
		require.NoError(t, ctx.Err(), "a finished caller's fence released its successor")
		s.baton("unlock", "sku", "--force", "--fence", fmt.Sprint(holder.Fence)).exits(0)
		harness.Receive(t, "the end of the hung caller's context", ctx.Done())
		assert.ErrorIs(t, context.Cause(ctx), client.ErrLost)
		s.awaitInfo("sku", "the others are served", func(lock client.LockInfo) bool { return len(lock.Holders)+lock.Waiting == 0 })
	})
}

func TestHealthyTurnsDoNotShowAsOneLongHold(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		const callers, before = 600, 70 // the turns must outlast a slow inspection
		began, late := make(chan time.Time, callers), make(chan struct{})
		s.crowd("sku", callers, func(ctx context.Context, turn int) {
			if turn <= before {
				began <- time.Now()
			}
			if turn == before {
				close(late)
			}
			time.Sleep(30 * time.Millisecond)
		})
		first := harness.Receive(t, "the first turn", began)
		harness.Receive(t, "over two seconds of turns", late)
		whole := time.Since(first)

		// On a busy machine one turn, or one note, may be slow.
		var lock lockJSON
		harness.Eventually(t, "a short turn shows", func() bool {
			lock = s.inspectJSON("sku")
			require.Len(t, lock.Holders, 1)
			return lock.Holders[0].AgeMS < whole.Milliseconds()/2
		})
		assert.Positive(t, lock.Waiting)
		assert.Less(t, lock.Waiting, callers-before/2)
	})
}

func TestAHolderShowsWhatItWaitsFor(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		const other = "y\x1b\xff"
		s.hold(other)
		outer := s.hold("x")
		go func() { _, _ = s.Lock(outer.Context(), other) }() // the client's Close ends it
		s.awaitInfo("x", "the wait shows", func(lock client.LockInfo) bool { return lock.Holders[0].WaitsFor != "" })

		assert.Equal(t, other, string(s.inspectJSON("x").Holders[0].WaitsForBase64))
		for _, command := range []string{"inspect", "ls", "top"} {
			assert.Contains(t, s.baton(command, "x").exits(0), strconv.Quote(other), command)
		}
		s.baton("run", "x", "-n", "--", "true").fails(exitBusy, "which waits for "+strconv.Quote(other))
	})
}

func TestADetachedHoldThatIsTakenOverIsListedOnce(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		first := s.hold("x", client.WithOwner("job-7"), client.WithLabel("first"))
		require.NoError(t, first.Detach())
		s.hold("x", client.WithOwner("job-7"), client.WithLabel("second"))
		s.awaitInfo("x", "one holder is left", func(lock client.LockInfo) bool { return len(lock.Holders) == 1 })
		assert.Regexp(t, `(?s)^x: 1 holding, 0 waiting\n.*second\n$`, s.baton("inspect", "x").exits(0))
	})
}

func TestASemaphoreShowsItsPermitsInUseAndTheSizeInForce(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		for size, permits := range map[int]int{8: 2, 4: 1} {
			_, err := semaphore.New(s.Client, "gpu", size).Acquire(t.Context(), permits)
			require.NoError(t, err)
		}
		assert.Contains(t, s.baton("inspect", "gpu").exits(0), "gpu: 2 holding, 0 waiting, 3 of 4 permits in use\n")
		assert.Contains(t, s.baton("inspect", "gpu", "--json").exits(0), `"permits_in_use":3,"size":4}`)
		assert.Contains(t, s.baton("ls").exits(0), "permits 3/4")
		assert.Contains(t, s.baton("top").exits(0), "permits 3/4")
	})
}

func TestALingeringLockShowsAsIdleAndIsNotBusy(t *testing.T) {
	s := newSite(t)
	s.awaitInfo("job", "the lock lingers", func(lock client.LockInfo) bool {
		if len(lock.Holders) == 0 { // it lingers only once the client has subscribed
			require.NoError(t, s.hold("job", client.WithLinger(time.Hour)).Unlock(t.Context()))
			return false
		}
		return lock.Holders[0].Idle
	})
	assert.True(t, s.inspectJSON("job").Holders[0].Idle)
	for _, command := range []string{"inspect", "ls", "top"} {
		assert.Contains(t, s.baton(command, "job").exits(0), "exclusive (idle)", command)
	}
	s.write("baton.yaml", "linger: 1h\nmax_waiters: 1\n", 0o600)
	// A try waits longer for a recall on a slow link, which gives a busy holder time to answer.
	url, proxy := proxied(t)
	proxy.SetDelay(400 * time.Millisecond)
	s.script("true", "-n", "--config", "baton.yaml", "--redis", url).exits(0)
	s.assertFree("job")
}

// tracing stands for redisotel: it is a hook that sees the arguments of every
// command, and counts those that would each start a trace of their own.
type tracing struct {
	mu    sync.Mutex
	roots []string
}

func (h *tracing) note(ctx context.Context, what any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !trace.SpanContextFromContext(ctx).IsValid() {
		h.roots = append(h.roots, fmt.Sprintf("%.200s", fmt.Sprint(what)))
	}
}

func (h *tracing) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h *tracing) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		h.note(ctx, cmd)
		return next(ctx, cmd)
	}
}

func (h *tracing) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		h.note(ctx, cmds)
		return next(ctx, cmds)
	}
}

func TestAWaitStartsNoTracesInTheApplicationsRedisHooks(t *testing.T) {
	s := newSite(t)
	holder := s.hold("x")
	var hook tracing
	rdb := harness.Redis(t).Client()
	rdb.AddHook(&hook)
	waiter := bare(t).with(client.New(rdb, client.WithPrefix(s.prefix)))
	time.AfterFunc(2*time.Second, func() { _ = holder.Unlock(t.Context()) })
	require.NoError(t, waiter.hold("x", client.WithContent("card 4242")).Unlock(t.Context()))
	require.NoError(t, waiter.Close())
	assert.Empty(t, hook.roots)

	require.NoError(t, rdb.Ping(t.Context()).Err())
	assert.NotEmpty(t, hook.roots, "the hook does see the application's commands")
}

func TestAnAnswerThatFindsNothingNamesThePrefix(t *testing.T) {
	s := newSite(t)
	s.hold("x")
	s.write("other.yaml", "prefix: shop\n", 0o600)
	s.prefix = ""
	for flag, prefix := range map[string]string{"--prefix=typo": `"typo"`, "--config=other.yaml": `"shop"`, patient: `"baton"`} {
		under := "under the prefix " + prefix
		assert.Equal(t, "x is free "+under+"\n", s.baton("inspect", "x", flag).exits(0))
		assert.Contains(t, s.baton("inspect", "x", flag, "--json").exits(0), `"prefix":`+prefix)
		assert.Contains(t, s.baton("top", flag).exits(0), under)
		s.baton("ls", flag).fails(0, under)
		s.baton("unlock", "x", "--force", flag).fails(exitFailed, under)
	}
}
