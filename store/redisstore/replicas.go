package redisstore

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/store"
)

// restoreWait is the longest that a Restore is held up by the WAIT of other
// operations, since it must be answered within the server's pause.
const restoreWait = 100 * time.Millisecond

// mayHold reports whether the call can get a Held reply that needs confirming.
func mayHold(c *call) bool {
	return slices.ContainsFunc(c.ops, func(op *store.Op) bool {
		switch op.Kind {
		case store.Acquire, store.Try, store.Seize, store.Renew, store.Downgrade, store.Upgrade:
			return true
		default:
			return false
		}
	})
}

func restores(c *call) bool {
	return slices.ContainsFunc(c.ops, func(op *store.Op) bool { return op.Kind == store.Restore })
}

// addWait puts a WAIT behind the calls in r, if they need one. WAIT covers only
// the writes of its own connection.
func (s *session) addWait(ctx context.Context, r *request, calls []*call) *redis.IntCmd {
	if s.cfg.Replicas == 0 || !slices.ContainsFunc(calls, mayHold) {
		return nil
	}
	timeout := s.cfg.ReplicaTimeout
	if slices.ContainsFunc(calls, restores) {
		timeout = min(timeout, restoreWait)
	}
	wait := redis.NewIntCmd(ctx, "wait", s.cfg.Replicas, millis(timeout))
	r.cmds = append(r.cmds, wait)
	r.work += timeout
	return wait
}

// unconfirmed returns why the writes before wait may be missing from the replicas.
func (s *session) unconfirmed(wait *redis.IntCmd) error {
	if wait == nil {
		return nil
	}
	reached, err := wait.Result()
	if err == nil && reached < int64(s.cfg.Replicas) {
		return fmt.Errorf("%w: %d of %d in %v ms", store.ErrNotReplicated, reached, s.cfg.Replicas, wait.Args()[2])
	}
	return err
}
