package engine_test

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/memstore"
	"github.com/batonlock/baton/rwlock"
	"github.com/batonlock/baton/store"
)

func TestALostLockStaysUntilEachLeaseOnItHasUnlocked(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		closing, other := s.process(client.WithReentry(2)), s.process()
		outer := closing.lock("k")
		inner := closing.must(closing.Lock(outer.Context(), "k"))
		require.NoError(t, closing.Close())

		s.unlock(inner)
		assert.Len(t, other.inspect("k").Holders, 1, "the outer lease's work may still be running")
		s.unlock(outer)
		assert.Empty(t, other.inspect("k").Holders)
	})
}

var errDown = errors.New("the server is down")

func TestADeadlockIsFoundAfterItsNoteFailed(t *testing.T) {
	bothStores(t, func(t *testing.T, s *site) {
		a, b := s.process(client.WithTTL(time.Hour)), s.process()
		var failed atomic.Bool
		a.intercept(func(op *store.Op) error {
			if strings.Contains(op.Note, `"stalls"`) && !failed.Swap(true) {
				return errDown
			}
			return nil
		})
		x, y := a.lock("x"), b.lock("y")
		_ = s.oneFails(nesting(x, a.locking("y")), nesting(y, b.locking("x")))
		assert.True(t, failed.Load())
	})
}

func TestBeatsBackOffWhileOneOfSeveralServersIsDown(t *testing.T) {
	inSite(t, memstore.Options{Groups: 2}, func(t *testing.T, s *site) {
		p := s.process(client.WithTTL(time.Hour))
		p.lock("a")
		p.lock("d") // on the other server
		p.intercept(func(op *store.Op) error {
			if op.Name == "a" {
				return errDown
			}
			time.Sleep(trip) // a refused connection fails sooner than a server answers
			return nil
		})
		settle(5 * time.Second)
		assert.Less(t, p.sent[store.Beat].Load(), int64(150))
	})
}

func TestClientsSpreadTheirBeatsAfterAnOutage(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		const clients = 100
		var processes []*process
		for i := range clients {
			p := s.process()
			p.lock(strconv.Itoa(i))
			processes = append(processes, p)
		}
		// The end of the outage fails every client's Beats at one instant.
		back := time.Now().Add(2*time.Second + store.Heartbeat/2)
		var mu sync.Mutex
		firstRetries := map[*process]time.Duration{}
		for _, p := range processes {
			p.intercept(func(op *store.Op) error {
				if op.Kind != store.Beat {
					return nil
				}
				if time.Now().Before(back) {
					time.Sleep(time.Until(back))
					return errDown
				}
				mu.Lock()
				defer mu.Unlock()
				if _, retried := firstRetries[p]; !retried {
					firstRetries[p] = time.Since(back)
				}
				return nil
			})
		}
		settle(time.Until(back) + time.Second)

		mu.Lock()
		defer mu.Unlock()
		require.Len(t, firstRetries, clients)
		instants := slices.Compact(slices.Sorted(maps.Values(firstRetries)))
		assert.Greater(t, len(instants), clients*3/4)
	})
}

func TestUnlockReturnsWhenCloseEndsItsRetries(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p := s.process()
		l := p.lock("k")
		p.intercept(func(*store.Op) error { return store.ErrUnanswered })
		unlocking := begin(func() (*client.Lease, error) { return nil, l.Unlock(t.Context()) })
		require.NoError(t, p.Close())
		settle(time.Second)
		require.True(t, unlocking.returned())
		assert.ErrorIs(t, unlocking.err, store.ErrUnanswered)
	})
}

func TestAReleaseThatCannotSucceedIsForgottenAtItsExpiry(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p := s.process(client.WithTTL(3 * time.Second))
		l := p.lock("k")
		p.intercept(func(op *store.Op) error {
			op.Final = true
			return errDown
		})
		require.ErrorIs(t, l.Unlock(t.Context()), errDown)
		settle(4 * time.Second)

		began := time.Now()
		require.NoError(t, p.Close())
		assert.Zero(t, time.Since(began), "Close waited for the release")
		assert.LessOrEqual(t, p.sent[store.Release].Load(), int64(2))
	})
}

func TestReadersOnOneTicketOutlastARenewalThatHangs(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		writer, p := s.process(), s.process(client.WithTTL(3*time.Second))
		written := writer.lock("k")
		read := func() (*client.Lease, error) { return rwlock.New(p.Client.Client, "k").RLock(t.Context()) }
		first, second := begin(read), begin(read)
		s.unlock(written)
		readers := []*client.Lease{s.granted(first), s.granted(second)}
		require.Len(t, p.inspect("k").Holders, 1)

		var hung atomic.Bool
		p.intercept(func(op *store.Op) error {
			if op.Kind != store.Renew || op.TTL == 0 || hung.Swap(true) {
				return nil
			}
			time.Sleep(3 * time.Second)
			return store.ErrUnanswered
		})
		settle(10 * time.Second)
		assert.True(t, hung.Load())
		s.unlock(readers...)
	})
}

func TestACallerWaitsBehindOneWhoseTurnIsBeingConfirmed(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p := s.process(client.WithLinger(time.Minute))
		spent := p.lock("x", client.WithMaxRenewals(0))
		y := p.lock("y")
		settle(4100 * time.Millisecond)
		s.unlock(spent) // too little of its TTL is left for another turn

		var x *client.Lease
		go func() { x = p.lock("x") }()
		synctest.Wait()
		behind := nesting(y, p.locking("x"))
		require.NotNil(t, x)
		_ = s.oneFails(behind, nesting(x, p.locking("y")))
	})
}

