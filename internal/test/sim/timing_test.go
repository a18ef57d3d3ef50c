package sim

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/memstore"
	"github.com/batonlock/baton/rwlock"
	"github.com/batonlock/baton/semaphore"
	"github.com/batonlock/baton/store"
)

const (
	ttl = 10 * time.Second // the default
	// aMoment covers a few messages in good weather.
	aMoment = 10 * time.Millisecond
	// aPoll covers the default backoff's longest pause.
	aPoll = 300*time.Millisecond + aMoment
)

// A scene is a world with one kind of store, in which take makes the calls conflict.
type scene struct {
	*world
	primitive
	opts []client.Option
	// prompt is how soon a waiter finds out that it holds.
	prompt time.Duration
}

// A primitive takes a lock of some kind, so that no two of its calls hold together.
type primitive func(ctx context.Context, c *client.Client, opts ...client.LockOption) (*client.Lease, error)

func mutex(ctx context.Context, c *client.Client, opts ...client.LockOption) (*client.Lease, error) {
	return c.Lock(ctx, "k", opts...)
}

func reader(ctx context.Context, c *client.Client, opts ...client.LockOption) (*client.Lease, error) {
	return rwlock.New(c, "k").RLock(ctx, opts...)
}

var primitives = map[string]primitive{
	"mutex": mutex,
	"writer": func(ctx context.Context, c *client.Client, opts ...client.LockOption) (*client.Lease, error) {
		return rwlock.New(c, "k").Lock(ctx, opts...)
	},
	"permits": func(ctx context.Context, c *client.Client, opts ...client.LockOption) (*client.Lease, error) {
		return semaphore.New(c, "k", 3).Acquire(ctx, 2, opts...)
	},
	"several": func(ctx context.Context, c *client.Client, opts ...client.LockOption) (*client.Lease, error) {
		return c.LockAll(ctx, []string{"k", "l"}, opts...)
	},
}

// onEachStore runs test in a bubble for each way in which a client can hear of a grant.
func onEachStore(t *testing.T, test func(*testing.T, *scene)) {
	for _, kind := range []string{"notices", "polling", "no notices"} {
		t.Run(kind, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &scene{primitive: mutex, prompt: aPoll}
				var opts memstore.Options
				switch kind {
				case "notices":
					s.prompt = aMoment
				case "polling":
					s.opts = []client.Option{client.WithPolling()}
				default:
					opts = memstore.Options{NoNotices: true, Places: 4}
				}
				s.world = newWorld(t, 1, opts)
				test(t, s)
			})
		})
	}
}

// everywhere is onEachStore for each primitive.
func everywhere(t *testing.T, test func(*testing.T, *scene)) {
	for name, take := range primitives {
		t.Run(name, func(t *testing.T) {
			onEachStore(t, func(t *testing.T, s *scene) {
				s.primitive = take
				test(t, s)
			})
		})
	}
}

func (s *scene) process() *process { return s.start(s.opts...) }

func (s *scene) hold(p *process, opts ...client.LockOption) *client.Lease {
	s.t.Helper()
	lease, err := s.primitive(s.t.Context(), p.Client, opts...)
	require.NoError(s.t, err)
	return lease
}

// A waiter is a call in a goroutine of its own.
type waiter struct {
	t     *testing.T
	done  chan struct{}
	lease *client.Lease
	err   error
	at    time.Time
	// left is what its lease began with.
	left time.Duration
}

// queue starts a call, and returns once later ones come after its fair window.
func (s *scene) queue(p *process, opts ...client.LockOption) *waiter {
	w := s.call(s.primitive, p, opts...)
	time.Sleep(3 * aMoment)
	return w
}

func (s *scene) call(take primitive, p *process, opts ...client.LockOption) *waiter {
	w := &waiter{t: s.t, done: make(chan struct{})}
	go func() {
		defer close(w.done)
		w.lease, w.err = take(s.t.Context(), p.Client, opts...)
		w.at = time.Now()
		if w.err == nil {
			w.left = time.Until(w.lease.Expiry())
		}
	}()
	return w
}

// entersBy requires that w holds by limit from now, and returns its lease.
func (w *waiter) entersBy(limit time.Duration) *client.Lease {
	w.t.Helper()
	deadline := time.Now().Add(limit)
	select {
	case <-w.done:
	case <-time.After(limit + time.Minute):
		require.FailNow(w.t, "the waiter is stranded")
	}
	require.NoError(w.t, w.err)
	require.LessOrEqual(w.t, w.at.Sub(deadline), time.Duration(0), "the waiter is late")
	return w.lease
}

