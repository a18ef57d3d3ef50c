package mysqlstore

import (
	"sync"
	"time"

	"github.com/batonlock/baton/internal/rule"
	"github.com/batonlock/baton/store"
)

// stalls remembers the last time in which a session could not get through. Other
// clients probably could not either, so their silence then is not held against them.
// The tables cannot tell: a stalled row looks like one whose waiters have died.
type stalls struct {
	mu          sync.Mutex
	from, until time.Time
	ongoing     bool // no statement has been answered promptly since until
}

// note records the end of a statement.
func (s *stalls) note(began time.Time, prompt bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if prompt && !s.ongoing {
		return
	}
	// A client at work asks again within a heartbeat or two. Of a longer gap
	// nothing is known.
	recent := began.Sub(s.until) < store.WaitTTL
	switch {
	case prompt && recent:
		s.until = time.Now()
	case prompt:
	case s.ongoing && recent:
		s.until = time.Now()
	default:
		s.from = began
		s.until = time.Now()
	}
	s.ongoing = !prompt
}

// last returns the last stall, on the clock of snap.
func (s *stalls) last(snap snapshot) rule.Span {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.until.IsZero() {
		return rule.Span{}
	}
	return rule.Span{From: snap.serverTime(s.from), Until: snap.serverTime(s.until)}
}
