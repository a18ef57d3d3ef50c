package memstore

import (
	"github.com/batonlock/baton/internal/rule"
	"github.com/batonlock/baton/store"
)

// Fail makes every operation fail with err, and breaks every client's link, until
// Fail(nil). The clients have been told when it returns.
func (s *Store) Fail(err error) {
	s.mu.Lock()
	defer s.unlock()
	changed := (err == nil) != (s.outage == nil)
	s.outage = err
	if !changed {
		return
	}
	for _, c := range s.sessions {
		c.tellLink()
	}
}

// Lose takes name, under every prefix, from its holders, and then lets its waiters
// in. When it returns the holders have been told, even those that get no notices.
func (s *Store) Lose(name, reason string) {
	s.mu.Lock()
	defer s.unlock()
	s.readClock()
	for key, g := range s.groups {
		if key.number != s.groupNumber(name) {
			continue
		}
		g.use(name, func(q *rule.Queue) {
			for _, h := range q.Holders {
				c := s.sessions[h.ID[:store.ClientLen]]
				if c != nil && !c.linked() && !h.Kept {
					n := store.Notice{Kind: store.Evicted, Name: name, Ticket: h.ID, Reason: reason}
					c.tell(func(l store.Listener) { l.Notice(n) })
				}
			}
			q.Clear(reason)
		})
	}
}

// Snapshot is a store's data at one moment. The zero value has none.
type Snapshot struct {
	marks  map[groupKey]int64
	queues map[groupKey][]*rule.Queue
}

// Snapshot copies the store's data.
func (s *Store) Snapshot() Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	snap := Snapshot{marks: map[groupKey]int64{}, queues: map[groupKey][]*rule.Queue{}}
	for key, g := range s.groups {
		snap.marks[key] = g.mark
		for _, q := range g.queues {
			snap.queues[key] = append(snap.queues[key], q.Clone())
		}
	}
	return snap
}

// Restart replaces the store's data with snap and begins a pause. It tells nobody,
// so clients find out by their next Beat.
func (s *Store) Restart(snap Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readClock()
	s.beginPause("the server restarted")
	clear(s.groups)
	for key, mark := range snap.marks {
		g := s.group(key)
		g.mark = mark
		for _, q := range snap.queues[key] {
			g.queues[q.Name] = q.Clone()
		}
	}
}
