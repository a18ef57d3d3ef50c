package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/store"
)

// maxOps is the most operations in one script call, which keeps each call to
// about a millisecond of the server's time.
const maxOps = 128

// call is one run of the script.
type call struct {
	*redis.Cmd
	ops []*store.Op
	tag int // of the fence mark; noMark for none
	// withSource sends the script's text in place of its hash.
	withSource bool
	// again says that it has failed, and goes under the driver's retry policy.
	again bool
	// unconfirmed is why what it holds does not count: the replicas may lack it.
	unconfirmed error
}

const noMark = -1

// NoRetry keeps go-redis from resending a first attempt unseen: a release that
// finds its ticket gone must know whether it may have run before.
func (c *call) NoRetry() bool { return !c.again }

// exchange sends ops to their servers, and fills in each Reply or Err.
func (s *session) exchange(ctx context.Context, ops []*store.Op) {
	calls := s.send(ctx, s.plan(ctx, ops))
	if len(calls) == 0 {
		return
	}
	var unknown, failed, singles []*call
	for _, c := range calls {
		if c.withSource = true; redis.HasErrorPrefix(c.Err(), "NOSCRIPT") {
			unknown = append(unknown, c)
		} else {
			failed = append(failed, c)
		}
	}
	failed = append(failed, s.send(ctx, unknown)...)
	for _, c := range failed {
		c.again = true
		for _, op := range c.ops {
			op.Resent = true
		}
	}
	if len(failed) > 0 && s.cluster != nil {
		s.cluster.ReloadState(ctx) // go-redis could keep a dead primary for a minute
	}
	// A migrating slot refuses a call whose keys are on two servers, or do not all
	// exist. One key alone always gets through, though without the mark.
	for _, c := range s.send(ctx, failed) {
		for i := 0; i < len(c.ops) && redis.HasErrorPrefix(c.Err(), "TRYAGAIN"); i++ {
			singles = append(singles, &call{ops: c.ops[i : i+1], tag: noMark, withSource: true, again: true})
		}
	}
	s.send(ctx, singles)
}

// plan splits ops into script calls: on a cluster, one for each slot.
func (s *session) plan(ctx context.Context, ops []*store.Op) (calls []*call) {
	if s.cluster == nil {
		return appendCalls(nil, 0, ops)
	}
	byTag := map[int][]*store.Op{}
	for _, op := range ops {
		tag := tagOf(op.Name)
		byTag[tag] = append(byTag[tag], op)
	}
	for tag, ops := range byTag {
		calls = appendCalls(calls, tag, ops)
	}
	s.locate(ctx, calls)
	return calls
}

func appendCalls(calls []*call, tag int, ops []*store.Op) []*call {
	for ; len(ops) > 0; ops = ops[min(len(ops), maxOps):] {
		calls = append(calls, &call{ops: ops[:min(len(ops), maxOps)], tag: tag})
	}
	return calls
}

// locate keeps Shard in step with the driver's slot map: when one of the calls'
// tags is not where it was, it looks them all up.
func (s *session) locate(ctx context.Context, calls []*call) {
	moved := func(tag int) bool {
		primary, err := s.cluster.MasterForKey(ctx, tagText[tag])
		return err == nil && s.shards[tag].Swap(&primary.Options().Addr) != &primary.Options().Addr
	}
	if slices.ContainsFunc(calls, func(c *call) bool { return moved(c.tag) }) {
		for tag := range tags {
			moved(tag)
		}
	}
}

// send runs calls in one round trip, fills in their ops, and returns those that failed.
func (s *session) send(ctx context.Context, calls []*call) []*call {
	for _, c := range calls {
		c.Cmd, c.unconfirmed = redis.NewCmd(ctx, s.args(c)...), nil
	}
	// Each command carries its own error.
	switch {
	case s.cfg.Replicas > 0 && slices.ContainsFunc(calls, mayHold):
		s.sendReplicated(ctx, calls)
	case len(calls) == 1:
		_ = s.rdb.Process(ctx, calls[0])
	case len(calls) > 1:
		_, _ = queue(ctx, s.rdb.Pipeline(), calls).Exec(ctx)
	}
	for _, c := range calls {
		c.decode()
	}
	return slices.DeleteFunc(calls, func(c *call) bool { return c.Err() == nil })
}

func queue(ctx context.Context, pipe redis.Pipeliner, calls []*call) redis.Pipeliner {
	for _, c := range calls {
		_ = pipe.Process(ctx, c) // only queues
	}
	return pipe
}

func (c *call) decode() {
	replies, err := c.Slice()
	if err != nil && redis.HasErrorPrefix(err, "CROSSSLOT") {
		err = fmt.Errorf("the server is a cluster and needs a redis.ClusterClient: %w", err)
	}
	for i, op := range c.ops {
		if op.Err = err; err == nil {
			decodeReply(op, at[any](replies, i))
		}
		if op.Err == nil && op.Status == store.Held {
			op.Err = c.unconfirmed
		}
		op.Final = op.Err != nil && (errors.Is(op.Err, redis.ErrClosed) || redis.IsAuthError(op.Err) ||
			redis.IsPermissionError(op.Err) || redis.HasErrorPrefix(op.Err, "WRONGTYPE"))
	}
}
