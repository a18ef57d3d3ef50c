package mysqlstore

import (
	"context"
	"database/sql"
	"sync"
	"time"
)

const (
	// sweepEvery is how often the clients of a database, between them, sweep it.
	sweepEvery = 3 * time.Second
	// linger is how long an unused row stays, since its name may soon be used
	// again and an UPDATE is cheaper than an INSERT and a DELETE.
	linger = time.Second
	// sweepGrace is how long Close lets a sweep go on, so that programs that
	// take one lock and exit tidy up too.
	sweepGrace = 100 * time.Millisecond
)

// sweeper deletes the rows of unused names, whoever left them, from a session's
// first operation until its Close.
type sweeper struct {
	db          *sql.DB
	begun       sync.Once // starts the goroutine, or rules that out
	quit, abort context.CancelFunc
	done        chan struct{}
}

func newSweeper(db *sql.DB) *sweeper {
	return &sweeper{db: db, quit: func() {}, abort: func() {}, done: make(chan struct{})}
}

func (w *sweeper) start() {
	w.begun.Do(func() {
		var idle, work context.Context
		idle, w.quit = context.WithCancel(context.Background())
		work, w.abort = context.WithCancel(context.Background())
		go func() {
			defer close(w.done)
			for {
				// A failed sweep loses nothing: the next one finds the same rows.
				_ = sweepIfDue(work, w.db)
				if sleep(idle, sweepEvery) != nil {
					return
				}
			}
		}()
	})
}

func (w *sweeper) stop() {
	w.begun.Do(func() { close(w.done) })
	w.quit()
	select {
	case <-w.done:
	case <-time.After(sweepGrace):
	}
	w.abort()
	<-w.done
}

// sweepIfDue sweeps unless another client has just begun to.
func sweepIfDue(ctx context.Context, db *sql.DB) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	n, err := exec(ctx, db, "UPDATE baton_meta SET swept = "+clock+" WHERE id = 1 AND version = "+num(format)+
		" AND ABS("+clock+" - swept) >= "+num(sweepEvery.Microseconds())+" AND @@autocommit = 1")
	if n == 0 {
		return err
	}
	return sweep(ctx, db)
}

// sweep finds unused rows without locking any, and deletes them by key. It first
// raises baton_meta.mark to theirs, which is where a new row's numbers start.
func sweep(ctx context.Context, db *sql.DB) error {
	unused := " AND expires < " + clock + " - " + num(linger.Microseconds())
	for after := (rowID{}); ; {
		var rows []*row
		var mark int64
		err := query(ctx, db, "SELECT id, mark FROM baton_locks WHERE id > "+hex(after[:])+unused+" ORDER BY id LIMIT "+num(pageRows),
			func(res *sql.Rows) error {
				var id []byte
				r := new(row)
				err := res.Scan(&id, &r.mark)
				copy(r.id[:], id)
				rows, mark, after = append(rows, r), max(mark, r.mark), r.id
				return err
			})
		if err != nil || len(rows) == 0 {
			return err
		}
		if _, err := exec(ctx, db, "UPDATE baton_meta SET mark = GREATEST(mark, "+num(mark)+") WHERE id = 1"); err != nil {
			return err
		}
		_, err = exec(ctx, db, "DELETE FROM baton_locks WHERE id IN ("+idList(rows)+") AND mark <= "+num(mark)+unused+" LIMIT "+num(pageRows))
		if err != nil || len(rows) < pageRows {
			return err
		}
	}
}
