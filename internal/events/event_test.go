package events_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/locktest"
	"github.com/batonlock/baton/rwlock"
	"github.com/batonlock/baton/semaphore"
)

func beforeColon(name string) string {
	group, _, _ := strings.Cut(name, ":")
	return group
}

func TestEventsDescribeAWaitAndAHold(t *testing.T) {
	onEachServer(t, func(t *testing.T, rdb *redis.Client) {
		var j journal
		c := newClient(t, rdb, j.Option(), client.WithGroup(beforeColon))
		rival := lock(t, newClient(t, rdb), "sku:42")
		began, fence := time.Now(), int64(0)
		done := make(chan error, 1)
		go func() {
			done <- c.Do(t.Context(), "sku:42", func(ctx context.Context) error {
				lease, _ := client.FromContext(ctx)
				fence = lease.Fence()
				time.Sleep(50 * time.Millisecond)
				return lease.Renew(ctx)
			}, client.WithLabel("checkout"), client.WithTTL(time.Minute))
		}()
		j.await(t, hooks.Wait, 1)
		time.Sleep(200 * time.Millisecond)
		unlock(t, rival)
		require.NoError(t, receive(t, done))
		took := time.Since(began)
		j.await(t, hooks.Release, 1)

		events := j.Events()
		require.Equal(t, []hooks.Kind{hooks.Wait, hooks.Success, hooks.Renew, hooks.Release}, kindsOf(events))
		for _, e := range events {
			assert.Equal(t, []string{"sku:42", "mutex", "sku", "checkout"}, []string{e.Name, string(e.Lock), e.Group, e.Label})
			assert.WithinRange(t, e.Time, began, began.Add(took))
			assert.NoError(t, e.Err)
		}
		wait, success, renew, release := events[0], events[1], events[2], events[3]
		assert.Equal(t, []int64{0, fence, fence, fence}, []int64{wait.Fence, success.Fence, renew.Fence, release.Fence})
		assert.Equal(t, []int{0, 1, 1}, []int{success.Renewals, renew.Renewals, release.Renewals})
		assert.Equal(t, []hooks.Outcome{hooks.Acquired, hooks.Released}, []hooks.Outcome{success.Outcome, release.Outcome})
		assert.GreaterOrEqual(t, success.Waited, 200*time.Millisecond)
		assert.Zero(t, success.Held)
		assert.Equal(t, success.Waited, release.Waited)
		assert.GreaterOrEqual(t, release.Held, 50*time.Millisecond)
		assert.LessOrEqual(t, release.Waited+release.Held, took, "the wait and the hold do not overlap")
	})
}

func TestEventsNameTheKindOfLock(t *testing.T) {
	t.Parallel()
	var j journal
	ctx, c := t.Context(), locktest.New(t, j.Option())
	for i, test := range []struct {
		kind    hooks.LockKind
		names   []string
		acquire func() (*client.Lease, error)
	}{
		{hooks.Mutex, nil, func() (*client.Lease, error) { return c.TryLock(ctx, "a") }},
		{hooks.Read, nil, func() (*client.Lease, error) { return rwlock.New(c, "a").RLock(ctx) }},
		{hooks.Write, nil, func() (*client.Lease, error) { return rwlock.New(c, "a").Lock(ctx) }},
		{hooks.Semaphore, nil, func() (*client.Lease, error) { return semaphore.New(c, "a", 3).Acquire(ctx, 2) }},
		{hooks.Multi, []string{"a", "b"}, func() (*client.Lease, error) { return c.LockAll(ctx, []string{"b", "a"}) }},
		{hooks.Vacancy, nil, func() (*client.Lease, error) {
			return c.Acquire(ctx, []client.Claim{{Name: "a", Mode: client.Vacant}})
		}},
	} {
		lease, err := test.acquire()
		require.NoError(t, err)
		unlock(t, lease)
		e := j.await(t, hooks.Release, i+1)
		assert.Equal(t, test.kind, e.Lock)
		assert.Equal(t, "a", e.Name)
		assert.Equal(t, test.names, e.Names)
		assert.Equal(t, lease.Fence(), e.Fence)
	}
	assert.Empty(t, j.Events(hooks.Wait), "a free lock is not waited for")
}

