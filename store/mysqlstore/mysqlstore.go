// Package mysqlstore keeps Baton's locks in MySQL or MariaDB, through a
// [sql.DB] opened with github.com/go-sql-driver/mysql.
//
// The server cannot push news, so waiters poll, and a holder hears of a forced
// release only at its next renewal. The database must be one primary. After a
// restart, a failover or a restore, the store grants nothing for a moment, while
// holders put back what the server lost.
//
// Each name is one row that holds its whole queue. An operation reads the row
// and the server's clock, applies the queue's rule in memory, and writes the
// row back in one statement, provided that nobody else wrote it meanwhile. No
// row lock or transaction outlives a statement, so a client that stalls at any
// point delays nobody.
//
// A client uses at most three of the pool's connections. While it holds or awaits
// a lock it keeps one of them for its renewals, unless the pool has only one.
package mysqlstore

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/batonlock/baton/store"
)

//go:embed schema.sql
var schema string

const (
	// format is the version in schema.sql.
	format = 1
	// createTimeout bounds the making of the tables.
	createTimeout = time.Minute
)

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
	session := newSession(s.db, store.Config{})
	defer session.Close()
	err := session.probe(ctx)
	switch {
	case errors.Is(err, errReadOnly):
		return nil // the tables are there, and a failover may be under way
	case !errors.Is(err, errNoTables):
		return err
	}
	session.pool.resign()
	if err := s.create(ctx); err != nil {
		return fmt.Errorf("mysqlstore: making the tables: %w", err)
	}
	return session.probe(ctx)
}

func (s *Store) create(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, createTimeout)
	defer cancel()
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
