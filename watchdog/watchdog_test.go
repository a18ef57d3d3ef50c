package watchdog_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/watchdog"
)

const ttl = 3 * time.Second

var (
	forever = watchdog.Terms{TTL: ttl, MaxRenewals: watchdog.Unlimited}
	errDown = errors.New("server down")
)

// holder records what the pool tells it, and what the server has granted it.
type holder struct {
	watchdog.Lease
	group string

	mu       sync.Mutex
	story    []string
	endedAt  time.Time
	kept     time.Time // by the server
	requests int
}

func (h *holder) Group() string { return h.group }
func (h *holder) Renewed()      { h.tell("renewed") }
func (h *holder) LimitReached() { h.tell("limit") }

func (h *holder) Expired(atLimit bool) {
	h.tell(map[bool]string{true: "ran out", false: "lost"}[atLimit])
	h.mu.Lock()
	defer h.mu.Unlock()
	h.endedAt = time.Now()
}

func (h *holder) tell(what string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.story = append(h.story, what)
}

func (h *holder) told() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.story)
}

func (h *holder) grant(d time.Duration) (until time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if end := time.Now().Add(d); end.After(h.kept) {
		h.kept = end
	}
	return h.kept.Add(-watchdog.Margin(ttl, time.Until(h.kept)))
}

// fault runs before the server renews a batch, and may delay or fail it.
type fault func(ctx context.Context, batch []watchdog.Renewal) error

func hang(ctx context.Context, _ []watchdog.Renewal) error {
	<-ctx.Done()
	return ctx.Err()
}

func takes(d time.Duration) fault {
	return func(context.Context, []watchdog.Renewal) error {
		time.Sleep(d)
		return nil
	}
}

func down(context.Context, []watchdog.Renewal) error { return errDown }

// rig is a pool and its server.
type rig struct {
	*watchdog.Pool
	fault   atomic.Pointer[fault]
	batches atomic.Int64
}

// run gives test a pool on a fake clock, and fails if a goroutine outlives its Close.
func run(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{}
		r.set(takes(0))
		r.Pool = watchdog.New(func(ctx context.Context, batch []watchdog.Renewal) {
			r.batches.Add(1)
			err := (*r.fault.Load())(ctx, batch)
			for i := range batch {
				h := batch[i].Holder.(*holder)
				if h.group != batch[0].Holder.Group() {
					t.Error("a batch mixes groups")
				}
				h.mu.Lock()
				h.requests++
				h.mu.Unlock()
				if batch[i].Err = err; err == nil {
					batch[i].Until = h.grant(batch[i].TTL)
				}
			}
		})
		defer time.Sleep(time.Hour)
		defer r.Close()
		test(t, r)
	})
}

func (r *rig) set(f fault) { r.fault.Store(&f) }

// start watches a lease that the server has just granted for d.
func (r *rig) start(group string, terms watchdog.Terms, d time.Duration) *holder {
	h := &holder{group: group}
	r.Start(&h.Lease, h, terms, time.Now(), h.grant(d))
	return h
}

func (r *rig) renew(h *holder) error {
	return r.Renew(context.Background(), []*watchdog.Lease{&h.Lease})
}

func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func assertLive(t *testing.T, holders ...*holder) {
	t.Helper()
	for _, h := range holders {
		require.False(t, h.Lapsed())
		require.Subset(t, []string{"renewed"}, h.told())
	}
}

func TestALeaseIsRenewedEveryThirdOfItsTTLUntilStop(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		h := r.start("", forever, ttl)
		sleep(10 * ttl)
		assertLive(t, h)
		assert.InDelta(t, 31, len(h.told()), 2)
		assert.True(t, h.Deadline().Before(h.kept), "it must end before the server lets it go")

		r.Stop(&h.Lease)
		story, batches := h.told(), r.batches.Load()
		sleep(10 * ttl)
		assert.Equal(t, story, h.told())
		assert.Equal(t, batches, r.batches.Load())
	})
}

func TestManyLeasesShareFewGoroutinesAndRequests(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		before := runtime.NumGoroutine()
		var most atomic.Int64
		r.set(func(context.Context, []watchdog.Renewal) error {
			most.Store(max(most.Load(), int64(runtime.NumGoroutine())))
			time.Sleep(5 * time.Millisecond)
			return nil
		})
		holders := make([]*holder, 10_000)
		for i := range holders {
			holders[i] = r.start(fmt.Sprint(i%3), forever, ttl)
			time.Sleep(100 * time.Microsecond) // no two are due at the same moment
		}
		sleep(ttl)
		assertLive(t, holders...)
		renewals := 0
		for _, h := range holders {
			renewals += len(h.told())
		}
		assert.Greater(t, renewals/int(r.batches.Load()), 100, "renewals in a batch")
		assert.Less(t, int(most.Load()), before+5)
	})
}

