package redisstore_test

import (
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/store/redisstore"
)

func TestMain(m *testing.M) { os.Exit(harness.Run(m, 16)) }

// A peer is a session that a test drives by hand. It beats only when told to.
type peer struct {
	store.Session
	t       testing.TB
	client  string
	notices chan store.Notice
}

func (p *peer) Notice(n store.Notice) {
	select {
	case p.notices <- n:
	default: // a test that makes so many does not read them
	}
}

func (p *peer) Link(error)           {}
func (p *peer) Doubt()               {}
func (p *peer) CutOff(string, error) {}
func (p *peer) Active() bool         { return false }

var serial atomic.Int64

// newPeer returns a session whose server is past any pause. Its prefix is the test's name.
func newPeer(t testing.TB, rdb redis.UniversalClient) *peer {
	p := &peer{t: t, client: fmt.Sprintf("CLIENT%010d", serial.Add(1)), notices: make(chan store.Notice, 64)}
	var err error
	p.Session, err = redisstore.New(rdb).Open(store.Config{
		Prefix: t.Name(), Client: p.client, Listener: p,
		Backoff: func() backoff.BackOff { return backoff.NewConstantBackOff(50 * time.Millisecond) },
	})
	require.NoError(t, err)
	t.Cleanup(p.Close)
	harness.Eventually(t, "the pause to end", func() bool { return p.beat().Pause == 0 })
	return p
}

func (p *peer) ticket(flags store.Flags) string {
	return fmt.Sprintf("%s%c%09d", p.client, (flags | store.Beats).Letter(), serial.Add(1))
}

// all runs ops, which must succeed. Their name is "a" unless they have one.
func (p *peer) all(ops ...*store.Op) {
	p.t.Helper()
	for _, op := range ops {
		if op.Name == "" {
			op.Name = "a"
		}
	}
	p.Do(p.t.Context(), ops)
	for _, op := range ops {
		require.NoError(p.t, op.Err)
	}
}

func (p *peer) do(op store.Op) *store.Op {
	p.t.Helper()
	p.all(&op)
	return &op
}

func (p *peer) beat() *store.Op { return p.do(store.Op{Kind: store.Beat}) }

func (p *peer) inspect() []store.Ticket { return p.do(store.Op{Kind: store.Inspect}).Tickets }

var (
	exclusive = &store.Request{Mode: store.Exclusive, Weight: 1, Info: store.Info{Host: "worker-7", PID: 4242}}
	shared    = &store.Request{Mode: store.Shared, Weight: 1}
)

// acquire adds a ticket, which must get the given status.
func (p *peer) acquire(want store.Status, request *store.Request, ttl time.Duration) *store.Op {
	p.t.Helper()
	op := p.do(store.Op{Kind: store.Acquire, Ticket: p.ticket(0), TTL: ttl, Request: request})
	require.Equal(p.t, want, op.Status)
	return op
}

func (p *peer) release(held *store.Op) {
	p.t.Helper()
	op := p.do(store.Op{Kind: store.Release, Name: held.Name, Ticket: held.Ticket, Known: held.Number})
	require.Equal(p.t, store.Done, op.Status)
}

// watch returns once the peer listens on "a".
func (p *peer) watch() *peer {
	p.Watch("a")
	p.await(store.Watching)
	return p
}

// await returns the next notice of a kind.
func (p *peer) await(kind store.NoticeKind) store.Notice {
	p.t.Helper()
	for {
		if n := harness.Receive(p.t, "a notice", p.notices); n.Kind == kind {
			return n
		}
	}
}
