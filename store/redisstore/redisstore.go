// Package redisstore keeps locks in Redis 6.0 or later, or Valkey: one server,
// a Sentinel set or a cluster. client.New uses it; docs/operations.md describes
// its connections and the ACL rules it needs.
package redisstore

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/store"
)

// Store is a [store.Store] on the server of a go-redis client. Each session opens
// connections of its own with that client's address, credentials, TLS settings,
// dialer and OnConnect. It uses neither the client's pool nor its hooks, never
// closes it, and stops working when the user does.
type Store struct {
	rdb redis.UniversalClient
}

// New returns a store for a [redis.Client] or a [redis.ClusterClient], or a
// wrapper of one. [Store.Open] refuses any other client.
func New(rdb redis.UniversalClient) *Store { return &Store{rdb: rdb} }

type session struct {
	layout
	cfg    store.Config
	driver driver
	routes
	notices

	// slots is what slotted reports, and surveyed says that the server has shown it.
	slots, surveyed atomic.Bool
	settling        sync.Once
	// sentinels is set if they may name the primary.
	sentinels *sentinelWatch

	firstMark, firstState any // the keys of tag 0, boxed once
	// passed is the number of a grant that was lately heard of, if all names share one mark.
	passed atomic.Int64
	// greeted has the addresses at which greet has admitted groups.
	greeted sync.Map
	// policy is the last server's eviction policy, as INFO gives it.
	policy    atomic.Pointer[string]
	evictions evictions
	// life ends at Close.
	life context.Context
	end  context.CancelFunc
}

// Open implements [store.Store].
func (s *Store) Open(cfg store.Config) (store.Session, error) {
	d, err := driverOf(s.rdb)
	if err != nil {
		return nil, err
	}
	if strings.ContainsAny(cfg.Prefix, "{}") {
		return nil, fmt.Errorf("prefix %q has a brace, which would choose the cluster slot", cfg.Prefix)
	}
	se := &session{layout: layout{root: cfg.Prefix + ":v1:"}, cfg: cfg, driver: d}
	se.firstMark = se.mark(0)
	se.firstState = se.state(0)
	se.life, se.end = context.WithCancel(context.Background())
	se.slots.Store(d.cluster != nil && !d.mayUseSentinel())
	se.evictions.groups = map[int]evictionRun{}
	se.initRoutes()
	if d.mayUseSentinel() {
		se.sentinels = newSentinelWatch(se)
	}
	go se.keep()
	return se, nil
}

// keep connects ahead of the first operation, and then closes what is not needed.
func (s *session) keep() {
	_ = s.ready(s.life) // the first operation tries again
	ticker := time.NewTicker(store.Heartbeat)
	defer ticker.Stop()
	for !s.driver.closed() {
		select {
		case <-s.life.Done():
			return
		case <-ticker.C:
		}
		for _, n := range s.allNodes() {
			n.trim()
		}
	}
	s.Close()
	s.raiseDoubt() // so that waiters ask, and learn of it
}

func (s *session) Close() {
	s.end()
	for _, n := range s.allNodes() {
		n.close()
	}
	s.stopNotices()
}

func (s *session) raiseDoubt() { s.cfg.Listener.Doubt() }

// noteGrant spares later operations a Floor that the mark has passed, which would
// keep them from the script's short cuts.
func (s *session) noteGrant(number int64) {
	if number != 0 && !s.slotted() {
		s.passed.Store(number)
	}
}

func (s *session) Shard(name string) string {
	if !s.slotted() {
		return ""
	}
	if n := s.primaries[tagOf(name)].Load(); n != nil {
		return n.addr
	}
	return ""
}

func (s *session) Group(name string) int {
	if s.slotted() {
		return tagOf(name)
	}
	return 0
}

func (s *session) Places() int { return 0 }

func (s *session) Scan(ctx context.Context, yield func([]string) bool) error {
	if err := s.persist(ctx, func() error { return s.ready(ctx) }); err != nil {
		return err
	}
	if l := s.refresh(nil); l != nil {
		select {
		case <-l.done: // if it failed, the last map must do
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	for _, n := range s.serving() {
		if more, err := s.scanNode(ctx, n, yield); !more {
			return err
		}
	}
	return nil
}

func (s *session) scanNode(ctx context.Context, n *node, yield func([]string) bool) (more bool, err error) {
	for cursor := uint64(0); ; {
		var page *redis.ScanCmd
		err := s.persist(ctx, func() error {
			page = redis.NewScanCmd(ctx, nil, "scan", cursor, "match", s.pattern(), "count", 500)
			return n.ask(ctx, false, page)
		})
		if err != nil {
			return false, err
		}
		var names []string
		names, cursor = page.Val()
		for i, key := range names {
			names[i] = s.name(key)
		}
		if len(names) > 0 && !yield(names) {
			return false, nil
		}
		if cursor == 0 {
			return true, nil
		}
	}
}
