// Package memstore is a [store.Store] in memory, with notices and without sockets.
// It serves locktest and the simulation, inside or outside testing/synctest.
//
// It has no timer: time passes for a queue when an operation or a Beat looks at
// it. It does no more than package store promises, so that a client that relies
// on more fails here too.
package memstore

import (
	"hash/crc32"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/batonlock/baton/internal/rule"
	"github.com/batonlock/baton/store"
)

const (
	// stallAfter is how long the store must hear nothing to take it for a stall.
	stallAfter = int64(2 * store.Heartbeat / time.Microsecond)
	// sweepEvery is the least time between two passes over a group's names.
	sweepEvery = int64(100 * time.Millisecond / time.Microsecond)
)

// Options make a [Store] resemble another kind. The zero value is one Redis.
type Options struct {
	// Groups is how many groups the names fall into, each on a shard of its own.
	Groups int
	// Places is what [store.Session.Places] returns.
	Places int
	// NoNotices makes every client poll, as on MySQL.
	NoNotices bool
}

// Store keeps locks in memory. It is safe for concurrent use.
type Store struct {
	opts Options

	mu       sync.Mutex // guards the rest, and the sessions' watches
	groups   map[groupKey]*group
	sessions map[string]*session // the open ones, by client
	outage   error
	now      int64 // of the last operation, in microseconds
	pause    rule.Span
	cause    string // of the pause
	stall    rule.Span
	// news is for the listeners, which hear it once mu is unlocked.
	news []func()
}

type groupKey struct {
	prefix string
	number int
}

// group is the names that share a mark and Beats. It is their [rule.Clients].
type group struct {
	store  *Store
	queues map[string]*rule.Queue
	mark   int64
	heard  map[string]int64
	swept  int64
}

// New returns an empty store that grants at once.
func New(opts Options) *Store {
	opts.Groups = max(opts.Groups, 1)
	return &Store{opts: opts, groups: map[groupKey]*group{}, sessions: map[string]*session{}}
}

// unlock unlocks s and then tells the listeners their news, in order.
func (s *Store) unlock() {
	news := s.news
	s.news = nil
	s.mu.Unlock()
	for _, tell := range news {
		tell()
	}
}

// readClock moves the store's time, and notes a stall that has just ended.
func (s *Store) readClock() {
	now := max(time.Now().UnixMicro(), s.now)
	if s.now != 0 && now-s.now > stallAfter {
		s.stall = rule.Span{From: s.now, Until: now}
	}
	s.now = now
}

func (s *Store) groupNumber(name string) int {
	return int(crc32.ChecksumIEEE([]byte(name)) % uint32(s.opts.Groups))
}

func (s *Store) group(key groupKey) *group {
	g := s.groups[key]
	if g == nil {
		g = &group{store: s, queues: map[string]*rule.Queue{}, heard: map[string]int64{}}
		s.groups[key] = g
	}
	return g
}

func (s *Store) apply(cfg *store.Config, op *store.Op) (reply store.Reply) {
	g := s.group(groupKey{cfg.Prefix, s.groupNumber(op.Name)})
	if op.Kind == store.Beat {
		g.beat(cfg.Client, op.Known)
	}
	g.use(op.Name, func(q *rule.Queue) { reply = q.Apply(op) })
	if op.Kind == store.Beat {
		reply.Epoch = s.pause.From
		reply.Cause = s.cause
	}
	return reply
}

func (s *Store) beginPause(cause string) {
	from := max(s.now, s.pause.From+1)
	s.pause = rule.Span{From: from, Until: from + store.RecoveryPause.Microseconds()}
	s.cause = cause
}

// use calls f with name's queue, brought up to date.
func (g *group) use(name string, f func(*rule.Queue)) {
	q := g.queues[name]
	if q == nil {
		q = &rule.Queue{Name: name}
	}
	s := g.store
	q.Now = s.now
	q.Mark = g.mark
	q.Pause = s.pause
	q.Stall = s.stall
	if !s.opts.NoNotices {
		q.Clients = g
	}
	f(q)
	g.mark = q.Mark
	if len(q.Holders)+len(q.Waiters) == 0 {
		delete(g.queues, name)
	} else {
		g.queues[name] = q
	}
}

func (g *group) beat(client string, known int64) {
	s := g.store
	if known > g.mark && s.now >= s.pause.Until {
		s.beginPause("the mark fell")
	}
	g.mark = max(g.mark, known)
	g.heard[client] = s.now
	if s.now-g.swept >= sweepEvery {
		g.swept = s.now
		g.sweep()
	}
}

// sweep applies the rule but where a live exclusive holder keeps everyone out.
func (g *group) sweep() {
	excludes := func(h *rule.Ticket) bool { return h.Mode == store.Exclusive && h.Expires > g.store.now }
	for _, name := range slices.Sorted(maps.Keys(g.queues)) {
		g.use(name, func(q *rule.Queue) {
			q.Prune()
			if q.Clients != nil && !slices.ContainsFunc(q.Holders, excludes) {
				q.Settle()
			}
		})
	}
}

func (g *group) Heard(client string) int64 { return g.heard[client] }

func (g *group) Listens(client, name string) bool {
	c := g.store.sessions[client]
	return c != nil && c.linked() && c.watches[name]
}

func (g *group) Notify(client string, n store.Notice) bool {
	c := g.store.sessions[client]
	if c == nil || !c.linked() {
		return false
	}
	forWaiter := n.Kind == store.Granted || n.Kind == store.Offered || n.Kind == store.Due
	if forWaiter && !c.watches[n.Name] {
		return false
	}
	c.tell(func(l store.Listener) { l.Notice(n) })
	return true
}
