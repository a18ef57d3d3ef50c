package mysqlstore

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/faultproxy"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/store"
)

// occupy takes n connections from db, until the function that it returns is called.
func occupy(t *testing.T, db *sql.DB, n int) (giveBack func()) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	var conns []*sql.Conn
	for range n {
		c, err := db.Conn(ctx)
		require.NoError(t, err)
		conns = append(conns, c)
	}
	giveBack = func() {
		for _, c := range conns {
			_ = c.Close()
		}
	}
	t.Cleanup(giveBack)
	return giveBack
}

// lockRow keeps name's row locked until the function that it returns is called.
func lockRow(t *testing.T, db *sql.DB, name string) (unlock func()) {
	t.Helper()
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	id := newRowID("", name)
	_, err = tx.ExecContext(t.Context(), "UPDATE baton_locks SET mark = mark + 1 WHERE id = "+hex(id[:]))
	require.NoError(t, err)
	return func() { _ = tx.Rollback() }
}

func TestSilentConnectionsAreLeftTogether(t *testing.T) {
	t.Parallel()
	d, _ := migrated(t)
	proxy := testenv.NewProxy(t)
	db := d.OpenVia(proxy)
	db.SetMaxIdleConns(16)
	occupy(t, db, 12)()
	s := open(t, db, "")
	held := want(t, s, store.Held, acquire("held"))

	// One call is enough for each: trying the idle connections in turn would outlast it.
	proxy.Blackhole()
	renewal, other := renew(held), acquire("other")
	var wg sync.WaitGroup
	wg.Go(func() { do(s, other) })
	want(t, s, store.Held, renewal)
	wg.Wait()
	require.Equal(t, store.Held, persist(t, s, other).Status)

	s.Close()
	require.Zero(t, db.Stats().InUse)
}

func TestWriteWhoseReplyNeverComesIsResent(t *testing.T) {
	t.Parallel()
	d, db := migrated(t)
	proxy := testenv.NewProxy(t)
	s := unswept(t, d.OpenVia(proxy))
	want(t, s, store.Done, beat(0))

	proxy.LoseReplySilently(faultproxy.Contains("INTO baton_locks"))
	require.True(t, want(t, s, store.Held, acquire("a")).Resent)
	require.Len(t, want(t, open(t, db, ""), store.Done, inspect("a")).Tickets, 1)
}

func TestServerThatNeverAnswersIsAnErrorWorthRetrying(t *testing.T) {
	t.Parallel()
	d, _ := migrated(t)
	proxy := testenv.NewProxy(t)
	s := open(t, d.OpenVia(proxy), "")
	held := want(t, s, store.Held, acquire("a"))

	proxy.Stall()
	ops := []*store.Op{renew(held), acquire("b")}
	s.Do(context.Background(), ops)
	for _, op := range ops {
		require.ErrorIs(t, op.Err, store.ErrUnanswered)
		require.False(t, op.Final)
	}
	proxy.Restore()
	require.Equal(t, store.Held, persist(t, s, renew(held)).Status)
}

func TestSlowLinkWorks(t *testing.T) {
	t.Parallel()
	d, db := migrated(t)
	want(t, open(t, db, ""), store.Done, beat(0))
	proxy := testenv.NewProxy(t)
	proxy.SetDelay(800 * time.Millisecond)
	s := open(t, d.OpenVia(proxy), "")
	held := persist(t, s, acquire("a"))
	require.Equal(t, store.Held, held.Status)
	want(t, s, store.Done, release(held))
	// Until it knows the link's latency, a session may replace a connection that is only slow.
	require.LessOrEqual(t, proxy.Stats().Open, maxConns)
}

// load keeps 12 batches in flight, as a busy client does, until stop is called.
func load(t *testing.T, s store.Session) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	for i := range 12 {
		held := want(t, s, store.Held, acquire(fmt.Sprint("load", i)))
		wg.Go(func() {
			for sleep(ctx, 50*time.Millisecond) == nil {
				op := renew(held)
				if i < 8 {
					op.Known = 0 // not urgent
				}
				// A caller that gives up must not leave a connection behind each time.
				hasty, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
				s.Do(hasty, []*store.Op{op})
				cancel()
			}
		})
	}
	return func() {
		cancel()
		wg.Wait()
	}
}

