package faults

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/test/testenv"
)

// outcome counts what callers met on a full server.
type outcome struct {
	served, overlaps atomic.Int64
	mu               sync.Mutex
	errs             []error
}

// contend has callers of three clients hold a few names for a while, beside a
// cache that is always full. Its keys expire after ttl, or never if that is 0. It
// gets a new key, and so evicts one of about a hundred, at each interval.
func contend(t *testing.T, server *testenv.Redis, ttl, interval time.Duration) *outcome {
	users := []*user{newUser(t, server.Client()), newUser(t, server.Client()), newUser(t, server.Client())}
	rdb, filler := server.Client(), strings.Repeat("x", 20<<10)
	fill := func(i int) { _ = rdb.Set(t.Context(), fmt.Sprint("cache", i), filler, ttl).Err() } // a full server may refuse it
	for i := range 200 {
		fill(i)
	}
	time.Sleep(3 * time.Second) // past a new server's pause, and LRU's clock counts in seconds

	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	var o outcome
	var holders [4]atomic.Pointer[client.Lease]
	var wg sync.WaitGroup
	for caller := range len(users) * len(holders) {
		wg.Go(func() {
			slot := caller % len(holders)
			for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
				lease, err := users[caller%len(users)].Lock(ctx, fmt.Sprint(slot))
				if err != nil {
					o.mu.Lock()
					if ctx.Err() == nil {
						o.errs = append(o.errs, err)
					}
					o.mu.Unlock()
					continue
				}
				o.served.Add(1)
				if before := holders[slot].Swap(lease); before != nil && before.Context().Err() == nil {
					o.overlaps.Add(1)
				}
				time.Sleep(200 * time.Millisecond)
				_ = lease.Unlock(t.Context()) // it may have been lost
			}
		})
	}
	for i := 200; ctx.Err() == nil; i++ {
		fill(i)
		time.Sleep(interval)
	}
	wg.Wait()
	return &o
}

func TestNoEvictionPolicyMakesTwoHolders(t *testing.T) {
	t.Parallel()
	for _, policy := range strings.Fields("volatile-lru volatile-lfu volatile-random volatile-ttl allkeys-lru allkeys-lfu allkeys-random") {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			ttl := time.Duration(0) // then locks are all that a volatile policy can evict
			if policy == "volatile-ttl" || policy == "volatile-random" {
				ttl = time.Hour
			}
			o := contend(t, testenv.NewRedis(t, "--maxmemory", "4mb", "--maxmemory-policy", policy), ttl, tick)
			t.Logf("%d served, %d failed", o.served.Load(), len(o.errs))
			assert.Zero(t, o.overlaps.Load())
			assert.Positive(t, int(o.served.Load())+len(o.errs))
			for _, err := range o.errs {
				require.ErrorContains(t, err, policy)
			}
		})
	}
}

func TestLocksWorkInAFullCacheWhoseKeysExpire(t *testing.T) {
	t.Parallel()
	o := contend(t, testenv.NewRedis(t, "--maxmemory", "4mb", "--maxmemory-policy", "volatile-lru"), time.Hour, 100*time.Millisecond)
	assert.Zero(t, o.overlaps.Load())
	assert.Empty(t, o.errs[:min(len(o.errs), 1)])
	assert.Greater(t, o.served.Load(), int64(12))
}

// Deleting keys is eviction at a chosen moment.
func TestAHolderWhoseKeyIsEvictedKeepsItsLock(t *testing.T) {
	t.Parallel()
	for name, others := range map[string][]string{
		"alone":          nil,
		"with the state": {"baton:v1:{000}state"},
		"with the mark":  {"baton:v1:{000}fence"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testenv.NewRedis(t, "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru")
			newcomer := newUser(t, server.Client())
			require.NoError(t, newcomer.lock(t, "b").Unlock(t.Context()))
			lease := newUser(t, server.Client()).lock(t, "a")
			require.NoError(t, server.Client().Del(t.Context(), append(others, keyOf("a"))...).Err())
			_, err := newcomer.TryLock(t.Context(), "a")
			require.ErrorIs(t, err, client.ErrBusy)
			require.NoError(t, lease.Renew(t.Context()))
		})
	}
}

func TestEvictionIsNoticedOnAServerThatIsToldToEvictLater(t *testing.T) {
	t.Parallel()
	server, ctx := testenv.NewRedis(t), t.Context()
	rdb, newcomer := server.Client(), newUser(t, server.Client())
	lease := newUser(t, server.Client()).lock(t, "a")
	require.NoError(t, rdb.ConfigSet(ctx, "maxmemory-policy", "volatile-lru").Err())
	require.NoError(t, rdb.ConfigSet(ctx, "maxmemory", "100mb").Err())
	require.Eventually(t, func() bool { return rdb.ZScore(ctx, "baton:v1:{000}state", "l"+keyOf("a")).Err() == nil }, patience, tick)

	require.NoError(t, rdb.Del(ctx, keyOf("a")).Err())
	_, err := newcomer.TryLock(ctx, "a")
	require.ErrorIs(t, err, client.ErrBusy)
	require.NoError(t, lease.Renew(ctx))
}
