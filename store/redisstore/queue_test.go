package redisstore_test

import (
	"fmt"
	"hash/crc32"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/store"
)

func lockKey(t testing.TB, name string) string {
	return fmt.Sprintf("%s:v1:{%03x}:%s", t.Name(), crc32.ChecksumIEEE([]byte(name))%1024, name)
}

func markKey(t testing.TB) string  { return t.Name() + ":v1:{000}fence" }
func stateKey(t testing.TB) string { return t.Name() + ":v1:{000}state" }

// beatUntil beats, as a live client does, until a notice of a kind comes.
func (p *peer) beatUntil(kind store.NoticeKind) (n store.Notice) {
	p.t.Helper()
	harness.Eventually(p.t, "a notice", func() bool {
		select {
		case n = <-p.notices:
		case <-time.After(store.Heartbeat / 2):
			p.beat()
		}
		return n.Kind == kind
	})
	return n
}

func TestOnlyAWaiterThatListensGetsItsWholeTTL(t *testing.T) {
	t.Parallel()
	// An exclusive hand-over takes the short cut, and a shared one does not.
	for name, request := range map[string]*store.Request{"exclusive": exclusive, "shared": shared} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rdb := harness.Redis(t).Client()
			listener, deaf := newPeer(t, rdb).watch(), newPeer(t, rdb)
			held := deaf.acquire(store.Held, exclusive, time.Hour)
			waiter := listener.acquire(store.Queued, request, time.Hour)
			last := deaf.acquire(store.Queued, exclusive, time.Hour)

			trace := strings.Repeat("a", 50)
			deaf.do(store.Op{Kind: store.Release, Ticket: held.Ticket, Known: held.Number, Trace: trace})
			grant := listener.await(store.Granted)
			assert.Equal(t, []string{"a", waiter.Ticket, trace}, []string{grant.Name, grant.Ticket, grant.Holder})
			assert.Greater(t, grant.Number, held.Number)
			assert.GreaterOrEqual(t, grant.At-waiter.Now, time.Hour.Milliseconds())
			assert.Greater(t, rdb.PTTL(t.Context(), lockKey(t, "a")).Val(), 59*time.Minute)

			deaf.beat()
			listener.release(waiter)
			offered := deaf.inspect()[0]
			require.Positive(t, offered.Number)
			assert.LessOrEqual(t, offered.Left, store.WaitTTL)
			assert.Equal(t, time.Hour, deaf.do(store.Op{Kind: store.Renew, Ticket: last.Ticket, TTL: time.Hour}).Left)
		})
	}
}

func TestBeatsAloneCarryAWaiterPastADeadHolderAndDeadWaiters(t *testing.T) {
	t.Parallel()
	rdb := harness.Redis(t).Client()
	dead, live := newPeer(t, rdb), newPeer(t, rdb).watch()
	dead.acquire(store.Held, exclusive, 3*time.Second)
	for _, op := range dead.add(100, time.Hour, func(int) *store.Request { return exclusive }) {
		require.Equal(t, store.Queued, op.Status)
	}
	waiter := live.acquire(store.Queued, exclusive, time.Hour)
	assert.Equal(t, waiter.Ticket, live.beatUntil(store.Granted).Ticket)

	live.release(waiter)
	assert.ElementsMatch(t, []string{markKey(t), stateKey(t)}, rdb.Keys(t.Context(), t.Name()+":*").Val())
	for _, member := range rdb.ZRange(t.Context(), stateKey(t), 0, -1).Val() {
		assert.NotContains(t, member, lockKey(t, "a"), "an unused name is still in the state")
	}
}

func TestADeadWriterDoesNotKeepReadersOut(t *testing.T) {
	t.Parallel()
	rdb := harness.Redis(t).Client()
	dead, live := newPeer(t, rdb), newPeer(t, rdb).watch()
	live.acquire(store.Held, shared, time.Hour)
	dead.acquire(store.Queued, exclusive, time.Hour)
	reader := live.acquire(store.Queued, shared, time.Hour)
	assert.Equal(t, reader.Ticket, live.beatUntil(store.Granted).Ticket)
}

func TestAStallIsNotAWaitersSilence(t *testing.T) {
	t.Parallel()
	p := newPeer(t, harness.Redis(t).Client())
	held := p.acquire(store.Held, exclusive, time.Hour)
	waiter := p.acquire(store.Queued, exclusive, time.Hour)
	p.beat()
	time.Sleep(store.WaitTTL + store.Heartbeat) // the server hears from nobody
	claim := &store.Op{Kind: store.Renew, Ticket: waiter.Ticket, TTL: time.Hour}
	// In one batch, since the waiter has only StallGrace.
	p.all(&store.Op{Kind: store.Release, Ticket: held.Ticket, Known: held.Number}, claim)
	assert.Equal(t, store.Held, claim.Status)
}

