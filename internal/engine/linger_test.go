package engine_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/memstore"
	"github.com/batonlock/baton/rwlock"
	"github.com/batonlock/baton/semaphore"
	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/txn"
)

var linger = client.WithLinger(time.Minute)

// ways take the name "k".
var ways = map[string]func(context.Context, *client.Client) (*client.Lease, error){
	"mutex": func(ctx context.Context, c *client.Client) (*client.Lease, error) { return c.Lock(ctx, "k") },
	"try":   func(ctx context.Context, c *client.Client) (*client.Lease, error) { return c.TryLock(ctx, "k") },
	"read": func(ctx context.Context, c *client.Client) (*client.Lease, error) {
		return rwlock.New(c, "k").RLock(ctx)
	},
	"permit": func(ctx context.Context, c *client.Client) (*client.Lease, error) {
		return semaphore.New(c, "k", 3).Acquire(ctx, 1)
	},
	"several": func(ctx context.Context, c *client.Client) (*client.Lease, error) {
		return c.LockAll(ctx, []string{"k", "l"})
	},
}

func TestALingeringLockIsEnteredFromMemoryAndGivenBackWhenWanted(t *testing.T) {
	t.Parallel()
	for name, take := range ways {
		t.Run(name, func(t *testing.T) {
			inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
				p, other := s.process(linger), s.process()
				last := p.must(take(t.Context(), p.Client.Client))
				s.unlock(last)
				for range 10 {
					time.Sleep(20 * time.Second)
					began := time.Now()
					l := p.must(take(t.Context(), p.Client.Client))
					assert.Greater(t, l.Fence(), last.Fence())
					assert.Greater(t, time.Until(l.Expiry()), 6600*time.Millisecond)
					s.unlock(l)
					assert.Zero(t, time.Since(began))
					last = l
				}
				settle(time.Second)
				assert.True(t, other.inspect("k").Holders[0].Idle)

				began := time.Now()
				assert.Greater(t, other.must(other.TryLock(t.Context(), "k")).Fence(), last.Fence())
				assert.Less(t, time.Since(began), 10*trip)
			})
		})
	}
}

func TestFencesRisePastTheTurnsOfOneGrant(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p := s.process(linger)
		var last int64
		for range 5000 {
			l := p.lock("k")
			require.Greater(t, l.Fence(), last)
			last = l.Fence()
			s.unlock(l)
		}
		assert.EqualValues(t, 1, p.sent[store.Acquire].Load())
		assert.Greater(t, s.process().lock("k").Fence(), last)
	})
}

func TestARecalledLockServesThoseThatCameBeforeAndNobodyLater(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p, other := s.process(linger), s.process()
		running := p.lock("k")
		before := p.begin(t.Context(), "k")

		began := time.Now()
		_, err := other.TryLock(t.Context(), "k")
		assert.ErrorIs(t, err, client.ErrBusy)
		assert.Less(t, time.Since(began), 10*trip, "a lock that is in use is busy at once")

		remote, later := other.begin(t.Context(), "k"), p.begin(t.Context(), "k")
		s.unlock(running)
		for _, c := range []*pending{before, remote, later} {
			s.unlock(s.granted(c))
		}
	})
}

func TestLingeringEndsByItselfAtCloseAndWithoutNotices(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p, polling := s.process(linger), s.process(linger, client.WithPolling())
		s.unlock(polling.lock("k"))
		assert.Empty(t, p.inspect("k").Holders)

		s.unlock(p.lock("k"))
		time.Sleep(time.Minute - time.Second)
		assert.Len(t, p.inspect("k").Holders, 1)
		time.Sleep(time.Second + trip)
		assert.Empty(t, p.inspect("k").Holders)

		s.unlock(p.lock("k"))
		require.NoError(t, p.Close())
		assert.Empty(t, polling.inspect("k").Holders)
	})
}

func TestANameThatKeepsBeingRecalledStopsLingering(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p, other := s.process(linger), s.process()
		for range 3 {
			s.unlock(p.lock("k"))
			s.unlock(other.lock("k"))
		}
		s.unlock(p.lock("k"))
		assert.Empty(t, p.inspect("k").Holders)
		time.Sleep(time.Minute)
		s.unlock(p.lock("k"))
		assert.Len(t, p.inspect("k").Holders, 1)
	})
}

func TestOnlySoManyLocksLinger(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p := s.process(linger)
		names := make([]string, 10_050)
		for i := range names {
			names[i] = fmt.Sprint(i)
		}
		s.unlock(p.must(p.LockAll(t.Context(), names)))
		assert.EqualValues(t, 50, p.sent[store.Release].Load())
	})
}

func TestAnIdleLockIsNotHeldForATransaction(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p, other := s.process(linger), s.process().Client.Client
		run := func(name string, condition txn.Condition) error {
			return txn.Run(t.Context(), other, []txn.Step{{Lock: name, Require: condition}, {Lock: "own"}})
		}
		s.unlock(p.lock("a"), p.lock("b"))
		assert.NoError(t, run("a", txn.NotHeld))
		assert.ErrorIs(t, run("b", txn.Held), txn.ErrCondition)
		p.lock("c")
		assert.NoError(t, run("c", txn.Held))
		assert.ErrorIs(t, run("c", txn.NotHeld), txn.ErrCondition)
	})
}

func TestALockThatWasTakenFromAnotherClientDoesNotLinger(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		home, visitor := s.process(linger), s.process(linger)
		s.unlock(home.lock("k"))
		s.unlock(visitor.lock("k"))
		assert.Empty(t, home.inspect("k").Holders)
		s.unlock(visitor.lock("k"))
		assert.Len(t, home.inspect("k").Holders, 1)
	})
}

func TestAPauseFromBeforeItsTimeDoesNotEndALingering(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		s.store.Restart(memstore.Snapshot{})
		settle(2 * store.RecoveryPause)
		p := s.process(linger)
		s.unlock(p.lock("k"))
		settle(store.RecoveryPause)
		assert.Len(t, p.inspect("k").Holders, 1)
	})
}
