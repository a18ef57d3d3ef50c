package mysqlstore

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/store"
)

const (
	// recentFor is how long a read may be built on. It is well within freshFor.
	recentFor = 30 * time.Millisecond
	// maxRecent is the size of the longest queue that is remembered.
	maxRecent = 64 << 10
)

// hint is what a session remembers of the last row whose id ended in some byte.
// Only speed rests on it, since a write goes through only if the row is unchanged.
type hint struct {
	// crowded says that the row had several tickets, so releaseSole would be a
	// wasted round trip.
	crowded  atomic.Bool
	progress atomic.Pointer[progress]
	recent   atomic.Pointer[recent]
}

// recent is a contended row as the session left it during one of its own holds.
// Others seldom write then, so the holder can queue again and release with no read.
// That makes up for the write with which it claimed the lock.
type recent struct {
	id          rowID
	stamp, mark int64
	queue       []byte
	snapshot    snapshot
	ledger      ledger
}

func (s *session) hint(id rowID) *hint { return &s.hints[id[len(id)-1]] }

// recall returns the row id if it is recent, or nil.
func (s *session) recall(id rowID) *recent {
	r := s.hint(id).recent.Load()
	if r == nil || r.id != id || time.Since(r.snapshot.received) > recentFor {
		return nil
	}
	return r
}

// remember keeps r, as it is now stored, for recall.
func (s *session) remember(r *row, snap snapshot, l ledger) {
	h := s.hint(r.id)
	if !h.crowded.Load() || len(r.queue) > maxRecent {
		h.recent.Store(nil)
		return
	}
	h.recent.Store(&recent{id: r.id, stamp: r.stamp, mark: r.mark, queue: r.queue, snapshot: snap, ledger: l})
}

// writeUnread makes an attempt on r from memory, and reports whether it could.
func (b *batch) writeUnread(ctx context.Context, l *link, r *row) bool {
	last := b.recall(r.id)
	if last == nil || r.collisions > 0 || slices.ContainsFunc(r.jobs, (*job).needsRead) {
		return false
	}
	b.hint(r.id).recent.Store(nil)
	r.stamp = last.stamp
	r.mark = last.mark
	r.queue = last.queue
	v := &view{snapshot: last.snapshot, ledger: last.ledger}
	now := time.Now()
	v.now = v.serverTime(now)
	v.received = now
	// Only a write shows that the memory was right. And the clock is an estimate, which
	// must not time a hold.
	if !b.compute(r, v) || r.held() != 0 {
		return false
	}
	b.write([]*row{r}, v, func(rows []*row) (int64, error) { return update(ctx, l, rows, v.snapshot, freshFor) })
	if len(r.jobs) == 0 {
		b.remember(r, last.snapshot, last.ledger)
	}
	return true
}

func (j *job) needsRead() bool {
	return j.Kind != store.Acquire && (j.Kind != store.Release || j.TTL > 0)
}