func (w *waiter) waits() bool {
	select {
	case <-w.done:
		return false
	default:
		return true
	}
}

func (s *scene) unlock(lease *client.Lease) {
	s.t.Helper()
	require.NoError(s.t, lease.Unlock(s.t.Context()))
}

// serveInOrder unlocks lease, and requires that the waiters then hold one after another.
func (s *scene) serveInOrder(lease *client.Lease, waiters ...*waiter) {
	s.t.Helper()
	for _, w := range waiters {
		s.unlock(lease)
		next := w.entersBy(2 * s.prompt)
		require.Greater(s.t, next.Fence(), lease.Fence())
		lease = next
	}
	s.unlock(lease)
}

func TestALeaseBeginsWithAndKeepsTwoThirdsOfItsTTL(t *testing.T) {
	// The watchdog's margin, and the rounding of its alarms, come off that.
	const least = ttl*2/3 - 400*time.Millisecond
	everywhere(t, func(t *testing.T, s *scene) {
		a, b := s.process(), s.process()
		first := s.call(s.primitive, a)
		first.entersBy(aMoment)
		// The second is handed the lock after a long wait, and the third takes a turn after it.
		second, third := s.call(s.primitive, b), s.call(s.primitive, b)
		for range 3 {
			var holder *waiter
			for _, w := range []*waiter{first, second, third} {
				if !w.waits() && w.lease.Context().Err() == nil {
					holder = w
				}
			}
			require.NotNil(t, holder)
			require.GreaterOrEqual(t, holder.left, least)
			for range 250 {
				require.GreaterOrEqual(t, time.Until(holder.lease.Expiry()), least)
				time.Sleep(ttl / 200)
			}
			s.unlock(holder.lease)
			time.Sleep(2 * s.prompt)
		}
	})
}

func TestAStallUnderHalfTheTTLCostsNoLeaseOrPlace(t *testing.T) {
	const stall = ttl/2 - 100*time.Millisecond
	for name, fault := range map[string]func(*scene){
		"stall": func(s *scene) {
			s.stall(stall)
			time.Sleep(stall)
		},
		"outage": func(s *scene) {
			s.setDown(true)
			time.Sleep(stall)
			s.setDown(false)
		},
	} {
		// The worst moment is just before a renewal.
		for _, after := range []time.Duration{0, ttl/3 - 200*time.Millisecond} {
			t.Run(fmt.Sprint(name, " after ", after), func(t *testing.T) {
				everywhere(t, func(t *testing.T, s *scene) {
					lease := s.hold(s.process())
					waiters := []*waiter{s.queue(s.process()), s.queue(s.process()), s.queue(s.process())}
					time.Sleep(after)
					fault(s)
					waiters = append(waiters, s.queue(s.process()))
					time.Sleep(ttl)
					s.serveInOrder(lease, waiters...)
				})
			})
		}
	}
}

func TestADeadHoldersLockPassesOnWithin50msOfItsExpiry(t *testing.T) {
	for _, how := range []weather{cut, silent} {
		for _, ttl := range []time.Duration{time.Second, ttl} {
			t.Run(fmt.Sprint(how, ttl), func(t *testing.T) {
				everywhere(t, func(t *testing.T, s *scene) {
					holder, rival := s.process(), s.process()
					s.hold(holder, client.WithTTL(ttl))
					next := s.queue(rival)
					time.Sleep(ttl / 2)
					holder.kill(how)
					info, err := rival.Inspect(t.Context(), "k")
					require.NoError(t, err)
					expiry := time.Now().Add(info.Holders[0].TimeLeft)
					next.entersBy(time.Until(expiry) + 50*time.Millisecond)
					assert.False(t, next.at.Before(expiry.Add(-aMoment)), "it passed on early")
				})
			})
		}
	}
}

func TestADeadProcessDelaysAQueueBy3sAndASilentOneByTwoTTLs(t *testing.T) {
	for how, limit := range map[weather]time.Duration{cut: 3 * time.Second, silent: 2 * ttl} {
		t.Run(how.String(), func(t *testing.T) {
			everywhere(t, func(t *testing.T, s *scene) {
				lease, doomed := s.hold(s.process()), s.process()
				for range 100 {
					s.queue(doomed)
				}
				next := s.queue(s.process())
				doomed.kill(how)
				s.unlock(lease)
				next.entersBy(limit)
			})
		})
	}
}

