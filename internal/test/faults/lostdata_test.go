package faults

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/fence"
	"github.com/batonlock/baton/internal/engine"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/store"
)

// toldFirst checks what must follow when the server lost the line at since.
func (l *line) toldFirst(since time.Time) {
	l.t.Helper()
	assert.GreaterOrEqual(l.t, l.served()[0].at.Sub(since), store.RecoveryPause)
	assert.ErrorIs(l.t, context.Cause(l.lease.Context()), client.ErrLost)
	assert.ErrorIs(l.t, l.lease.Unlock(l.t.Context()), client.ErrNotHeld)
}

func TestHolderHearsOfLostDataBeforeAWaiterEnters(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*testing.T, *testenv.Redis){
		"empty restart": func(t *testing.T, server *testenv.Redis) { require.NoError(t, server.RestartEmpty()) },
		"deletion": func(t *testing.T, server *testenv.Redis) {
			require.EqualValues(t, 1, server.Client().Del(t.Context(), keyOf("a")).Val())
		},
		"eviction": func(t *testing.T, server *testenv.Redis) {
			rdb := server.Client()
			require.NoError(t, rdb.ConfigSet(t.Context(), "maxmemory-policy", "allkeys-random").Err())
			require.NoError(t, rdb.ConfigSet(t.Context(), "maxmemory", "1").Err())
			require.Eventually(t, func() bool { return rdb.DBSize(t.Context()).Val() == 0 }, patience, tick)
			require.NoError(t, rdb.ConfigSet(t.Context(), "maxmemory", "0").Err())
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testenv.NewRedis(t)
			l := newLine(t, "a", singleServers(server).connect)
			since := time.Now()
			lose(t, server)
			l.toldFirst(since)
		})
	}
}

func TestHolderHearsOfALaggingReplicaBeforeAWaiterEnters(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) servers{
		"sentinel": func(t *testing.T) servers { return sentinelServers(testenv.NewSentinel(t)) },
		"cluster":  func(t *testing.T) servers { return clusterServers(testenv.NewCluster(t)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t)
			primary := s.primaryOf(t, "a")
			s.replicate(t, "a")
			// A replica that offers a password to a primary without one cannot reconnect.
			for _, replica := range s.replicasOf(t, "a") {
				require.NoError(t, replica.Client().ConfigSet(t.Context(), "masterauth", password).Err())
			}
			require.Positive(t, primary.Client().ClientKillByFilter(t.Context(), "type", "replica").Val())
			l := newLine(t, "a", s.connect)
			since := time.Now()
			primary.Kill()
			l.toldFirst(since)
		})
	}
}

func TestHolderWithoutWaitersHearsOfAnEmptyRestart(t *testing.T) {
	t.Parallel()
	server := testenv.NewRedis(t)
	lease := newUser(t, server.Client()).lock(t, "a")
	require.NoError(t, server.RestartEmpty())
	require.Eventually(t, func() bool { return lease.Context().Err() != nil }, patience, tick)
	assert.ErrorIs(t, context.Cause(lease.Context()), client.ErrLost)
}

// A newcomer cannot know that the server forgot a holder.
func TestOnlyTheFenceStopsAForgottenHolder(t *testing.T) {
	t.Parallel()
	server, ctx := testenv.NewRedis(t), t.Context()
	resource := testenv.NewRedis(t).Client()
	old := newUser(t, server.Client()).lock(t, "a")
	require.NoError(t, server.Client().FlushAll(ctx).Err())
	newcomer, err := newUser(t, server.Client()).TryLock(ctx, "a")
	require.NoError(t, err)

	require.NoError(t, fence.Do(ctx, resource, newcomer.Fence(), "set", "data", "new").Err())
	assert.ErrorIs(t, fence.Do(ctx, resource, old.Fence(), "set", "data", "old").Err(), fence.ErrStale)
	assert.ErrorIs(t, old.Renew(ctx), client.ErrLost)
	assert.NoError(t, newcomer.Renew(ctx))
}

// A mark an hour ahead is what a server has once its clock has stepped back.
func TestFencesRiseAfterTheClockStepsBack(t *testing.T) {
	t.Parallel()
	server := testenv.NewRedis(t)
	mark := time.Now().Add(time.Hour).UnixMicro()
	require.NoError(t, server.Client().Set(t.Context(), "baton:v1:{000}fence", mark, 0).Err())

	l := newLine(t, "a", singleServers(server).connect)
	assert.Greater(t, l.lease.Fence()>>engine.TurnBits, mark)
	l.unlock()
	turns := l.served()

	expired := l.holder.lock(t, "a", client.WithTTL(500*time.Millisecond), client.WithMaxRenewals(0))
	assert.Greater(t, expired.Fence(), turns[len(turns)-1].fence)
	next := l.waiters[0].lock(t, "a")
	assert.Greater(t, next.Fence(), expired.Fence())

	require.NoError(t, next.Unlock(t.Context()))
	require.NoError(t, server.Restart())
	assert.Greater(t, l.holder.lock(t, "a").Fence(), next.Fence())
}
