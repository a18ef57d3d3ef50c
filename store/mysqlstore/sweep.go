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
	db     *sql.DB
	once   sync.Once // starts the goroutine, or rules that out
	cancel context.CancelFunc
	done   chan struct{}
}

func newSweeper(db *sql.DB) *sweeper {
	return &sweeper{db: db, cancel: func() {}, done: make(chan struct{})}
}

func (w *sweeper) start() {
	w.once.Do(func() {
		var open context.Context
		open, w.cancel = context.WithCancel(context.Background())
		go w.run(open)
	})
}

func (w *sweeper) stop() {
	w.once.Do(func() { close(w.done) })
	w.cancel()
	<-w.done
}

func (w *sweeper) run(open context.Context) {
	defer close(w.done)
	for {
		// A failed sweep loses nothing: the next one finds the same rows.
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		swept := make(chan struct{})
		go func() {
			defer close(swept)
			defer cancel()
			_ = sweepIfDue(ctx, w.db)
		}()
		select {
		case <-swept:
		case <-open.Done():
			_ = sleep(ctx, sweepGrace)
			cancel()
			<-swept
		}
		if sleep(open, sweepEvery) != nil {
			return
		}
	}
}

// sweepIfDue sweeps unless another client has just begun to.
func sweepIfDue(ctx context.Context, db *sql.DB) error {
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
		_, err = exec(ctx, db, "DELETE l FROM baton_locks l FORCE INDEX (PRIMARY) WHERE id IN ("+idList(rows)+") AND mark <= "+num(mark)+unused)
		if err != nil || len(rows) < pageRows {
			return err
		}
	}
}