func TestFailureSaysWhy(t *testing.T) {
	onEachServer(t, func(t *testing.T, rdb *redis.Client) {
		var j journal
		ctx, c, n := t.Context(), newClient(t, rdb, j.Option()), 0
		held := lock(t, c, "a")
		failed := func(want hooks.Outcome) func(*client.Lease, error) {
			return func(_ *client.Lease, err error) {
				t.Helper()
				n++
				e := j.await(t, hooks.Failure, n)
				require.Error(t, err)
				assert.Equal(t, want, e.Outcome)
				assert.Equal(t, err, e.Err)
				assert.Zero(t, e.Fence)
				assert.Zero(t, e.Held)
			}
		}
		failed(hooks.Busy)(c.TryLock(ctx, "a"))
		failed(hooks.TimedOut)(c.Lock(ctx, "a", client.WithMaxWait(20*time.Millisecond)))
		brief, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
		defer cancel()
		failed(hooks.TimedOut)(c.Lock(brief, "a"))
		failed(hooks.Canceled)(c.Lock(cancelled(), "a"))
		failed(hooks.Refused)(c.Lock(ctx, ""))
		failed(hooks.Refused)(c.LockAll(ctx, nil))
		failed(hooks.Refused)(c.Lock(ctx, "b", client.WithTTL(-1)))
		failed(hooks.Refused)(c.Lock(held.Context(), "a"))
		require.NoError(t, rdb.Close())
		failed(hooks.Errored)(c.Lock(ctx, "b"))
		require.NoError(t, c.Close())
		failed(hooks.Closed)(c.Lock(ctx, "b"))
		assert.Len(t, j.Events(hooks.Failure), n)
	})
}

func TestALeaseThatEndsWithoutUnlockIsLostOnce(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		opts    []client.LockOption
		strike  func(context.Context, *client.Client) error
		kinds   []hooks.Kind // between Success and Lost
		outcome hooks.Outcome
		cause   error
	}{
		"renewal limit": {
			opts:  []client.LockOption{client.WithTTL(shortTTL), client.WithMaxRenewals(2)},
			kinds: []hooks.Kind{hooks.Renew, hooks.Renew, hooks.RenewExpired}, outcome: hooks.AtLimit, cause: client.ErrRenewLimit,
		},
		"no watchdog": {
			opts:  []client.LockOption{client.WithTTL(shortTTL), client.WithMaxRenewals(0)},
			kinds: []hooks.Kind{hooks.RenewExpired}, outcome: hooks.AtLimit, cause: client.ErrRenewLimit,
		},
		"hold limit": {
			opts:  []client.LockOption{client.WithMaxHold(shortTTL)},
			kinds: []hooks.Kind{hooks.RenewExpired}, outcome: hooks.AtLimit, cause: client.ErrRenewLimit,
		},
		"forced release": {
			strike: func(ctx context.Context, c *client.Client) error {
				return c.ForceRelease(ctx, "a", "stuck")
			},
			outcome: hooks.Expired, cause: client.ErrLost,
		},
		"close": {
			strike:  func(_ context.Context, c *client.Client) error { return c.Close() },
			outcome: hooks.Closed, cause: client.ErrClosed,
		},
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, mem *locktest.Memory) {
				var j journal
				c := mem.Client(j.Option())
				lease := lock(t, c, "a", test.opts...)
				if test.strike != nil {
					require.NoError(t, test.strike(t.Context(), c))
				}
				lost := j.await(t, hooks.Lost, 1)
				assert.Equal(t, test.outcome, lost.Outcome)
				assert.ErrorIs(t, lost.Err, test.cause)
				assert.Equal(t, context.Cause(lease.Context()), lost.Err)
				assert.Len(t, j.Events(hooks.Renew), lost.Renewals)

				_ = lease.Unlock(t.Context()) // must add no second end
				require.NoError(t, c.Close())
				assert.Equal(t, append(append([]hooks.Kind{hooks.Success}, test.kinds...), hooks.Lost), kindsOf(j.Events()))
			})
		})
	}
}

