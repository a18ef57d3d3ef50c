package engine_test

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/memstore"
	"github.com/batonlock/baton/rwlock"
	"github.com/batonlock/baton/store"
)

// stuck is users' code that blocks once it is armed, until the test ends.
type stuck struct {
	slog.Handler
	backoff.ZeroBackOff
	armed   atomic.Bool
	release <-chan struct{}
}

func (s *stuck) block() {
	if s.armed.Load() {
		<-s.release
	}
}

func (s *stuck) Enabled(context.Context, slog.Level) bool {
	s.block()
	return false
}

func (s *stuck) NextBackOff() time.Duration {
	s.block()
	return time.Millisecond
}

// Under synctest a goroutine that waits for a mutex stops the clock, so this test would
// hang if any of that code ran under one that the watchdog or the engine needs.
func TestStuckListenersAndBackoffDelayNoRenewalAndNoContext(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		user := &stuck{release: t.Context().Done()}
		p := s.process(client.WithLogger(slog.New(user)), client.WithBackoff(func() backoff.BackOff { return user }))
		limited, healthy := p.lock("limited", client.WithMaxHold(20*time.Second)), p.lock("healthy")
		began := time.Now()
		p.begin(t.Context(), "healthy")
		user.armed.Store(true)
		p.begin(t.Context(), "limited")

		<-limited.Context().Done()
		assert.InDelta(t, 20*time.Second, time.Since(began), float64(2*trip))
		time.Sleep(time.Minute)
		require.NoError(t, healthy.Context().Err())

		s.store.Fail(errors.New("down"))
		time.Sleep(time.Second)
		<-healthy.Context().Done()
		assert.Equal(t, healthy.Expiry(), time.Now())
	})
}

func TestManyLeasesThatExpireTogetherAllEndOnTime(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p := s.process()
		leases := make([]*client.Lease, 2000)
		for i := range leases {
			leases[i] = p.lock(client.Name("k", i))
		}
		var late atomic.Int64
		for _, l := range leases {
			context.AfterFunc(l.Context(), func() { late.Add(int64(time.Since(l.Expiry())) - 1) })
		}
		s.store.Fail(errors.New("down"))
		settle(time.Minute)
		assert.EqualValues(t, -len(leases), late.Load())
	})
}

func TestReadersOnOneTicketShareARenewal(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		p := s.process()
		writer := s.process().lock("k")
		done := make(chan *client.Lease)
		for range 1000 {
			go func() {
				l, _ := rwlock.New(p.Client.Client, "k").RLock(t.Context())
				done <- l
			}()
		}
		settle(time.Second)
		s.unlock(writer)
		var readers []*client.Lease
		for range 1000 {
			readers = append(readers, <-done)
		}
		settle(2 * time.Second)
		before := p.sent[store.Renew].Load()
		settle(30 * time.Second)
		assert.LessOrEqual(t, p.sent[store.Renew].Load()-before, int64(10))
		s.unlock(readers...)
	})
}
