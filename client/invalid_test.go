package client_test

import (
	"context"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/locktest"
)

func invalid(t *testing.T, err error, cause string) {
	t.Helper()
	assert.ErrorIs(t, err, client.ErrInvalid, cause)
	assert.ErrorContains(t, err, cause)
}

func text(n int) string { return strings.Repeat("x", n) }

// untouched returns a client whose server must still have no lock when the test ends.
func untouched(t *testing.T) (*client.Client, *redis.Client) {
	rdb := locktest.Redis(t)
	c, err := client.New(rdb)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, c.Close())
		keys, err := rdb.Keys(context.Background(), "*}:*").Result()
		assert.NoError(t, err)
		assert.Empty(t, keys)
	})
	return c, rdb
}

func TestNewRefusesAClientItCannotUse(t *testing.T) {
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	for _, c := range []struct {
		rdb   redis.UniversalClient
		cause string
	}{{nil, "nil"}, {(*redis.Client)(nil), "nil"}, {(*redis.ClusterClient)(nil), "nil"}, {ring, "Ring"}} {
		_, err := client.New(c.rdb)
		invalid(t, err, c.cause)
	}
	_, err := client.NewWithStore(nil)
	invalid(t, err, "store is nil")
}

func TestNewRefusesBadOptions(t *testing.T) {
	_, rdb := untouched(t)
	for cause, opt := range map[string]client.Option{
		"an option is nil":     nil,
		"prefix is empty":      client.WithPrefix(""),
		"prefix has 129 bytes": client.WithPrefix(text(129)),
		"brace":                client.WithPrefix("{app}"),
		"factory is nil":       client.WithBackoff(nil),
		"returns nil":          client.WithBackoff(func() backoff.BackOff { return nil }),
		"number of replicas":   client.WithReplicas(0, time.Second),
		"replica timeout":      client.WithReplicas(1, 0),
	} {
		_, err := client.New(rdb, opt)
		invalid(t, err, cause)
	}
}

func TestBadLockOptionsAreRefusedAsDefaultsAndOnACall(t *testing.T) {
	c, rdb := untouched(t)
	for cause, opts := range map[string][]client.SharedOption{
		"TTL is 0s":               {client.WithTTL(0)},
		"TTL is -1s":              {client.WithTTL(-time.Second)},
		"TTL is 30ns":             {client.WithTTL(30)}, // meant as seconds
		"over 10 years":           {client.WithTTL(math.MaxInt64)},
		"renewal limit is -1":     {client.WithMaxRenewals(-1)},
		"maximum hold is 0s":      {client.WithMaxHold(0)},
		"maximum hold is -1s":     {client.WithMaxHold(-time.Second)},
		"wait limit is 0s":        {client.WithMaxWait(0)},
		"wait limit is -1s":       {client.WithMaxWait(-time.Second)},
		"fair window is -1s":      {client.WithFairWindow(-time.Second)},
		"minimum hold is 0s":      {client.WithMinHold(0)},
		"over the maximum hold":   {client.WithMinHold(time.Hour), client.WithMaxHold(time.Minute)},
		"re-entry depth is 0":     {client.WithReentry(0)},
		"limit on waiters is 0":   {client.WithMaxWaiters(0)},
		"time to linger is -1s":   {client.WithLinger(-time.Second)},
		"before a warning is -1s": {client.WithWarnAfter(-time.Second)},
		"content has 8193 bytes":  {client.WithContent(text(8193))},
		"label has 257 bytes":     {client.WithLabel(text(257))},
		"an option is nil":        {nil},
	} {
		var own []client.LockOption
		var defaults []client.Option
		for _, opt := range opts {
			own = append(own, opt)
			defaults = append(defaults, opt)
		}
		_, err := c.Lock(t.Context(), "a", own...)
		invalid(t, err, cause)
		_, err = client.New(rdb, defaults...)
		invalid(t, err, cause)
	}
}