func TestAFlushIsOneRecoveryAndCostsNoLease(t *testing.T) {
	t.Parallel()
	var j journal
	m, s, rdb := newMeters(), newSpans(), testenv.NewRedis(t).Client()
	require.NoError(t, receive(t, pass(t.Context(), newClient(t, rdb), "past the first pause")))
	c := newClient(t, rdb, j.Option(), m.option(), s.option())
	lease := lock(t, c, "a")
	require.NoError(t, rdb.FlushAll(t.Context()).Err())
	require.Eventually(t, func() bool {
		info, err := c.Inspect(t.Context(), "a")
		return err == nil && len(info.Holders) == 1
	}, patience, 20*time.Millisecond)
	unlock(t, lock(t, c, "b"))
	recovery := j.await(t, hooks.Recovery, 1)
	unlock(t, lease)
	require.NoError(t, c.Close())

	assert.Len(t, j.Events(hooks.Recovery, hooks.Lost), 1)
	assert.Equal(t, []int{1, 0}, []int{recovery.Restored, recovery.Lost})
	assert.GreaterOrEqual(t, recovery.Paused, 2*time.Second)
	assert.ErrorContains(t, recovery.Err, "grants were paused because the server")
	assert.Equal(t, map[string]int64{"restored": 1, "lost": 0}, m.values(t, "baton.recovery.leases"))
	assert.Contains(t, attributesOf(s.named("baton.wait")[1].Attributes()), "baton.recovery.paused")
}

func TestAForgottenUnlockIsOneWarningWithItsPlace(t *testing.T) {
	inFakeTime(t, func(t *testing.T, mem *locktest.Memory) {
		var j journal
		c := mem.Client(j.Option(), client.WithTTL(shortTTL))
		_, _, line, _ := runtime.Caller(0)
		_, err := c.Lock(t.Context(), "a", client.WithWarnAfter(200*time.Millisecond))
		require.NoError(t, err)
		j.await(t, hooks.Renew, 3)
		held := slices.DeleteFunc(j.Events(hooks.Warning), func(e hooks.Event) bool { return e.Held == 0 })
		require.Len(t, held, 1)
		assert.Equal(t, []string{"a", fmt.Sprint("events/event_test.go:", line+1)}, []string{held[0].Name, held[0].Place})
		assert.GreaterOrEqual(t, held[0].Held, 200*time.Millisecond)
	})
}

func TestALossThatUnlockDiscoversIsNotARelease(t *testing.T) {
	onEachServer(t, func(t *testing.T, rdb *redis.Client) {
		var j journal
		c := newClient(t, rdb, j.Option(), client.WithPolling())
		lease := lock(t, c, "a", client.WithTTL(time.Minute))
		require.NoError(t, newClient(t, rdb).ForceRelease(t.Context(), "a", "stuck"))
		require.ErrorIs(t, lease.Unlock(t.Context()), client.ErrLost)
		require.NoError(t, c.Close())
		assert.Equal(t, []hooks.Kind{hooks.Success, hooks.Lost}, kindsOf(j.Events()))
	})
}

func TestAReleaseThatFailsIsReportedOnceWithItsError(t *testing.T) {
	t.Parallel()
	var j journal
	proxy := testenv.NewProxy(t)
	c := newClient(t, realRedis(t, proxy), j.Option())
	lease := lock(t, c, "a", client.WithTTL(time.Minute))
	proxy.Cut()
	err := lease.Unlock(cancelled())
	require.Error(t, err)
	proxy.Restore()
	_ = lease.Unlock(t.Context()) // must add no second end
	require.NoError(t, c.Close())
	ends := j.Events(hooks.Release, hooks.Lost)
	require.Equal(t, []hooks.Kind{hooks.Release}, kindsOf(ends))
	assert.Equal(t, err, ends[0].Err)
}

