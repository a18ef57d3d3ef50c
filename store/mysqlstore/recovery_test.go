package mysqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/store"
)

// backup is the statements that put both tables back as they were.
type backup []string

func backUp(t *testing.T, db *sql.DB) backup {
	t.Helper()
	b := backup{"DELETE FROM baton_locks", "DELETE FROM baton_meta"}
	for _, stmt := range []string{
		"SELECT CONCAT('INSERT INTO baton_meta VALUES (', CONCAT_WS(',', id, version, mark, swept), ')') FROM baton_meta",
		"SELECT CONCAT('INSERT INTO baton_locks VALUES (', CONCAT_WS(',', " + literal("id") + "," + literal("prefix") + "," +
			literal("name") + ", stamp, mark, expires," + literal("sole") + "," + literal("queue") + "), ')') FROM baton_locks",
	} {
		res, err := db.QueryContext(t.Context(), stmt)
		require.NoError(t, err)
		for res.Next() {
			insert, err := scanOne[string](res)
			require.NoError(t, err)
			b = append(b, insert)
		}
		require.NoError(t, res.Err())
	}
	return b
}

func literal(column string) string { return "IFNULL(CONCAT('X''', HEX(" + column + "), ''''), 'NULL')" }

func (b backup) restore(t *testing.T, db *sql.DB) {
	t.Helper()
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	for _, stmt := range b {
		_, err := tx.ExecContext(t.Context(), stmt)
		require.NoError(t, err)
	}
	require.NoError(t, tx.Commit())
}

func try(name string) *store.Op { return request(store.Try, name, time.Minute) }

// wantRecovery requires that a pause is under way, in which held can be put back.
func wantRecovery(t *testing.T, s store.Session, held *store.Op, cause string) {
	t.Helper()
	b, back, rival := beat(held.Number), restore(held), try(held.Name)
	do(s, b, back, rival)
	require.NoError(t, b.Err)
	require.Equal(t, cause, b.Cause)
	require.NotZero(t, b.Epoch)
	require.Equal(t, store.Held, back.Status)
	require.Equal(t, held.Number, back.Number)

	harness.Eventually(t, "the pause ends", func() bool { return persist(t, s, rival).Status != store.Paused })
	require.Equal(t, store.Busy, rival.Status)
	require.Equal(t, b.Epoch, want(t, s, store.Done, beat(held.Number)).Epoch, "one loss is one pause")
	want(t, s, store.Held, renew(held))
}

func TestEmptiedTablePausesEvenANewProcess(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	s := open(t, db, "")
	held := want(t, s, store.Held, acquire("a"))
	run(t, db, "TRUNCATE baton_locks")
	require.Positive(t, want(t, open(t, db, "other"), store.Paused, try("b")).Pause)
	wantRecovery(t, s, held, causeEmptied)
}

func TestHolderFindsItsRowLost(t *testing.T) {
	t.Parallel()
	for _, by := range []string{"a beat", "a renewal"} {
		for _, row := range []string{"missing", "older"} {
			t.Run(by+" finds it "+row, func(t *testing.T) {
				t.Parallel()
				_, db := migrated(t)
				s := unswept(t, db)
				earlier := want(t, s, store.Held, acquire("earlier"))
				if row == "older" {
					earlier = want(t, s, store.Held, acquire("a"))
				}
				old := backUp(t, db)
				want(t, s, store.Done, release(earlier))
				held := want(t, s, store.Held, acquire("a"))

				old.restore(t, db)
				if by == "a beat" {
					require.Positive(t, want(t, s, store.Done, beat(held.Number)).Pause)
				} else {
					want(t, unswept(t, db), store.Paused, renew(held))
				}
				wantRecovery(t, s, held, causeRowLost)
			})
		}
	}
}

