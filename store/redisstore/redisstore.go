// Package redisstore keeps locks in Redis 6.2 or later, or Valkey: one server,
// a Sentinel set or a cluster. client.New uses it; docs/operations.md describes
// its keys and the ACL rules it needs.
package redisstore

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/store"
)

// Store is a store.Store over a go-redis client, which it never closes.
type Store struct {
	rdb redis.UniversalClient
}

// New returns a store over any go-redis client but a Ring.
func New(rdb redis.UniversalClient) *Store { return &Store{rdb: rdb} }

type session struct {
	layout
	cfg     store.Config
	rdb     redis.UniversalClient
	cluster *redis.ClusterClient // rdb, if it is one
	// shards has the address at which each tag was last found, on a cluster.
	shards *[tags]atomic.Pointer[string]
	notices

	firstMark any // the key of tag 0's mark, boxed once
	stop      context.CancelFunc
}

// Open implements store.Store.
func (s *Store) Open(cfg store.Config) (store.Session, error) {
	if v := reflect.ValueOf(s.rdb); s.rdb == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errors.New("the Redis client is nil")
	}
	if _, ok := s.rdb.(*redis.Ring); ok {
		return nil, errors.New("a Ring client moves keys between servers, which could give a lock two holders")
	}
	if strings.ContainsAny(cfg.Prefix, "{}") {
		return nil, fmt.Errorf("prefix %q has a brace, which would choose the cluster slot", cfg.Prefix)
	}
	se := &session{layout: layout{root: cfg.Prefix + ":v1:"}, cfg: cfg, rdb: s.rdb}
	se.firstMark = se.mark(0)
	if cluster, ok := s.rdb.(*redis.ClusterClient); ok {
		se.cluster, se.shards = cluster, new([tags]atomic.Pointer[string])
	}
	if err := se.checkReplicaTimeout(); err != nil {
		return nil, err
	}
	if !cfg.Polling {
		se.subscribe()
	}
	var ctx context.Context
	ctx, se.stop = context.WithCancel(context.Background())
	if cfg.Warnings {
		go se.checkEviction(ctx)
	}
	return se, nil
}

func (s *session) Close() {
	s.stop()
	s.unsubscribe()
}

func (s *session) Shard(name string) string {
	if s.cluster == nil {
		return ""
	}
	return s.shardOf(tagOf(name))
}

func (s *session) shardOf(tag int) string {
	if addr := s.shards[tag].Load(); addr != nil {
		return *addr
	}
	return ""
}

// slotted reports whether the server holds a script to one slot.
func (s *session) slotted() bool { return s.cluster != nil }

func (s *session) Group(name string) int {
	if s.slotted() {
		return tagOf(name)
	}
	return 0
}

func (s *session) Places() int { return 0 }

func (s *session) Atomic() bool { return s.cluster == nil }

// eachPrimary runs f for every primary, one at a time.
func (s *session) eachPrimary(ctx context.Context, f func(redis.Cmdable) error) error {
	if s.cluster == nil {
		return f(s.rdb)
	}
	var mu sync.Mutex
	var primaries []*redis.Client
	err := s.cluster.ForEachMaster(ctx, func(_ context.Context, primary *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		primaries = append(primaries, primary)
		return nil
	})
	for i := 0; err == nil && i < len(primaries); i++ {
		err = f(primaries[i])
	}
	return err
}

func (s *session) Scan(ctx context.Context, yield func([]string) bool) error {
	more := true
	return s.eachPrimary(ctx, func(primary redis.Cmdable) error {
		for cursor := uint64(0); more; {
			names, next, err := primary.Scan(ctx, cursor, s.pattern(), 500).Result()
			if err != nil {
				return err
			}
			for i, key := range names {
				names[i] = s.name(key)
			}
			more = len(names) == 0 || yield(names)
			if cursor = next; cursor == 0 {
				break
			}
		}
		return nil
	})
}

// checkEviction warns once if a server may evict locks. INFO is used because
// hosted servers often deny CONFIG. A server that does not answer is not judged.
func (s *session) checkEviction(ctx context.Context) {
	var risky string
	_ = s.eachPrimary(ctx, func(primary redis.Cmdable) error {
		info := primary.Info(ctx, "memory").Val()
		_, rest, found := strings.Cut(info, "\nmaxmemory_policy:")
		if policy, _, _ := strings.Cut(rest, "\r"); found && policy != "noeviction" && !strings.Contains(info, "\nmaxmemory:0\r") {
			risky = policy
		}
		return nil
	})
	if risky != "" {
		s.cfg.Listener.Warn(fmt.Errorf("maxmemory-policy is %s, so a full server can evict held locks; set it to noeviction", risky))
	}
}
