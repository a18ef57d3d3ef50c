package mysqlstore

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/batonlock/baton/store"
)

const (
	// maxQueue is the size past which a name takes no more tickets, and writeBytes
	// the size past which a statement takes no more rows. In hex, their sum stays
	// under the servers' default max_allowed_packet.
	maxQueue   = 6 << 20
	writeBytes = 512 << 10

	// freshFor is how long, beside the time that the link takes, a read's clock
	// may be acted on. A write that comes later, as after a wait for a row lock,
	// is refused and worked out again.
	freshFor = 100 * time.Millisecond
	// longQueue is the size past which a queue costs more than its round trips.
	longQueue = 16 << 10
	// perByte is added to freshFor for each byte of the queues that were read.
	perByte = 200 * time.Nanosecond
	// maxResends is how often a batch is resent after losing its connection.
	maxResends = 3
)

// batch is one attempt after another to run the ops of some rows.
type batch struct {
	*session
	rows []*row // those that are not done
	// unclaimed counts the rows that the last attempt stored, in statements that
	// did not store all of theirs. The next read tells which they were.
	unclaimed int64
}

// run gives every op its outcome.
func (b *batch) run(ctx context.Context) {
	var resends backoff.BackOff
	for try := 0; ; try++ {
		err := b.attempt(ctx, try)
		if b.rows = slices.DeleteFunc(b.rows, func(r *row) bool { return r.done }); len(b.rows) == 0 {
			return
		}
		// Writers that keep colliding spread out, by more each time. Not at first:
		// the shortest sleep can take longer than the statements do.
		var pause time.Duration
		if try >= 2 {
			pause = rand.N(250 * time.Microsecond << min(try, 7))
		}
		switch {
		case err == nil || refused(err):
		case connectionLost(err):
			if resends == nil {
				resends = b.resendPace()
			}
			pause = resends.NextBackOff()
		default:
			pause = backoff.Stop
		}
		if pause != backoff.Stop {
			if err = sleep(ctx, pause); err == nil {
				continue
			}
		}
		for _, r := range b.rows {
			r.fail(err)
		}
		return
	}
}

func (s *session) resendPace() backoff.BackOff {
	var pace backoff.BackOff = &backoff.ZeroBackOff{}
	if s.backoff != nil {
		pace = s.backoff()
		pace.Reset()
	}
	return backoff.WithMaxRetries(pace, maxResends)
}

// attempt reads the rows, runs their ops and writes what changed. A row that
// somebody else wrote meanwhile is left for the next attempt.
func (b *batch) attempt(ctx context.Context, try int) error {
	if try == 0 && len(b.rows) == 1 {
		if err := b.releaseAlone(ctx, b.rows[0]); err != nil || b.rows[0].done {
			return err
		}
	}
	start := time.Now()
	snap, err := read(ctx, b.db, b.rows)
	if err != nil {
		return err
	}
	// The window doubles so that even the slowest link gets through in the end.
	window := (freshFor + 2*time.Since(start) + time.Duration(snap.bytes)*perByte).Microseconds() << min(try, 30)
	b.claim()

	var changed, added []*row
	for _, r := range b.rows {
		switch {
		case r.done:
		case !b.compute(r, snap):
			r.finish()
		case r.stamp == 0:
			added = append(added, r)
		default:
			changed = append(changed, r)
		}
	}
	err = b.write(changed, func(rows []*row) (int64, error) { return update(ctx, b.db, rows, snap, snap.now+window) })
	if err != nil {
		return err
	}
	err = b.write(added, func(rows []*row) (int64, error) { return insert(ctx, b.db, b.prefix, rows, snap, snap.now+window) })
	if time.Since(start).Microseconds() > window {
		// An INSERT looks at the clock before it waits for a lock, not after.
		for _, r := range added {
			r.done, r.resent = false, r.resent || r.done
		}
	}
	return err
}

// releaseAlone does the commonest Release, that of a name's only ticket, in one
// statement. It leaves anything else undone.
func (b *batch) releaseAlone(ctx context.Context, r *row) error {
	op := r.ops[0]
	if len(r.ops) > 1 || op.Kind != store.Release || op.TTL > 0 || b.hint(r).crowded.Load() {
		return nil
	}
	n, err := releaseSole(ctx, b.db, r.id, op.Ticket)
	r.resent = err != nil && !refused(err)
	if n == 1 {
		op.Status = store.Done
		r.finish()
	}
	return err
}

// claim finishes the rows that the last attempt turns out to have stored. If
// one of those has been written over since, it could be any of the others.
func (b *batch) claim() {
	for _, r := range b.rows {
		if r.written && r.stamp == r.next.stamp {
			b.unclaimed--
			r.finish()
		}
	}
	for _, r := range b.rows {
		r.resent = r.resent || r.written && b.unclaimed > 0
		r.written = false
	}
	b.unclaimed = 0
}

// compute runs r's ops in memory, and reports whether r.next has to be stored
// for their replies to stand.
func (b *batch) compute(r *row, snap snapshot) bool {
	q := queue{mark: r.mark, now: snap.now}
	if r.stamp == 0 {
		q.mark = snap.floor
	}
	if err := q.decode(r.queue, r.ops); err != nil {
		r.fail(err)
		return false
	}
	mark, size, inspected := q.mark, len(r.queue), true
	if size > maxQueue/2 && slices.ContainsFunc(r.ops, adds) {
		// Dead tickets must not keep live ones out.
		q.settle()
		q.prune()
		size = len(q.encode(size))
	}
	for _, op := range r.ops {
		inspected = inspected && op.Kind == store.Inspect
		if adds(op) && op.Kind != store.Seize && q.byID[op.Ticket] == nil {
			if size >= maxQueue {
				fail(op, errFull)
				continue
			}
			size += len(q.newTicket(op).encode(nil))
		}
		op.Reply, op.Err, op.Final = q.apply(op), nil, false
	}
	if inspected {
		return false
	}

	q.prune()
	r.next = columns{stamp: newStamp(), mark: q.mark, expires: q.now, queue: q.encode(size + size/16)}
	for t := range q.live {
		r.next.expires = max(r.next.expires, t.expires)
	}
	crowded := len(q.holders)+len(q.waiters) > 1
	if !crowded && len(q.holders) == 1 && !q.holders[0].kept {
		r.next.sole = q.holders[0].id
	}
	b.hint(r).crowded.Store(crowded)
	b.hint(r).long.Store(len(r.next.queue) > longQueue)
	return q.mark != mark || !bytes.Equal(r.next.queue, r.queue)
}

// write sends rows through stmt, a bounded number of bytes at a time.
func (b *batch) write(rows []*row, stmt func([]*row) (int64, error)) error {
	for len(rows) > 0 {
		n := 0
		for size := 0; n < len(rows) && size < writeBytes; n++ {
			size += len(rows[n].name) + len(rows[n].next.queue)
		}
		stored, err := stmt(rows[:n])
		for _, r := range rows[:n] {
			switch {
			case err != nil:
				r.resent = r.resent || !refused(err)
			case stored == int64(n):
				r.finish()
			default:
				r.written = stored > 0
			}
		}
		if err != nil {
			return err
		}
		if stored < int64(n) {
			b.unclaimed += stored
		}
		rows = rows[n:]
	}
	return nil
}

func (r *row) finish() {
	r.done = true
	for _, op := range r.ops {
		op.Resent = r.resent && op.Err == nil
	}
}

func (r *row) fail(err error) {
	r.done = true
	for _, op := range r.ops {
		fail(op, err)
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