func TestADeadWriterDelaysTheReadersBehindItBy3s(t *testing.T) {
	for _, waited := range []time.Duration{0, 700 * time.Millisecond, 1400 * time.Millisecond, 2100 * time.Millisecond} {
		t.Run(waited.String(), func(t *testing.T) {
			onEachStore(t, func(t *testing.T, s *scene) {
				s.call(reader, s.process(), client.WithTTL(time.Hour)).entersBy(aMoment)
				doomed := s.process()
				s.queue(doomed)
				next := s.call(reader, s.process())
				time.Sleep(aMoment + waited)
				require.True(t, next.waits())
				doomed.kill(cut)
				next.entersBy(3 * time.Second)
			})
		})
	}
}

func TestLostDataCostsNoLeaseFenceOrPlace(t *testing.T) {
	for _, loss := range []string{"flush", "empty restart", "old snapshot"} {
		t.Run(loss, func(t *testing.T) {
			everywhere(t, func(t *testing.T, s *scene) {
				earlier := s.process()
				before := s.hold(earlier)
				holder := s.queue(s.process())
				var snapshot memstore.Snapshot
				if loss == "old snapshot" {
					snapshot = s.server.Snapshot()
				}
				s.unlock(before)
				lease := holder.entersBy(2 * s.prompt)
				fence := lease.Fence()
				waiters := []*waiter{s.queue(s.process()), s.queue(earlier), s.queue(s.process())}

				if loss != "flush" {
					s.setDown(true)
					time.Sleep(time.Second)
				}
				s.server.Restart(snapshot)
				s.setDown(false)
				free := s.call(func(ctx context.Context, c *client.Client, _ ...client.LockOption) (*client.Lease, error) {
					return c.TryLock(ctx, "free")
				}, s.process())
				waiters = append(waiters, s.queue(s.process()))
				free.entersBy(3*time.Second - 3*aMoment)

				require.NoError(t, lease.Context().Err())
				assert.Equal(t, fence, lease.Fence())
				for _, w := range waiters {
					require.True(t, w.waits())
				}
				s.serveInOrder(lease, waiters...)
			})
		})
	}
}

func TestAWaiterEntersWithin3sOfLostDataIfItsHolderUnlocks(t *testing.T) {
	everywhere(t, func(t *testing.T, s *scene) {
		lease := s.hold(s.process())
		next := s.queue(s.process())
		s.server.Restart(s.server.Snapshot())
		s.unlock(lease)
		next.entersBy(3 * time.Second)
	})
}

func TestSleepingWaitersCostNoMoreWhenThereAreMoreOfThem(t *testing.T) {
	// cost is the operations in 20 s, while each of 4 clients has some asleep on each of 5 names.
	cost := func(each int) (requests int) {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, 1, memstore.Options{})
			ctx, cancel := context.WithCancel(t.Context())
			var calls sync.WaitGroup
			defer calls.Wait()
			defer cancel()
			keys := []string{"a", "b", "c", "d", "e"}
			_, err := w.start().LockAll(ctx, keys)
			require.NoError(t, err)
			for range 4 {
				p := w.start(client.WithFairWindow(0))
				for i := range each * len(keys) {
					time.Sleep(time.Millisecond)
					calls.Go(func() {
						_, err := p.Lock(ctx, keys[i%len(keys)])
						assert.ErrorIs(t, err, context.Canceled)
					})
				}
			}
			time.Sleep(5 * time.Second)
			before := w.requestCount()
			time.Sleep(20 * time.Second)
			requests = w.requestCount() - before
		})
		return requests
	}
	few, many := cost(1), cost(50)
	t.Logf("20 waiters cost %d operations, and 1,000 cost %d", few, many)
	assert.LessOrEqual(t, many, few+few/10)
}

func TestAForcedReleaseReachesTheHolderAtOnceAndBeforeARivalEnters(t *testing.T) {
	for name, take := range primitives {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &scene{world: newWorld(t, 1, memstore.Options{}), primitive: take}
				holder, operator := s.process(), s.process()
				lease := s.hold(holder)
				if name == "several" {
					s.primitive = mutex
				}
				next := s.queue(s.process())
				go func() { assert.NoError(t, operator.ForceRelease(t.Context(), "k", "stuck")) }()

				time.Sleep(4 * s.latency) // to inspect, to evict and to tell
				synctest.Wait()
				assert.ErrorIs(t, context.Cause(lease.Context()), client.ErrLost)
				assert.ErrorContains(t, context.Cause(lease.Context()), "stuck")
				assert.True(t, next.waits())
				next.entersBy(store.TurnWindow + aMoment)
				time.Sleep(aMoment)
			})
		})
	}
}