func TestCallersThatShareATicketEachHaveTheirOwnEvents(t *testing.T) {
	t.Parallel()
	const callers = 8
	var j journal
	proxy := testenv.NewProxy(t)
	c := newClient(t, realRedis(t, proxy), j.Option(), client.WithFairWindow(time.Minute))
	proxy.SetDelay(50 * time.Millisecond) // all board before the grant
	leases := make(chan *client.Lease, callers)
	for range callers {
		go func() {
			lease, err := c.Lock(t.Context(), "a")
			assert.NoError(t, err)
			leases <- lease
		}()
	}
	j.await(t, hooks.Wait, callers-1)
	for range callers {
		unlock(t, receive(t, leases))
	}
	j.await(t, hooks.Release, callers)
	assert.Len(t, j.Events(hooks.Wait), callers-1, "the first did not wait")
	fences := map[int64]bool{}
	for _, e := range j.Events(hooks.Success) {
		fences[e.Fence] = true
	}
	assert.Len(t, fences, callers)
}

func TestFallbackIsReportedOnceForAllWaiters(t *testing.T) {
	t.Parallel()
	server := testenv.NewRedis(t)
	require.NoError(t, server.Client().Do(t.Context(), "ACL", "SETUSER", "default", "resetchannels").Err())
	var j journal
	m := newMeters()
	c := newClient(t, server.Client(), j.Option(), m.option(), client.WithFairWindow(0))
	holder := lock(t, newClient(t, server.Client()), "a")
	waiters := []<-chan error{pass(t.Context(), c, "a"), pass(t.Context(), c, "a"), pass(t.Context(), c, "a")}
	j.await(t, hooks.Wait, len(waiters))
	assert.ErrorContains(t, j.await(t, hooks.Fallback, 1).Err, "NOPERM")
	unlock(t, holder)
	for _, done := range waiters {
		require.NoError(t, receive(t, done))
	}
	require.NoError(t, c.Close())
	assert.Len(t, j.Events(hooks.Fallback), 1)
	assert.Equal(t, map[string]int64{"": 1}, m.values(t, "baton.fallbacks"))
}

type callKey struct{}

// rough makes one random call that may end in any way, and reports whether it
// got a lease.
func rough(ctx context.Context, c *client.Client, r *rand.Rand) bool {
	brief := func(most time.Duration) time.Duration { return 1 + time.Duration(r.Int64N(int64(most))) }
	// Some calls are patient, so that leases are granted however slow the machine is.
	ctx, cancel := context.WithTimeout(ctx, []time.Duration{brief(20 * time.Millisecond), patience, patience}[r.IntN(3)])
	defer cancel()
	name := string(rune('a' + r.IntN(4)))
	opt := []client.LockOption{
		client.WithTTL(time.Second), client.WithTTL(time.Second), client.WithTTL(20 * time.Millisecond),
		client.WithMaxHold(brief(4 * time.Millisecond)), client.WithMaxWait(brief(4 * time.Millisecond)),
	}[r.IntN(5)]
	var lease *client.Lease
	var err error
	switch r.IntN(6) {
	case 0:
		lease, err = c.TryLock(ctx, name, opt)
	case 1:
		lease, err = c.LockAll(ctx, []string{name, "e"}, opt)
	case 2:
		lease, err = rwlock.New(c, name).RLock(ctx, opt)
	case 3:
		lease, err = semaphore.New(c, "permits", 2).Acquire(ctx, 1, opt)
	default:
		lease, err = c.Lock(ctx, name, opt)
	}
	if err != nil {
		return false
	}
	var racers sync.WaitGroup
	switch r.IntN(6) {
	case 0:
		time.Sleep(brief(10 * time.Millisecond))
	case 1:
		racers.Go(func() { _ = c.ForceRelease(ctx, name, "test") })
	case 2:
		racers.Go(func() { _ = lease.Renew(ctx) })
	case 3:
		racers.Go(func() { _ = lease.Unlock(ctx) })
	case 4:
		_ = lease.Renew(ctx)
	}
	_ = lease.Unlock(ctx)
	racers.Wait()
	return true
}