func TestALimitByCountAllowsExactlyThatMany(t *testing.T) {
	for _, limit := range []int{0, 1, 3} {
		for name, test := range map[string]struct{ granted, latency time.Duration }{
			"full grant":  {ttl, 0},
			"short grant": {ttl / 3, 0},
			"slow server": {ttl, ttl / 3}, // a second attempt starts before the first returns
		} {
			t.Run(fmt.Sprint(limit, " ", name), func(t *testing.T) {
				run(t, func(t *testing.T, r *rig) {
					r.set(takes(test.latency))
					began := time.Now()
					h := r.start("", watchdog.Terms{TTL: ttl, MaxRenewals: limit}, test.granted)
					sleep(10 * ttl)
					assert.Equal(t, append(slices.Repeat([]string{"renewed"}, limit), "limit", "ran out"), h.told())
					assert.InDelta(t, ttl+time.Duration(limit)*ttl/3, h.endedAt.Sub(began), float64(ttl/6))
					assert.True(t, h.endedAt.Before(h.kept))
				})
			})
		}
	}
}

func TestALimitByTimeEndsTheLeaseOnTheDot(t *testing.T) {
	for _, limit := range []time.Duration{time.Millisecond, ttl / 2, ttl, 10*ttl + time.Millisecond} {
		for _, granted := range []time.Duration{ttl, ttl / 3} {
			t.Run(fmt.Sprint(limit, " granted ", granted), func(t *testing.T) {
				run(t, func(t *testing.T, r *rig) {
					began := time.Now()
					h := r.start("", watchdog.Terms{TTL: ttl, MaxRenewals: watchdog.Unlimited, MaxHold: limit}, granted)
					sleep(limit + 2*ttl)
					assert.Equal(t, []string{"limit", "ran out"}, slices.DeleteFunc(h.told(), func(s string) bool { return s == "renewed" }))
					assert.Equal(t, limit, h.endedAt.Sub(began))
					assert.True(t, h.endedAt.Before(h.kept))
				})
			})
		}
	}
}

func TestTheHolderHearsOfALimitWhileThereIsTimeLeft(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		h := r.start("", watchdog.Terms{TTL: ttl, MaxRenewals: 1}, ttl)
		sleep(ttl * 3 / 4)
		assert.Equal(t, []string{"renewed", "limit"}, h.told())
		assert.Greater(t, time.Until(h.Deadline()), ttl/3)
	})
}

func TestAShortGrantIsExtendedOnlyIfTheHoldLasts(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		brief, lasting := r.start("", forever, ttl/3), r.start("", forever, ttl/3)
		began := time.Now()
		sleep(time.Millisecond)
		r.Stop(&brief.Lease)
		sleep(ttl / 6)
		assert.Zero(t, brief.requests)
		assert.Equal(t, began.Add(ttl), lasting.kept)
		assert.Empty(t, lasting.told(), "the extension is not a renewal")
	})
}

func TestAGrantLongerThanTheTTLDoesNotLengthenTheLease(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		h := r.start("", watchdog.Terms{TTL: ttl}, 10*ttl)
		sleep(ttl)
		assert.Equal(t, []string{"limit", "ran out"}, h.told())
	})
}

func TestErrorsAreRetriedUntilTheLeaseIsLost(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		h := r.start("", forever, ttl)
		r.set(down)
		sleep(ttl * 4 / 5)
		assert.Empty(t, h.told())
		assert.Less(t, r.batches.Load(), int64(30), "retries are paced")
		r.set(takes(0))
		sleep(2 * ttl)
		assertLive(t, h)

		r.set(down)
		deadline, story := h.Deadline(), h.told()
		sleep(ttl)
		r.set(takes(0))
		sleep(ttl)
		assert.Equal(t, append(story, "lost"), h.told())
		assert.Equal(t, deadline, h.endedAt)
	})
}

func TestFailedRenewalsDoNotCountAgainstTheLimit(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.set(down)
		h := r.start("", watchdog.Terms{TTL: ttl, MaxRenewals: 2}, ttl)
		sleep(ttl * 2 / 3)
		r.set(takes(0))
		sleep(10 * ttl)
		assert.Equal(t, []string{"renewed", "renewed", "limit", "ran out"}, h.told())
	})
}

func TestALeaseIsLostOnTimeWhileItsRenewalHangs(t *testing.T) {
	for name, f := range map[string]fault{"for ever": hang, "and succeeds too late": takes(ttl)} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.set(f)
				began := time.Now()
				h := r.start("", forever, ttl)
				sleep(10 * ttl)
				assert.Equal(t, []string{"lost"}, h.told())
				assert.Equal(t, ttl-watchdog.Margin(ttl, ttl), h.endedAt.Sub(began))
				assert.True(t, h.Lapsed())
			})
		})
	}
}