func TestStallTakesThreeConnectionsAtMost(t *testing.T) {
	t.Parallel()
	for name, stall := range map[string]string{
		"a table lock": "LOCK TABLES baton_locks WRITE",
		"row locks":    "UPDATE baton_locks SET mark = mark + 1",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, admin := migrated(t)
			s := open(t, d.Open(), "")
			defer load(t, s)()

			c, err := admin.Conn(t.Context())
			require.NoError(t, err)
			admin.SetMaxIdleConns(0)
			defer discard(c)
			for _, stmt := range []string{"BEGIN", stall} {
				_, err = c.ExecContext(t.Context(), stmt)
				require.NoError(t, err)
			}
			// A connection that has been closed is listed for a while longer. Those that
			// piled up would be so throughout.
			var counts []int
			over := 0
			for start := time.Now(); time.Since(start) < 2*time.Second; time.Sleep(100 * time.Millisecond) {
				var n int
				require.NoError(t, c.QueryRowContext(t.Context(), "SELECT COUNT(*) FROM information_schema.processlist"+
					" WHERE db = DATABASE() AND id <> CONNECTION_ID()").Scan(&n))
				counts = append(counts, n)
				if n > maxConns {
					over++
				}
			}
			require.LessOrEqual(t, over, len(counts)/2, "connections on the server: %v", counts)
		})
	}
}

func TestUrgentOpsPassOthers(t *testing.T) {
	t.Parallel()
	d, _ := migrated(t)
	proxy := testenv.NewProxy(t)
	s := unswept(t, d.OpenVia(proxy))
	held := want(t, s, store.Held, acquire("held"))

	// Each connection that the other op tries is stuck until the end.
	slow := acquire("slow")
	id := newRowID("", slow.Name)
	var traps []*faultproxy.Trap
	for range maxConns {
		traps = append(traps, proxy.HoldRequest(faultproxy.Contains(hex(id[:]))))
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		do(s, slow)
	}()
	harness.Receive(t, "a second try", traps[1].Sprung())
	want(t, s, store.Held, renew(held))
	want(t, s, store.Done, beat(0), release(held))
	select {
	case <-done:
		t.Fatal("the urgent ops waited for the other")
	default:
	}
	for _, trap := range traps {
		trap.Release()
	}
	<-done
}

func TestCallsThatComeTogetherShareStatements(t *testing.T) {
	t.Parallel()
	d, _ := migrated(t)
	proxy := testenv.NewProxy(t)
	s := unswept(t, d.OpenVia(proxy))
	want(t, s, store.Held, acquire("a"))
	proxy.SetDelay(100 * time.Millisecond)
	before := proxy.Stats().RoundTrips

	const callers = 40
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			op := acquire("a")
			do(s, op)
			assert.Equal(t, store.Queued, op.Status, op.Err)
		})
	}
	wg.Wait()
	require.Less(t, proxy.Stats().RoundTrips-before, callers/2)
}

func TestLockedRowHoldsNoOtherUp(t *testing.T) {
	t.Parallel()
	d, db := migrated(t)
	s := open(t, d.Open(), "")
	var held []*store.Op
	for i := range 9 {
		held = append(held, want(t, s, store.Held, acquire(fmt.Sprint(i))))
	}
	unlock := lockRow(t, db, held[4].Name)
	defer unlock()

	stuck := renew(held[4])
	done := make(chan struct{})
	go func() {
		defer close(done)
		do(s, stuck)
	}()
	for range 10 {
		time.Sleep(100 * time.Millisecond)
		want(t, s, store.Held, each(held[:4], renew)...)
	}
	together := each(held, renew)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	s.Do(ctx, together)
	for i, op := range together {
		require.Equal(t, i == 4, op.Err != nil, "%d: %v", i, op.Err)
	}

	unlock()
	<-done
	want(t, s, store.Held, each(held, renew)...)
}