func TestAnOwnerIsNoOptionOfTheClientAndMustNotBeEmpty(t *testing.T) {
	assert.NotImplements(t, (*client.Option)(nil), client.WithOwner("token"))
	c, _ := untouched(t)
	_, err := c.Lock(t.Context(), "a", client.WithOwner(""))
	invalid(t, err, "owner token is empty")
}

func TestAnOptionOfTheClientIsNoOptionOfACall(t *testing.T) {
	for _, opt := range []client.Option{
		client.WithPrefix("a"), client.WithHooks(hooks.Hooks{}), client.WithTracerProvider(nil), client.WithMeterProvider(nil),
		client.WithLogger(nil), client.WithBackoff(nil), client.WithPolling(), client.WithReplicas(1, time.Second),
	} {
		assert.NotImplements(t, (*client.LockOption)(nil), opt)
	}
}

func TestValuesAtTheLimitsAreAccepted(t *testing.T) {
	c := locktest.New(t, client.WithPrefix(text(128)), client.WithFairWindow(0), client.WithMaxRenewals(0))
	lease, err := c.Lock(t.Context(), text(1024), client.WithContent(text(8192)), client.WithLabel(text(256)), client.WithTTL(10*365*24*time.Hour))
	require.NoError(t, err)
	assert.NoError(t, lease.Renew(t.Context()))
	assert.NoError(t, lease.Unlock(t.Context()))
}

func TestEveryCallRefusesABadName(t *testing.T) {
	c, _ := untouched(t)
	ctx := t.Context()
	errOf := func(_ any, err error) error { return err }
	for cause, name := range map[string]string{"name is empty": "", "1025 bytes, over 1024": text(1025)} {
		invalid(t, errOf(c.Lock(ctx, name)), cause)
		invalid(t, errOf(c.TryLock(ctx, name)), cause)
		invalid(t, errOf(c.LockAll(ctx, []string{"a", name})), cause)
		invalid(t, errOf(c.TryLockAll(ctx, []string{"a", name})), cause)
		invalid(t, c.Do(ctx, name, func(context.Context) error { return nil }), cause)
		invalid(t, errOf(c.Inspect(ctx, name)), cause)
		invalid(t, c.ForceRelease(ctx, name, ""), cause)
		invalid(t, c.ForceReleaseIf(ctx, name, 1<<20, ""), cause)
	}
	invalid(t, errOf(c.LockAll(ctx, nil)), "no names")
	invalid(t, errOf(c.LockAll(ctx, make([]string, 1<<16+1))), "over 65536 names")
	invalid(t, c.Do(ctx, "a", nil), "function is nil")
	invalid(t, c.ForceReleaseIf(ctx, "a", 0, ""), "not a fence")
	invalid(t, c.ForceReleaseIf(ctx, "a", 1<<20, text(257)), "reason")
}

func TestAcquireRefusesBadClaims(t *testing.T) {
	c, _ := untouched(t)
	for cause, bad := range map[string]client.Claim{
		"no Mode(9)":             {Name: "b", Mode: 9},
		"has no permits":         {Name: "b", Permits: 1},
		"size is 0":              {Name: "b", Mode: client.Permits, Permits: 1},
		"0 permits":              {Name: "b", Mode: client.Permits, Size: 1},
		"content has 8193 bytes": {Name: "b", Content: text(8193)},
		"two different ways":     {Name: "a", Mode: client.Read},
	} {
		_, err := c.Acquire(t.Context(), []client.Claim{{Name: "a"}, bad})
		invalid(t, err, cause)
	}
}

func TestALeaseRefusesWhatItsKindCannotDoAndStaysHeld(t *testing.T) {
	c, ctx := locktest.New(t), t.Context()
	mutex, err := c.Lock(ctx, "a")
	require.NoError(t, err)
	several, err := c.LockAll(ctx, []string{"b", "c"})
	require.NoError(t, err)
	invalid(t, mutex.Upgrade(ctx), "cannot become")
	invalid(t, mutex.Detach(), "WithOwner")
	invalid(t, several.Downgrade(ctx), "several names")
	assert.NoError(t, mutex.Unlock(ctx))
	assert.NoError(t, several.Unlock(ctx))
}
