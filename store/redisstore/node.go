package redisstore

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A request may take three of the recent round trips, within these limits.
	minPatience = time.Second
	maxPatience = 4 * time.Second
	// overtime is how much longer it may take while the server answers nobody.
	overtime = 3 * time.Second
)

// node is one primary, or the one address behind which there is one.
type node struct {
	session *session
	addr    string
	options *redis.Options
	pool

	// roundTrip follows a longer round trip at once, and a shorter one by halves.
	roundTrip atomic.Int64
	// uses counts the times that operations were sent here.
	uses atomic.Int64
	// minorityChecked is when checkMinority last asked it, in Unix nanoseconds.
	minorityChecked atomic.Int64
}

func (s *session) newNode(addr string, options *redis.Options) *node {
	n := &node{session: s, addr: addr, options: options}
	n.pool = pool{
		open:      n.connect,
		onRenewed: s.raiseDoubt,
		onOverdue: func() { s.refresh(n) },
		room:      make(chan struct{}, maxOrdinary),
		conns:     map[*conn]struct{}{},
		closed:    s.life.Err() != nil,
	}
	for range maxOrdinary {
		n.room <- struct{}{}
	}
	return n
}

func (n *node) observe(took time.Duration) {
	n.roundTrip.Store(max(int64(took), (int64(took)+n.roundTrip.Load())/2))
}

// patience is how long a request may take before it is overdue.
func (n *node) patience() time.Duration {
	return min(max(3*time.Duration(n.roundTrip.Load()), minPatience), maxPatience)
}

// request is one round trip to a node.
type request struct {
	cmds   []redis.Cmder
	urgent bool
	// work is how long the server may rightly be busy with it.
	work time.Duration
}

// run sends r once. The error is that of the connection, and the server's are in
// the commands. sent is when they went out, or zero if they cannot have run.
func (n *node) run(ctx context.Context, r request) (sent time.Time, err error) {
	c, err := n.take(ctx, r.urgent)
	if err != nil {
		return time.Time{}, err
	}
	defer n.done(r.urgent)

	began := time.Now()
	patience := n.patience() + r.work
	by := began.Add(patience + overtime)
	end, hurried := ctx.Deadline()
	hurried = hurried && end.Before(by) && !r.urgent // its answer is worth having, even late
	if hurried {
		by = end
	}
	n.watch(c, began, patience)
	err = c.process(by, r.cmds)
	switch {
	case err == nil:
		n.observe(min(max(0, time.Since(began)-r.work), patience-r.work)) // a stall says little of the link
		n.put(c)
	case errors.Is(err, errStale):
		n.discard(c)
		return time.Time{}, err
	case timedOut(err) && hurried:
		n.discard(c)
		err = context.DeadlineExceeded
	case timedOut(err):
		err = unanswered(by.Sub(began))
		n.fail(c)
	case c.silent.Load():
		err = errReplaced
		n.session.checkSubscription(n)
	case !n.fail(c):
		err = errReplaced
	}
	return began, err
}

// ask runs one command once, and returns its error.
func (n *node) ask(ctx context.Context, urgent bool, cmd redis.Cmder) error {
	if _, err := n.run(ctx, request{cmds: []redis.Cmder{cmd}, urgent: urgent}); err != nil {
		return err
	}
	return cmd.Err()
}

// fail closes a connection that has failed, and casts doubt on its neighbours.
// It reports false if they were in doubt already.
func (n *node) fail(c *conn) bool {
	first := n.retire(c)
	if first {
		n.session.checkSubscription(n)
	}
	return first
}

// leave gives up every connection, because the server is no longer the primary.
// Even a reply that is on its way must not count.
func (n *node) leave() {
	n.abandon()
	n.session.resubscribe(n)
}

// subscriber returns a client that is only for subscribing.
func (n *node) subscriber() *redis.Client {
	o := *n.options
	o.ReadTimeout = maxPatience // of the login
	o.Dialer = func(ctx context.Context, _, _ string) (net.Conn, error) { return n.dialSocket(ctx) }
	return redis.NewClient(&o)
}
