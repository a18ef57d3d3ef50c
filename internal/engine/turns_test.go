package engine_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/memstore"
	"github.com/batonlock/baton/rwlock"
	"github.com/batonlock/baton/store"
)

func TestAGrantedTicketTakesAsManyCallersAgainAndNoMore(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		const workers = 4
		p, holder := s.process(), s.process()
		held := holder.lock("k")
		ctx, stop := context.WithCancel(t.Context())
		var turns atomic.Int64
		var busy sync.WaitGroup
		for range workers {
			busy.Go(func() {
				for ctx.Err() == nil {
					_ = p.Do(ctx, "k", func(context.Context) error { // it fails only once ctx has ended
						turns.Add(1)
						time.Sleep(trip / 10)
						return nil
					})
				}
			})
		}
		settle(2 * trip)
		rival := s.process().begin(t.Context(), "k")
		s.unlock(held)
		<-rival.done
		assert.EqualValues(t, 2*workers, turns.Load())
		stop()
		busy.Wait()
	})
}

func TestNoWriterHasATurnOnATicketThatWasDowngraded(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p, other := s.process(), s.process()
		held := other.lock("k")
		wide := client.WithFairWindow(time.Minute)
		lock := func() (*client.Lease, error) { return p.Lock(t.Context(), "k", wide) }
		calls := []*pending{begin(lock), begin(lock)}
		s.unlock(held)
		<-calls[0].done
		s.unlock(calls[0].lease)
		<-calls[1].done
		last := calls[1].lease
		require.NoError(t, last.Downgrade(t.Context()))
		reader := other.must(rwlock.New(other.Client.Client, "k").RLock(t.Context()))
		writer := begin(lock)
		s.unlock(last)
		settle(time.Second)
		require.False(t, writer.returned())
		s.unlock(reader)
		<-writer.done
		assert.NoError(t, writer.err)
	})
}

func TestSleepingWaitersAddNothingToAStall(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		const names = 40
		holder, p := s.process(), s.process()
		for i := range names {
			name := string(rune('A' + i))
			holder.lock(name)
			p.begin(t.Context(), name)
		}
		settle(time.Second)
		p.intercept(func(*store.Op) error {
			time.Sleep(3 * time.Second)
			return nil
		})
		settle(3 * store.Heartbeat)
		before := p.sent[store.Renew].Load()
		settle(3 * store.Heartbeat)
		assert.Equal(t, before, p.sent[store.Renew].Load())
	})
}
