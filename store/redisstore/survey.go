package redisstore

import (
	"context"
	"fmt"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// slotted reports whether a script is held to one slot, so that each tag has a
// mark of its own. That depends on the server and not on the type of the client,
// since all the clients of a server must use the same marks. Until the first
// connection it is a guess.
func (s *session) slotted() bool { return s.slots.Load() }

// ready returns nil once operations can be planned and sent.
func (s *session) ready(ctx context.Context) error {
	if s.driver.closed() {
		return redis.ErrClosed
	}
	if !s.surveyed.Load() {
		if err := s.firstContact(ctx); err != nil {
			return err
		}
	}
	if s.sentinels != nil && !s.slotted() {
		return s.sentinels.admit(ctx)
	}
	return nil
}

func (s *session) firstContact(ctx context.Context) error {
	if err := s.awaitMap(ctx); err != nil {
		return err
	}
	if s.surveyed.Load() {
		return nil
	}
	n := s.primaries[0].Load()
	if n == nil {
		s.refresh(nil)
		return errNoPrimary
	}
	c, err := n.take(ctx, true)
	if err != nil {
		s.refresh(n)
		return err
	}
	n.put(c)
	return nil
}

// survey learns from the first connection whether the server enforces slots.
func (s *session) survey(ctx context.Context, c *redis.Conn, clusterNode bool) error {
	if s.surveyed.Load() {
		return nil
	}
	slotted := clusterNode
	var err error
	switch {
	case !clusterNode:
		err = c.Eval(ctx, "return 1", []string{s.mark(0), s.mark(1)}).Err()
		if codeOf(err) == "CROSSSLOT" {
			slotted = true
			err = nil
		}
	case s.driver.cluster == nil:
		err = s.checkAlone(ctx, c)
	}
	if err == nil && !slotted && s.driver.cluster != nil {
		err = s.mergeMarks(ctx, c)
	}
	if err != nil {
		return err
	}
	s.settle(slotted)
	return nil
}

// settle starts what had to wait for the survey.
func (s *session) settle(slotted bool) {
	s.settling.Do(func() {
		s.slots.Store(slotted)
		if s.sentinels != nil && !slotted {
			go s.sentinels.run()
		}
		s.startNotices()
		s.surveyed.Store(true)
	})
}

// enforceSlots follows a server that has begun to hold scripts to one slot.
func (s *session) enforceSlots() {
	if !s.slots.Swap(true) {
		s.restartNotices()
		s.raiseDoubt()
	}
}

// checkAlone fails if a cluster's node, which is all that a plain client can
// reach, lacks any of a sample of slots. An ACL may refuse CLUSTER.
func (s *session) checkAlone(ctx context.Context, c *redis.Conn) error {
	const sample = 32
	_, err := c.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for tag := range sample {
			pipe.Eval(ctx, "return 1", []string{s.mark(tag)})
		}
		return nil
	})
	if codeOf(err) == "MOVED" {
		return fmt.Errorf("%w: %s", errCluster, err.Error())
	}
	return err
}

// raiseMark makes the mark KEYS[1] at least ARGV[1].
const raiseMark = `local mark = tonumber(redis.call('MGET', KEYS[1])[1] or 0)
if mark and mark < tonumber(ARGV[1]) then redis.call('SET', KEYS[1], ARGV[1]) end
return 1`

// mergeMarks raises the one mark of a server without slots to the highest of
// those that a cluster-type client of the first release kept there for each tag.
func (s *session) mergeMarks(ctx context.Context, c *redis.Conn) error {
	keys := make([]string, 0, tags)
	for tag := 1; tag < tags; tag++ {
		keys = append(keys, s.mark(tag))
	}
	marks, err := c.MGet(ctx, keys...).Result()
	var highest int64
	for _, mark := range marks {
		text, _ := mark.(string)
		number, _ := strconv.ParseInt(text, 10, 54) // anything else is not Baton's
		if number < 1<<53-1 {
			highest = max(highest, number)
		}
	}
	if err != nil || highest == 0 {
		return err
	}
	return c.Eval(ctx, raiseMark, []string{s.mark(0)}, highest).Err()
}
