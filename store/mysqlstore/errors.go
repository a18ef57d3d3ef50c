package mysqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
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

	errReadOnly     = errors.New("mysqlstore: the server is read-only, so it is not the primary")
	errLate         = errors.New("mysqlstore: a write was stored too late to rely on")
	errSilent       = unansweredf("a connection has gone silent")
	errNoAnswer     = unansweredf("a statement timed out")
	errNoConnection = unansweredf("connecting timed out")
	errPoolFull     = unansweredf("every connection of the *sql.DB is in use")
	errTooSlow      = unansweredf("the operation took over %v; a transaction may have locked its row", callTimeout)
)

// The server's error numbers.
const (
	erRecordChanged    = 1020
	erReadOnlyTable    = 1036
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
	erReadOnlyOption   = 1290
	erInterrupted      = 1317
	erReadOnlyMode     = 1836
	erConnectionKilled = 1927
	erRolledBack       = 3101
)

// unusableError is a fault that asking again does not cure.
type unusableError struct{ error }

func unusablef(format string, args ...any) error {
	return unusableError{fmt.Errorf("mysqlstore: "+format, args...)}
}

func unansweredf(format string, args ...any) error {
	return fmt.Errorf("mysqlstore: %w: %s", store.ErrUnanswered, fmt.Sprintf(format, args...))
}

// fail makes err the outcome of op.
func fail(op *store.Op, err error) {
	_, unusable := errors.AsType[unusableError](err)
	op.Reply = store.Reply{}
	op.Err = err
	op.Final = unusable || hasCode(err, erNoDatabase, erBadDatabase, erTableDenied, erColumnDenied, erPacketTooLarge)
}

// tablesMissing reports an error that is also what a restore looks like halfway.
func tablesMissing(err error) bool {
	return errors.Is(err, errNoTables) || hasCode(err, erBadDatabase)
}

// refused reports that the server rolled a statement back to let another through.
func refused(err error) bool {
	return hasCode(err, erDeadlock, erLockWaitTimeout, erRecordChanged, erRolledBack)
}

// demoted reports that the connection leads to a server that takes no writes.
func demoted(err error) bool {
	return errors.Is(err, errReadOnly) || hasCode(err, erReadOnlyTable, erReadOnlyOption, erReadOnlyMode)
}

func connectionLost(err error) bool {
	return errors.Is(err, mysql.ErrInvalidConn) || errors.Is(err, driver.ErrBadConn) ||
		hasCode(err, erShutdown, erInterrupted, erConnectionKilled)
}

// curable reports that another connection may well succeed at once.
func curable(err error) bool {
	return errors.Is(err, errSilent) || connectionLost(err) || demoted(err)
}

// unsound reports that a connection whose statement ended with err must not be
// used again. Only the server's own complaints show that it is in order.
func unsound(err error) bool {
	_, fromServer := errors.AsType[*mysql.MySQLError](err)
	_, unusable := errors.AsType[unusableError](err)
	return err != nil && (curable(err) || !fromServer && !unusable)
}

// mayHaveWaited reports that a write that ended with err may have met a row lock.
func mayHaveWaited(err error) bool {
	return errors.Is(err, store.ErrUnanswered) || hasCode(err, erLockWaitTimeout)
}

// timedOut reports that err comes from ctx's deadline, or from one in the DSN.
func timedOut(ctx context.Context, err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return errors.Is(ctx.Err(), context.DeadlineExceeded) || ok && timeout.Timeout()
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
func explain(ctx context.Context, c *sql.Conn, err error) error {
	if !hasCode(err, erNoSuchTable, erBadField) {
		return err
	}
	var version int
	if c.QueryRowContext(ctx, "SELECT version FROM baton_meta LIMIT 1").Scan(&version) == nil && version != format {
		return checkFormat(version)
	}
	if hasCode(err, erNoSuchTable) {
		return errNoTables
	}
	return unusablef("the tables differ from schema.sql: %v", err)
}
