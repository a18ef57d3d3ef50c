package memstore

import (
	"context"
	"strconv"
	"sync"

	"github.com/batonlock/baton/store"
)

type session struct {
	store   *Store
	cfg     store.Config
	watches map[string]bool
	// calls are the calls of the listener that have a goroutine of their own.
	calls sync.WaitGroup
}

// Open starts a session. A client may open another once it has closed one, which
// to the store looks like a connection that dropped and came back.
func (s *Store) Open(cfg store.Config) (store.Session, error) {
	c := &session{store: s, cfg: cfg, watches: map[string]bool{}}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sessions[cfg.Client] = c
	if c.subscribes() {
		c.calls.Go(func() {
			s.mu.Lock()
			defer s.unlock()
			c.tellLink()
		})
	}
	return c, nil
}

func (c *session) open() bool { return c.store.sessions[c.cfg.Client] == c }

// subscribes reports whether c gets notices while the store is well.
func (c *session) subscribes() bool {
	return !c.cfg.Polling && !c.store.opts.NoNotices && c.cfg.Listener != nil && c.open()
}

func (c *session) linked() bool { return c.subscribes() && c.store.outage == nil }

// tell has c's listener told something once the store is unlocked.
func (c *session) tell(news func(store.Listener)) {
	if l := c.cfg.Listener; l != nil {
		c.store.news = append(c.store.news, func() { news(l) })
	}
}

func (c *session) tellLink() {
	if err := c.store.outage; c.subscribes() {
		c.tell(func(l store.Listener) { l.Link(err) })
	}
}

// Do runs all of ops at one instant. The notices that they cause have been
// delivered when it returns.
func (c *session) Do(_ context.Context, ops []*store.Op) {
	s := c.store
	s.mu.Lock()
	defer s.unlock()
	if s.outage == nil {
		s.readClock()
	}
	for _, op := range ops {
		op.Reply = store.Reply{}
		op.Err = s.outage
		op.Final = false
		if op.Err == nil {
			op.Reply = s.apply(&c.cfg, op)
		}
	}
}

func (c *session) Shard(name string) string { return strconv.Itoa(c.Group(name)) }

func (c *session) Group(name string) int { return c.store.groupNumber(name) }

func (c *session) Places() int { return c.store.opts.Places }

func (c *session) Scan(_ context.Context, yield func(names []string) bool) error {
	s := c.store
	s.mu.Lock()
	err := s.outage
	var names []string
	for key, g := range s.groups {
		if key.prefix != c.cfg.Prefix {
			continue
		}
		for name := range g.queues {
			names = append(names, name)
		}
	}
	s.mu.Unlock()
	if err == nil && len(names) > 0 {
		yield(names)
	}
	return err
}

func (c *session) Watch(name string) {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	c.watches[name] = true
	if c.linked() {
		c.calls.Go(func() { c.cfg.Listener.Notice(store.Notice{Kind: store.Watching, Name: name}) })
	}
}

func (c *session) Unwatch(name string) {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	delete(c.watches, name)
}

func (c *session) Close() {
	c.store.mu.Lock()
	if c.open() {
		delete(c.store.sessions, c.cfg.Client)
	}
	c.store.mu.Unlock()
	c.calls.Wait()
}
