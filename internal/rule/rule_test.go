package rule_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/rule"
	"github.com/batonlock/baton/store"
)

// The test of package store compares this rule with Redis. These cover what depends on
// time and on notices, which that cannot.

const ttl = 10 * time.Second

// server is a queue and its clients, each of which is named by a letter.
type server struct {
	rule.Queue
	heard   map[string]int64
	deaf    map[string]bool
	notices []store.Notice
}

func newServer() *server {
	s := &server{heard: map[string]int64{}, deaf: map[string]bool{}}
	s.Name = "k"
	s.Now = 1e15
	s.Clients = s
	return s
}

func (s *server) Heard(client string) int64     { return s.heard[client[:1]] }
func (s *server) Listens(client, _ string) bool { return !s.deaf[client[:1]] }

func (s *server) Notify(client string, n store.Notice) bool {
	s.notices = append(s.notices, n)
	return s.Listens(client, "")
}

// id turns "A1" into the id of client A's first ticket.
func id(short string, flags ...store.Flags) string {
	all := store.Beats
	for _, f := range flags {
		all |= f
	}
	return fmt.Sprintf("%s%c%09s", strings.Repeat(short[:1], store.ClientLen), all.Letter(), short[1:])
}

func request(mode store.Mode) *store.Request { return &store.Request{Mode: mode, Weight: 1} }

func (s *server) pass(d time.Duration) { s.Now += d.Microseconds() }

func (s *server) pause() {
	s.pass(time.Millisecond)
	s.Pause = rule.Span{From: s.Now, Until: s.Now + store.RecoveryPause.Microseconds()}
}

func (s *server) acquire(ids ...string) (last store.Reply) {
	for _, id := range ids {
		last = s.Apply(&store.Op{Kind: store.Acquire, Ticket: id, TTL: ttl, Request: request(store.Exclusive)})
	}
	return last
}

func (s *server) release(id string) store.Reply {
	return s.Apply(&store.Op{Kind: store.Release, Ticket: id})
}

func (s *server) restore(id string, number int64, r *store.Request) store.Status {
	return s.Apply(&store.Op{Kind: store.Restore, Ticket: id, TTL: ttl, Known: number, Request: r}).Status
}

func (s *server) holders() (ids []string) {
	for _, h := range s.Holders {
		ids = append(ids, h.ID)
	}
	return ids
}

// told returns the tickets that have had a kind of notice.
func (s *server) told(kind store.NoticeKind) (ids []string) {
	for _, n := range s.notices {
		if n.Kind == kind {
			ids = append(ids, n.Ticket)
		}
	}
	return ids
}

func TestWhatAWaiterIsGrantedDependsOnItsSilence(t *testing.T) {
	for name, c := range map[string]struct {
		deaf            bool
		silent, stalled time.Duration
		granted         time.Duration
		notice          store.NoticeKind
	}{
		"listening":               {silent: 9 * time.Second, granted: ttl, notice: store.Granted},
		"listening, for too long": {silent: ttl},
		"deaf":                    {deaf: true, silent: time.Second, granted: store.WaitTTL - time.Second, notice: store.Offered},
		"deaf, for too long":      {deaf: true, silent: store.WaitTTL},
		"deaf in a stall":         {deaf: true, silent: time.Second, stalled: 5 * time.Second, granted: store.StallGrace, notice: store.Offered},
		"dead before a stall":     {deaf: true, silent: 3 * time.Second, stalled: 5 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer()
			s.Apply(&store.Op{Kind: store.Acquire, Ticket: id("A1"), TTL: time.Hour, Request: request(store.Exclusive)})
			s.acquire(id("B1"))
			s.pass(time.Minute)
			s.heard["B"] = s.Now
			s.deaf["B"] = c.deaf
			s.pass(c.silent)
			if c.stalled > 0 {
				s.Stall = rule.Span{From: s.Now, Until: s.Now + c.stalled.Microseconds()}
				s.pass(c.stalled)
			}
			s.release(id("A1"))
			if c.granted == 0 {
				assert.Empty(t, s.Holders)
				assert.Empty(t, s.Waiters)
				return
			}
			require.Len(t, s.Holders, 1)
			assert.Equal(t, c.granted.Microseconds(), s.Holders[0].Expires-s.Now)
			assert.Equal(t, []string{id("B1")}, s.told(c.notice))
		})
	}
}