func TestHoldersHearOfThoseWhoWantTheLock(t *testing.T) {
	t.Parallel()
	rdb := harness.Redis(t).Client()
	holder, other := newPeer(t, rdb).watch(), newPeer(t, rdb)
	idle := holder.do(store.Op{Kind: store.Acquire, Ticket: holder.ticket(store.Lingers), TTL: time.Hour, Request: exclusive, Note: "000000000001 idle"})
	try := other.do(store.Op{Kind: store.Try, Ticket: other.ticket(0), TTL: time.Hour, Request: exclusive})
	assert.Equal(t, store.Reply{Status: store.Busy, Want: store.WantAny, HolderNote: idle.Note}, try.Reply)
	assert.Equal(t, store.WantAny, holder.await(store.Wanted).Want)
	holder.release(idle)

	// A lone holder's string keeps its rank.
	since := holder.beat().Now - 1000
	joint := holder.do(store.Op{Kind: store.Acquire, Ticket: holder.ticket(store.Joint), TTL: time.Hour, Request: exclusive, Since: since})
	require.Equal(t, "string", rdb.Type(t.Context(), lockKey(t, "a")).Val())
	for _, at := range []int64{since + 1, since - 1} {
		other.do(store.Op{Kind: store.Acquire, Ticket: other.ticket(store.Joint), TTL: time.Hour, Request: exclusive, Since: at})
	}
	assert.Equal(t, store.WantOlder, holder.await(store.Wanted).Want)
	assert.Empty(t, holder.notices, "a younger joint waiter is no news")
	assert.Equal(t, store.WantOlder, holder.do(store.Op{Kind: store.Renew, Ticket: joint.Ticket, Known: joint.Number}).Want)
}

func TestALoneHolderKeepsItsGrantAndHearsOfItsFirstWaiter(t *testing.T) {
	t.Parallel()
	// An exclusive waiter takes the short cut, and a shared one does not.
	for mode, request := range map[string]*store.Request{"exclusive": exclusive, "shared": shared} {
		for name, c := range map[string]struct {
			holder, waiter store.Flags
			after          int64 // the waiter's rank, less the holder's
			want           store.Want
		}{
			"lingering": {store.Lingers, 0, 1, store.WantAny},
			"plain":     {store.Joint, 0, 1, store.WantPlain},
			"ordered":   {store.Joint, store.Ordered, 1, store.WantOrdered},
			"older":     {store.Joint, store.Joint, -1, store.WantOlder},
		} {
			t.Run(mode+"/"+name, func(t *testing.T) {
				t.Parallel()
				rdb, ctx, key := harness.Redis(t).Client(), t.Context(), lockKey(t, "a")
				holder, other := newPeer(t, rdb).watch(), newPeer(t, rdb)
				before := holder.beat().Now
				since := before - 1000
				held := holder.do(store.Op{Kind: store.Acquire, Ticket: holder.ticket(c.holder), TTL: time.Hour, Request: exclusive, Since: since})
				require.Equal(t, "string", rdb.Type(ctx, key).Val())

				waiter := other.do(store.Op{Kind: store.Acquire, Ticket: other.ticket(c.waiter), TTL: time.Minute, Request: request, Since: since + c.after})
				notice := holder.await(store.Wanted)
				assert.Equal(t, held.Ticket, notice.Ticket)
				assert.Equal(t, c.want, notice.Want)
				assert.GreaterOrEqual(t, waiter.Now+waiter.Wake.Milliseconds(), before+time.Hour.Milliseconds())
				assert.Less(t, waiter.Wake, time.Hour+time.Minute)

				keyLeft := rdb.PTTL(ctx, key).Val()
				kept := holder.do(store.Op{Kind: store.Renew, Ticket: held.Ticket, Known: held.Number})
				assert.Equal(t, held.Number, kept.Number)
				assert.Equal(t, c.want, kept.Want)
				assert.Greater(t, keyLeft, kept.Left)
			})
		}
	}
}

func TestANoteLeavesALoneHoldersExpiryAlone(t *testing.T) {
	t.Parallel()
	rdb := harness.Redis(t).Client()
	p := newPeer(t, rdb)
	held := p.acquire(store.Held, exclusive, time.Hour)
	noted := p.do(store.Op{Kind: store.Renew, Ticket: held.Ticket, Known: held.Number, Note: "000000000001 busy"})
	assert.Equal(t, held.Number, noted.Number)

	keyLeft := rdb.PTTL(t.Context(), lockKey(t, "a")).Val()
	stored := p.inspect()[0]
	assert.Equal(t, noted.Note, stored.Note)
	assert.InDelta(t, time.Hour, stored.Left, float64(time.Minute))
	assert.Greater(t, keyLeft, stored.Left)
}