func TestFullPoolStopsNeitherRenewalsNorLocking(t *testing.T) {
	t.Parallel()
	d, _ := migrated(t)
	db := d.Open()
	db.SetMaxOpenConns(4)
	s := open(t, db, "")
	held := want(t, s, store.Held, acquire("a"))

	// The application takes every connection that it can get, and keeps it.
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			if c, err := db.Conn(ctx); err == nil {
				<-ctx.Done()
				_ = c.Close()
			}
		})
	}
	for start := time.Now(); time.Since(start) < reviewEvery+time.Second; time.Sleep(store.Heartbeat) {
		want(t, s, store.Held, renew(held))
		want(t, s, store.Done, release(want(t, s, store.Held, acquire("b"))))
	}
	require.Equal(t, 4, db.Stats().InUse)
	cancel()
	wg.Wait()
}

func TestClientsLeaveTheApplicationHalfOfThePool(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 2, 5} {
		d, _ := migrated(t)
		db := d.Open()
		db.SetMaxOpenConns(size)
		var sessions []store.Session
		var held []*store.Op
		for i := range 5 {
			sessions = append(sessions, open(t, db, ""))
			held = append(held, want(t, sessions[i], store.Held, acquire(fmt.Sprint(i))))
		}
		occupy(t, db, size-size/2)()
		for i, s := range sessions {
			want(t, s, store.Held, renew(held[i]))
		}
	}
}

func TestFullPoolOfOneIsNamed(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	db.SetMaxOpenConns(1)
	occupy(t, db, 1)
	op := acquire("a")
	do(unswept(t, db), op)
	require.ErrorIs(t, op.Err, store.ErrUnanswered)
	require.ErrorContains(t, op.Err, "*sql.DB is in use")
}

func TestConnectionsAreGivenBack(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	require.Zero(t, db.Stats().InUse, "after Migrate")

	s := open(t, db, "")
	held := want(t, s, store.Held, acquire("a"))
	s.Close()
	require.Zero(t, db.Stats().InUse, "after Close")
	want(t, s, store.Done, release(held))
	require.Zero(t, db.Stats().InUse, "after a Do that follows Close")

	want(t, open(t, db, ""), store.Done, beat(0))
	harness.Eventually(t, "an idle client keeps no connection", func() bool {
		spares.mu.Lock()
		defer spares.mu.Unlock()
		return db.Stats().InUse == 0 && spares.byDB[db] == 0
	})
}

func TestRefusedLoginIsWorthRetrying(t *testing.T) {
	t.Parallel()
	d, admin := migrated(t)
	cfg := d.Config()
	cfg.User = strings.ToLower(rand.Text()[:12])
	cfg.Passwd = "new-secret"
	user := "'" + cfg.User + "'@'127.0.0.1'"
	run(t, admin, "CREATE USER "+user+" IDENTIFIED BY 'old-secret'")
	run(t, admin, "GRANT SELECT, INSERT, UPDATE, DELETE ON "+cfg.DBName+".* TO "+user)
	s := open(t, poolOf(t, cfg), "")

	op := acquire("a")
	do(s, op)
	require.ErrorContains(t, op.Err, "Access denied")
	require.NotContains(t, op.Err.Error(), "secret")
	require.False(t, op.Final)

	run(t, admin, "ALTER USER "+user+" IDENTIFIED BY 'new-secret'")
	want(t, s, store.Held, op)
	want(t, s, store.Held, renew(op), acquire("b"))
}

func TestStallCostsNoWaiterItsPlace(t *testing.T) {
	t.Parallel()
	d, _ := migrated(t)
	proxy := testenv.NewProxy(t)
	s := open(t, d.OpenVia(proxy), "")
	holder := want(t, s, store.Held, acquire("a"))
	first, dead, last := acquire("a"), acquire("a"), acquire("a")
	want(t, s, store.Queued, first, dead, last)

	// The release is the first that the server hears, when every waiter is overdue.
	proxy.Stall()
	defer time.AfterFunc(store.WaitTTL+300*time.Millisecond, proxy.Restore).Stop()
	// They follow in its batch, since they have only StallGrace.
	released := persist(t, s, release(holder), renew(last), renew(first))
	require.Contains(t, []store.Status{store.Done, store.Gone}, released.Status)
	want(t, s, store.Queued, renew(last))
	want(t, s, store.Held, renew(first))

	want(t, s, store.Done, release(first))
	harness.Eventually(t, "the dead waiter's grace ends", func() bool {
		return persist(t, s, renew(last)).Status == store.Held
	})
}