func TestWithoutNoticesAnyTicketOfAClientKeepsItsWaiters(t *testing.T) {
	s := newServer()
	s.Clients = nil
	s.acquire(id("A1"), id("B1"), id("C1"), id("C2"))
	for range 5 {
		s.pass(time.Second)
		assert.Positive(t, s.acquire(id("C2")).Wake)
	}
	s.release(id("A1"))
	assert.Equal(t, []string{id("C1")}, s.holders())
}

func TestAPauseGrantsNothingAndThenDropsTheWaitersThatNobodyNamed(t *testing.T) {
	s := newServer()
	s.acquire(id("A1"), id("B1"), id("C1"))
	s.pause()
	s.release(id("A1"))
	assert.Equal(t, store.RecoveryPause, s.acquire(id("C1")).Pause)
	assert.Equal(t, store.Paused, s.Apply(&store.Op{Kind: store.Renew, Ticket: id("D1"), Known: 1}).Status)
	assert.Equal(t, store.Done, s.release(id("D1")).Status)
	assert.Empty(t, s.Holders)

	s.pass(store.RecoveryPause)
	s.Settle()
	assert.Equal(t, []string{id("C1")}, s.holders())
	assert.Equal(t, store.Gone, s.restore(id("D1"), s.Mark+1, request(store.Exclusive)))
}

func TestRestoreEvictsOnlyEarlierHoldersAndOnlyIfThatMakesRoom(t *testing.T) {
	s := newServer()
	s.pause()
	permits := func(n int) *store.Request { return &store.Request{Mode: store.Permits, Weight: n, Size: 3} }
	for i, number := range []int64{30, 10, 20} {
		require.Equal(t, store.Held, s.restore(id(fmt.Sprint("A", i)), number, permits(1)))
	}
	assert.Equal(t, store.Gone, s.restore(id("B1"), 15, permits(2)))
	assert.Equal(t, store.Gone, s.restore(id("B2"), 25, request(store.Exclusive)))
	assert.Empty(t, s.told(store.Evicted))

	assert.Equal(t, store.Held, s.restore(id("B3"), 25, permits(1)))
	assert.Equal(t, []string{id("A1")}, s.told(store.Evicted))
	assert.EqualValues(t, 30, s.Mark)
}

func TestAHolderFromBeforeAPauseIsAskedAboutUntilItIsNamed(t *testing.T) {
	s := newServer()
	number := s.acquire(id("A1")).Number
	s.pause()
	s.acquire(id("B1"))
	s.restore(id("A1"), number, request(store.Exclusive))
	s.acquire(id("B1"))
	assert.Equal(t, []string{id("A1")}, s.told(store.Revived))
}

func TestNobodyEntersForATurnWindowAfterAnEviction(t *testing.T) {
	s := newServer()
	evict := store.Op{Kind: store.Evict, Known: s.acquire(id("A1")).Number}
	s.acquire(id("B1"))
	assert.Equal(t, store.Done, s.Apply(&evict).Status)
	assert.Equal(t, store.Gone, s.Apply(&evict).Status)
	assert.Equal(t, []string{id("B1")}, s.told(store.Due))
	s.pass(store.TurnWindow - time.Millisecond)
	assert.Equal(t, store.Queued, s.acquire(id("B1")).Status)
	s.pass(time.Millisecond)
	assert.Equal(t, store.Held, s.acquire(id("B1")).Status)
}

func TestATryRecallsALockThatLingers(t *testing.T) {
	s := newServer()
	s.acquire(id("A1", store.Lingers))
	try := store.Op{Kind: store.Try, Ticket: id("B1"), TTL: ttl, Request: request(store.Exclusive)}
	assert.Equal(t, store.WantAny, s.Apply(&try).Want)
	assert.Equal(t, []string{id("A1", store.Lingers)}, s.told(store.Wanted))
	s.deaf["A"] = true
	assert.Equal(t, store.WantNone, s.Apply(&try).Want)
}

// BenchmarkTenThousandTickets queues, renews and releases them all.
func BenchmarkTenThousandTickets(b *testing.B) {
	ids := make([]string, 10_000)
	for i := range ids {
		ids[i] = id(fmt.Sprint("A", i))
	}
	for _, mode := range []store.Mode{store.Exclusive, store.Shared} {
		b.Run(string(mode), func(b *testing.B) {
			for b.Loop() {
				s := newServer()
				for _, kind := range []store.Kind{store.Acquire, store.Renew, store.Release} {
					for _, id := range ids {
						s.Apply(&store.Op{Kind: kind, Ticket: id, TTL: ttl, Request: request(mode)})
					}
				}
			}
		})
	}
}
