package redisstore_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/store/redisstore"
)

// Clients of different releases share locks, so these values of format version 1
// must keep their meaning. A change that needs them edited needs a new version.
const (
	v1Name  = "sku:42"
	v1Key   = "baton:v1:{20f}:sku:42"
	v1Mark  = "baton:v1:{000}fence"
	v1State = "baton:v1:{000}state"

	v1None   = "--------------------------"
	v1Kept   = "AAAAAAAAAAAAAAAA2000000001"
	v1Holder = "BBBBBBBBBBBBBBBB2000000002"
	v1Waiter = "CCCCCCCCCCCCCCCC2000000003"

	v1Lone = v1Holder + "1700000000000002" +
		"x 1 0 - 0 0af7651916cd43dd8448eb211c80319cb7ad6b716920333101 4242 5 7 web-1restockorder 7"
)

// v1Queue is a semaphore of 4 with a kept permit, a holder of 2 and a waiter for 3.
// Its tickets expire in the year 2255.
var v1Queue = map[string]string{
	"#": v1Kept + v1Waiter + v1Waiter + "p" + "9000000000000 9000000000500 3 4 3",
	// The previous and next tickets, expiry, number, kept, when it queued, TTL, request.
	v1Kept:   v1None + v1Holder + "9000000000000" + "1700000000000001" + "1" + "1700000000000" + "000000010000" + "p 1 4 - 60000 - 1 1 0 a",
	v1Holder: v1Kept + v1Waiter + "9000000000000" + "1700000000000002" + "0" + "1700000000000" + "000000010000" + "p 2 4 - 0 - 2 1 3 bjobtext",
	v1Waiter: v1Holder + v1None + "9000000000000" + "0000000000000000" + "0" + "1700000000000" + "000000010000" + "p 3 4 - 0 - 3 1 0 c",
}

// noteless is a store that drops notes. A holder's first comes within a heartbeat, and
// would turn its string into a hash.
type noteless struct{ store.Store }

func (s noteless) Open(cfg store.Config) (store.Session, error) {
	session, err := s.Store.Open(cfg)
	return notelessSession{session}, err
}

type notelessSession struct{ store.Session }

func (s notelessSession) Do(ctx context.Context, ops []*store.Op) {
	for _, op := range ops {
		op.Note = ""
	}
	s.Session.Do(ctx, ops)
}

func v1Setup(t *testing.T) (*redis.Client, *client.Client) {
	t.Parallel()
	rdb := testenv.NewRedis(t).Client()
	c := harness.Open(t, noteless{redisstore.New(rdb)})
	// A server that has just started grants nothing at first.
	require.NoError(t, c.Do(t.Context(), "first", func(context.Context) error { return nil }))
	return rdb, c
}

// v1Inspect leaves out what depends on the present time.
func v1Inspect(t *testing.T, c *client.Client) client.LockInfo {
	info, err := c.Inspect(t.Context(), v1Name)
	require.NoError(t, err)
	for _, tickets := range [][]client.TicketInfo{info.Holders, info.Waiters} {
		for i := range tickets {
			assert.InDelta(t, time.Since(time.Unix(1700000000, 0)).Seconds(), tickets[i].Age.Seconds(), 60)
			assert.Greater(t, tickets[i].TimeLeft, time.Minute)
			tickets[i].Age, tickets[i].TimeLeft = 0, 0
		}
	}
	return info
}

// v1Listen returns a function that waits for the next message on a channel.
func v1Listen(t *testing.T, rdb *redis.Client, channel string) func() string {
	sub := rdb.Subscribe(t.Context(), channel)
	t.Cleanup(func() { _ = sub.Close() })
	_, err := sub.Receive(t.Context())
	require.NoError(t, err)
	return func() string {
		message, err := sub.ReceiveTimeout(t.Context(), 10*time.Second)
		require.NoError(t, err)
		return message.(*redis.Message).Payload
	}
}

func TestFormatV1LoneHolderOpens(t *testing.T) {
	rdb, c := v1Setup(t)
	ctx := t.Context()
	require.NoError(t, rdb.Set(ctx, v1Key, v1Lone, time.Hour).Err())
	want := []client.TicketInfo{{
		Mode: client.Exclusive, Host: "web-1", PID: 4242, Label: "restock", Content: "order 7",
		TraceID: "0af7651916cd43dd8448eb211c80319c", Fence: 1740800000000002048,
	}}
	assert.Equal(t, want, v1Inspect(t, c).Holders)

	_, err := c.TryLock(ctx, v1Name)
	assert.ErrorIs(t, err, client.ErrBusy)
	assert.Equal(t, want, v1Inspect(t, c).Holders)

	inbox := v1Listen(t, rdb, "baton:v1:client:BBBBBBBBBBBBBBBB")
	require.NoError(t, c.ForceReleaseIf(ctx, v1Name, 1740800000000002048, "why"))
	assert.Regexp(t, "^e"+v1Holder+`\d{29}why$`, inbox())
	assert.Eventually(t, func() bool { return rdb.Exists(ctx, v1Key).Val() == 0 }, 10*time.Second, 20*time.Millisecond)
}

