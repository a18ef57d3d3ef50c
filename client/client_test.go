package client_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/locktest"
)

// These tests cover what needs no particular server. The promises are tested,
// on every store, in internal/test/contract.

func TestAProgramLinksNothingItDoesNotUse(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", ".", "../semaphore", "../rwlock").Output()
	require.NoError(t, err)
	packages := strings.Fields(string(out))
	require.Contains(t, packages, "github.com/redis/go-redis/v9")
	for _, name := range packages {
		assert.NotRegexp(t, `miniredis|gopher-lua|mysql|yaml|spf13|urfave|otel/sdk|otel/exporters|testify|^testing$`, name)
	}
}

func TestNewDoesNotWaitForTheServer(t *testing.T) {
	server, err := locktest.Start()
	require.NoError(t, err)
	rdb := server.Client()
	server.Close()
	c, err := client.New(rdb)
	require.NoError(t, err)
	_, err = c.TryLock(t.Context(), "a")
	assert.ErrorIs(t, err, redis.ErrClosed)
	assert.NoError(t, c.Close())
}

func TestCloseLeavesTheRedisClientOpen(t *testing.T) {
	rdb := locktest.Redis(t)
	c, err := client.New(rdb)
	require.NoError(t, err)
	require.NoError(t, c.Close())
	assert.NoError(t, rdb.Ping(t.Context()).Err())
}

func TestAnOptionOnACallOverridesTheDefaultForThatCallOnly(t *testing.T) {
	c := locktest.New(t, client.WithTTL(time.Hour))
	for name, want := range map[string]struct {
		ttl  time.Duration
		opts []client.LockOption
	}{"default": {ttl: time.Hour}, "own": {time.Minute, []client.LockOption{client.WithTTL(time.Minute)}}, "default too": {ttl: time.Hour}} {
		lease, err := c.Lock(t.Context(), name, want.opts...)
		require.NoError(t, err)
		assert.InEpsilon(t, want.ttl, time.Until(lease.Expiry()), 0.2, name)
	}
}

func TestTheDefaultsAreATenSecondTTLAndThePrefixBaton(t *testing.T) {
	rdb := locktest.Redis(t)
	c, err := client.New(rdb)
	require.NoError(t, err)
	defer c.Close()
	began := time.Now()
	lease, err := c.Lock(t.Context(), "a")
	require.NoError(t, err)
	assert.WithinRange(t, lease.Expiry(), began.Add(9*time.Second), time.Now().Add(10*time.Second))
	assert.Len(t, rdb.Keys(t.Context(), "baton:v1:*:a").Val(), 1)
}

func TestErrorsCarryTheNameAndTheLabel(t *testing.T) {
	c, name := locktest.New(t), "a\n"+strings.Repeat("x", 500)
	_, err := c.Lock(t.Context(), name)
	require.NoError(t, err)
	_, err = c.TryLock(t.Context(), name, client.WithLabel("refund"))
	require.ErrorIs(t, err, client.ErrBusy)
	named, ok := errors.AsType[*client.Error](err)
	require.True(t, ok)
	assert.Equal(t, name, named.Name)
	assert.Equal(t, "refund", named.Label)
	assert.Regexp(t, `^baton: lock "a\\nx{1,100}" for "refund": busy$`, err.Error())
}

func TestALeasesContextHasEndedHoweverLateItIsAskedFor(t *testing.T) {
	mem := locktest.NewMemory(t)
	c := mem.Client()
	unlocked, err := c.Lock(t.Context(), "a")
	require.NoError(t, err)
	require.NoError(t, unlocked.Unlock(t.Context()))
	assert.Error(t, unlocked.Context().Err())

	lost, err := c.Lock(t.Context(), "b")
	require.NoError(t, err)
	mem.Lose("b")
	assert.ErrorIs(t, lost.Unlock(t.Context()), client.ErrNotHeld)
	assert.ErrorIs(t, context.Cause(lost.Context()), client.ErrLost)
}

func TestFromContextFindsTheInnermostLease(t *testing.T) {
	c := locktest.New(t)
	_, ok := client.FromContext(t.Context())
	assert.False(t, ok)
	outer, err := c.Lock(t.Context(), "a")
	require.NoError(t, err)
	require.NoError(t, c.Do(outer.Context(), "b", func(ctx context.Context) error {
		inner, ok := client.FromContext(ctx)
		require.True(t, ok)
		assert.Positive(t, inner.FenceOf("b"))
		assert.Zero(t, inner.FenceOf("a"))
		return nil
	}))
}

func TestDoAllowsItsFunctionToUnlock(t *testing.T) {
	assert.NoError(t, locktest.New(t).Do(t.Context(), "a", func(ctx context.Context) error {
		lease, _ := client.FromContext(ctx)
		return lease.Unlock(ctx)
	}))
}

func TestDoReportsACloseWhileItsFunctionRan(t *testing.T) {
	c := locktest.New(t)
	assert.ErrorIs(t, c.Do(t.Context(), "a", func(context.Context) error { return c.Close() }), client.ErrClosed)
}

func TestGuardLocksTheNameOfItsArgumentAndReturnsTheValue(t *testing.T) { synctest.Test(t, testGuard) }

func testGuard(t *testing.T) {
	c := locktest.NewMemory(t).Client()
	name := func(id int) string { return client.Name("order", id) }
	ship := client.Guard(c, name, func(_ context.Context, id int) (string, error) {
		if id == 13 {
			panic("unlucky")
		}
		_, err := c.TryLock(t.Context(), name(id))
		assert.ErrorIs(t, err, client.ErrBusy)
		return strconv.Itoa(id), nil
	}, client.WithMaxWait(time.Second))

	value, err := ship(t.Context(), 7)
	require.NoError(t, err)
	assert.Equal(t, "7", value)

	assert.PanicsWithValue(t, "unlucky", func() { _, _ = ship(t.Context(), 13) })
	_, err = c.TryLock(t.Context(), name(13))
	require.NoError(t, err)

	value, err = ship(t.Context(), 13) // it would panic if it ran
	assert.ErrorIs(t, err, client.ErrWaitTimeout)
	assert.Empty(t, value)
}

func TestModesHaveNames(t *testing.T) {
	assert.Equal(t, "mutex write read semaphore vacancy Mode(9)",
		fmt.Sprint(client.Exclusive, client.Write, client.Read, client.Permits, client.Vacant, client.Mode(9)))
}
