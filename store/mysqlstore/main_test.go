package mysqlstore

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/store"
)

// The tests share one server, each with a database of its own.
var (
	started     *testenv.MySQL
	startServer = sync.OnceValue(func() (err error) {
		started, err = testenv.StartMySQL()
		return err
	})
)

func TestMain(m *testing.M) {
	code := m.Run()
	if started != nil {
		_ = started.Close()
	}
	os.Exit(code)
}

func server(t testing.TB) *testenv.MySQL {
	t.Helper()
	err := startServer()
	if errors.Is(err, testenv.ErrNotInstalled) {
		return testenv.NewMySQL(t) // skips, or fails in CI
	}
	require.NoError(t, err)
	return started
}

// migrated returns a new database with the tables, and a pool on it.
func migrated(t testing.TB) (*testenv.Database, *sql.DB) {
	t.Helper()
	d := server(t).NewDatabase(t)
	db := d.Open()
	require.NoError(t, New(db).Migrate(t.Context()))
	return d, db
}

// pool opens d with more DSN parameters.
func pool(t testing.TB, d *testenv.Database, params string) *sql.DB {
	t.Helper()
	cfg, err := mysql.ParseDSN(d.DSN() + "?" + params)
	require.NoError(t, err)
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
	s.Close()
	return s
}

// request returns an exclusive op of kind, for a new ticket.
func request(kind store.Kind, name string, ttl time.Duration) *store.Op {
	return &store.Op{
		Kind: kind, Name: name, Ticket: rand.Text(), TTL: ttl,
		Request: &store.Request{Mode: store.Exclusive, Weight: 1},
	}
}

func acquire(name string) *store.Op { return request(store.Acquire, name, time.Minute) }
func inspect(name string) *store.Op { return &store.Op{Kind: store.Inspect, Name: name} }

func renew(op *store.Op) *store.Op {
	return &store.Op{Kind: store.Renew, Name: op.Name, Ticket: op.Ticket, TTL: op.TTL}
}

func release(op *store.Op) *store.Op {
	return &store.Op{Kind: store.Release, Name: op.Name, Ticket: op.Ticket}
}

func do(s store.Session, ops ...*store.Op) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	s.Do(ctx, ops)
}

// want runs ops as one batch, requires status of each, and returns the first.
func want(t testing.TB, s store.Session, status store.Status, ops ...*store.Op) *store.Op {
	t.Helper()
	do(s, ops...)
	for _, op := range ops {
		require.NoError(t, op.Err)
		require.Equal(t, status, op.Status)
	}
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
