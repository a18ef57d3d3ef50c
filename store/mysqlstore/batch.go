package mysqlstore

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/batonlock/baton/store"
)

const (
	// writeBytes is the size past which a statement takes no more rows.
	writeBytes = 512 << 10
	// freshFor is how long, beside the time that the link takes, a read's clock
	// may be acted on. A write that comes later, as after a wait for a row lock,
	// is refused and worked out again.
	freshFor = 100 * time.Millisecond
	// perByte is the time allowed for each byte of a queue or a statement.
	perByte = 200 * time.Nanosecond
	// perRow is the time allowed for writing each row.
	perRow = 500 * time.Microsecond
	// maxFaults is how often a job is sent again after its connection failed.
	maxFaults = 3
)

// batch is a lane's unfinished jobs, by row. Beats are the jobs of the ledger's row.
type batch struct {
	*session
	lane *lane
	rows []*row // in key order
	// slack widens the window after an attempt that outlasted its own, so that even
	// the slowest server gets a write through.
	slack time.Duration
}

func newBatch(l *lane) *batch { return &batch{session: l.session, lane: l} }

func (b *batch) add(jobs []*job) {
	if len(jobs) == 0 {
		return
	}
	byID := make(map[rowID]*row, len(b.rows))
	for _, r := range b.rows {
		byID[r.id] = r
	}
	for _, j := range jobs {
		id := ledgerID
		if j.Kind != store.Beat {
			id = newRowID(b.prefix, j.Name)
		}
		r := byID[id]
		if r == nil {
			r = &row{id: id, name: j.Name}
			byID[id] = r
			b.rows = append(b.rows, r)
		}
		r.jobs = append(r.jobs, j)
		if j.Kind != store.Renew || j.Urgent() {
			r.due = time.Time{}
		}
	}
	// Two statements that lock rows in the same order cannot deadlock.
	slices.SortFunc(b.rows, func(x, y *row) int { return bytes.Compare(x.id[:], y.id[:]) })
}

// drop forgets the unwanted jobs, and the rows that have no other.
func (b *batch) drop(unwanted func(*job) bool) {
	b.rows = slices.DeleteFunc(b.rows, func(r *row) bool {
		r.jobs = slices.DeleteFunc(r.jobs, unwanted)
		return len(r.jobs) == 0
	})
}

// round makes one attempt at each row that is due. It returns how long it is until
// a row that is left is due again.
func (b *batch) round(ctx context.Context) time.Duration {
	now := time.Now()
	due := slices.DeleteFunc(slices.Clone(b.rows), func(r *row) bool { return r.due.After(now) })
	for page := range slices.Chunk(due, pageRows) {
		_ = b.lane.use(ctx, func(ctx context.Context, l *link) error {
			start := time.Now()
			b.attempt(ctx, l, page)
			end, luck := time.Now(), rand.Float64()
			for _, r := range page {
				if len(r.jobs) > 0 {
					r.rest(start, end, luck)
				}
			}
			return nil
		})
	}
	b.rows = slices.DeleteFunc(b.rows, func(r *row) bool { return len(r.jobs) == 0 })
	if len(b.rows) == 0 {
		return 0
	}
	return time.Until(slices.MinFunc(b.rows, func(x, y *row) int { return x.due.Compare(y.due) }).due)
}

// attempt reads the rows, runs their jobs and writes what changed. A row that
// somebody else wrote meanwhile is left for the next attempt.
func (b *batch) attempt(ctx context.Context, l *link, rows []*row) {
	if len(rows) == 1 && (b.releaseAlone(ctx, l, rows[0]) || b.writeUnread(ctx, l, rows[0])) {
		return
	}
	start := time.Now()
	v, err := b.look(ctx, l, rows)
	if err != nil {
		b.fault(rows, err)
		return
	}
	b.pace.note(time.Since(start))
	window := freshFor + 2*time.Since(start) + b.slack
	window += time.Duration(v.bytes)*perByte + time.Duration(len(rows))*perRow
	defer func() {
		b.slack /= 2
		if took := time.Since(start); took > window {
			b.slack = min(2*took, statementTimeout)
		}
	}()
	if slices.ContainsFunc(rows, (*row).acts) {
		if sound, err := b.mend(ctx, l, v, window); !sound {
			b.fault(rows, err)
			return
		}
	}
	b.resolve(v)

	var changed, added, signed []*row
	for _, r := range rows {
		switch {
		case len(r.jobs) == 0:
		case !b.compute(r, v):
			b.finish(r, v)
		case r.signatures != nil:
			signed = append(signed, r)
		case r.stamp == 0:
			added = append(added, r)
		default:
			changed = append(changed, r)
		}
	}
	for _, r := range added {
		window += time.Duration(len(r.next.queue)) * perByte
	}
	b.write(changed, v, func(rows []*row) (int64, error) { return update(ctx, l, rows, v.snapshot, window) })
	b.write(added, v, func(rows []*row) (int64, error) {
		n, err := insert(ctx, l, b.prefix, rows, v.snapshot, window)
		if err == nil && n > 0 && time.Since(start) > window {
			// An INSERT looks at the clock before it waits for a lock, not after.
			err = errLate
		}
		return n, err
	})
	b.sign(ctx, l, signed, v)
}

