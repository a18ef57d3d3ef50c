package engine_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/memstore"
	"github.com/batonlock/baton/store"
)

func TestAJointCallGivesWayToACallerThatNestsInOrder(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		nester := s.process()
		outer := nester.lock("a")
		all := s.process().begin(t.Context(), "a", "b")
		require.Len(t, nester.inspect("b").Holders, 1)

		began := time.Now()
		inner := nester.lock("b")
		assert.Less(t, time.Since(began), 10*trip)
		s.unlock(inner, outer)
		assert.Greater(t, s.granted(all).FenceOf("b"), inner.Fence())
	})
}

func TestACallForSeveralKeepsItsRankOnEveryName(t *testing.T) {
	bothStores(t, func(t *testing.T, s *site) {
		p := s.process()
		a, b := p.lock("a"), p.lock("b")
		all := s.process().begin(t.Context(), "a", "b")
		time.Sleep(time.Second)
		later := s.process().begin(t.Context(), "b")
		s.unlock(a)
		time.Sleep(time.Second)
		s.unlock(b)
		s.unlock(s.granted(all))
		s.granted(later)
	})
}

func TestACallThatLacksANameLendsTheOthersWithinItsProcess(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p := s.process()
		a := s.process().lock("a")
		inTheWay := s.granted(p.begin(t.Context(), "b", "c"))
		lender := p.begin(t.Context(), "a", "b")
		borrower := p.begin(t.Context(), "b", "c")
		s.unlock(inTheWay)
		settle(3 * trip)
		require.True(t, borrower.returned())

		s.unlock(a)
		settle(3 * trip)
		require.False(t, lender.returned())
		s.unlock(borrower.lease)
		assert.Greater(t, s.granted(lender).FenceOf("b"), borrower.lease.Fence())
	})
}

func TestACallThatGoesOnInOrderLendsNothingThatItKeeps(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p := s.process()
		acquire := func(claims ...client.Claim) *pending {
			return begin(func() (*client.Lease, error) { return p.Acquire(t.Context(), claims) })
		}
		a := client.Claim{Name: "a"}
		b := client.Claim{Name: "b"}
		c := client.Claim{Name: "c", Mode: client.Permits, Permits: 1, Size: 1} // which is never lent
		rival := s.process().lock("b")
		inTheWay := s.granted(acquire(a, c))
		first := acquire(a, b, c)
		second := acquire(a, c)
		s.unlock(inTheWay)
		settle(time.Second) // the first keeps a, and gives c up to the second

		s.unlock(rival)
		settle(time.Second)
		require.NotEqual(t, first.returned(), second.returned())
		if second.returned() {
			first, second = second, first
		}
		s.unlock(s.granted(first))
		assert.Greater(t, s.granted(second).Fence(), first.lease.Fence())
	})
}

func TestCallsThatConflictInOneProcessShareTickets(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		const workers, rounds = 16, 50
		p := s.process()
		var running sync.WaitGroup
		for seed := range uint64(workers) {
			running.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				for range rounds {
					l, err := p.LockAll(t.Context(), client.Names("k", random.Perm(4)[:2]...))
					assert.NoError(t, err)
					assert.NoError(t, l.Unlock(t.Context()))
				}
			})
		}
		running.Wait()
		assert.Less(t, p.sent[store.Acquire].Load(), int64(workers*rounds))
	})
}

func TestCallsForSeveralAndCallersThatNestAllFinishWithRisingFences(t *testing.T) {
	t.Parallel()
	for _, nesting := range []int{0, 1, 50} {
		for name, opts := range map[string]memstore.Options{"server": {}, "cluster": {Groups: 3}, "polling": {NoNotices: true, Places: 4}} {
			t.Run(fmt.Sprintf("%s, %d%% nest", name, nesting), func(t *testing.T) {
				inSite(t, opts, func(t *testing.T, s *site) { transferAll(t, s, nesting) })
			})
		}
	}
}

func transferAll(t *testing.T, s *site, nesting int) {
	processes := []*process{s.process(), s.process(), s.process(), s.process()}
	var inside [8]atomic.Int32
	var fences [len(inside)]atomic.Int64
	var workers sync.WaitGroup
	for seed := range uint64(32) {
		workers.Go(func() {
			p, random := processes[seed%4], rand.New(rand.NewPCG(seed, 0))
			for range 15 {
				ids := slices.Sorted(slices.Values(random.Perm(len(inside))[:3]))
				calls := [][]int{ids}
				if random.IntN(100) < nesting {
					calls = slices.Collect(slices.Chunk(ids, 1))
				}
				var leases []*client.Lease
				for _, call := range calls {
					l, err := p.LockAll(context.Background(), client.Names("k", call...), client.WithMaxWait(5*time.Second))
					if !assert.NoError(t, err) {
						return
					}
					leases = append(leases, l)
					for _, id := range call {
						assert.EqualValues(t, 1, inside[id].Add(1))
						assert.Less(t, fences[id].Swap(l.Fence()), l.Fence())
					}
				}
				time.Sleep(100 * time.Microsecond)
				for _, id := range ids {
					inside[id].Add(-1)
				}
				for _, l := range leases {
					assert.NoError(t, l.Unlock(t.Context()))
				}
			}
		})
	}
	workers.Wait()
}
