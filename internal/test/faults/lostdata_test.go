package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/engine"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/store"
)

// A holding is a lease of some primitive, and a claim that it must keep out.
type holding struct {
	lease *client.Lease
	fence int64
	rival client.Claim
}

// holdEachPrimitive takes a lock of each kind, each under a new name.
func holdEachPrimitive(t *testing.T, u *user, names func() string) (held []holding) {
	t.Helper()
	hold := func(claims []client.Claim, rival client.Claim, opts ...client.LockOption) {
		lease, err := u.Acquire(t.Context(), claims, append(opts, client.WithMaxWait(patience))...)
		require.NoError(t, err)
		rival.NoWait = true
		held = append(held, holding{lease, lease.Fence(), rival})
	}
	lock, readers, permits, owned, kept := names(), names(), names(), names(), names()
	hold([]client.Claim{{Name: lock}}, client.Claim{Name: lock, Mode: client.Read})
	for range 2 {
		permit := client.Claim{Name: permits, Mode: client.Permits, Permits: 1, Size: 2}
		hold([]client.Claim{permit}, permit)
		hold([]client.Claim{{Name: readers, Mode: client.Read}}, client.Claim{Name: readers})
		hold([]client.Claim{{Name: owned}}, client.Claim{Name: owned}, client.WithOwner("token"))
	}
	hold([]client.Claim{{Name: kept}}, client.Claim{Name: kept}, client.WithMinHold(time.Minute))
	several := []client.Claim{{Name: names()}, {Name: names()}}
	hold(several, several[1])
	return held
}

// namesBeside returns a source of new names on the server that has "a".
func (s servers) namesBeside(t *testing.T) func() string {
	primary, n := s.primaryOf(t, "a"), 0
	return func() string {
		for {
			n++
			if name := fmt.Sprint("name", n); s.primaryOf(t, name) == primary {
				return name
			}
		}
	}
}

// keptOut has a new client try every lock at once. It waits out any pause.
func keptOut(t *testing.T, newcomer *user, held []holding) {
	var wg sync.WaitGroup
	for _, h := range held {
		wg.Go(func() {
			err := errors.New("the server is away")
			for end := time.Now().Add(patience); err != nil && !errors.Is(err, client.ErrBusy) && time.Now().Before(end); {
				_, err = newcomer.Acquire(t.Context(), []client.Claim{h.rival})
				time.Sleep(10 * tick)
			}
			assert.ErrorIs(t, err, client.ErrBusy, "a newcomer on %+v", h.rival)
		})
	}
	wg.Wait()
}

// survives checks that holders keep their leases and fences, and waiters their
// order, when lose makes the server forget all that was done since it was called for.
func survives(t *testing.T, s servers, opts []client.Option, prepare func() (lose func())) {
	// The copy that comes back has a holder that is long gone.
	holder := newUser(t, s.connect(), opts...)
	gone := holder.lock(t, "a")
	names := s.namesBeside(t)
	lose := prepare()
	require.NoError(t, gone.Unlock(t.Context()))

	held := holdEachPrimitive(t, holder, names)
	l := newLine(t, "a", s.connect, opts...)
	lose()
	keptOut(t, newUser(t, s.connect(), opts...), append(held, holding{rival: client.Claim{Name: "a", NoWait: true}}))

	for _, h := range held {
		require.NoError(t, context.Cause(h.lease.Context()), "the holder of %+v", h.rival)
		require.NoError(t, h.lease.Renew(t.Context()))
		assert.Equal(t, h.fence, h.lease.Fence())
	}
	l.unharmed()
	require.Eventually(t, func() bool {
		return slices.ContainsFunc(holder.had(hooks.Recovery), func(e hooks.Event) bool { return e.Restored > 0 })
	}, patience, tick)
}

// A loss is a fault of the server that has "a". It returns the fault itself, once
// it has made whatever old copy will come back.
type loss func(t *testing.T, server *testenv.Redis, restart func(empty bool)) func()

var losses = map[string]loss{
	"an empty restart": func(_ *testing.T, _ *testenv.Redis, restart func(bool)) func() {
		return func() { restart(true) }
	},
	"a restart from a snapshot": func(t *testing.T, server *testenv.Redis, restart func(bool)) func() {
		require.NoError(t, server.Client().Save(t.Context()).Err())
		return func() { restart(false) }
	},
	"a flush": func(t *testing.T, server *testenv.Redis, _ func(bool)) func() {
		return func() { require.NoError(t, server.Client().FlushDB(t.Context()).Err()) }
	},
}

func restarter(t *testing.T, server *testenv.Redis) func(empty bool) {
	return func(empty bool) {
		server.Kill()
		if empty {
			require.NoError(t, server.RestartEmpty())
		} else {
			require.NoError(t, server.Restart())
		}
	}
}

// withoutINFO is a server's arguments for a default user that may not call INFO.
var withoutINFO = []string{"--user", "default", "on", "nopass", "~*", "&*", "+@all", "-info"}

