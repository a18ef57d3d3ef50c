package engine_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/memstore"
	"github.com/batonlock/baton/semaphore"
	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/txn"
)

func working(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (p *process) doWithin(deadline, work time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), deadline)
	defer cancel()
	return p.Do(ctx, "k", working(work))
}

func TestUnderOverloadMostOfTheCapacitySucceeds(t *testing.T) {
	const work, deadline, run = 20 * time.Millisecond, 500 * time.Millisecond, 10 * time.Second
	t.Parallel()
	for _, load := range []time.Duration{3, 10} {
		t.Run(fmt.Sprint(int(load), " times"), func(t *testing.T) {
			inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
				pods := []*process{s.process(), s.process(), s.process()}
				random := rand.New(rand.NewPCG(1, 2))
				var succeeded atomic.Int64
				var callers sync.WaitGroup
				for end := time.Now().Add(run); time.Now().Before(end); {
					time.Sleep(time.Duration(random.ExpFloat64() * float64(work/load)))
					pod := pods[random.IntN(len(pods))]
					callers.Go(func() {
						if err := pod.doWithin(deadline, work); err != nil {
							assert.ErrorIs(t, err, context.DeadlineExceeded)
						} else {
							succeeded.Add(1)
						}
					})
				}
				callers.Wait()
				assert.GreaterOrEqual(t, succeeded.Load(), int64((run+deadline)/work)*85/100)
			})
		})
	}
}

func TestOnlyAWaitIsGivenUpAndABadEstimateFades(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p, other := s.process(), s.process()
		require.NoError(t, p.doWithin(time.Minute, time.Second))
		holder := other.lock("k")

		began := time.Now()
		err := p.doWithin(500*time.Millisecond, 0)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "lately needed")
		assert.Less(t, time.Since(began), 10*trip)
		assert.Equal(t, hooks.Shed, p.Await(t, 1, hooks.Failure)[0].Outcome)
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		assert.ErrorContains(t, txn.Run(ctx, p.Client.Client, []txn.Step{{Lock: "k"}}), "lately needed")

		s.unlock(holder)
		assert.NoError(t, p.doWithin(10*time.Millisecond, 0), "it did not have to wait")

		holder = other.lock("k")
		time.Sleep(time.Minute)
		time.AfterFunc(300*time.Millisecond, func() { _ = holder.Unlock(t.Context()) })
		assert.NoError(t, p.doWithin(500*time.Millisecond, 0))
	})
}

func TestTooManyWaitersAreRefusedWithoutAsking(t *testing.T) {
	bothStores(t, func(t *testing.T, s *site) {
		p := s.process(client.WithMaxWaiters(2))
		holder := p.lock("k")
		first, second := p.begin(t.Context(), "k"), p.begin(t.Context(), "k")
		began, sent := time.Now(), p.sent[store.Acquire].Load()
		_, err := p.Lock(t.Context(), "k")
		assert.ErrorIs(t, err, client.ErrQueueFull)
		_, err = p.LockAll(t.Context(), []string{"a", "k"})
		assert.ErrorIs(t, err, client.ErrQueueFull)
		assert.Zero(t, time.Since(began))
		assert.Equal(t, sent, p.sent[store.Acquire].Load())
		assert.Equal(t, hooks.QueueFull, p.Await(t, 1, hooks.Failure)[0].Outcome)

		s.unlock(p.lock("other"))
		third := begin(func() (*client.Lease, error) { return p.Lock(t.Context(), "k", client.WithMaxWaiters(client.NoLimit)) })
		s.unlock(holder)
		for _, c := range []*pending{first, second, third} {
			s.unlock(s.granted(c))
		}
	})
}

func TestCallersThatFindFreePermitsAreNotWaiters(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		pool := semaphore.New(s.process(client.WithMaxWaiters(1)).Client.Client, "k", 8)
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() {
				_, err := pool.Acquire(t.Context(), 1)
				assert.NoError(t, err)
			})
		}
		callers.Wait()
	})
}

func TestNoLimitLiftsAClientsDefaults(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p := s.process(client.WithMaxHold(time.Minute), client.WithMaxRenewals(3), client.WithMaxWait(time.Second))
		leader := p.lock("k", client.WithMaxHold(client.NoLimit), client.WithMaxRenewals(client.NoLimit))
		standby := begin(func() (*client.Lease, error) { return p.Lock(t.Context(), "k", client.WithMaxWait(client.NoLimit)) })
		time.Sleep(5 * time.Minute)
		require.NoError(t, leader.Context().Err())
		s.unlock(leader)
		s.granted(standby)
	})
}