func TestRestoreThatLosesOnlyRenewalsPauses(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	s := unswept(t, db)
	held := want(t, s, store.Held, acquire("a"))
	run(t, db, "UPDATE baton_locks SET queue = NULL, sole = NULL"+locks) // as if it had expired
	old := backUp(t, db)
	require.NoError(t, s.(*session).sweeper.sweepIfDue(t.Context()))
	require.Zero(t, want(t, s, store.Done, beat(held.Number)).Epoch)

	old.restore(t, db)
	want(t, s, store.Paused, renew(held))
	wantRecovery(t, s, held, causeRestore)
}

func TestSecondLossBeginsThePauseAnew(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	s := unswept(t, db)
	want(t, s, store.Done, beat(0))
	old := backUp(t, db)
	held := want(t, s, store.Held, acquire("a"))
	old.restore(t, db)
	first := want(t, s, store.Done, beat(held.Number)).Epoch
	want(t, s, store.Held, restore(held))

	old.restore(t, db)
	require.Greater(t, want(t, s, store.Done, beat(held.Number)).Epoch, first)
	wantRecovery(t, s, held, causeRestore)
}

func TestWaitersKeepTheirOrderThroughALoss(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	s := open(t, db, "")
	held := want(t, s, store.Held, acquire("a"))
	var line []*store.Op
	for i := range 3 {
		op := want(t, s, store.Queued, acquire("a"))
		op.Since = op.Now - 10 + int64(i)
		line = append(line, op)
	}
	run(t, db, "DELETE FROM baton_locks")
	newcomer := acquire("a")
	want(t, s, store.Queued, newcomer, line[2], line[0], line[1])
	want(t, s, store.Held, restore(held))

	var order []string
	for _, ticket := range want(t, s, store.Done, inspect("a")).Tickets {
		order = append(order, ticket.ID)
	}
	require.Equal(t, []string{held.Ticket, line[0].Ticket, line[1].Ticket, line[2].Ticket, newcomer.Ticket}, order)
}

func TestNumbersRiseAfterALossWithTheClockBehind(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	s := unswept(t, db)
	run(t, db, fmt.Sprint("UPDATE baton_meta SET mark = ", time.Now().Add(time.Hour).UnixMicro()))
	last := want(t, s, store.Held, acquire("a"))
	want(t, s, store.Done, release(last))
	run(t, db, "DELETE FROM baton_locks")
	run(t, db, "UPDATE baton_meta SET mark = 0")

	require.Positive(t, want(t, s, store.Done, beat(last.Number)).Pause)
	other, next := unswept(t, db), try("a")
	harness.Eventually(t, "the pause ends", func() bool { return persist(t, other, next).Status == store.Held })
	require.Greater(t, next.Number, last.Number)
}

func TestOrdinaryEndsAreNotLostData(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	s := unswept(t, db)
	seized := want(t, s, store.Held, acquire("seized"))
	expired := want(t, s, store.Held, request(store.Acquire, "expired", time.Millisecond))
	evicted := want(t, s, store.Held, acquire("evicted"))
	other := unswept(t, db)
	want(t, other, store.Done, &store.Op{Kind: store.Evict, Name: "evicted", Known: evicted.Number})
	want(t, other, store.Held, request(store.Seize, "seized", time.Minute))
	time.Sleep(2 * time.Millisecond)

	for range 2 {
		want(t, s, store.Gone, renew(seized), renew(expired), renew(evicted))
		want(t, s, store.Gone, &store.Op{Kind: store.Evict, Name: "unused", Known: 1 << 60})
		require.Zero(t, want(t, s, store.Done, beat(evicted.Number)).Epoch)
		// The second time round, the rows have been swept.
		run(t, db, "UPDATE baton_locks SET expires = 0"+locks)
		require.NoError(t, sweep(t.Context(), db))
	}
}

func TestLookingWritesNothing(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	want(t, unswept(t, db), store.Done, inspect("a"))
	require.Zero(t, count(t, db, "SELECT COUNT(*) FROM baton_locks"))
}

