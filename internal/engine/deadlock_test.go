package engine_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/memstore"
	"github.com/batonlock/baton/rwlock"
	"github.com/batonlock/baton/semaphore"
	"github.com/batonlock/baton/store"
)

// nesting is a caller that holds outer and waits for another lock. It unlocks both when it can.
func nesting(outer *client.Lease, inner func(context.Context) (*client.Lease, error)) *pending {
	return begin(func() (*client.Lease, error) {
		return nil, outer.Do(context.Background(), func(ctx context.Context) error {
			l, err := inner(ctx)
			if err != nil {
				return err
			}
			return l.Unlock(ctx)
		})
	})
}

func (p *process) locking(names ...string) func(context.Context) (*client.Lease, error) {
	return func(ctx context.Context) (*client.Lease, error) { return p.LockAll(ctx, names) }
}

// oneFails requires that exactly one of calls fails, within 3 s, and that the others go on.
func (s *site) oneFails(calls ...*pending) (victim error) {
	s.t.Helper()
	began := time.Now()
	for _, c := range calls {
		select {
		case <-c.done:
		case <-time.After(time.Minute):
			require.FailNow(s.t, "a call is still waiting")
		}
		if c.err != nil {
			require.NoError(s.t, victim, "two calls failed")
			require.ErrorIs(s.t, c.err, client.ErrDeadlock)
			assert.Less(s.t, c.at.Sub(began), 3*time.Second)
			victim = c.err
		}
	}
	require.Error(s.t, victim)
	return victim
}

func TestOneCallOfACycleFailsAndNamesIt(t *testing.T) {
	t.Parallel()
	for _, length := range []int{2, 3, 7} {
		for _, gap := range []time.Duration{0, time.Minute} {
			t.Run(fmt.Sprint(length, " callers ", gap, " apart"), func(t *testing.T) {
				bothStores(t, func(t *testing.T, s *site) {
					var processes []*process
					var leases []*client.Lease
					for i := range length {
						processes = append(processes, s.process())
						leases = append(leases, processes[i].lock(client.Name("k", i)))
					}
					var calls []*pending
					for i, p := range processes {
						time.Sleep(gap)
						calls = append(calls, nesting(leases[i], p.locking(client.Name("k", (i+1)%length))))
					}
					err := s.oneFails(calls...)
					for i := range length {
						assert.ErrorContains(t, err, client.Name("k", i))
					}
					assert.ErrorContains(t, err, "main_test.go")
				})
			})
		}
	}
}

func TestACycleAmongGoroutinesOfOneClientEnds(t *testing.T) {
	bothStores(t, func(t *testing.T, s *site) {
		p := s.process()
		x, y := p.lock("x"), p.lock("y")
		_ = s.oneFails(nesting(x, p.locking("y")), nesting(y, p.locking("x")))
		assert.Equal(t, hooks.Deadlock, p.Await(t, 1, hooks.Failure)[0].Outcome)
	})
}

func TestACycleThroughACallForSeveralEnds(t *testing.T) {
	bothStores(t, func(t *testing.T, s *site) {
		p, other := s.process(), s.process()
		b := p.lock("b")
		all := begin(func() (*client.Lease, error) {
			l, err := other.LockAll(t.Context(), []string{"a", "b"})
			if err != nil {
				return nil, err
			}
			return nil, l.Unlock(t.Context())
		})
		time.Sleep(time.Second)
		_ = s.oneFails(all, nesting(b, p.locking("a")))
	})
}

// The reader could share x with its holder, but waits behind a writer.
func TestACycleThroughAWaitingWriterEnds(t *testing.T) {
	bothStores(t, func(t *testing.T, s *site) {
		a, b := s.process(), s.process()
		reader, y := a.must(rwlock.New(a.Client.Client, "x").RLock(t.Context())), b.lock("y")
		writer := begin(func() (*client.Lease, error) {
			return nil, a.Do(t.Context(), "x", func(context.Context) error { return nil })
		})
		read := func(ctx context.Context) (*client.Lease, error) { return rwlock.New(b.Client.Client, "x").RLock(ctx) }
		_ = s.oneFails(nesting(reader, a.locking("y")), nesting(y, read), writer)
	})
}

func TestPermitsDeadlockOnlyIfNoneCanComeBack(t *testing.T) {
	bothStores(t, func(t *testing.T, s *site) {
		permit := func(p *process) func(context.Context) (*client.Lease, error) {
			return func(ctx context.Context) (*client.Lease, error) {
				return semaphore.New(p.Client.Client, "pool", 2).Acquire(ctx, 1)
			}
		}
		a, b := s.process(), s.process()
		first, second := a.must(permit(a)(t.Context())), b.must(permit(b)(t.Context()))
		more := nesting(first, permit(a))
		time.Sleep(time.Minute)
		require.False(t, more.returned(), "the other holder may yet unlock")
		assert.Contains(t, []string{a.inspect("pool").Holders[0].WaitsFor, a.inspect("pool").Holders[1].WaitsFor}, "pool")
		_ = s.oneFails(more, nesting(second, permit(b)))
	})
}

func TestALongChainIsNoDeadlockAndAShortWaitCostsNothing(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		a, b, c := s.process(), s.process(), s.process()
		x, y, z := a.lock("x"), b.lock("y"), c.lock("z")
		calls := []*pending{nesting(x, a.locking("y")), nesting(y, b.locking("z"))}
		time.Sleep(990 * time.Millisecond)
		assert.Zero(t, a.sent[store.Inspect].Load())
		time.Sleep(time.Hour)
		assert.Less(t, a.sent[store.Inspect].Load(), int64(1000))
		assert.Equal(t, "z", c.inspect("y").Holders[0].WaitsFor)
		s.unlock(z)
		<-calls[0].done
		<-calls[1].done
		assert.NoError(t, errors.Join(calls[0].err, calls[1].err))
	})
}