func TestForceReleaseIfMatchesTheFenceOfALeaseThatWaitedForAName(t *testing.T) {
	bothStores(t, func(t *testing.T, s *site) {
		other, p := s.process(), s.process()
		b := other.lock("b")
		both := p.begin(t.Context(), "a", "b")
		settle(600 * time.Millisecond) // a is described meanwhile
		s.unlock(b)
		l := s.granted(both)
		assert.NoError(t, other.ForceReleaseIf(t.Context(), "a", l.Fence(), ""))
	})
}

func TestACallThatHasWaitedOutlastsAnOutageOnItsOtherNames(t *testing.T) {
	inSite(t, memstore.Options{NoNotices: true}, func(t *testing.T, s *site) {
		other, p := s.process(), s.process()
		a := other.lock("a")
		all := p.begin(t.Context(), "a", "b", "c")
		settle(time.Second)
		back := time.Now().Add(2 * time.Second)
		p.intercept(func(op *store.Op) error {
			if op.Name != "a" && time.Now().Before(back) {
				return errDown
			}
			return nil
		})
		s.unlock(a)
		s.unlock(s.granted(all))
	})
}

func TestAnUpgradesFenceIsAboveThatOfAnEarlierReaderOfSeveralNames(t *testing.T) {
	inSite(t, memstore.Options{Groups: 2}, func(t *testing.T, s *site) {
		ahead, p := s.process(), s.process(client.WithLinger(time.Minute))
		ahead.intercept(func(op *store.Op) error {
			op.Floor = time.Now().Add(time.Second).UnixMicro() // as if the clock of d's server were ahead
			return nil
		})
		s.unlock(ahead.lock("d"))
		s.unlock(p.must(rwlock.New(p.Client.Client, "d").RLock(t.Context())))
		reader := p.must(rwlock.New(p.Client.Client, "a").RLock(t.Context()))
		both := p.must(p.Acquire(t.Context(), []client.Claim{{Name: "a", Mode: client.Read}, {Name: "d", Mode: client.Read}}))
		s.unlock(both)

		require.NoError(t, reader.Upgrade(t.Context()))
		assert.Greater(t, reader.Fence(), both.Fence())
	})
}

func TestAnUnlockThatCrossesARestoreSucceedsAndFreesTheLock(t *testing.T) {
	// The release is under way until after the restore has been answered.
	const slowRelease = 20 * trip
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p := s.process()
		held := p.lock("k")
		restoring := make(chan struct{})
		began := sync.OnceFunc(func() { close(restoring) })
		var ownDone, overtaken atomic.Bool
		p.intercept(func(op *store.Op) error {
			switch {
			case op.Kind == store.Restore:
				began()
				time.Sleep(slowRelease / 2)
			case op.Kind == store.Release && op.Known != 0:
				time.Sleep(slowRelease)
				ownDone.Store(true)
			case op.Kind == store.Release && !ownDone.Load():
				overtaken.Store(true)
			}
			return nil
		})
		s.store.Restart(memstore.Snapshot{})
		<-restoring
		s.unlock(held)
		settle(slowRelease)
		assert.False(t, overtaken.Load(), "a second release could have made the first find the lock gone")
		assert.EqualValues(t, 2, p.sent[store.Release].Load(), "the restore might have come after the first")
		assert.Empty(t, p.inspect("k").Holders)
	})
}

func TestAGrantThatHasExpiredIsNotPutBackInALaterPause(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p, other := s.process(client.WithTTL(time.Second)), s.process()
		held := other.lock("k")
		first, second := p.begin(t.Context(), "k"), p.begin(t.Context(), "k")
		s.unlock(held)
		<-first.done
		p.intercept(func(*store.Op) error { return errDown })
		between := other.lock("k")
		s.unlock(between)

		s.store.Restart(memstore.Snapshot{})
		p.intercept(func(*store.Op) error { return nil })
		<-second.done
		require.NoError(t, second.err)
		assert.Greater(t, second.lease.Fence(), between.Fence())
	})
}

func TestAWaitThatEndsJustAfterAPauseDoesNotCallAFreeLockBusy(t *testing.T) {
	bothStores(t, func(t *testing.T, s *site) {
		p := s.process()
		var granted, blamed int
		for over := -trip; over < 5*trip; over += trip / 4 {
			s.store.Restart(memstore.Snapshot{})
			l, err := p.Lock(t.Context(), "k", client.WithMaxWait(store.RecoveryPause+over))
			if err == nil {
				granted++
				s.unlock(l)
			} else if assert.ErrorContains(t, err, "granted nothing", "%v over", over) {
				blamed++
			}
			settle(time.Second)
		}
		assert.Positive(t, granted)
		assert.Positive(t, blamed)
	})
}

func TestWaitersHearOfAnErrorThatNothingCanCure(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		holder, p := s.process(), s.process()
		var calls []*pending
		for i := range 40 {
			name := client.Name("k", i)
			holder.lock(name)
			calls = append(calls, p.begin(t.Context(), name))
		}
		settle(time.Second)
		p.intercept(func(op *store.Op) error {
			op.Final = true
			return errDown
		})
		settle(2 * store.Heartbeat)
		for _, c := range calls {
			require.True(t, c.returned())
			assert.ErrorIs(t, c.err, errDown)
		}
	})
}
