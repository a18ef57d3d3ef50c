package once_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/memstore"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/locktest"
	"github.com/batonlock/baton/once"
	"github.com/batonlock/baton/rwlock"
	"github.com/batonlock/baton/store"
)

const (
	name     = "menu"
	loadTime = 5 * time.Millisecond
	fillTime = 200 * time.Millisecond
)

// cache has one entry, and three clients that stand for processes.
type cache struct {
	*locktest.Memory
	t       *testing.T
	clients []*client.Client
	// work is what the nth fill does, from 1, before it stores the entry.
	work         func(ctx context.Context, nth int) error
	filled       atomic.Bool
	loads, fills atomic.Int32
}

func inBubble(t *testing.T, test func(*testing.T, *cache)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := &cache{Memory: locktest.NewMemory(t), t: t}
		c.clients = []*client.Client{c.Client(), c.Client(), c.Client()}
		c.work = func(ctx context.Context, _ int) error { return sleep(ctx, fillTime) }
		test(t, c)
	})
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// failFirst makes the first n fills fail after d.
func (c *cache) failFirst(n int, d time.Duration) {
	c.work = func(ctx context.Context, nth int) error {
		if nth > n {
			return sleep(ctx, fillTime)
		}
		time.Sleep(d)
		return errBoom
	}
}

func (c *cache) load(context.Context) (string, bool, error) {
	c.loads.Add(1)
	found := c.filled.Load()
	time.Sleep(loadTime)
	if !found {
		return "", false, nil
	}
	return "tea", true, nil
}

func (c *cache) fill(ctx context.Context) (string, error) {
	if err := c.work(ctx, int(c.fills.Add(1))); err != nil {
		return "", err
	}
	c.filled.Store(true)
	return "tea", nil
}

func (c *cache) get(ctx context.Context, via *client.Client, opts ...client.LockOption) error {
	value, err := once.Do(ctx, via, name, c.load, c.fill, opts...)
	if err == nil {
		assert.Equal(c.t, "tea", value)
	}
	return err
}

// start is get in the background. It returns once the call sleeps, past its first load.
func (c *cache) start(ctx context.Context, via *client.Client, opts ...client.LockOption) <-chan error {
	done := make(chan error, 1)
	go func() { done <- c.get(ctx, via, opts...) }()
	time.Sleep(3 * loadTime)
	return done
}

// rush has n callers get the entry at once. It returns the errors, and how long the last took.
func (c *cache) rush(n int, opts ...client.LockOption) (errs []error, took time.Duration) {
	began := time.Now()
	errs = make([]error, n)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { errs[i] = c.get(c.t.Context(), c.clients[i%len(c.clients)], opts...) })
	}
	wg.Wait()
	return slices.DeleteFunc(errs, func(err error) bool { return err == nil }), time.Since(began)
}

func (c *cache) assertNoLocks() {
	time.Sleep(time.Second)
	for info, err := range c.Client().List(c.t.Context(), nil) {
		c.t.Errorf("a lock is left: %+v, %v", info, err)
	}
}

func TestAHitTakesNoLock(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cache) {
		var events harness.Recorder
		c.filled.Store(true)
		require.NoError(t, c.get(t.Context(), c.Client(events.Option())))
		synctest.Wait()
		assert.Empty(t, events.Events())
		assert.EqualValues(t, 1, c.loads.Load())
	})
}

func TestOneCallerFillsAndTheOthersLoadTogether(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cache) {
		errs, took := c.rush(900)
		assert.Empty(t, errs)
		assert.EqualValues(t, 1, c.fills.Load())
		assert.EqualValues(t, 2*900, c.loads.Load())
		assert.LessOrEqual(t, took, fillTime+4*loadTime)
		c.assertNoLocks()
	})
}

func TestTheOthersLoadTogetherAfterFillsThatFail(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cache) {
		c.failFirst(3, fillTime)
		errs, took := c.rush(900)
		assert.Equal(t, []error{errBoom, errBoom, errBoom}, errs)
		assert.EqualValues(t, 4, c.fills.Load())
		assert.LessOrEqual(t, took, 4*(fillTime+4*loadTime))
		c.assertNoLocks()
	})
}

// mortal is one process's way to a store. Once it is dead, nothing gets through.
type mortal struct {
	store.Store
	store.Session
	dead atomic.Bool
}

func (m *mortal) Open(cfg store.Config) (_ store.Session, err error) {
	m.Session, err = m.Store.Open(cfg)
	return m, err
}

func (m *mortal) Do(ctx context.Context, ops []*store.Op) {
	if !m.dead.Load() {
		m.Session.Do(ctx, ops)
		return
	}
	for _, op := range ops {
		op.Err = errBoom
	}
}

