package faults

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/testenv"
)

func TestWithReplicas(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) servers{
		"single": func(t *testing.T) servers {
			primary := testenv.NewRedis(t)
			replica, err := primary.AddReplica()
			require.NoError(t, err)
			return singleServers(primary, replica)
		},
		"sentinel": func(t *testing.T) servers { return sentinelServers(testenv.NewSentinel(t)) },
		"cluster":  func(t *testing.T) servers { return clusterServers(steadyCluster(t)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testWithReplicas(t, start(t))
		})
	}
}

func TestAHolderThatNeedsAReplicaSurvivesItsPromotion(t *testing.T) {
	t.Parallel()
	set := testenv.NewSentinelOf(t, testenv.SentinelShape{Replicas: 1})
	lease := newUser(t, set.Client(), client.WithReplicas(1, 3*time.Second)).lock(t, "a")
	_, err := set.KillPrimary()
	require.NoError(t, err)
	_, err = newUser(t, set.Client()).TryLock(t.Context(), "a") // it waits for the end of the pause
	assert.ErrorIs(t, err, client.ErrBusy)
	assert.NoError(t, lease.Unlock(t.Context()))
}

func testWithReplicas(t *testing.T, s servers) {
	const name = "a"
	replicas, rdb := s.replicasOf(t, name), s.connect()
	all := client.WithReplicas(len(replicas), time.Second)
	run := func(property string, test func(t *testing.T, pause func())) {
		t.Run(property, func(t *testing.T) {
			s.replicate(t, name)
			test(t, func() { require.NoError(t, replicas[0].Pause()) })
			require.NoError(t, replicas[0].Resume())
			// With a TTL of minutes, only a release removes the key in time.
			require.Eventually(t, func() bool { return rdb.Exists(t.Context(), keyOf(name)).Val() == 0 }, patience, tick, "a hold is left")
		})
	}
	t.Cleanup(func() { _ = replicas[0].Resume() })

	run("hand-over works", func(t *testing.T, _ func()) {
		newLine(t, name, s.connect, client.WithReplicas(len(replicas), patience)).unharmed()
	})

	run("an unconfirmed grant fails", func(t *testing.T, pause func()) {
		u := newUser(t, s.connect(), all)
		pause()
		_, err := u.Lock(t.Context(), name)
		assert.ErrorIs(t, err, client.ErrNotReplicated)
	})

	run("an unconfirmed hand-over fails", func(t *testing.T, pause func()) {
		l := &line{t: t, name: name, lease: newUser(t, s.connect()).lock(t, name), turns: make(chan turn, 1)}
		l.join(newUser(t, s.connect(), all))
		pause()
		l.unlock()
		assert.ErrorIs(t, (<-l.turns).err, client.ErrNotReplicated)
	})

	run("an unconfirmed renewal does not count", func(t *testing.T, pause func()) {
		u := newUser(t, s.connect(), all)
		lease := u.lock(t, name, client.WithTTL(3*time.Second))
		u.expect(t, 1, hooks.Renew)
		pause()
		paused := time.Now()
		assert.ErrorIs(t, lease.Renew(t.Context()), client.ErrNotReplicated)
		require.Eventually(t, func() bool { return lease.Context().Err() != nil }, patience, tick)
		assert.ErrorIs(t, context.Cause(lease.Context()), client.ErrLost)
		assert.ErrorIs(t, context.Cause(lease.Context()), client.ErrNotReplicated)
		assert.Less(t, lease.Expiry().Sub(paused), 3*time.Second)
	})
}
