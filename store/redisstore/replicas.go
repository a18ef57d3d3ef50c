package redisstore

import (
	"context"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/store"
)

// mayHold reports whether the call can get a Held reply.
func mayHold(c *call) bool {
	return slices.ContainsFunc(c.ops, func(op *store.Op) bool {
		switch op.Kind {
		case store.Acquire, store.Try, store.Seize, store.Renew, store.Restore, store.Downgrade, store.Upgrade:
			return true
		default:
			return false
		}
	})
}

// addWait puts a WAIT behind the calls in r, if they need one. WAIT covers only
// the writes of its own connection.
func (s *session) addWait(ctx context.Context, r *request, calls []*call) *redis.IntCmd {
	if s.cfg.Replicas == 0 || !slices.ContainsFunc(calls, mayHold) {
		return nil
	}
	wait := redis.NewIntCmd(ctx, "wait", s.cfg.Replicas, millis(s.cfg.ReplicaTimeout))
	r.cmds = append(r.cmds, wait)
	r.work += s.cfg.ReplicaTimeout
	return wait
}

// unconfirmed returns why the writes before wait may be missing from the replicas.
func (s *session) unconfirmed(wait *redis.IntCmd) error {
	if wait == nil {
		return nil
	}
	reached, err := wait.Result()
	if err == nil && reached < int64(s.cfg.Replicas) {
		return fmt.Errorf("%w: %d of %d in %v", store.ErrNotReplicated, reached, s.cfg.Replicas, s.cfg.ReplicaTimeout)
	}
	return err
}