func TestHoldersAndWaitersSurviveLostData(t *testing.T) {
	t.Parallel()
	for setup, c := range map[string]struct {
		args []string
		opts []client.Option
	}{
		"by default":   {},
		"polling":      {opts: []client.Option{client.WithPolling()}},
		"without INFO": {args: withoutINFO},
	} {
		for name, loss := range losses {
			t.Run(name+"/"+setup, func(t *testing.T) {
				t.Parallel()
				server := testenv.NewRedis(t, c.args...)
				survives(t, singleServers(server), c.opts, func() func() { return loss(t, server, restarter(t, server)) })
			})
		}
	}
}

func TestHoldersAndWaitersSurviveLostDataOnACluster(t *testing.T) {
	t.Parallel()
	for name, loss := range losses {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := clusterServers(steadyCluster(t)) // a failover during a slow restart would be a second fault
			server := s.primaryOf(t, "a")
			survives(t, s, nil, func() func() { return loss(t, server, restarter(t, server)) })
		})
	}
}

func TestHoldersAndWaitersSurviveAnAppendOnlyFileThatLacksItsEnd(t *testing.T) {
	t.Parallel()
	server := testenv.NewRedis(t, "--appendonly", "yes", "--appendfsync", "always")
	survives(t, singleServers(server), nil, func() func() {
		require.NoError(t, server.Client().ConfigSet(t.Context(), "appendonly", "no").Err())
		return func() { restarter(t, server)(false) }
	})
}

func TestHoldersAndWaitersSurviveTheRiseOfALaggingReplica(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) servers{
		"sentinel": func(t *testing.T) servers { return sentinelServers(testenv.NewSentinel(t)) },
		"cluster":  func(t *testing.T) servers { return clusterServers(testenv.NewCluster(t)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t)
			survives(t, s, nil, func() func() {
				primary := s.primaryOf(t, "a")
				s.replicate(t, "a")
				// A replica that offers a password to a primary without one cannot reconnect.
				for _, replica := range s.replicasOf(t, "a") {
					require.NoError(t, replica.Client().ConfigSet(t.Context(), "masterauth", password).Err())
				}
				require.Positive(t, primary.Client().ClientKillByFilter(t.Context(), "type", "replica").Val())
				return primary.Kill
			})
		})
	}
}

func TestAHolderThatAnOldSnapshotRevivesKeepsNobodyOut(t *testing.T) {
	t.Parallel()
	server := testenv.NewRedis(t)
	u := newUser(t, server.Client())
	u.lock(t, "b") // an idle client does not reconnect, and so cannot be asked
	lease := u.lock(t, "a")
	require.NoError(t, server.Client().Save(t.Context()).Err())
	require.NoError(t, lease.Unlock(t.Context()))
	restarter(t, server)(false)
	newUser(t, server.Client()).lock(t, "a")
}

// pauses reports whether a new client's first locks on many names meet a pause.
func pauses(t *testing.T, rdb redis.UniversalClient, prefix string) bool {
	u := newUser(t, rdb, client.WithPrefix(prefix))
	for i := range 50 {
		u.lock(t, fmt.Sprint(time.Now(), i))
	}
	return len(u.had(hooks.Wait)) > 0
}

func TestHarmlessEventsCauseNoPause(t *testing.T) {
	t.Parallel()
	t.Run("one server", func(t *testing.T) {
		t.Parallel()
		server := testenv.NewRedis(t)
		holder := newUser(t, server.Client())
		lease := holder.lock(t, "a")
		time.Sleep(time.Second) // a pause ends with the server's youth, or a second before
		assert.False(t, pauses(t, server.Client(), "another"), "a new prefix")

		_, err := server.AddReplica()
		require.NoError(t, err)
		assert.False(t, pauses(t, server.Client(), "baton"), "the first replica")
		require.NoError(t, server.Client().ScriptFlush(t.Context()).Err())
		assert.False(t, pauses(t, server.Client(), "baton"), "SCRIPT FLUSH")
		require.NoError(t, lease.Renew(t.Context()))
	})
	t.Run("new slots of a cluster that was once flushed", func(t *testing.T) {
		t.Parallel()
		cluster := testenv.NewCluster(t)
		u := newUser(t, cluster.Client())
		pauses(t, cluster.Client(), "baton") // meets every node
		server := clusterServers(cluster).primaryOf(t, "a")
		require.NoError(t, u.lock(t, "a").Unlock(t.Context()))
		admin := server.Client()
		marks := func() int { return len(admin.Keys(t.Context(), "*fence").Val()) }
		before := marks()
		require.NoError(t, admin.FlushAll(t.Context()).Err())
		u.expect(t, 1, hooks.Wait, func() { u.lock(t, "a") })
		harness.Eventually(t, "every slot has begun its pause", func() bool { return marks() == before })
		time.Sleep(store.RecoveryPause)
		assert.False(t, pauses(t, cluster.Client(), "baton"))
	})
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
