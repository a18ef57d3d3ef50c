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
	lane  *lane
	begun sync.Once // starts the task, or rules that out
	task  *task
	quit  context.CancelFunc // ends the task between sweeps
}

func (w *sweeper) start() {
	w.begun.Do(func() {
		var idle context.Context
		idle, w.quit = context.WithCancel(context.Background())
		w.task = startTask(func(ctx context.Context) {
			for {
				// A failed sweep loses nothing: the next one finds the same rows.
				_ = w.sweepIfDue(ctx)
				if sleep(idle, sweepEvery) != nil {
					return
				}
			}
		})
	})
}

func (w *sweeper) stop() {
	w.begun.Do(func() {})
	if w.task == nil {
		return
	}
	w.quit()
	select {
	case <-w.task.done:
	case <-time.After(sweepGrace):
	}
	w.task.stop()
}

// sweepIfDue sweeps unless another client has just begun to.
func (w *sweeper) sweepIfDue(ctx context.Context) error {
	n, err := w.exec(ctx, "UPDATE baton_meta SET swept = "+clock+" WHERE id = 1 AND version = "+num(format)+
		" AND ABS("+clock+" - swept) >= "+num(sweepEvery.Microseconds())+" AND "+mayWrite)
	if n == 0 {
		return err
	}
	return w.sweep(ctx)
}

// sweep finds unused rows without locking any, and deletes them by key. It first
// raises baton_meta.mark to theirs, which is where a new row's numbers start.
func (w *sweeper) sweep(ctx context.Context) error {
	unused := " AND expires < " + clock + " - " + num(linger.Microseconds())
	for after := (rowID{}); ; {
		var rows []*row
		err := w.lane.use(ctx, func(ctx context.Context, l *link) (err error) {
			rows, err = query(ctx, l, "SELECT id, mark FROM baton_locks WHERE id > "+hex(after[:])+
				" AND id <> "+hex(ledgerID[:])+unused+" ORDER BY id LIMIT "+num(pageRows), scanIDAndMark)
			return err
		})
		if err != nil || len(rows) == 0 {
			return err
		}
		after = rows[len(rows)-1].id
		var mark int64
		for _, r := range rows {
			mark = max(mark, r.mark)
		}
		if _, err := w.exec(ctx, "UPDATE baton_meta SET mark = GREATEST(mark, "+num(mark)+") WHERE id = 1"); err != nil {
			return err
		}
		_, err = w.exec(ctx, "DELETE "+mysqlSettings+"l FROM "+unlocked(rows)+" WHERE l.id IN ("+idList(rows)+") AND mark <= "+num(mark)+unused)
		if err != nil || len(rows) < pageRows {
			return err
		}
	}
}

func scanIDAndMark(res *sql.Rows) (*row, error) {
	var id []byte
	r := new(row)
	err := res.Scan(&id, &r.mark)
	copy(r.id[:], id)
	return r, err
}

// exec lets the lane's operations go between a sweep's statements.
func (w *sweeper) exec(ctx context.Context, stmt string) (n int64, err error) {
	err = w.lane.use(ctx, func(ctx context.Context, l *link) error {
		n, err = l.exec(ctx, stmt)
		return err
	})
	return n, err
}
