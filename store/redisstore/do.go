package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/store"
)

const (
	// maxOps is the most operations in one script call, which keeps each call to
	// about a millisecond of the server's time.
	maxOps = 128
	// opWork is the time that each operation adds to its request's deadline.
	opWork = 200 * time.Microsecond
)

// call is one run of the script.
type call struct {
	*redis.Cmd
	ops []*store.Op
	tag int // of the fence mark; noMark for none
	// withSource sends the script's text in place of its hash.
	withSource bool

	// node is where it is sent. asking says that a node which is giving its slot
	// away named that one, for one attempt.
	node   *node
	asking bool
	// err is why the last attempt failed as a whole.
	err error
}

const noMark = -1

// exchange sends ops to their servers, and fills in each Reply or Err.
func (s *session) exchange(ctx context.Context, ops []*store.Op) {
	var calls []*call
	_ = s.persist(ctx, func() error { // each op has its own error
		if err := s.ready(ctx); err != nil {
			if calls == nil {
				failOps(ops, err)
			}
			for _, c := range calls {
				c.fail(err, false)
			}
			return err
		}
		if calls == nil {
			calls = s.plan(ops)
		}
		s.send(ctx, calls)
		var err error
		calls, err = s.sortOut(calls)
		return err
	})
}

func failOps(ops []*store.Op, err error) {
	for _, op := range ops {
		op.Reply = store.Reply{Resent: op.Resent}
		op.Err = err
		op.Final = final(err)
	}
}

// plan splits ops into script calls: where slots are enforced, one for each slot.
func (s *session) plan(ops []*store.Op) (calls []*call) {
	if !s.slotted() {
		return appendCalls(nil, 0, ops)
	}
	byTag := map[int][]*store.Op{}
	for _, op := range ops {
		tag := tagOf(op.Name)
		byTag[tag] = append(byTag[tag], op)
	}
	for tag, ops := range byTag {
		s.listenOn(tag)
		calls = appendCalls(calls, tag, ops)
	}
	return calls
}

func appendCalls(calls []*call, tag int, ops []*store.Op) []*call {
	for chunk := range slices.Chunk(ops, maxOps) {
		calls = append(calls, &call{ops: chunk, tag: tag})
	}
	return calls
}

// slot is the tag that decides where c goes.
func (c *call) slot() int {
	if c.tag == noMark {
		return tagOf(c.ops[0].Name)
	}
	return c.tag
}

// send makes one attempt at calls, with one round trip to each of their nodes.
func (s *session) send(ctx context.Context, calls []*call) {
	together := true
	for _, c := range calls {
		if !c.asking {
			c.node = s.primaries[c.slot()].Load()
		}
		together = together && c.node == calls[0].node
	}
	if together && len(calls) > 0 {
		s.sendTo(ctx, calls[0].node, calls)
		return
	}
	byNode := map[*node][]*call{}
	for _, c := range calls {
		byNode[c.node] = append(byNode[c.node], c)
	}
	var wg sync.WaitGroup
	for n, calls := range byNode {
		wg.Go(func() { s.sendTo(ctx, n, calls) })
	}
	wg.Wait()
}

func (s *session) sendTo(ctx context.Context, n *node, calls []*call) {
	if n == nil {
		for _, c := range calls {
			c.fail(errNoPrimary, false)
		}
		return
	}
	r := request{cmds: make([]redis.Cmder, 0, len(calls)+1)}
	for _, c := range calls {
		if c.asking {
			r.cmds = append(r.cmds, redis.NewStatusCmd(ctx, "asking"))
		}
		c.Cmd = redis.NewCmd(ctx, s.args(c)...)
		r.cmds = append(r.cmds, c.Cmd)
		r.urgent = r.urgent || slices.ContainsFunc(c.ops, (*store.Op).Urgent)
		r.work += time.Duration(len(c.ops)) * opWork
	}
	wait := s.addWait(ctx, &r, calls)

	n.uses.Add(1)
	sent, err := n.run(ctx, r)
	for _, c := range calls {
		c.asking = false
		if err != nil {
			c.fail(err, !sent.IsZero())
		} else {
			c.decode(sent, s.unconfirmed(wait))
		}
	}
}

