package locktest_test

import (
	"os"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/locktest"
)

func TestMain(m *testing.M) { os.Exit(harness.RunWithoutLeaks(m, 1)) }

func TestKeysExpireButNeverEarly(t *testing.T) {
	const ttl = 5 * time.Millisecond
	ctx, rdb := t.Context(), locktest.Redis(t)
	var wg sync.WaitGroup
	for _, key := range []string{"a", "b", "c", "d"} {
		wg.Go(func() {
			for range 20 {
				sent := time.Now()
				assert.NoError(t, rdb.Set(ctx, key, 1, ttl).Err())
				stored := time.Now()
				for asked := stored; rdb.Exists(ctx, key).Val() == 1; asked = time.Now() {
					if !assert.LessOrEqual(t, asked.Sub(stored), ttl, "late") {
						return
					}
				}
				assert.GreaterOrEqual(t, time.Since(sent), ttl, "early")
			}
		})
	}
	wg.Wait()
}

func TestTimeAndTTLFollowTheRealClock(t *testing.T) {
	ctx, rdb := t.Context(), locktest.Redis(t)
	expiry := time.Now().Add(time.Hour).Truncate(time.Millisecond)
	require.NoError(t, rdb.Set(ctx, "k", 1, 0).Err())
	require.NoError(t, rdb.PExpireAt(ctx, "k", expiry).Err())
	time.Sleep(30 * time.Millisecond)

	before := time.Now().Truncate(time.Microsecond)
	now, left := rdb.Time(ctx).Val(), rdb.PTTL(ctx, "k").Val()
	after := time.Now()
	assert.WithinRange(t, now, before, after)
	assert.WithinRange(t, expiry.Add(-left), before.Add(-time.Millisecond), after.Add(2*time.Millisecond))
}

func TestNoKeyExpiresInsideAScript(t *testing.T) {
	exists, err := locktest.Redis(t).Eval(t.Context(), `
		redis.call('SET', KEYS[1], 1, 'PX', 1)
		for i = 1, 500000 do end
		return redis.call('EXISTS', KEYS[1])`, []string{"k"}).Int()
	require.NoError(t, err)
	assert.Equal(t, 1, exists)
}

func TestAddrServesOtherClientsUntilClose(t *testing.T) {
	srv, err := locktest.Start()
	require.NoError(t, err)
	other := redis.NewClient(&redis.Options{Addr: srv.Addr()})
	require.NoError(t, other.Set(t.Context(), "k", "v", 0).Err())
	require.NoError(t, other.Close())
	assert.Equal(t, "v", srv.Client().Get(t.Context(), "k").Val())

	srv.Close()
	srv.Close()
	require.ErrorIs(t, srv.Client().Ping(t.Context()).Err(), redis.ErrClosed)
}

func TestInfoDescribesAPrimaryThatHasLongBeenUp(t *testing.T) {
	rdb := locktest.Redis(t)
	for _, sections := range [][]string{nil, {"server"}, {"memory", "replication"}} {
		info, err := rdb.InfoMap(t.Context(), sections...).Result()
		require.NoError(t, err)
		assert.Equal(t, "3600", info["Server"]["uptime_in_seconds"])
		assert.Equal(t, "master", info["Replication"]["role"])
		assert.Equal(t, "noeviction", info["Memory"]["maxmemory_policy"])
	}
}