func TestTheOthersLoadTogetherAfterFillersThatDie(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cache) {
		const ttl = 2 * time.Second
		st := memstore.New(memstore.Options{})
		for i := range c.clients {
			c.clients[i] = harness.Open(t, st)
		}
		// The first dies with the entry's lock, and the second with the successor's too.
		doomed := []*mortal{{Store: st}, {Store: st}}
		dying := make(chan struct{})
		c.work = func(ctx context.Context, nth int) error {
			if nth > len(doomed) {
				return sleep(ctx, fillTime)
			}
			doomed[nth-1].dead.Store(true)
			dying <- struct{}{}
			return sleep(ctx, time.Hour)
		}
		var lost []<-chan error
		for _, m := range doomed {
			lost = append(lost, c.start(t.Context(), harness.Open(t, m, client.WithTTL(ttl))))
			<-dying
		}
		errs, took := c.rush(900)
		assert.Empty(t, errs)
		assert.EqualValues(t, 3, c.fills.Load())
		assert.LessOrEqual(t, took, ttl+fillTime+4*loadTime)
		for _, done := range lost {
			assert.ErrorIs(t, <-done, client.ErrLost)
		}
	})
}

func TestASuccessorThatHangsPastItsLeaseIsTakenOver(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cache) {
		c.work = func(_ context.Context, nth int) error {
			time.Sleep(fillTime)
			switch nth {
			case 1:
				return errBoom
			case 2:
				c.Lose(name)
				time.Sleep(time.Minute)
				assert.True(t, c.filled.Load(), "nobody took over")
			}
			return nil
		}
		errs, _ := c.rush(9)
		assert.Len(t, errs, 2)
		assert.EqualValues(t, 3, c.fills.Load())
	})
}

func TestFillsThatAllFailAtOnceNeitherLivelockNorFloodTheCache(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cache) {
		const callers = 900
		c.failFirst(callers, 0)
		errs, _ := c.rush(callers)
		assert.Len(t, errs, callers)
		assert.EqualValues(t, callers, c.fills.Load())
		assert.Less(t, int(c.loads.Load()), 30*callers, "one load for each caller and fill would be %d", callers*callers/2)
		c.assertNoLocks()
	})
}

func TestAPassingReaderKeepsNobodyFromFilling(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cache) {
		// Readers overlap for ever, so no try can succeed.
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		for _, via := range c.clients {
			go func() {
				for ctx.Err() == nil {
					if lease, err := rwlock.New(via, name).RLock(ctx); err == nil {
						_ = lease.Do(ctx, func(ctx context.Context) error { return sleep(ctx, 30*time.Millisecond) })
					}
				}
			}()
			time.Sleep(10 * time.Millisecond)
		}
		errs, took := c.rush(90)
		assert.Empty(t, errs)
		assert.Less(t, took, 2*fillTime)
	})
}

func TestLoadIsTriedAgainUnderTheLock(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cache) {
		time.AfterFunc(loadTime/2, func() { c.filled.Store(true) })
		require.NoError(t, c.get(t.Context(), c.clients[0]))
		assert.EqualValues(t, 2, c.loads.Load())
		assert.Zero(t, c.fills.Load())
	})
}

func TestAnErrorOfLoadEndsTheCallWithoutAFill(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cache) {
		for _, failing := range []int32{1, 2} {
			c.loads.Store(0)
			load := func(context.Context) (string, bool, error) {
				if c.loads.Add(1) == failing {
					return "", false, errBoom
				}
				return "", false, nil
			}
			_, err := once.Do(t.Context(), c.clients[0], name, load, c.fill)
			assert.Equal(t, errBoom, err)
		}
		assert.Zero(t, c.fills.Load())
		c.assertNoLocks()
	})
}

func TestAFillThatPanicsOrLosesItsLockIsTakenOver(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cache) {
		c.work = func(ctx context.Context, nth int) error {
			time.Sleep(fillTime)
			switch nth {
			case 1:
				c.Lose(name)
			case 2:
				panic(errBoom)
			}
			return context.Cause(ctx)
		}
		first := c.start(t.Context(), c.clients[0])
		assert.PanicsWithError(t, errBoom.Error(), func() { _ = c.get(t.Context(), c.clients[1]) })
		assert.ErrorIs(t, <-first, client.ErrLost)
		c.assertNoLocks()
		assert.NoError(t, c.get(t.Context(), c.clients[2]))
	})
}

func TestTheWaitLimitCoversTheWholeCall(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cache) {
		c.failFirst(100, fillTime)
		errs, took := c.rush(100, client.WithMaxWait(time.Second))
		assert.LessOrEqual(t, took, time.Second+fillTime+2*loadTime)
		errs = slices.DeleteFunc(errs, func(err error) bool { return err == errBoom }) //nolint:errorlint // it comes unwrapped
		assert.Len(t, errs, 100-int(c.fills.Load()))
		for _, err := range errs {
			assert.ErrorIs(t, err, client.ErrWaitTimeout)
		}
		c.assertNoLocks()
	})
}

