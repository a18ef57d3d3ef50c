package mysqlstore

import (
	"context"
	"sync"
	"time"

	"github.com/batonlock/baton/store"
)

// longUp is the uptime past which a restart needs no pause: holders that can reach
// the server have done so by then. It is long because uptime includes crash recovery.
const longUp = 10 * time.Minute

// Why a pause began.
const (
	causeFailover = "another server has taken over"
	causeRestart  = "the server restarted"
	causeEmptied  = "baton_locks was emptied"
	causeRestore  = "the tables went back in time"
	causeRowLost  = "a lock's row was lost"
)

// seen is what a session has seen of the tables. None of it goes back unless the
// server loses data.
type seen struct {
	tables bool // they had a ledger
	epoch  int64
	swept  int64
	// newest is the highest number of this client's grants, and newestRow is its
	// row. A server loses its last writes first, so it stands for all the grants.
	newest    int64
	newestRow rowID
}

// memory is a session's seen since the last pause.
type memory struct {
	mu   sync.Mutex
	seen seen
}

func (m *memory) recall() seen {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.seen
}

// noteRead records a sound read, and reports whether it is the first to show a
// pause that began while the session was in use.
func (m *memory) noteRead(epoch, swept int64) (news bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.seen.tables || epoch > m.seen.epoch {
		news = m.seen.tables
		m.seen = seen{tables: true, epoch: epoch}
	}
	if epoch == m.seen.epoch {
		m.seen.swept = max(m.seen.swept, swept)
	}
	return news
}

func (m *memory) noteGrant(epoch int64, id rowID, number int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if epoch == m.seen.epoch && number > m.seen.newest {
		m.seen.newest = number
		m.seen.newestRow = id
	}
}

// view is one read of some rows, with what is needed to tell whether the server
// has lost data.
type view struct {
	snapshot
	rows      []*row
	ledger    ledger
	ledgerRow *row
	// before was recalled before the read began, so the read cannot be older.
	before    seen
	newestRow *row // read only for a Beat
}

// look reads rows and the ledger.
func (s *session) look(ctx context.Context, l *link, rows []*row) (*view, error) {
	v := &view{rows: rows, ledgerRow: &row{id: ledgerID}, before: s.memory.recall()}
	all := append(make([]*row, 0, len(rows)+2), v.ledgerRow)
	for _, r := range rows {
		if r.id != ledgerID {
			all = append(all, r)
		} else if v.before.newest != 0 {
			v.newestRow = &row{id: v.before.newestRow}
			all = append(all, v.newestRow)
		}
	}
	var err error
	v.snapshot, err = read(ctx, l, all)
	v.ledger = decodeLedger(v.ledgerRow)
	return v, err
}

// mend brings the ledger up to date, which begins a pause if data may have been
// lost. It reports whether there was no need, so that v can be acted on.
func (s *session) mend(ctx context.Context, l *link, v *view, window time.Duration) (sound bool, err error) {
	cause, err := v.loss(ctx, l)
	if err != nil {
		return false, err
	}
	if cause == "" && v.ledgerRow.stamp != 0 && v.server.boot <= v.ledger.server.boot {
		if s.memory.noteRead(v.ledger.epoch, v.swept) && s.listener != nil {
			s.listener.Doubt()
		}
		return true, nil
	}
	next := v.ledger
	next.server = v.server
	if cause != "" {
		next.epoch = max(v.now, v.ledger.epoch+1, v.before.epoch+1)
		next.paused = v.now
		next.cause = cause
		// The new server's clock may be behind the numbers that it lost.
		next.mark = max(next.mark, v.before.newest, v.beatKnown())
	}
	return false, next.write(ctx, l, v.ledgerRow, v.snapshot, window)
}

// loss returns why the server may have lost data since the last pause began, or "".
// An expiry and a forced release lower no mark, so they are not taken for a loss.
func (v *view) loss(ctx context.Context, l *link) (string, error) {
	if v.ledgerRow.stamp == 0 {
		if v.before.tables {
			return causeEmptied, nil
		}
		if had, err := hadLedger(ctx, l); !had {
			return "", err
		}
		return causeEmptied, nil
	}
	switch drift := v.server.boot - v.ledger.server.boot; {
	case v.server.machine != v.ledger.server.machine:
		return causeFailover, nil
	case drift < -1, drift > 1 && v.now/1e6-v.server.boot < int64(longUp.Seconds()):
		return causeRestart, nil
	case v.ledger.epoch < v.before.epoch:
		return causeRestore, nil
	case v.beatKnown() > max(v.now, v.floor, v.ledger.mark, v.before.newest):
		return causeRowLost, nil
	case v.now < v.ledger.pause(v.now).Until:
		return "", nil
	case v.holderLost():
		return causeRowLost, nil
	case v.ledger.epoch > v.before.epoch:
		return "", nil // that pause has dealt with what the session remembers
	case v.swept < v.before.swept:
		return causeRestore, nil
	case v.newestRow != nil && v.markOf(v.newestRow) < v.before.newest:
		return causeRowLost, nil
	}
	return "", nil
}

// markOf returns r's mark. A sweep leaves that of a row in the floor.
func (v *view) markOf(r *row) int64 {
	if r.stamp == 0 {
		return v.floor
	}
	return r.mark
}

// holderLost reports whether a holder has a number that its row has not reached.
func (v *view) holderLost() bool {
	for _, r := range v.rows {
		for _, j := range r.jobs {
			switch j.Kind {
			case store.Renew, store.Release, store.Disown, store.Downgrade, store.Upgrade:
				if j.Known > v.markOf(r) {
					return true
				}
			default:
			}
		}
	}
	return false
}

// beatKnown returns the highest Known of the Beats.
func (v *view) beatKnown() (known int64) {
	for _, r := range v.rows {
		for _, j := range r.jobs {
			if j.Kind == store.Beat {
				known = max(known, j.Known)
			}
		}
	}
	return known
}
