package testenv_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
)

func TestMain(m *testing.M) { os.Exit(harness.Run(m, 8)) }

// must returns v, or fails the test it is then given.
func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return v
	}
}

func eventuallyHolds(t *testing.T, rdb redis.Cmdable, key, want string) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		got, err := rdb.Get(t.Context(), key).Result()
		require.NoError(c, err)
		assert.Equal(c, want, got)
	}, 30*time.Second, 20*time.Millisecond)
}

func TestRedisRestartKeepsOrLosesData(t *testing.T) {
	t.Parallel()
	r := testenv.NewRedis(t, "--requirepass", "secret")
	rdb := r.Client()
	require.NoError(t, rdb.Set(t.Context(), "k", "v", 0).Err())

	require.NoError(t, r.Restart())
	assert.Equal(t, "v", rdb.Get(t.Context(), "k").Val())

	require.NoError(t, r.RestartEmpty())
	require.ErrorIs(t, rdb.Get(t.Context(), "k").Err(), redis.Nil)

	r.Kill()
	require.Error(t, rdb.Ping(t.Context()).Err())
}

func TestPausedReplicaAcknowledgesNothing(t *testing.T) {
	t.Parallel()
	r := testenv.NewRedis(t, "--requirepass", "secret")
	replica := must(r.AddReplica())(t)
	conn := r.Client().Conn()

	require.NoError(t, replica.Pause())
	require.NoError(t, conn.Set(t.Context(), "k", "v", 0).Err())
	assert.Zero(t, must(conn.Wait(t.Context(), 1, 100*time.Millisecond).Result())(t))

	require.NoError(t, replica.Resume())
	eventuallyHolds(t, replica.Client(), "k", "v")
	require.NoError(t, replica.Promote())
	require.NoError(t, replica.Client().Set(t.Context(), "k", "w", 0).Err())
}

func TestFailedStartShowsTheLog(t *testing.T) {
	t.Parallel()
	testenv.NewRedis(t) // skips where there is no server
	_, err := testenv.StartRedis("--no-such-setting", "1")
	require.ErrorContains(t, err, "no-such-setting")
}

func TestWrongProgramIsNoReasonToSkip(t *testing.T) {
	t.Setenv("BATON_TEST_REDIS_SERVER", t.TempDir()+"/absent")
	_, err := testenv.StartRedis()
	require.ErrorContains(t, err, "BATON_TEST_REDIS_SERVER")
	require.NotErrorIs(t, err, testenv.ErrNotInstalled)

	t.Setenv("BATON_TEST_REDIS_SERVER", "")
	t.Setenv("PATH", t.TempDir())
	_, err = testenv.StartRedis()
	require.ErrorIs(t, err, testenv.ErrNotInstalled)
}

func TestClusterFailsOver(t *testing.T) {
	t.Parallel()
	c := testenv.NewCluster(t)
	require.NoError(t, c.Client().Set(t.Context(), "k", "v", 0).Err())
	first, second := must(c.Primary("k"))(t), must(c.Replica("k"))(t)

	require.NoError(t, c.Failover("k"))
	require.Same(t, second, must(c.Primary("k"))(t))

	require.Same(t, second, must(c.KillPrimary("k"))(t))
	require.Same(t, first, must(c.Primary("k"))(t))
	eventuallyHolds(t, c.Client(), "k", "v")

	require.NoError(t, c.RestartNode(second))
	require.Same(t, second, must(c.Replica("k"))(t))
}

func TestSlotMigrationStopsHalfWay(t *testing.T) {
	t.Parallel()
	c := testenv.NewCluster(t)
	p := testenv.NewProxy(t)
	rdb := c.ClientVia(p)
	require.NoError(t, rdb.MSet(t.Context(), "{k}a", "1", "{k}b", "2").Err())

	m := must(c.BeginMigration("k"))(t)
	require.Equal(t, 1, must(m.Move(1))(t))
	require.ErrorContains(t, m.To.Client().Get(t.Context(), "{k}a").Err(), "MOVED")
	for _, n := range []*testenv.Redis{m.From, m.To} {
		assert.EqualValues(t, 1, n.Client().ClusterCountKeysInSlot(t.Context(), m.Slot).Val())
	}

	require.NoError(t, m.Finish())
	require.Same(t, m.To, must(c.Primary("k"))(t))
	assert.Equal(t, []any{"1", "2"}, rdb.MGet(t.Context(), "{k}a", "{k}b").Val())

	p.Cut()
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	require.Error(t, rdb.Get(ctx, "{k}a").Err(), "a discovered node is reached through the proxy")
}

func TestSentinelFailsOver(t *testing.T) {
	t.Parallel()
	for name, failover := range map[string]func(*testenv.Sentinel) error{
		"by hand": (*testenv.Sentinel).Failover,
		"by kill": func(s *testenv.Sentinel) error { _, err := s.KillPrimary(); return err },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := testenv.NewSentinel(t)
			p := testenv.NewProxy(t)
			rdb := s.ClientVia(p)
			require.NoError(t, rdb.Ping(t.Context()).Err())
			assert.GreaterOrEqual(t, p.Stats().Open, 2, "a sentinel and the primary")
			old := must(s.Primary())(t)

			require.NoError(t, failover(s))
			primary := must(s.Primary())(t)
			require.NotSame(t, old, primary)
			require.NoError(t, s.RestartNode(old))
			assert.Contains(t, must(s.Replicas())(t), old)

			require.NoError(t, rdb.Set(t.Context(), "k", "v", 0).Err())
			eventuallyHolds(t, old.Client(), "k", "v")
		})
	}
}

func TestMySQLKeepsDatabasesApartAndSurvivesKill(t *testing.T) {
	t.Parallel()
	m := testenv.NewMySQL(t)
	p := testenv.NewProxy(t)
	a, b := m.NewDatabase(t), m.NewDatabase(t)
	for i, db := range []*sql.DB{a.Open(), b.OpenVia(p)} {
		must(db.Exec("CREATE TABLE t (n INT)"))(t)
		must(db.Exec(fmt.Sprintf("INSERT INTO t VALUES (%d)", i+1)))(t)
	}

	require.NoError(t, m.Restart())
	db := must(sql.Open("mysql", must(b.DSNVia(p))(t)))(t)
	defer func() { assert.NoError(t, db.Close()) }()
	var n int
	require.NoError(t, db.QueryRow("SELECT SUM(n) FROM t").Scan(&n))
	assert.Equal(t, 2, n)
	assert.Equal(t, 2, p.Stats().Accepted)
}
