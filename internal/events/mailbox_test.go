package events_test

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/locktest"
)

// gate returns a channel to block on and a function that opens it, which the
// end of the test calls too.
func gate(t *testing.T) (<-chan struct{}, func()) {
	ctx, open := context.WithCancel(t.Context())
	return ctx.Done(), open
}

func TestEverySetGetsEveryEventInOrder(t *testing.T) {
	onEachServer(t, func(t *testing.T, rdb *redis.Client) {
		var first, second, releases journal
		c := newClient(t, rdb, first.Option(), client.WithHooks(hooks.Hooks{}), second.Option(),
			client.WithHooks(hooks.Hooks{OnRelease: releases.Record}))
		var want []hooks.Kind
		for i := range 20 {
			unlock(t, lock(t, c, strconv.Itoa(i)))
			want = append(want, hooks.Success, hooks.Release)
		}
		require.NoError(t, c.Close())
		assert.Equal(t, want, kindsOf(first.Events()))
		assert.Equal(t, first.Events(), second.Events())
		assert.Equal(t, first.Events(hooks.Release), releases.Events())
	})
}

func TestASetRunsOneHookAtATime(t *testing.T) {
	t.Parallel()
	const workers, calls = 8, 200
	count, done := 0, make(chan struct{}) // unguarded, for the race detector to judge
	c := locktest.New(t, harness.OnEvery(func(context.Context, hooks.Event) {
		before := count
		runtime.Gosched()
		if count = before + 1; count == workers*calls {
			close(done)
		}
	}))
	for range workers {
		go func() {
			for range calls {
				_, _ = c.Lock(cancelled(), "a")
			}
		}()
	}
	receive(t, done)
}

func TestABadHookHarmsNoLockAndNoOtherSet(t *testing.T) {
	t.Parallel()
	for name, misbehave := range map[string]func(stuck <-chan struct{}){
		"stuck":  func(stuck <-chan struct{}) { <-stuck },
		"panic":  func(<-chan struct{}) { panic("boom") },
		"goexit": func(<-chan struct{}) { runtime.Goexit() },
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, mem *locktest.Memory) {
				var bad, good journal
				stuck, free := gate(t)
				c := mem.Client(client.WithTTL(shortTTL), good.Option(), harness.OnEvery(func(ctx context.Context, e hooks.Event) {
					bad.Record(ctx, e)
					misbehave(stuck)
				}))
				lease := lock(t, c, "a")
				waiter := pass(t.Context(), c, "a")
				good.await(t, hooks.Wait, 1)
				good.await(t, hooks.Renew, 4) // past the first TTL
				unlock(t, lease)
				require.NoError(t, receive(t, waiter))
				good.await(t, hooks.Release, 2)

				free()
				bad.await(t, hooks.Release, 2)
				lifecycle := []hooks.Kind{hooks.Wait, hooks.Success, hooks.Renew, hooks.Release, hooks.Lost}
				assert.ElementsMatch(t, good.Events(lifecycle...), bad.Events(lifecycle...))
			})
		})
	}
}

func TestAPanicIsAWarningWithItsStack(t *testing.T) {
	t.Parallel()
	var j journal
	explode := func(context.Context, hooks.Event) { panic("boom") }
	c := locktest.New(t, j.Option(), client.WithHooks(hooks.Hooks{OnSuccess: explode, OnWarning: explode}))
	unlock(t, lock(t, c, "a"))
	warning := j.await(t, hooks.Warning, 1)
	assert.ErrorContains(t, warning.Err, "success: boom")
	assert.ErrorContains(t, warning.Err, "mailbox_test.go")
	require.NoError(t, c.Close())
	assert.Len(t, j.Events(hooks.Warning), 1, "a panic in OnWarning must not start a loop")
}

func TestAHookMayCallTheClient(t *testing.T) {
	inFakeTime(t, func(t *testing.T, mem *locktest.Memory) {
		var c *client.Client
		var j journal
		var mu sync.Mutex
		var lease *client.Lease
		results := make(chan error, 3)
		c = mem.Client(j.Option(), client.WithHooks(hooks.Hooks{
			OnSuccess: func(ctx context.Context, e hooks.Event) {
				if e.Label == "first" {
					results <- <-pass(ctx, c, "other")
				}
			},
			// The watchdog's own event ends the lease that it is about.
			OnRenew: func(ctx context.Context, e hooks.Event) {
				mu.Lock()
				defer mu.Unlock()
				if e.Label == "first" && e.Renewals == 1 {
					results <- lease.Unlock(ctx)
				}
			},
			OnRelease: func(ctx context.Context, e hooks.Event) {
				if e.Label == "first" {
					results <- <-pass(ctx, c, e.Name)
				}
			},
		}))
		mu.Lock()
		lease = lock(t, c, "a", client.WithTTL(shortTTL), client.WithLabel("first"))
		mu.Unlock()
		for range cap(results) {
			require.NoError(t, receive(t, results))
		}
		j.await(t, hooks.Release, 3)
	})
}

