package mysqlstore

import (
	"database/sql"
	"sync"
)

// spares is global because clients that share a [sql.DB] need share nothing else.
var spares = spareCount{byDB: map[*sql.DB]int{}}

// spareCount limits the spare connections of all sessions to half of each pool.
// The application has the rest, so a pool of one has no spare.
type spareCount struct {
	mu   sync.Mutex
	byDB map[*sql.DB]int
}

// claim reports whether one more session may keep a spare, and counts it if so.
func (s *spareCount) claim(db *sql.DB) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !roomFor(s.byDB[db]+1, db) {
		return false
	}
	s.byDB[db]++
	return true
}

func (s *spareCount) resign(db *sql.DB) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byDB[db]--
	if s.byDB[db] == 0 {
		delete(s.byDB, db)
	}
}

// fit reports whether the spares still fit db, whose size the user may change.
func (s *spareCount) fit(db *sql.DB) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return roomFor(s.byDB[db], db)
}

func roomFor(spares int, db *sql.DB) bool {
	size := db.Stats().MaxOpenConnections
	return size == 0 || 2*spares <= size
}
