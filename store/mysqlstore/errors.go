package mysqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"

	"github.com/go-sql-driver/mysql"

	"github.com/batonlock/baton/store"
)

var (
	errNilDB      = unusablef("the *sql.DB is nil")
	errNoTables   = unusablef("Baton's tables are missing from this database; call Migrate or run schema.sql")
	errAutocommit = unusablef("autocommit is off; add autocommit=1 to the DSN")
	errDamaged    = unusablef("the lock's row in baton_locks is damaged; delete it")
	errFull       = unusablef("the lock's holders and waiters, with their content, fill %d MiB", maxQueue>>20)
)

// The server's error numbers.
const (
	erRecordChanged    = 1020
	erDatabaseDenied   = 1044
	erAccessDenied     = 1045
	erNoDatabase       = 1046
	erBadDatabase      = 1049
	erShutdown         = 1053
	erBadField         = 1054
	erTableDenied      = 1142
	erColumnDenied     = 1143
	erNoSuchTable      = 1146
	erPacketTooLarge   = 1153
	erLockWaitTimeout  = 1205
	erDeadlock         = 1213
	erInterrupted      = 1317
	erConnectionKilled = 1927
	erRolledBack       = 3101
)

// unusableError is a fault that asking again does not cure.
type unusableError struct{ error }

func unusablef(format string, args ...any) error {
	return unusableError{fmt.Errorf("mysqlstore: "+format, args...)}
}

// fail makes err the outcome of op.
func fail(op *store.Op, err error) {
	_, final := errors.AsType[unusableError](err)
	final = final || hasCode(err, erDatabaseDenied, erAccessDenied, erNoDatabase, erBadDatabase,
		erTableDenied, erColumnDenied, erPacketTooLarge)
	op.Reply, op.Err, op.Final = store.Reply{}, err, final
}

// refused reports that the server rolled a statement back to let another through.
func refused(err error) bool {
	return hasCode(err, erDeadlock, erLockWaitTimeout, erRecordChanged, erRolledBack)
}

func connectionLost(err error) bool {
	return errors.Is(err, mysql.ErrInvalidConn) || errors.Is(err, driver.ErrBadConn) ||
		hasCode(err, erShutdown, erInterrupted, erConnectionKilled)
}

func hasCode(err error, codes ...uint16) bool {
	e, ok := errors.AsType[*mysql.MySQLError](err)
	return ok && slices.Contains(codes, e.Number)
}

func checkFormat(version int) error {
	if version == format {
		return nil
	}
	return unusablef("the tables have format %d, but this version of Baton knows only format %d; upgrade Baton", version, format)
}

// explain turns the server's complaint about a table or a column into advice.
func explain(ctx context.Context, db *sql.DB, err error) error {
	if !hasCode(err, erNoSuchTable, erBadField) {
		return err
	}
	var version int
	if db.QueryRowContext(ctx, "SELECT version FROM baton_meta LIMIT 1").Scan(&version) == nil && version != format {
		return checkFormat(version)
	}
	if hasCode(err, erNoSuchTable) {
		return errNoTables
	}
	return unusablef("the tables differ from schema.sql: %v", err)
}
