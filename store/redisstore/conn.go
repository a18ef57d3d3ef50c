package redisstore

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// conn is one connection for commands. Its go-redis client logs in, keeps
// streamed credentials fresh and speaks the protocol, but never gets another socket.
type conn struct {
	*redis.Client
	socket net.Conn
	// dials counts the times that go-redis asked for a socket. It asks again when
	// it finds, before a request, that the first is closed or too old.
	dials atomic.Int32
	// busy is held for a request, since go-redis logs it if its client is closed under one.
	busy sync.Mutex
	// limit is the context of the request in flight.
	limit deadline

	// silent says that it was closed because its request got no answer.
	silent atomic.Bool

	// The pool's mutex guards these.
	vigil
	era int
	// uses counts its requests since reviewed.
	uses     int
	reviewed time.Time
}

// deadline is a context with no timer: the socket enforces it.
type deadline struct {
	context.Context
	at time.Time
}

func (d *deadline) Deadline() (time.Time, bool) { return d.at, true }

// connect returns a connection that is ready for operations.
func (n *node) connect(ctx context.Context) (*conn, error) {
	socket, err := n.dialSocket(ctx)
	if err != nil {
		return nil, err
	}
	c := &conn{socket: socket, limit: deadline{Context: context.Background()}}
	o := *n.options
	o.PoolSize = 1
	o.ReadTimeout = -1 // each request's context has the deadline
	o.Dialer = func(context.Context, string, string) (net.Conn, error) {
		c.dials.Add(1)
		return socket, nil
	}
	c.Client = redis.NewClient(&o)

	stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
	err = n.introduce(ctx, c)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (n *node) dialSocket(ctx context.Context) (net.Conn, error) {
	socket, err := n.options.Dialer(ctx, n.options.Network, n.options.Addr)
	if w := n.session.sentinels; w != nil && err == nil {
		w.dialed(n, fmt.Sprint(socket.RemoteAddr()))
	}
	return socket, err
}

// introduce logs in, checks what the server is, and greets it.
func (n *node) introduce(ctx context.Context, c *conn) error {
	began := time.Now()
	hello := redis.NewMapStringInterfaceCmd(ctx, "hello", 2)
	err := c.Process(ctx, hello)
	if err != nil && (!answered(err) || redis.IsAuthError(err)) { // a proxy may not know HELLO
		return err
	}
	n.observe(time.Since(began) / 2) // the login was a round trip too

	mode := hello.Val()["mode"]
	switch {
	case mode == "sentinel":
		return errSentinel
	case mode != "cluster" && hello.Val()["role"] == "replica":
		return errReplica
	}
	sticky := c.Conn()
	defer sticky.Close()
	if err := n.session.survey(ctx, sticky, mode == "cluster"); err != nil {
		return err
	}
	return n.session.greet(ctx, sticky)
}

// process runs cmds in one round trip that ends by the given time. It returns
// the error, if any, that leaves the connection unfit for more. The server's
// errors are in the commands.
func (c *conn) process(by time.Time, cmds []redis.Cmder) error {
	c.busy.Lock()
	defer c.busy.Unlock()
	c.limit.at = by
	if len(cmds) == 1 {
		_ = c.Process(&c.limit, cmds[0])
	} else {
		pipe := c.Pipeline()
		_ = pipe.BatchProcess(&c.limit, cmds...) // only queues
		_, _ = pipe.Exec(&c.limit)
	}
	if c.dials.Load() > 1 {
		return errStale
	}
	for _, cmd := range cmds {
		if err := cmd.Err(); errors.Is(err, redis.ErrClosed) {
			return errReplaced
		} else if err != nil && !answered(err) {
			return fmt.Errorf("the connection to Redis failed: %w", err)
		}
	}
	return nil
}

// close also interrupts a request in flight.
func (c *conn) close() {
	_ = c.socket.Close()
	c.busy.Lock()
	defer c.busy.Unlock()
	_ = c.Close()
}