func TestAHookMayCloseTheClient(t *testing.T) {
	t.Parallel()
	var c *client.Client
	closed := make(chan error, 1)
	c = locktest.New(t, client.WithHooks(hooks.Hooks{OnRelease: func(context.Context, hooks.Event) { closed <- c.Close() }}))
	unlock(t, lock(t, c, "a"))
	require.NoError(t, receive(t, closed))
	_, err := c.Lock(t.Context(), "a")
	assert.ErrorIs(t, err, client.ErrClosed)
}

func TestCloseWaitsForSlowHooksButNotForStuckOnes(t *testing.T) {
	inFakeTime(t, func(t *testing.T, mem *locktest.Memory) {
		var slow journal
		stuck, _ := gate(t)
		c := mem.Client(
			harness.OnEvery(func(context.Context, hooks.Event) { <-stuck }),
			harness.OnEvery(func(ctx context.Context, e hooks.Event) {
				time.Sleep(50 * time.Millisecond)
				slow.Record(ctx, e)
			}))
		lock(t, c, "a")
		require.NoError(t, c.Close())
		assert.Equal(t, []hooks.Kind{hooks.Success, hooks.Lost}, kindsOf(slow.Events()))
	})
}

// flood makes n Failure events, which need no server.
func flood(c *client.Client, n int) {
	ctx := cancelled()
	for range n {
		_, _ = c.Lock(ctx, "a")
	}
}

// It is not parallel, since it weighs the heap.
func TestAStuckSetKeepsABoundedBacklogAndCountsTheRest(t *testing.T) {
	const extra = hooks.Backlog / 2
	var delivered, dropped atomic.Int64
	var own, other journal
	stuck, free := gate(t)
	m := newMeters()
	c := locktest.New(t, m.option(), client.WithHooks(hooks.Hooks{OnWarning: other.Record}), client.WithHooks(hooks.Hooks{
		OnFailure: func(_ context.Context, e hooks.Event) {
			<-stuck
			dropped.Add(int64(e.Dropped))
			delivered.Add(1)
		},
		OnWarning: func(ctx context.Context, e hooks.Event) {
			dropped.Add(int64(e.Dropped))
			own.Record(ctx, e)
		},
	}))
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	empty, goroutines := heap(), runtime.NumGoroutine()
	flood(c, hooks.Backlog)
	full := heap()
	assert.Zero(t, m.total(t, "baton.events.dropped"))
	flood(c, extra)
	t.Logf("a full backlog takes %d MB", (full-empty)>>20)
	assert.Less(t, heap()-full, (full-empty)/20, "memory grew past the backlog")
	assert.Less(t, runtime.NumGoroutine(), goroutines+20)
	missed := m.total(t, "baton.events.dropped")
	assert.InDelta(t, extra, missed, 1, "one event may be in the hook")

	// The hook may never return, so the others must not have to wait for it.
	assert.ErrorContains(t, other.await(t, hooks.Warning, 1).Err, "slow listener")

	free()
	require.Eventually(t, func() bool { return delivered.Load()+dropped.Load() == hooks.Backlog+extra }, patience, poll)
	assert.Equal(t, missed, dropped.Load())
	require.NoError(t, c.Close())
	assert.Contains(t, fmt.Sprint(own.Events()), fmt.Sprintf("missed %d events", missed))
	assert.Less(t, heap()-empty, (full-empty)/20, "the backlog was not freed")
}

func TestASetWithoutOnWarningLearnsOfDropsFromItsEvents(t *testing.T) {
	t.Parallel()
	const sent = hooks.Backlog + 10
	var accounted, dropped atomic.Int64
	stuck, free := gate(t)
	c := locktest.New(t, client.WithHooks(hooks.Hooks{OnFailure: func(_ context.Context, e hooks.Event) {
		<-stuck
		dropped.Add(int64(e.Dropped))
		accounted.Add(1 + int64(e.Dropped))
	}}))
	flood(c, sent)
	free()
	require.Eventually(t, func() bool { return accounted.Load() >= hooks.Backlog }, patience, poll)
	flood(c, 1)
	require.Eventually(t, func() bool { return accounted.Load() == sent+1 }, patience, poll)
	assert.Positive(t, dropped.Load())
}
