package mysqlstore

import (
	"context"
	"database/sql"
	"sync/atomic"
	"time"
)

const (
	// minPatience is how long a statement may take on a fast link before its
	// connection is in doubt.
	minPatience = 700 * time.Millisecond
	// statementTimeout is when a statement's connection is closed.
	statementTimeout = 3 * time.Second
	// maxLatency is the slowest link that patience adapts to.
	maxLatency = time.Second
	// waryFor is how long after a write has waited that writes pass over locked rows.
	waryFor = time.Minute
)

// link sends one statement at a time, and gets past a connection that has gone
// silent. A session has two: one is for urgent operations only.
type link struct {
	pool   *pool
	stalls *stalls
	urgent bool
	// running has a token for each statement under way. Its room leaves the
	// session's other link a connection, whatever happens to this one's.
	running chan struct{}

	latency   atomic.Int64 // a recent high, in nanoseconds
	waryUntil time.Time
}

func newLink(p *pool, s *stalls, urgent bool) *link {
	return &link{pool: p, stalls: s, urgent: urgent, running: make(chan struct{}, maxConns-1)}
}

// ask runs statement, whose text has size bytes, and returns its result. If that is
// overdue and another connection can be had, it returns errSilent, and the caller should
// start again. The statement then runs on, so it must share no memory with the caller.
func ask[T any](ctx context.Context, l *link, size int, statement func(context.Context, *sql.Conn) (T, error)) (T, error) {
	var result T
	began := time.Now()
	patience := min(l.patience()+time.Duration(size)*perByte, statementTimeout)
	err := l.send(ctx, patience, func(ctx context.Context, c *sql.Conn) (err error) {
		result, err = statement(ctx, c)
		return err
	})
	l.stalls.note(began, err == nil && time.Since(began) < patience)
	if err != nil {
		var none T
		return none, err
	}
	return result, nil
}

func (l *link) send(ctx context.Context, patience time.Duration, statement func(context.Context, *sql.Conn) error) error {
	c, err := l.take(ctx)
	if err != nil {
		return err
	}
	overdue := time.NewTimer(patience)
	defer overdue.Stop()
	running := startTask(func(ctx context.Context) { err = l.run(ctx, c, statement) })
	select {
	case <-running.done:
		return err
	case <-ctx.Done():
	case <-overdue.C:
		if !l.replace(ctx, running) && ctx.Err() == nil {
			return err
		}
	}
	l.pool.abandon(running, func() {})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return errSilent
}

// replace reports whether another connection was ready before the overdue
// statement ended. If not, the statement or ctx has ended. A server that is only
// stalled accepts no login either, so its statements are waited for.
func (l *link) replace(ctx context.Context, overdue *task) bool {
	l.pool.purge()
	ready := make(chan struct{})
	search := startTask(func(ctx context.Context) {
		if c, err := l.take(ctx); err == nil {
			l.put(c, nil)
			close(ready)
		}
	})
	defer search.stop()
	select {
	case <-ready:
	case <-overdue.done:
	case <-ctx.Done():
	}
	select {
	case <-overdue.done:
		return false
	default:
		return ctx.Err() == nil
	}
}

func (l *link) run(ctx context.Context, c *sql.Conn, statement func(context.Context, *sql.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	began := time.Now()
	err := statement(ctx, c)
	switch {
	case err == nil:
		l.latency.Store(max(int64(min(time.Since(began), maxLatency)), l.latency.Load()/2))
	case timedOut(ctx, err):
		err = errNoAnswer
	case demoted(err):
		l.pool.purge()
	}
	l.put(c, err)
	return err
}

func (l *link) take(ctx context.Context) (*sql.Conn, error) {
	select {
	case l.running <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	c, err := l.pool.take(ctx, l.urgent)
	if err != nil {
		<-l.running
	}
	return c, err
}

func (l *link) put(c *sql.Conn, err error) {
	l.pool.put(c, err)
	<-l.running
}

func (l *link) patience() time.Duration { return minPatience + time.Duration(l.latency.Load()) }

// wary reports whether a write has lately waited for a row lock, or may have.
func (l *link) wary() bool { return time.Now().Before(l.waryUntil) }

// exec returns how many rows stmt changed.
func (l *link) exec(ctx context.Context, stmt string) (int64, error) {
	n, err := ask(ctx, l, len(stmt), func(ctx context.Context, c *sql.Conn) (int64, error) {
		res, err := c.ExecContext(ctx, mariaDBSettings+stmt)
		if err != nil {
			return 0, explain(ctx, c, err)
		}
		return res.RowsAffected()
	})
	if mayHaveWaited(err) {
		l.waryUntil = time.Now().Add(waryFor)
	}
	return n, err
}

// query returns what scan makes of each row of the result.
func query[T any](ctx context.Context, l *link, stmt string, scan func(*sql.Rows) (T, error)) ([]T, error) {
	return ask(ctx, l, len(stmt), func(ctx context.Context, c *sql.Conn) ([]T, error) {
		res, err := c.QueryContext(ctx, stmt)
		if err != nil {
			return nil, explain(ctx, c, err)
		}
		defer func() { _ = res.Close() }()
		var all []T
		for res.Next() {
			one, err := scan(res)
			if err != nil {
				return nil, err
			}
			all = append(all, one)
		}
		return all, res.Err()
	})
}