// sign stores the signatures of rows. If only some get through, the next read tells which.
func (b *batch) sign(ctx context.Context, l *link, rows []*row, v *view) {
	if len(rows) == 0 {
		return
	}
	stored, err := sign(ctx, l, rows)
	b.fault(rows, err)
	if stored == int64(len(rows)) {
		for _, r := range rows {
			b.finish(r, v)
		}
	}
}

// acts reports whether r has a job that does more than look.
func (r *row) acts() bool {
	return slices.ContainsFunc(r.jobs, func(j *job) bool { return j.Kind != store.Inspect })
}

// releaseAlone does the commonest Release, that of a name's only ticket, in one
// statement. It reports whether that ends the attempt.
func (b *batch) releaseAlone(ctx context.Context, l *link, r *row) bool {
	j := r.jobs[0]
	if len(r.jobs) > 1 || r.collisions > 0 || j.Kind != store.Release || j.TTL > 0 || l.wary() || b.hint(r.id).crowded.Load() {
		return false
	}
	n, err := releaseSole(ctx, l, r.id, j.Ticket, j.Floor)
	switch {
	case err != nil:
		j.resent = !refused(err)
		b.fault([]*row{r}, err)
	case n == 1:
		j.conclude(store.Reply{Status: store.Done})
		b.end(r, func(*job) bool { return true })
	}
	return err != nil || n == 1
}

// resolve finishes the rows that the last attempt turns out to have stored. A row
// that is as it was, was not stored; of any other, nothing is known.
func (b *batch) resolve(v *view) {
	for _, r := range v.rows {
		switch {
		case r.writtenOver == nil:
		case r.stamp == r.next.stamp:
			b.finish(r, v)
		case r.stamp != *r.writtenOver:
			r.doubt()
		}
		r.writtenOver = nil
	}
}

// write sends rows through stmt, a bounded number of bytes at a time.
func (b *batch) write(rows []*row, v *view, stmt func([]*row) (int64, error)) {
	for len(rows) > 0 {
		n := 0
		for size := 0; n < len(rows) && size < writeBytes; n++ {
			size += len(rows[n].name) + len(rows[n].next.queue)
		}
		sent := rows[:n]
		rows = rows[n:]
		stored, err := stmt(sent)
		for _, r := range sent {
			switch {
			case err == nil && stored == int64(n):
				r.stamp = r.next.stamp
				r.mark = r.next.mark
				r.queue = r.next.queue
				b.finish(r, v)
			case err == nil && stored > 0:
				r.writtenOver = new(r.stamp)
			case err != nil && !refused(err):
				r.doubt()
			}
		}
		if err != nil {
			b.fault(sent, err)
			return
		}
	}
}

// doubt notes that r's computed jobs may have been stored.
func (r *row) doubt() {
	for _, j := range r.jobs {
		j.resent = j.resent || j.computed
	}
}

// finish delivers the outcomes that were computed for r.
func (b *batch) finish(r *row, v *view) {
	if number := r.held(); number != 0 {
		b.memory.noteGrant(v.ledger.epoch, r.id, number)
		b.remember(r, v.snapshot, v.ledger)
	}
	b.end(r, func(j *job) bool { return j.computed })
}

// held returns the highest number in r's Held replies, or 0.
func (r *row) held() (number int64) {
	for _, j := range r.jobs {
		if j.computed && j.Status == store.Held {
			number = max(number, j.Number)
		}
	}
	return number
}

// fault fails the jobs of rows with err, but for those that are worth sending again.
func (b *batch) fault(rows []*row, err error) {
	if err == nil || errors.Is(err, errLate) || refused(err) {
		return
	}
	// Tables that were there may be in the middle of a restore.
	passing := tablesMissing(err) && b.memory.recall().tables
	for _, r := range rows {
		b.end(r, func(j *job) bool {
			j.faults++
			if curable(err) && j.faults <= maxFaults {
				return false
			}
			fail(&j.Op, err)
			j.Final = j.Final && !passing
			return true
		})
	}
}

// end delivers the outcomes of the jobs of r that are over.
func (b *batch) end(r *row, over func(*job) bool) {
	var ended, left []*job
	for _, j := range r.jobs {
		if over(j) {
			ended = append(ended, j)
		} else {
			left = append(left, j)
		}
	}
	if len(ended) > 0 {
		r.jobs = left
		r.collisions = 0
		b.lane.deliver(ended)
	}
}
