// Package mysqlstore keeps Baton's locks in MySQL or MariaDB, through a
// [sql.DB] opened with github.com/go-sql-driver/mysql.
//
// The server cannot push news, so waiters poll, and a holder hears of a forced
// release only at its next renewal. The database must be one primary: a read
// from a replica, or a failover that loses writes, can admit two holders.
//
// Each name is one row that holds its whole queue. An operation reads the row
// and the server's clock, applies the queue's rule in memory, and writes the
// row back in one statement, provided that nobody else wrote it meanwhile. No
// row lock, transaction or connection outlives a statement, so a client that
// stalls at any point delays nobody.
package mysqlstore

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"strings"

	"github.com/batonlock/baton/store"
)

//go:embed schema.sql
var schema string

// format is the version in schema.sql.
const format = 1

// Store is a database that keeps locks. Several clients may share one.
type Store struct {
	db *sql.DB
}

// New returns a Store on db, whose DSN must name a database. It does not reach
// the server, and the Store never closes db.
func New(db *sql.DB) *Store { return &Store{db: db} }

// Migrate makes the tables if they are missing, and fails if they have a format
// that this version of Baton does not know. Every process may call it at
// start-up: when the tables exist it only reads.
func (s *Store) Migrate(ctx context.Context) error {
	if s == nil || s.db == nil {
		return errNilDB
	}
	if err := probe(ctx, s.db); !errors.Is(err, errNoTables) {
		return err
	}
	if err := s.create(ctx); err != nil {
		return fmt.Errorf("mysqlstore: making the tables: %w", err)
	}
	return probe(ctx, s.db)
}

func (s *Store) create(ctx context.Context) error {
	// The transaction is only there to commit the INSERT if autocommit is off.
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	for _, stmt := range strings.Split(strings.TrimRight(schema, ";\r\n"), ";") {
		if _, err := tx.ExecContext(ctx, stmt); err != nil {
			return err
		}
	}
	return tx.Commit()
}

// Open implements [store.Store].
func (s *Store) Open(cfg store.Config) (store.Session, error) {
	switch {
	case s == nil || s.db == nil:
		return nil, errNilDB
	case cfg.Replicas > 0:
		return nil, errors.New("mysqlstore: waiting for replicas is not supported; use the server's semi-synchronous replication")
	case len(cfg.Prefix) > store.MaxPrefix:
		return nil, fmt.Errorf("mysqlstore: the prefix is longer than %d bytes", store.MaxPrefix)
	}
	return newSession(s.db, cfg), nil
}

// probe reports why the tables cannot be used, if they cannot.
func probe(ctx context.Context, db *sql.DB) error {
	_, err := read(ctx, db, []*row{{}})
	return err
}