func TestWhatCountsAsAnotherServer(t *testing.T) {
	const started, minute = 1_800_000_000, 60
	for _, c := range []struct {
		name   string
		server identity
		uptime int64
		cause  string
	}{
		{"the same", identity{1, started}, minute, ""},
		{"the same, after 2^24 reads", identity{1, started + 1}, minute, ""},
		{"just restarted", identity{1, started + 5}, 0, causeRestart},
		{"restarted, and slow to recover", identity{1, started + 5}, 5 * minute, causeRestart},
		{"restarted yesterday", identity{1, started + 5}, 1440 * minute, ""},
		{"restarted with its clock behind", identity{1, started - 5}, 0, causeRestart},
		{"a replica, long up", identity{2, started}, 1440 * minute, causeFailover},
	} {
		v := view{ledger: ledger{server: identity{1, started}}, ledgerRow: &row{stamp: 1}}
		v.server = c.server
		v.now = (c.server.boot + c.uptime) * 1e6
		cause, err := v.loss(t.Context(), nil)
		require.NoError(t, err)
		require.Equal(t, c.cause, cause, c.name)
	}
}

// The cases take turns on a server of their own, since starting one is slow. The
// first also ages it: a restart within a second or two of the last goes unnoticed.
func TestServerFaults(t *testing.T) {
	t.Parallel()
	srv := testenv.NewMySQL(t)
	newDatabase := func(t *testing.T) (*testenv.Database, *sql.DB) {
		d := srv.NewDatabase(t)
		db := poolOf(t, d.Config())
		require.NoError(t, New(db).Migrate(t.Context()))
		return d, db
	}

	t.Run("a frozen server gets three connections at most", func(t *testing.T) {
		d, _ := newDatabase(t)
		proxy := testenv.NewProxy(t)
		s := open(t, d.OpenVia(proxy), "")
		defer load(t, s)()
		require.NoError(t, srv.Pause())
		defer func() { require.NoError(t, srv.Resume()) }()
		before := proxy.Stats().Accepted
		time.Sleep(2 * time.Second)
		require.LessOrEqual(t, proxy.Stats().Open, maxConns)
		require.Less(t, proxy.Stats().Accepted-before, maxConns)
	})

	t.Run("a restart pauses even a new process", func(t *testing.T) {
		_, db := newDatabase(t)
		s := open(t, db, "")
		want(t, s, store.Done, beat(0))
		old := backUp(t, db)
		held := want(t, s, store.Held, acquire("a"))
		old.restore(t, db)

		srv.Kill()
		op := renew(held)
		do(s, op)
		require.Error(t, op.Err)
		require.False(t, op.Final)

		require.NoError(t, srv.Restart())
		want(t, open(t, db, ""), store.Paused, try("a"))
		wantRecovery(t, s, held, causeRestart)
	})

	t.Run("a demoted primary is left for one that lags", func(t *testing.T) {
		d, primary := newDatabase(t)
		cfg := d.Config()
		other := harness.MySQL(t).NewDatabase(t)
		lagging := other.Config()
		lagging.DBName = fmt.Sprint("replica_of_", other.Config().DBName)
		cfg.DBName = lagging.DBName
		run(t, primary, "CREATE DATABASE "+cfg.DBName)
		run(t, other.Open(), "CREATE DATABASE "+cfg.DBName)
		replica := poolOf(t, lagging)
		require.NoError(t, New(replica).Migrate(t.Context()))

		// One name leads to either server, and old connections stay open.
		var promoted atomic.Bool
		cfg.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if promoted.Load() {
				addr = lagging.Addr
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		}
		db := poolOf(t, cfg)
		require.NoError(t, New(db).Migrate(t.Context()))
		db.SetMaxIdleConns(16)
		occupy(t, db, 10)()
		s := open(t, db, "")
		want(t, s, store.Done, beat(0))
		backUp(t, db).restore(t, replica)
		held := want(t, s, store.Held, acquire("a"))

		run(t, primary, "SET GLOBAL read_only = 1")
		promoted.Store(true)
		want(t, open(t, replica, ""), store.Paused, try("a"))
		wantRecovery(t, s, held, causeFailover)

		stranded := try("a")
		do(open(t, primary, ""), stranded)
		require.ErrorIs(t, stranded.Err, errReadOnly)
		require.False(t, stranded.Final)
	})
}