func TestACallerWithTooLittleTimeLeftWaitsForAFillButNotToTakeOver(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cache) {
		via := c.clients[0]
		within := func(d time.Duration) context.Context {
			ctx, cancel := context.WithTimeout(t.Context(), d)
			t.Cleanup(cancel)
			return ctx
		}
		require.NoError(t, c.get(within(time.Minute), via)) // it learns how long a fill takes

		c.filled.Store(false)
		filler := c.start(t.Context(), c.clients[1])
		assert.NoError(t, c.get(within(fillTime+loadTime), via))
		assert.NoError(t, <-filler)

		c.filled.Store(false)
		reader, err := rwlock.New(c.clients[1], name).RLock(t.Context())
		require.NoError(t, err)
		ctx := within(2 * fillTime)
		err = c.get(ctx, via)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "lately needed")
		assert.NoError(t, ctx.Err())
		assert.EqualValues(t, 2, c.fills.Load())
		require.NoError(t, reader.Unlock(t.Context()))

		// A caller that need not wait is never refused.
		_ = c.get(within(fillTime/2), via)
		assert.EqualValues(t, 3, c.fills.Load())
	})
}

func TestOptionsForTheHoldApplyOnlyToTheFill(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cache) {
		c.failFirst(1, fillTime)
		errs, took := c.rush(9, client.WithMinHold(time.Second))
		assert.Len(t, errs, 1)
		assert.InDelta(t, 2*time.Second, took, float64(fillTime), "each fill keeps the lock for a second")
		lease, err := c.clients[0].TryLock(t.Context(), name)
		require.NoError(t, err)
		require.NoError(t, lease.Unlock(t.Context()))
	})
}

func TestAWaiterEndsWithItsContextOrItsClient(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cache) {
		filler := c.start(t.Context(), c.clients[0])
		ctx, cancel := context.WithCancel(t.Context())
		cancelled := c.start(ctx, c.clients[1])
		turnedAway := c.start(t.Context(), c.clients[0])
		cancel()
		assert.ErrorIs(t, <-cancelled, context.Canceled)
		assert.NoError(t, c.clients[0].Shutdown(t.Context()))
		assert.ErrorIs(t, <-turnedAway, client.ErrClosed)
		assert.NoError(t, <-filler)
		c.assertNoLocks()
	})
}

func TestAFillThatAsksForItsOwnEntryFailsInsteadOfHanging(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cache) {
		via := c.Client(client.WithReentry(8))
		c.work = func(ctx context.Context, _ int) error { return c.get(ctx, via) }
		assert.ErrorIs(t, c.get(t.Context(), via), client.ErrReentry)
	})
}

func TestAnOwnerThatHoldsTheLockFillsThoughOthersWait(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cache) {
		via := c.clients[0]
		owner := client.WithOwner("chef")
		held, err := via.Lock(t.Context(), name, owner)
		require.NoError(t, err)
		waited := make(chan error, 1)
		go func() { waited <- c.get(t.Context(), via) }()
		time.Sleep(time.Second)

		assert.NoError(t, c.get(t.Context(), via, owner, client.WithMaxWait(time.Second)))
		_ = held.Unlock(t.Context()) // the fill may have released it for both
		assert.NoError(t, <-waited)
	})
}

func TestASuccessorReentersItsOwnFillThoughOthersWait(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cache) {
		via := c.clients[0]
		opts := []client.LockOption{client.WithReentry(2), client.WithMaxWait(10 * time.Second)}
		c.work = func(ctx context.Context, nth int) error {
			time.Sleep(time.Second)
			switch nth {
			case 1:
				return errBoom
			case 2:
				return c.get(ctx, via, opts...)
			default:
				return nil
			}
		}
		errs := make(chan error, 3)
		for range cap(errs) {
			go func() { errs <- c.get(t.Context(), via, opts...) }()
		}
		assert.ErrorIs(t, <-errs, errBoom)
		assert.NoError(t, <-errs)
		assert.NoError(t, <-errs)
	})
}

func TestBadArgumentsFailEvenOnAHit(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cache) {
		c.filled.Store(true)
		ctx, via := t.Context(), c.clients[0]
		invalid := func(_ string, err error) {
			t.Helper()
			assert.ErrorIs(t, err, client.ErrInvalid)
		}
		invalid(once.Do(ctx, nil, name, c.load, c.fill))
		invalid(once.Do(ctx, via, name, nil, c.fill))
		invalid(once.Do(ctx, via, name, c.load, nil))
		invalid(once.Do(ctx, via, "", c.load, c.fill))
		invalid(once.Do(ctx, via, name, c.load, c.fill, client.WithTTL(0)))
		assert.Zero(t, c.loads.Load())
	})
}
