package main

import (
	"net"
	"sync"
	"sync/atomic"
)

// A meter counts connections and round trips in the dialer, through which Baton
// also opens the connections that a go-redis hook would not see.
type meter struct {
	trips atomic.Int64

	mu         sync.Mutex
	open, most int
}

// metered returns the endpoint with a meter of its own.
func (e endpoint) metered() endpoint {
	e.meter = new(meter)
	return e
}

func (m *meter) watch(conn net.Conn) net.Conn {
	m.add(1)
	return &meteredConn{Conn: conn, meter: m}
}

func (m *meter) add(conns int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.open += conns
	m.most = max(m.most, m.open)
}

// peak returns the most connections that were open at once.
func (m *meter) peak() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.most
}

type meteredConn struct {
	net.Conn
	meter   *meter
	asked   atomic.Bool // the last traffic was a write
	closing sync.Once
}

func (c *meteredConn) Write(p []byte) (int, error) {
	c.asked.Store(true)
	return c.Conn.Write(p)
}

func (c *meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && c.asked.Swap(false) {
		c.meter.trips.Add(1)
	}
	return n, err
}

func (c *meteredConn) Close() error {
	c.closing.Do(func() { c.meter.add(-1) })
	return c.Conn.Close()
}