// fail gives all of c's operations one error. ran says that they may have run.
func (c *call) fail(err error, ran bool) {
	c.err = err
	if ran {
		c.resend()
	}
	failOps(c.ops, err)
}

func (c *call) resend() {
	for _, op := range c.ops {
		op.Resent = true
	}
}

// decode fills in c's operations. unconfirmed is why what they hold does not count.
func (c *call) decode(sent time.Time, unconfirmed error) {
	replies, err := c.Slice()
	if codeOf(err) == "BUSY" {
		err = fmt.Errorf("%w: %w", store.ErrUnanswered, err)
	}
	if err != nil {
		c.fail(err, false)
		return
	}
	// The script catches each operation's error. One that tells of the server
	// casts doubt on the other replies too: a replica's view may be old.
	for _, reply := range replies {
		if err, failed := reply.(error); failed && codeOf(err) != "" {
			c.fail(err, len(c.ops) > 1)
			return
		}
	}
	c.err = nil
	for i, op := range c.ops {
		op.Final = false
		decodeReply(op, at[any](replies, i))
		if op.Now != 0 {
			op.Sent = sent
		}
		if op.Err == nil && op.Status == store.Held && op.Kind != store.Restore {
			op.Err = unconfirmed
		}
		op.Final = op.Err != nil && (op.Final || final(op.Err))
	}
}

// sortOut acts on the calls' failures. It returns the calls that are worth
// another attempt, and the error that should pace it.
func (s *session) sortOut(calls []*call) (again []*call, pace error) {
	var failedTags []int
	for _, c := range calls {
		switch {
		case c.err != nil && passing(c.err):
			next, err := s.remedy(c)
			again = append(again, next...)
			if len(next) > 0 && !errors.Is(pace, errAgain) {
				pace = err
			}
			failedTags = append(failedTags, c.slot())
		case c.err == nil && c.tag != noMark && slices.Contains(failedTags, c.tag):
			// It has overtaken an earlier call, which may be about the same name.
			c.resend()
			again = append(again, c)
		case codeOf(c.err) == "NOAUTH":
			c.node.abandon()
		}
	}
	return again, pace
}

// remedy acts on c's error, and returns the calls to send in its place. The error
// is errAgain if there is no reason to wait.
func (s *session) remedy(c *call) ([]*call, error) {
	same := []*call{c}
	switch code := codeOf(c.err); code {
	case "NOSCRIPT":
		c.withSource = true
		return same, errAgain
	case "MOVED", "ASK":
		if s.driver.cluster == nil {
			c.fail(fmt.Errorf("%w: %w", errCluster, c.err), false)
			return nil, nil
		}
		c.node = s.nodeAt(redirection(c.err, c.node.addr))
		c.asking = code == "ASK"
		if !c.asking {
			s.moved(c.slot(), c.node)
		}
		return same, errAgain
	case "CROSSSLOT":
		if !slices.ContainsFunc(c.ops, func(op *store.Op) bool { return tagOf(op.Name) != c.tag }) {
			return nil, nil // the server hashes braces in a way of its own
		}
		s.enforceSlots()
		return s.plan(c.ops), errAgain
	case "TRYAGAIN":
		if c.tag == noMark {
			return same, c.err
		}
		// A migrating slot refuses a call whose keys are on two servers, or do not all
		// exist. One key alone always gets through, though without the mark.
		var singles []*call
		for op := range slices.Chunk(c.ops, 1) {
			singles = append(singles, &call{ops: op, tag: noMark, withSource: c.withSource})
		}
		return singles, errAgain
	case "READONLY", "MASTERDOWN":
		c.node.leave()
	case "CLUSTERDOWN":
		s.checkMinority(c.node)
	}
	if !errors.Is(c.err, errStale) {
		s.refresh(c.node)
	}
	return same, c.err
}

// redirection returns the address in a MOVED or ASK from the node at from. It
// has no host if that is the same.
func redirection(err error, from string) string {
	text := err.Error()
	addr := text[strings.LastIndexByte(text, ' ')+1:]
	colon := strings.LastIndexByte(addr, ':') // an IPv6 host may come without brackets
	same, _, _ := net.SplitHostPort(from)
	return net.JoinHostPort(cmp.Or(strings.Trim(addr[:max(colon, 0)], "[]"), same), addr[colon+1:])
}
