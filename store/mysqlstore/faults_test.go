package mysqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/store"
)

// meddler is a connector that lets a test step in around the next write.
type meddler struct {
	driver.Connector
	next atomic.Pointer[func(write func()) error]
}

type meddledConn struct {
	driver.Conn
	driver.QueryerContext
	m *meddler
}

func meddled(t *testing.T, d *testenv.Database) (store.Session, *meddler) {
	connector, err := mysql.NewConnector(d.Config())
	require.NoError(t, err)
	m := &meddler{Connector: connector}
	db := sql.OpenDB(m)
	db.SetMaxOpenConns(1) // or a slow meddler's write is sent again beside it
	t.Cleanup(func() { _ = db.Close() })
	s := unswept(t, db)
	want(t, s, store.Done, beat(0)) // writes the ledger
	return s, m
}

// around runs f in place of the next write. An error from f replaces the reply.
func (m *meddler) around(f func(write func()) error) { m.next.Store(&f) }

func (m *meddler) Connect(ctx context.Context) (driver.Conn, error) {
	c, err := m.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return meddledConn{c, c.(driver.QueryerContext), m}, nil
}

func (c meddledConn) ExecContext(ctx context.Context, stmt string, args []driver.NamedValue) (res driver.Result, err error) {
	write := func() { res, err = c.Conn.(driver.ExecerContext).ExecContext(ctx, stmt, args) }
	if f := c.m.next.Swap(nil); f == nil {
		write()
	} else if fault := (*f)(write); fault != nil {
		return nil, fault
	}
	return res, err
}

func TestLostReplyIsResent(t *testing.T) {
	t.Parallel()
	d, _ := migrated(t)
	s, m := meddled(t, d)
	lose := func(write func()) error { write(); return mysql.ErrInvalidConn }

	m.around(lose)
	held := want(t, s, store.Held, acquire("a"))
	require.True(t, held.Resent)
	require.Len(t, want(t, s, store.Done, inspect("a")).Tickets, 1)
	m.around(lose)
	require.True(t, want(t, s, store.Gone, release(held)).Resent)
	require.False(t, want(t, s, store.Gone, release(held)).Resent)
}

func TestDeadlockIsRetried(t *testing.T) {
	t.Parallel()
	d, _ := migrated(t)
	s, m := meddled(t, d)
	deadlock := func(func()) error { return &mysql.MySQLError{Number: erDeadlock} }

	m.around(deadlock)
	held := want(t, s, store.Held, acquire("a"))
	m.around(deadlock)
	require.False(t, want(t, s, store.Done, release(held)).Resent)
}

func TestBatchThatLosesOneRowKeepsTheOthers(t *testing.T) {
	t.Parallel()
	d, db := migrated(t)
	s, m := meddled(t, d)
	a, b := acquire("a"), acquire("b")
	want(t, s, store.Held, a, b)
	other := unswept(t, db)

	var waiter *store.Op
	m.around(func(write func()) error {
		waiter = want(t, other, store.Queued, acquire("b"))
		write()
		return nil
	})
	want(t, s, store.Done, release(a), release(b))
	want(t, other, store.Held, renew(waiter))

	// When a stored row is written over at once, nothing tells it from the lost one.
	want(t, s, store.Held, a)
	m.around(func(write func()) error {
		want(t, other, store.Queued, acquire("b"))
		write()
		do(other, acquire("a"))
		return nil
	})
	ops := []*store.Op{release(a), release(waiter)}
	do(s, ops...)
	for _, op := range ops {
		require.True(t, isDone(op), "%+v", op)
	}
}

func TestPausedClientBlocksNobodyAndGetsNoOldNumber(t *testing.T) {
	t.Parallel()
	for _, deletion := range []string{"none", "sweep", "by hand"} {
		t.Run(deletion, func(t *testing.T) {
			t.Parallel()
			d, db := migrated(t)
			s, m := meddled(t, d)
			other := unswept(t, db)
			var rival *store.Op
			m.around(func(write func()) error {
				rival = want(t, other, store.Held, acquire("a"))
				want(t, other, store.Done, release(rival))
				switch deletion {
				case "sweep":
					run(t, db, "UPDATE baton_locks SET expires = 0"+locks)
					require.NoError(t, sweep(t.Context(), db))
				case "by hand":
					run(t, db, "DELETE FROM baton_locks"+locks)
					time.Sleep(3 * freshFor)
				}
				write()
				return nil
			})
			late := want(t, s, store.Held, acquire("a"))
			require.Greater(t, late.Number, rival.Number)
		})
	}
}