// Timeouts race with grants, unlocks with losses and each other, and Close with
// everything. Hooks, spans and metrics must all agree with what callers saw.
func TestEveryAcquireAndLeaseEndsExactlyOnce(t *testing.T) {
	failure := regexp.MustCompile(`^(wait )?failure $`)
	success := regexp.MustCompile(`^(wait )?success (renew )*(renew_expired (renew )*)?(release|lost) $`)
	end := regexp.MustCompile(`failure|release|lost`)
	onEachServer(t, func(t *testing.T, rdb *redis.Client) {
		const workers, calls = 12, 40
		var mu sync.Mutex
		stories, leases := map[int]string{}, map[int]bool{}
		tell := harness.OnEvery(func(ctx context.Context, e hooks.Event) {
			if id, ok := ctx.Value(callKey{}).(int); ok {
				mu.Lock()
				defer mu.Unlock()
				stories[id] += string(e.Kind) + " "
			}
		})
		m, s := newMeters(), newSpans()
		clients := []*client.Client{
			newClient(t, rdb, tell, m.option(), s.option()), newClient(t, rdb, tell, m.option(), s.option()),
		}
		var wg sync.WaitGroup
		for w := range workers {
			wg.Go(func() {
				r := rand.New(rand.NewPCG(1, uint64(w)))
				for i := range calls {
					if w == 0 && i == calls*3/4 {
						assert.NoError(t, clients[1].Close())
					}
					id := w*calls + i
					got := rough(context.WithValue(t.Context(), callKey{}, id), clients[w%2], r)
					mu.Lock()
					leases[id] = got
					mu.Unlock()
				}
			})
		}
		wg.Wait()
		for _, c := range clients {
			require.NoError(t, c.Close())
		}
		// Close does not wait for the events of calls that came after an earlier Close.
		harness.Eventually(t, "every story has an end", func() bool {
			mu.Lock()
			defer mu.Unlock()
			ended := 0
			for _, story := range stories {
				if end.MatchString(story) {
					ended++
				}
			}
			return ended == workers*calls
		})

		mu.Lock()
		defer mu.Unlock()
		granted, shapes := 0, map[string]int{}
		for id, got := range leases {
			shapes[stories[id]]++
			if got {
				granted++
				assert.Regexp(t, success, stories[id])
			} else {
				assert.Regexp(t, failure, stories[id])
			}
		}
		t.Log(shapes)
		assert.Greater(t, granted, calls, "too few leases to show anything")
		for name, want := range map[string]int{
			"baton.acquires": workers * calls, "baton.wait.duration": workers * calls, "baton.hold.duration": granted,
			"baton.holders": 0, "baton.waiters": 0,
		} {
			assert.EqualValues(t, want, m.total(t, name), name)
		}
		assert.Len(t, s.named("baton.wait"), workers*calls)
		assert.Len(t, s.named("baton.hold"), granted)
		assert.Len(t, s.Started(), len(s.Ended()), "a span was left open")
	})
}

func TestAHooksContextHasTheCallersValuesAndNeverEnds(t *testing.T) {
	t.Parallel()
	seen, s := make(chan context.Context, 2), newSpans()
	c := locktest.New(t, s.option(), harness.OnEvery(func(ctx context.Context, _ hooks.Event) { seen <- ctx }))
	ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), callKey{}, 7), patience)
	require.NoError(t, receive(t, pass(ctx, c, "a")))
	cancel()
	for i := range 2 {
		ctx, event := receive(t, seen), fmt.Sprint("event ", i)
		assert.Equal(t, 7, ctx.Value(callKey{}), event)
		assert.Nil(t, ctx.Done(), event)
		assert.Equal(t, s.only(t, "baton.hold").SpanContext(), trace.SpanContextFromContext(ctx), event)
	}
}