func TestARankedWaiterFindsItsPlaceAndAnOlderOneIsNewsToTheHolder(t *testing.T) {
	t.Parallel()
	p := newPeer(t, harness.Redis(t).Client()).watch()
	since := p.beat().Now - 1000
	join := func(after int64) *store.Op {
		return p.do(store.Op{Kind: store.Acquire, Ticket: p.ticket(store.Joint), TTL: time.Hour, Request: exclusive, Since: since + after})
	}
	holder := join(0)
	last := join(30)
	second := join(10)
	third := join(20)
	first := join(-10)
	assert.Equal(t, store.WantOlder, p.await(store.Wanted).Want)
	assert.Positive(t, first.Wake)
	assert.Zero(t, third.Wake)

	p.release(third) // which follows the links both ways
	for _, next := range []*store.Op{first, second, last} {
		p.release(holder)
		require.Equal(t, next.Ticket, p.await(store.Granted).Ticket)
		holder = next
	}
}

func TestEachGrantSaysWhatTheNextWaiterMakesOfIt(t *testing.T) {
	t.Parallel()
	p := newPeer(t, harness.Redis(t).Client()).watch()
	since := p.beat().Now - 1000
	holder := p.acquire(store.Held, exclusive, time.Hour)
	order := []store.Flags{store.Joint, store.Joint, store.Ordered, store.Lingers, store.Joint, 0, store.Lingers}
	var waiters []*store.Op
	for i, flags := range order {
		op := store.Op{Kind: store.Acquire, Ticket: p.ticket(flags), TTL: time.Hour, Request: exclusive, Since: since + int64(i)}
		waiters = append(waiters, p.do(op))
	}
	for i, want := range []store.Want{
		store.WantNone, store.WantOrdered, store.WantNone, store.WantAny, store.WantPlain, store.WantNone, store.WantNone,
	} {
		p.release(holder)
		grant := p.await(store.Granted)
		require.Equal(t, waiters[i].Ticket, grant.Ticket)
		assert.Equal(t, want, grant.Want, "grant %d", i)
		holder = p.do(store.Op{Kind: store.Renew, Ticket: grant.Ticket, Known: grant.Number, TTL: time.Hour})
		assert.Equal(t, want, holder.Want, "renewal %d", i)
	}
	p.acquire(store.Queued, exclusive, time.Hour)
	assert.Equal(t, holder.Ticket, p.await(store.Wanted).Ticket)
}

func TestSomeoneElsesValueIsNamedAndLeftAlone(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		onMark  bool
		command []any
	}{
		"a string under a lock": {false, []any{"set", "theirs"}},
		"a hash under a lock":   {false, []any{"hset", "their", "value"}},
		"a header under a lock": {false, []any{"hset", "#", "theirs"}},
		"a list under a lock":   {false, []any{"rpush", "theirs"}},
		"text as the mark":      {true, []any{"set", "1 of their words", "ex", 3600}},
		"a hash as the mark":    {true, []any{"hset", "their", "value"}},
		"a mark of 2^53":        {true, []any{"set", "9007199254740992"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rdb, ctx := harness.Redis(t).Client(), t.Context()
			p := newPeer(t, rdb)
			key := lockKey(t, "a")
			if c.onMark {
				key = markKey(t)
			}
			// In one step, since a new connection of the peer's would put a missing mark back.
			swap := rdb.TxPipeline()
			swap.Del(ctx, key)
			swap.Do(ctx, append([]any{c.command[0], key}, c.command[1:]...)...)
			_, err := swap.Exec(ctx)
			require.NoError(t, err)
			before, expires := rdb.Dump(ctx, key).Val(), rdb.TTL(ctx, key).Val() > 0

			for _, kind := range []store.Kind{store.Acquire, store.Try, store.Seize} {
				op := &store.Op{Kind: kind, Name: "a", Ticket: p.ticket(0), TTL: time.Hour, Request: exclusive}
				p.Do(ctx, []*store.Op{op})
				require.ErrorContains(t, op.Err, key)
				assert.True(t, op.Final)
			}
			p.Do(ctx, []*store.Op{{Kind: store.Release, Name: "a", Ticket: p.ticket(0)}})
			assert.Equal(t, before, rdb.Dump(ctx, key).Val())
			assert.Equal(t, expires, rdb.TTL(ctx, key).Val() > 0)
		})
	}
}

func TestAFloorRaisesLaterNumbers(t *testing.T) {
	t.Parallel()
	p := newPeer(t, harness.Redis(t).Client())
	held := p.acquire(store.Held, exclusive, time.Hour)
	floor := held.Number + time.Hour.Microseconds()
	p.do(store.Op{Kind: store.Release, Ticket: held.Ticket, Known: held.Number, Floor: floor})
	assert.Greater(t, p.acquire(store.Held, exclusive, time.Hour).Number, floor)
}
