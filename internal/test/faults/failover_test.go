package faults

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/testenv"
)

func TestClusterFailoverKeepsHolderAndWaiters(t *testing.T) {
	t.Parallel()
	c := testenv.NewCluster(t)
	s := clusterServers(c)

	t.Run("graceful", func(t *testing.T) {
		l := newLine(t, "a", s.connect)
		require.NoError(t, c.Failover(keyOf("a")))
		l.unharmed()
	})
	t.Run("graceful with replicas", func(t *testing.T) {
		// A primary that has just been demoted may take seconds to confirm anything.
		s.replicate(t, "b")
		l := newLine(t, "b", s.connect, client.WithReplicas(1, 3*time.Second))
		require.NoError(t, c.Failover(keyOf("b")))
		s.replicate(t, "b")
		l.unharmed()
	})
	// The outage outlasts a waiting ticket, so the waiters may change places.
	t.Run("killed", func(t *testing.T) {
		l := newLine(t, "c", s.connect)
		s.replicate(t, "c")
		_, err := c.KillPrimary(keyOf("c"))
		require.NoError(t, err)
		l.stillHeld()
		l.unlock()
		l.served()
	})
}

func TestSentinelFailoverKeepsHolderAndWaiters(t *testing.T) {
	t.Parallel()
	for name, failOver := range map[string]func(*testenv.Sentinel) error{
		"graceful": (*testenv.Sentinel).Failover,
		"killed":   func(set *testenv.Sentinel) error { _, err := set.KillPrimary(); return err },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			set := testenv.NewSentinel(t)
			s := sentinelServers(set)
			l := newLine(t, "a", s.connect)
			s.replicate(t, "a")
			require.NoError(t, failOver(set))
			// go-redis alone would leave them on the old primary.
			subscribed(t, s.primaryOf(t, "a"), "a", len(l.waiters))
			l.stillHeld()
			l.unlock()
			l.served()
		})
	}
}

func TestSlotMigrationKeepsHolderAndWaiters(t *testing.T) {
	t.Parallel()
	c := testenv.NewCluster(t)
	s := clusterServers(c)
	begin := func(t *testing.T, name string, move ...string) *testenv.Migration {
		m, err := c.BeginMigration(keyOf(name))
		require.NoError(t, err)
		host, port, err := net.SplitHostPort(m.To.Addr())
		require.NoError(t, err)
		for _, key := range move {
			require.Equal(t, "OK", m.From.Client().Migrate(t.Context(), host, port, key, 0, patience).Val())
		}
		return m
	}

	t.Run("at once", func(t *testing.T) {
		l := newLine(t, "a", s.connect)
		require.NoError(t, begin(t, "a").Finish())
		l.unharmed()
	})
	t.Run("with replicas", func(t *testing.T) {
		l := newLine(t, "b", s.connect, client.WithReplicas(1, 3*time.Second))
		require.NoError(t, begin(t, "b").Finish())
		l.unharmed()
	})
	for name, moved := range map[string]string{"lock": keyOf("lock"), "mark": slotOf("mark") + "fence"} {
		t.Run("stopped after the "+name, func(t *testing.T) {
			l := newLine(t, name, s.connect, client.WithTTL(3*time.Second))
			m := begin(t, name, moved)
			l.holder.expect(t, 3, hooks.Renew)
			l.join(newUser(t, s.connect()))
			require.NoError(t, l.holder.lock(t, "in another slot").Unlock(t.Context()))
			l.stillHeld()
			l.unlock()
			require.NoError(t, m.Finish())
			l.servedInOrder()
		})
	}
	t.Run("a free lock waits for the end", func(t *testing.T) {
		u := newUser(t, s.connect())
		before := u.lock(t, "free")
		require.NoError(t, before.Unlock(t.Context()))
		m := begin(t, "free")
		_, err := u.TryLock(t.Context(), "free")
		assert.ErrorContains(t, err, "migrating")
		assert.NotErrorIs(t, err, client.ErrBusy)

		l := &line{t: t, name: "free", lease: before, turns: make(chan turn, 1)}
		l.join(u)
		require.NoError(t, m.Finish())
		l.served()
	})
}
