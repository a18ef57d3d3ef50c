package mysqlstore

import (
	"context"
	"crypto/rand"
	"database/sql"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/store"
)

func TestMain(m *testing.M) { os.Exit(harness.RunWithoutLeaks(m, harness.Size(48, 24))) }

// migrated returns a new database with the tables, and a pool on it.
func migrated(t testing.TB) (*testenv.Database, *sql.DB) {
	t.Helper()
	d := harness.MySQL(t).NewDatabase(t)
	db := d.Open()
	require.NoError(t, New(db).Migrate(t.Context()))
	return d, db
}

// poolWith opens d with more DSN parameters.
func poolWith(t testing.TB, d *testenv.Database, params string) *sql.DB {
	t.Helper()
	cfg, err := mysql.ParseDSN(d.DSN() + "?" + params)
	require.NoError(t, err)
	return poolOf(t, cfg)
}

func poolOf(t testing.TB, cfg *mysql.Config) *sql.DB {
	t.Helper()
	cfg.Logger = &mysql.NopLogger{}
	connector, err := mysql.NewConnector(cfg)
	require.NoError(t, err)
	db := sql.OpenDB(connector)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func open(t testing.TB, db *sql.DB, prefix string) store.Session {
	t.Helper()
	s, err := New(db).Open(store.Config{Prefix: prefix})
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

// unswept opens a session that sends only the statements of its ops.
func unswept(t testing.TB, db *sql.DB) store.Session {
	s := open(t, db, "")
	s.(*session).sweeper.stop()
	return s
}

// sweep sweeps db now.
func sweep(ctx context.Context, db *sql.DB) error {
	s := newSession(db, store.Config{})
	defer s.Close()
	return s.sweeper.sweep(ctx)
}

// locks ends a statement's condition on the rows of baton_locks that are locks.
const locks = " WHERE expires < 9223372036854775807"

// newTicket returns the id of a ticket of a new client.
func newTicket() string {
	id := []byte(rand.Text())
	id[store.ClientLen] = store.Beats.Letter()
	return string(id)
}

// request returns an exclusive op of kind, for a new ticket.
func request(kind store.Kind, name string, ttl time.Duration) *store.Op {
	return &store.Op{
		Kind: kind, Name: name, Ticket: newTicket(), TTL: ttl,
		Request: &store.Request{Mode: store.Exclusive, Weight: 1},
	}
}

func acquire(name string) *store.Op { return request(store.Acquire, name, time.Minute) }
func inspect(name string) *store.Op { return &store.Op{Kind: store.Inspect, Name: name} }

func renew(op *store.Op) *store.Op {
	return &store.Op{Kind: store.Renew, Name: op.Name, Ticket: op.Ticket, TTL: op.TTL, Known: op.Number}
}

func restore(op *store.Op) *store.Op {
	return &store.Op{Kind: store.Restore, Name: op.Name, Ticket: op.Ticket, TTL: op.TTL, Known: op.Number, Request: op.Request}
}

func beat(known int64) *store.Op { return &store.Op{Kind: store.Beat, Name: "a", Known: known} }

func release(op *store.Op) *store.Op {
	return &store.Op{Kind: store.Release, Name: op.Name, Ticket: op.Ticket}
}

func do(s store.Session, ops ...*store.Op) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	s.Do(ctx, ops)
}

// isDone allows for an overdue write that was sent again, and found its own work.
func isDone(op *store.Op) bool {
	return op.Status == store.Done || op.Status == store.Gone && op.Resent
}

// want runs ops as one batch, requires status of each, and returns the first.
func want(t testing.TB, s store.Session, status store.Status, ops ...*store.Op) *store.Op {
	t.Helper()
	do(s, ops...)
	for _, op := range ops {
		require.NoError(t, op.Err)
		if status != store.Done || !isDone(op) {
			require.Equal(t, status, op.Status)
		}
	}
	return ops[0]
}

// persist sends ops until they get replies, as a client does, and returns the first.
func persist(t *testing.T, s store.Session, ops ...*store.Op) *store.Op {
	t.Helper()
	harness.Eventually(t, "the store answers", func() bool {
		do(s, ops...)
		return !slices.ContainsFunc(ops, func(op *store.Op) bool { return op.Err != nil && !op.Final })
	}, func() any { return ops[0].Err })
	return ops[0]
}

func each(ops []*store.Op, f func(*store.Op) *store.Op) []*store.Op {
	var out []*store.Op
	for _, op := range ops {
		out = append(out, f(op))
	}
	return out
}

func run(t testing.TB, db *sql.DB, stmt string) {
	t.Helper()
	_, err := db.ExecContext(t.Context(), stmt)
	require.NoError(t, err)
}

func count(t testing.TB, db *sql.DB, stmt string) (n int) {
	t.Helper()
	require.NoError(t, db.QueryRowContext(t.Context(), stmt).Scan(&n))
	return n
}

func scan(t testing.TB, s store.Session) (all []string) {
	t.Helper()
	require.NoError(t, s.Scan(t.Context(), func(names []string) bool {
		// Listing inspects as it goes, which needs a connection.
		want(t, s, store.Done, inspect(names[0]))
		all = append(all, names...)
		return true
	}))
	return all
}