func TestFormatV1QueueOpens(t *testing.T) {
	rdb, c := v1Setup(t)
	ctx := t.Context()
	require.NoError(t, rdb.HSet(ctx, v1Key, v1Queue).Err())
	assert.Equal(t, client.LockInfo{
		Name: v1Name,
		Holders: []client.TicketInfo{
			{Mode: client.Permits, Permits: 1, Size: 4, Host: "a", PID: 1, Fence: 1740800000000001024, Kept: true},
			{Mode: client.Permits, Permits: 2, Size: 4, Host: "b", PID: 2, Fence: 1740800000000002048, Label: "job", Content: "text"},
		},
		Waiters: []client.TicketInfo{{Mode: client.Permits, Permits: 3, Size: 4, Host: "c", PID: 3}},
		Waiting: 1, PermitsInUse: 3, Size: 4,
	}, v1Inspect(t, c))

	_, err := c.Acquire(ctx, []client.Claim{{Name: v1Name, Mode: client.Permits, Permits: 1, Size: 5, NoWait: true}})
	assert.ErrorIs(t, err, client.ErrBusy)

	require.NoError(t, rdb.Set(ctx, v1Mark, "8000000000000000", 0).Err())
	lane := v1Listen(t, rdb, v1Key+":CCCCCCCCCCCCCCCC")
	require.NoError(t, c.ForceReleaseIf(ctx, v1Name, 1740800000000002048, ""))
	assert.Regexp(t, "^w"+v1Waiter+`\d{13}0{16}$`, lane(), "a stand-in keeps the waiter out for a moment")
	require.Eventually(t, func() bool {
		_, _ = c.TryLock(ctx, v1Name) // as the waiter's own request would, it applies the rule
		return rdb.Get(ctx, v1Mark).Val() != "8000000000000000"
	}, 10*time.Second, 50*time.Millisecond)
	assert.Regexp(t, "^g"+v1Waiter+`\d{13}8000000000000001$`, lane())
	assert.Equal(t, "8000000000000001", rdb.Get(ctx, v1Mark).Val())
}

func TestFormatV1IsWhatIsWritten(t *testing.T) {
	rdb, c := v1Setup(t)
	ctx := t.Context()
	require.NoError(t, rdb.Set(ctx, v1Mark, "8000000000000000", 0).Err())
	lease, err := c.Lock(ctx, v1Name, client.WithOwner("token"), client.WithMinHold(time.Minute), client.WithLabel("job"), client.WithContent("text"))
	require.NoError(t, err)
	assert.EqualValues(t, 8192000000000001024, lease.Fence())
	assert.ElementsMatch(t, []string{v1Key, v1Mark, v1State}, rdb.Keys(ctx, "*").Val())
	const request = `x 1 0 3c469e9d6c5875d37a43f353d4f88e61 60000 - \d+ \d+ 3 .*jobtext$`
	lone := rdb.Get(ctx, v1Key).Val()
	require.Regexp(t, `^[A-Z0-9]{26}8000000000000001`+request, lone)

	go func() { _, _ = c.Lock(ctx, v1Name) }()
	waiterOf := func() string { return rdb.HGet(ctx, v1Key, "#").Val()[26:52] }
	require.Eventually(t, func() bool { return rdb.Type(ctx, v1Key).Val() == "hash" && waiterOf() != v1None }, 10*time.Second, 5*time.Millisecond)
	hash, holder := rdb.HGetAll(ctx, v1Key).Val(), lone[:26]
	waiter := waiterOf()
	assert.Regexp(t, "^"+holder+waiter+waiter+`x\d{13} \d{13} 1 0 0 \d{13} 1 1 0 - $`, hash["#"])
	assert.Regexp(t, "^"+v1None+waiter+`\d{13}80000000000000010\d{25}`+request, hash[holder])
	assert.Regexp(t, "^"+holder+v1None+`\d{13}0{16}0\d{13}000000010000x 1 0 - 0 - \d+ \d+ 0 `, hash[waiter])
}