func TestShutdownLetsHoldersFinishAndTurnsOthersAway(t *testing.T) {
	bothStores(t, func(t *testing.T, s *site) {
		p, other := s.process(client.WithLinger(time.Hour)), s.process()
		s.unlock(p.lock("idle"))
		holder, inner := p.lock("k"), other.lock("inner")
		waiter := p.begin(t.Context(), "k")
		nested := p.begin(holder.Context(), "inner")
		next := other.begin(t.Context(), "k")

		shutdown := begin(func() (*client.Lease, error) { return nil, p.Shutdown(t.Context()) })
		require.True(t, waiter.returned())
		assert.ErrorIs(t, waiter.err, client.ErrClosed)
		_, err := p.Lock(t.Context(), "new")
		assert.ErrorIs(t, err, client.ErrClosed)
		assert.Empty(t, other.inspect("idle").Holders)

		time.Sleep(time.Minute)
		s.unlock(inner)
		s.unlock(s.granted(nested), p.must(p.Lock(holder.Context(), "later")))
		require.False(t, shutdown.returned())
		s.unlock(holder)
		unlocked := time.Now()
		s.granted(shutdown)
		s.granted(next)
		assert.Less(t, shutdown.at.Sub(unlocked), 10*trip)
		assert.Less(t, next.at.Sub(unlocked), store.Heartbeat)
	})
}

func TestShutdownClosesWhenItsContextEnds(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p := s.process()
		hung := p.lock("k")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		assert.ErrorIs(t, p.Shutdown(ctx), context.DeadlineExceeded)
		assert.ErrorIs(t, context.Cause(hung.Context()), client.ErrClosed)
		assert.Len(t, s.process().inspect("k").Holders, 1, "its work may still be running")
	})
}

func TestALongWaitAndALongHoldAreEachWarnedOfOnce(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p := s.process(client.WithWarnAfter(5 * time.Second))
		s.unlock(p.lock("brief"))
		holder := s.process().lock("k")
		time.AfterFunc(time.Minute, func() { _ = holder.Unlock(t.Context()) })
		_, err := semaphore.New(p.Client.Client, "k", 2).Acquire(t.Context(), 1)
		require.NoError(t, err)
		settle(time.Minute)

		warnings := p.Events(hooks.Warning)
		require.Len(t, warnings, 2)
		assert.Equal(t, 5*time.Second, warnings[0].Waited)
		assert.Equal(t, 5*time.Second, warnings[1].Held)
		for _, w := range warnings {
			assert.Equal(t, "k", w.Name)
			assert.Regexp(t, `^engine/service_test.go:\d+$`, w.Place)
			assert.ErrorContains(t, w.Err, w.Place)
		}
		assert.Equal(t, warnings[0].Place, p.inspect("k").Holders[0].Place)
	})
}

func TestLeaseDoRunsOnlyUnderALiveLeaseAndAlwaysUnlocks(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p := s.process()
		type key struct{}
		ctx, cancel := context.WithCancel(context.WithValue(t.Context(), key{}, 7))
		failure := errors.New("out of stock")
		lease := p.must(p.TryLockAll(t.Context(), []string{"a", "b"}))
		assert.Equal(t, failure, lease.Do(ctx, func(ctx context.Context) error {
			inside, _ := client.FromContext(ctx)
			assert.Same(t, lease, inside)
			assert.Equal(t, 7, ctx.Value(key{}))
			cancel()
			assert.Error(t, ctx.Err())
			assert.NoError(t, lease.Context().Err())
			return failure
		}))
		assert.Empty(t, p.inspect("a").Holders)

		never := func(context.Context) error {
			t.Error("it ran")
			return nil
		}
		assert.ErrorIs(t, lease.Do(t.Context(), never), client.ErrNotHeld)
		lease = p.lock("a")
		s.store.Lose("a", "test")
		assert.ErrorIs(t, lease.Do(t.Context(), never), client.ErrLost)
		lease = p.lock("a")
		require.NoError(t, p.Close())
		assert.ErrorIs(t, lease.Do(t.Context(), never), client.ErrClosed)
	})
}
