package fence_test

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/fence"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/locktest"
)

// big is a fence whose neighbours are the same number in floating point.
const big = int64(1)<<60 + 1

func TestDo(t *testing.T) {
	t.Parallel()
	for name, connect := range map[string]func(*testing.T) redis.UniversalClient{
		"embedded": func(t *testing.T) redis.UniversalClient { return locktest.Redis(t) },
		"single":   func(t *testing.T) redis.UniversalClient { return testenv.NewRedis(t).Client() },
		"cluster":  func(t *testing.T) redis.UniversalClient { return testenv.NewCluster(t).Client() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rdb := connect(t)
			for property, test := range map[string]func(*testing.T, redis.UniversalClient){
				"only lower fences are refused": testOrder,
				"each key has its own mark":     testKeys,
				"replies come through":          testReplies,
				"the highest racer wins":        testRace,
				"a paused holder is refused":    testPausedHolder,
			} {
				t.Run(property, func(t *testing.T) { test(t, rdb) })
			}
		})
	}
}

func testOrder(t *testing.T, rdb redis.UniversalClient) {
	ctx, highest := t.Context(), int64(0)
	for _, f := range []int64{9, 10, 9, 10, big, big - 1, big, big + 1, big, 99, math.MaxInt64, math.MaxInt64 - 1} {
		if err := fence.Do(ctx, rdb, f, "set", "order", f).Err(); f < highest {
			assert.ErrorIs(t, err, fence.ErrStale, f)
		} else {
			assert.NoError(t, err, f)
		}
		highest = max(highest, f)
		stored, err := rdb.Get(ctx, "order").Int64()
		require.NoError(t, err)
		assert.Equal(t, highest, stored)
	}
}

func testKeys(t *testing.T, rdb redis.UniversalClient) {
	keys := []string{"a", "{a}", "{a}:b", "x{a}{b}", "{a", "a{", "}{a}", "{{a}}", "a b\n\x00\xff'", "fence"}
	untagged := []string{"", "a}b", "{}a"}
	if _, ok := rdb.(*redis.ClusterClient); !ok {
		keys, untagged = append(keys, untagged...), nil
	}
	for i, key := range keys {
		f := big - int64(i) // stale if the mark were shared with an earlier key
		require.NoError(t, fence.Do(t.Context(), rdb, f, "set", key, "v").Err(), "%q", key)
		mark, err := rdb.Get(t.Context(), fence.Mark(key)).Int64()
		require.NoError(t, err)
		assert.Equal(t, f, mark)
	}
	for _, key := range untagged {
		assert.ErrorContains(t, fence.Do(t.Context(), rdb, big, "set", key, "v").Err(), "hash tag", "%q", key)
	}
}

func testReplies(t *testing.T, rdb redis.UniversalClient) {
	do := func(command string, args ...any) *redis.Cmd {
		return fence.Do(t.Context(), rdb, big, command, "list", args...)
	}
	assert.ErrorIs(t, do("get").Err(), redis.Nil)
	assert.Equal(t, int64(2), do("rpush", "a", 2).Val())
	assert.Equal(t, []any{"a", "2"}, do("lrange", 0, -1).Val())
	assert.ErrorContains(t, do("incr").Err(), "WRONGTYPE")
	assert.NotErrorIs(t, do("incr").Err(), fence.ErrStale)

	assert.Equal(t, int64(2+4096), do("rpush", make([]any, 4096)...).Val())
	assert.ErrorContains(t, do("rpush", make([]any, 4097)...).Err(), "over 4096")
	for _, f := range []int64{0, -1} {
		assert.ErrorContains(t, fence.Do(t.Context(), rdb, f, "set", "unset", 1).Err(), "not the fence of any lease")
	}
	assert.Zero(t, rdb.Exists(t.Context(), "unset").Val())

	require.NoError(t, do("del").Err())
	assert.ErrorIs(t, fence.Do(t.Context(), rdb, big-1, "rpush", "list", "late").Err(), fence.ErrStale, "the mark outlives the key")
}

func testRace(t *testing.T, rdb redis.UniversalClient) {
	const racers = 50
	var wg sync.WaitGroup
	for _, i := range rand.New(rand.NewPCG(1, 0)).Perm(racers) {
		wg.Go(func() {
			if err := fence.Do(t.Context(), rdb, big+int64(i), "rpush", "race", i).Err(); !errors.Is(err, fence.ErrStale) {
				assert.NoError(t, err)
			}
		})
	}
	wg.Wait()
	var order []int
	require.NoError(t, rdb.LRange(t.Context(), "race", 0, -1).ScanSlice(&order))
	assert.IsIncreasing(t, order)
	assert.Contains(t, order, racers-1)
}

// To everyone else, a holder that is not renewed and never looks at its context is a paused one.
func testPausedHolder(t *testing.T, rdb redis.UniversalClient) {
	ctx := t.Context()
	c, err := client.New(rdb)
	require.NoError(t, err)
	defer c.Close()
	require.NoError(t, rdb.Set(ctx, "stock", 10, 0).Err())

	paused, err := c.Lock(ctx, "stock", client.WithMaxHold(2*time.Second)) // Lock fails if it takes that long to return
	require.NoError(t, err)
	seenByPaused, err := fence.Do(ctx, rdb, paused.Fence(), "get", "stock").Int()
	require.NoError(t, err)

	require.NoError(t, c.Do(ctx, "stock", func(ctx context.Context) error {
		rival, _ := client.FromContext(ctx)
		seen, err := fence.Do(ctx, rdb, rival.Fence(), "get", "stock").Int()
		require.NoError(t, err)
		assert.ErrorIs(t, fence.Do(ctx, rdb, paused.Fence(), "set", "stock", seenByPaused-1).Err(), fence.ErrStale, "after the rival's read")
		return fence.Do(ctx, rdb, rival.Fence(), "set", "stock", seen-3).Err()
	}))
	assert.ErrorIs(t, fence.Do(ctx, rdb, paused.Fence(), "set", "stock", seenByPaused-1).Err(), fence.ErrStale)
	assert.Equal(t, "7", rdb.Get(ctx, "stock").Val())
}