func TestASlowReplyCountsFromWhenItWasAskedFor(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		h := r.start("", watchdog.Terms{TTL: ttl}, ttl)
		sleep(ttl / 3)
		r.set(takes(ttl / 3))
		asked := time.Now()
		require.NoError(t, r.renew(h))
		assert.WithinRange(t, h.Deadline(), asked.Add(ttl*9/10), asked.Add(ttl))
	})
}

func TestOneHungRequestLosesNoLease(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		var struck atomic.Bool
		r.set(func(ctx context.Context, batch []watchdog.Renewal) error {
			if !struck.Swap(true) {
				return hang(ctx, batch)
			}
			return nil
		})
		unlucky := r.start("", forever, ttl)
		sleep(ttl / 6)
		other := r.start("", forever, ttl)
		sleep(10 * ttl)
		assertLive(t, unlucky, other)
		assert.GreaterOrEqual(t, len(other.told()), 30)
	})
}

// A row that someone has locked in a database stalls every request that names it.
func TestALeaseWhoseRenewalsAllHangStarvesNoOtherBatch(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		slow := r.start("", forever, ttl)
		r.set(func(ctx context.Context, batch []watchdog.Renewal) error {
			if slices.ContainsFunc(batch, func(r watchdog.Renewal) bool { return r.Holder == slow }) {
				return hang(ctx, batch)
			}
			return nil
		})
		sleep(ttl / 15)
		var others []*holder // in batches of their own
		for range 7 {
			sleep(ttl / 30)
			others = append(others, r.start("", forever, ttl))
		}
		sleep(10 * ttl)
		assert.Equal(t, []string{"lost"}, slow.told())
		assertLive(t, others...)
	})
}

func TestHungGroupsMakeNoOtherGroupLate(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.set(func(ctx context.Context, batch []watchdog.Renewal) error {
			if len(batch) > 0 && batch[0].Holder.Group() != "well" {
				return hang(ctx, batch)
			}
			return nil
		})
		well := r.start("well", forever, ttl)
		for range 100 {
			r.start("hung", forever, ttl)
			r.start("hung too", forever, ttl)
			sleep(ttl / 10)
			require.Greater(t, time.Until(well.Deadline()), ttl*3/5)
		}
	})
}

func TestRenewIsOutsideTheCountButNotTheTime(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		began := time.Now()
		h := r.start("", watchdog.Terms{TTL: ttl, MaxHold: 2 * ttl}, ttl)
		for range 3 {
			sleep(ttl / 2)
			require.NoError(t, r.renew(h))
		}
		assert.ErrorIs(t, r.renew(h), watchdog.ErrAtLimit)
		sleep(ttl)
		assert.Equal(t, []string{"renewed", "renewed", "renewed", "limit", "ran out"}, h.told())
		assert.Equal(t, 2*ttl, h.endedAt.Sub(began))
	})
}

func TestAFailedRenewLeavesTheLeaseAsItWas(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		h := r.start("", forever, ttl)
		deadline := h.Deadline()
		sleep(ttl / 10)
		r.set(down)
		assert.ErrorIs(t, r.renew(h), errDown)
		assert.Equal(t, deadline, h.Deadline())
		r.set(takes(0))
		sleep(2 * ttl)
		assertLive(t, h)
	})
}

func TestStartBeginsTheTermsAfresh(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		terms := watchdog.Terms{TTL: ttl, MaxRenewals: 1}
		h := r.start("", terms, ttl)
		sleep(ttl * 3 / 4)
		r.Start(&h.Lease, h, terms, time.Now(), h.Deadline())
		sleep(10 * ttl)
		assert.Equal(t, []string{"renewed", "limit", "renewed", "limit", "ran out"}, h.told())
	})
}

func TestARenewalInFlightAtStopIsForgotten(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.set(takes(ttl / 6))
		h := r.start("", forever, ttl)
		sleep(ttl / 3)
		require.EqualValues(t, 1, r.batches.Load())
		r.Stop(&h.Lease)
		sleep(10 * ttl)
		assert.Empty(t, h.told())
		assert.EqualValues(t, 1, r.batches.Load())
	})
}

func TestCloseStopsRenewalAndTimersButNotCheck(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		h := r.start("", forever, ttl)
		r.Close()
		r.Check(&h.Lease)
		sleep(2 * ttl)
		assert.Zero(t, r.batches.Load())
		assert.Empty(t, h.told())

		r.Check(&h.Lease)
		r.Check(&h.Lease)
		assert.Equal(t, []string{"lost"}, h.told())
	})
}

func TestTheMarginLeavesMostOfAnyTTL(t *testing.T) {
	for d := 10 * time.Millisecond; d < 24*time.Hour; d *= 3 {
		margin := watchdog.Margin(d, d)
		assert.Greater(t, margin, d/100, "clocks drift")
		assert.Less(t, margin, d/4)
	}
}
