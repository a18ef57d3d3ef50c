package redisstore

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/store"
)

// checkReplicaTimeout refuses a WAIT that the driver would give up on first.
func (s *session) checkReplicaTimeout() error {
	var read time.Duration
	switch rdb := s.rdb.(type) {
	case *redis.Client:
		read = rdb.Options().ReadTimeout
	case *redis.ClusterClient:
		read = rdb.Options().ReadTimeout
	}
	if s.cfg.Replicas > 0 && read > 0 && s.cfg.ReplicaTimeout >= read {
		return fmt.Errorf("the replica timeout %v must be under the Redis client's ReadTimeout %v", s.cfg.ReplicaTimeout, read)
	}
	return nil
}

// mayHold reports whether the call can get a Held reply.
func mayHold(c *call) bool {
	return slices.ContainsFunc(c.ops, func(op *store.Op) bool {
		return op.Kind != store.Release && op.Kind != store.Disown && op.Kind != store.Evict && op.Kind != store.Inspect
	})
}

// sendReplicated sends calls with a WAIT behind them. WAIT covers only the
// writes of its own connection, and a cluster client would send it to any node,
// so each primary gets a pipeline of its own.
func (s *session) sendReplicated(ctx context.Context, calls []*call) {
	if s.cluster == nil {
		s.sendAndWait(ctx, s.rdb, calls)
		return
	}
	byPrimary := map[*redis.Client][]*call{}
	for _, c := range calls {
		primary, err := s.cluster.MasterForKey(ctx, s.key(c.ops[0].Name))
		if err != nil {
			c.SetErr(err)
			continue
		}
		byPrimary[primary] = append(byPrimary[primary], c)
	}
	var wg sync.WaitGroup
	for primary, calls := range byPrimary {
		wg.Go(func() { s.sendAndWait(ctx, primary, calls) })
	}
	wg.Wait()

	// The slot may have moved, or its primary died. The cluster client finds out
	// where it is now, which also reloads the slot map. What that attempt holds is
	// not confirmed, so it fails until the map leads to the right primary.
	for _, c := range calls {
		if c.Err() != nil && c.again {
			c.Cmd, c.unconfirmed = redis.NewCmd(ctx, c.Args()...), c.Err()
			_ = s.cluster.Process(ctx, c)
		}
	}
}

func (s *session) sendAndWait(ctx context.Context, server redis.Cmdable, calls []*call) {
	pipe := queue(ctx, server.Pipeline(), calls)
	wait := pipe.Do(ctx, "wait", s.cfg.Replicas, millis(s.cfg.ReplicaTimeout))
	_, _ = pipe.Exec(ctx) // each command carries its own error
	reached, err := wait.Int()
	if err == nil && reached < s.cfg.Replicas {
		err = fmt.Errorf("%w: %d of %d in %v", store.ErrNotReplicated, reached, s.cfg.Replicas, s.cfg.ReplicaTimeout)
	}
	for _, c := range calls {
		c.unconfirmed = err
	}
}