func TestClockIsReadAfterARowLockWait(t *testing.T) {
	t.Parallel()
	d, db := migrated(t)
	patient, hasty := unswept(t, db), unswept(t, poolWith(t, d, "innodb_lock_wait_timeout=1"))
	want(t, patient, store.Done, release(want(t, patient, store.Held, acquire("free"))))
	want(t, hasty, store.Done, release(want(t, hasty, store.Held, acquire("timeout"))))
	renewed, released := request(store.Acquire, "renewed", time.Second), request(store.Acquire, "released", time.Second)
	want(t, patient, store.Held, renewed, released)

	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = tx.ExecContext(t.Context(), "UPDATE baton_locks SET mark = mark + 1")
	require.NoError(t, err)

	var wg sync.WaitGroup
	ops := []*store.Op{renew(renewed), release(released), acquire("free"), acquire("new")}
	ops[0].TTL = time.Minute
	for _, op := range ops {
		wg.Go(func() { do(patient, op) })
	}
	timedOut := acquire("timeout")
	wg.Go(func() { do(hasty, timedOut) })
	time.Sleep(2500 * time.Millisecond)
	unlocked := time.Now()
	require.NoError(t, tx.Rollback())
	wg.Wait()

	assert.Equal(t, store.Gone, ops[0].Status, "an expired holder was revived")
	assert.Equal(t, store.Gone, ops[1].Status)
	for _, op := range []*store.Op{ops[2], ops[3], timedOut} {
		require.NoError(t, op.Err)
		left := want(t, patient, store.Done, inspect(op.Name)).Tickets[0].Left
		assert.Greater(t, left+time.Since(unlocked), time.Minute-1500*time.Millisecond, op.Name)
	}
}

func TestRacingFirstInsertsAndARowDeletedByHand(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	var sessions []store.Session
	for range 8 {
		sessions = append(sessions, open(t, db, ""))
	}
	s := sessions[0]
	var last int64
	for range 3 {
		var wg sync.WaitGroup
		ops := make([]*store.Op, 50)
		for i := range ops {
			ops[i] = request(store.Try, "a", time.Minute)
			wg.Go(func() { do(sessions[i%len(sessions)], ops[i]) })
		}
		wg.Wait()
		var winners []*store.Op
		for _, op := range ops {
			require.NoError(t, op.Err)
			if op.Status == store.Held {
				winners = append(winners, op)
			}
		}
		require.Len(t, winners, 1)
		require.Greater(t, winners[0].Number, last)
		last = winners[0].Number

		run(t, db, "DELETE FROM baton_locks"+locks)
		want(t, s, store.Gone, release(winners[0]))
	}
}

func TestOverlappingBatchesExcludeEachOther(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	db.SetMaxIdleConns(20)
	var (
		inside  [12]atomic.Bool
		numbers [12]atomic.Int64
		grants  atomic.Int64
		wg      sync.WaitGroup
	)
	for worker := range uint64(8) {
		s, random := open(t, db, ""), rand.New(rand.NewPCG(1, worker))
		wg.Go(func() {
			for range 30 {
				if worker == 0 {
					// Have the sweep race with the others for every free row.
					_, _ = db.ExecContext(t.Context(), "UPDATE baton_locks SET expires = 0 WHERE queue IS NULL")
					_ = sweep(t.Context(), db)
					continue
				}
				var ops, won []*store.Op
				for _, i := range random.Perm(len(inside))[:1+random.IntN(4)] {
					ops = append(ops, request(store.Try, strings.Repeat("n", i+1), time.Minute))
				}
				do(s, ops...)
				for _, op := range ops {
					if i := len(op.Name) - 1; assert.NoError(t, op.Err) && op.Status == store.Held {
						assert.False(t, inside[i].Swap(true), "two holders")
						assert.Less(t, numbers[i].Swap(op.Number), op.Number)
						won = append(won, release(op))
					}
				}
				grants.Add(int64(len(won)))
				time.Sleep(time.Millisecond)
				for _, op := range won {
					inside[len(op.Name)-1].Store(false)
				}
				do(s, won...)
				for _, op := range won {
					assert.True(t, isDone(op), "%+v", op)
				}
			}
		})
	}
	wg.Wait()
	require.Greater(t, grants.Load(), int64(len(inside)))
	require.Empty(t, scan(t, open(t, db, "")))
}

func TestDeadWaitersExpireAndALiveOneKeepsItsPlace(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	s := open(t, db, "")
	holder := want(t, s, store.Held, acquire("a"))
	var line []*store.Op
	for i := range 100 {
		line = append(line, acquire("a"))
		line[i].Request.Label = fmt.Sprint(i)
	}
	want(t, s, store.Queued, line...)
	want(t, s, store.Done, release(holder))
	require.Eventually(t, func() bool {
		poll := renew(line[99])
		do(s, poll)
		return poll.Status == store.Held
	}, 10*time.Second, 50*time.Millisecond)
	tickets := want(t, s, store.Done, inspect("a")).Tickets
	require.Len(t, tickets, 1)
	require.Equal(t, "99", tickets[0].Label)
}
