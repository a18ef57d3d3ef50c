package delay

import (
	"bytes"
	"context"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// Dial opens a connection on which every byte, in either direction and whether
// asked for or pushed, arrives the line's delay late. Writes do not wait, so
// pipelining works as on a real link. With no delay the connection is a plain one.
//
// The delay is added inside the process because a proxy would double the
// system calls, and take that CPU from the contenders.
func (l *Line) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	raw, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil || l.delay == 0 {
		return raw, err
	}
	c := &conn{Conn: raw, line: l, changed: make(chan struct{}, 1), timeout: time.NewTimer(time.Hour)}
	go c.receive()
	return c, nil
}

// A conn allows one reader at a time, which is all that the clients need.
type conn struct {
	net.Conn
	line    *Line
	changed chan struct{} // signals a change to the fields under mu
	timeout *time.Timer   // the reader's
	closed  atomic.Bool

	mu       sync.Mutex
	arrived  bytes.Buffer
	err      error // returned once arrived is empty
	deadline time.Time
}

// receive reads without pause, so that each chunk is timed from its real arrival.
func (c *conn) receive() {
	buf := make([]byte, 16<<10)
	for {
		n, err := c.Conn.Read(buf)
		chunk := bytes.Clone(buf[:n])
		c.line.later(func() {
			c.update(func() {
				c.arrived.Write(chunk)
				if c.err == nil {
					c.err = err
				}
			})
		})
		if err != nil {
			return
		}
	}
}

func (c *conn) update(change func()) {
	c.mu.Lock()
	change()
	c.mu.Unlock()
	signal(c.changed)
}

func (c *conn) Read(p []byte) (int, error) {
	defer c.timeout.Stop()
	for {
		c.mu.Lock()
		n, _ := c.arrived.Read(p)
		err, deadline := c.err, c.deadline
		c.mu.Unlock()
		switch {
		case n > 0:
			return n, nil
		case err != nil:
			return 0, err
		case deadline.IsZero():
			c.timeout.Stop()
		default:
			c.timeout.Reset(time.Until(deadline))
		}
		select {
		case <-c.changed:
		case <-c.timeout.C:
			return 0, os.ErrDeadlineExceeded
		}
	}
}

// Write never blocks. As on a real link, a failure shows in a later Read.
func (c *conn) Write(p []byte) (int, error) {
	if c.closed.Load() {
		return 0, net.ErrClosed
	}
	chunk := bytes.Clone(p)
	c.line.later(func() {
		if _, err := c.Conn.Write(chunk); err != nil {
			c.update(func() { c.err = err })
		}
	})
	return len(p), nil
}

// Close fails the reader at once, and lets what was written go out first.
func (c *conn) Close() error {
	c.closed.Store(true)
	c.update(func() { c.err = net.ErrClosed })
	c.line.later(func() { _ = c.Conn.Close() })
	return nil
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.update(func() { c.deadline = t })
	return nil
}

func (c *conn) SetDeadline(t time.Time) error { return c.SetReadDeadline(t) }

func (c *conn) SetWriteDeadline(time.Time) error { return nil }
