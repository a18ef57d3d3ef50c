// Package faultproxy is a loopback TCP proxy that breaks on demand.
//
// One Proxy stands for one client's network: it can carry connections to any
// number of servers, and a fault applies to all of them. Connections enter
// through [Proxy.Dial] or through an address from [Proxy.Listen].
//
// The proxy does not parse a protocol. A request is what one read from the
// client returned, which on loopback is one write of moderate size: a command,
// or a whole pipeline.
package faultproxy

import (
	"context"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"
)

// Proxy forwards connections and injects faults. It is safe for concurrent use.
type Proxy struct {
	wg sync.WaitGroup

	mu        sync.Mutex // guards the fields below, and the state of every link and trap
	changed   *sync.Cond // signalled when held data may be able to move
	listeners map[string]net.Listener
	links     map[*link]struct{}
	traps     []*Trap
	stats     Stats
	delay     time.Duration
	closed    bool
	cut       bool
	stalled   bool
	silenced  bool // new subscribers are black-holed
}

// Stats counts the traffic of a Proxy.
type Stats struct {
	Requests   int // reads from clients, whether or not they were delivered
	RoundTrips int // times a server spoke after its client had
	Accepted   int // connections ever made
	Open       int // connections that the client still has open
}

// New returns a proxy with no faults. The caller must Close it.
func New() *Proxy {
	p := &Proxy{listeners: map[string]net.Listener{}, links: map[*link]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	return p
}

// Close drops every connection and waits for the proxy's goroutines.
func (p *Proxy) Close() {
	p.update(func() {
		p.closed = true
		for _, ln := range p.listeners {
			_ = ln.Close()
		}
		for l := range p.links {
			l.closeLocked()
		}
	})
	p.wg.Wait()
}

// Stats returns the counts so far.
func (p *Proxy) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.stats
	for l := range p.links {
		if !l.clientDone {
			s.Open++
		}
	}
	return s
}

// Dial connects to addr through the proxy. It fits the Dialer option of
// go-redis and the DialFunc of the MySQL driver.
func (p *Proxy) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	server, err := p.dialServer(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	near, far, err := socketPair()
	if err != nil {
		_ = server.Close()
		return nil, err
	}
	if !p.join(far, server) {
		_ = near.Close()
		return nil, refused(network)
	}
	return &conn{TCPConn: near, remote: server.RemoteAddr()}, nil
}

// Listen returns a loopback address that leads to target, for clients that
// take no dialer, such as another process. The same target gives the same
// address. While the proxy is cut or the target is down, a connection to the
// address is accepted and closed at once, so that the port is never given up.
func (p *Proxy) Listen(target string) (string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return "", net.ErrClosed
	}
	if ln, ok := p.listeners[target]; ok {
		return ln.Addr().String(), nil
	}
	ln, err := listen()
	if err != nil {
		return "", err
	}
	p.listeners[target] = ln
	p.wg.Go(func() {
		for {
			client, err := ln.AcceptTCP()
			if err != nil {
				return
			}
			server, err := p.dialServer(context.Background(), "tcp", target)
			if err != nil {
				_ = client.Close()
				continue
			}
			p.join(client, server)
		}
	})
	return ln.Addr().String(), nil
}

func (p *Proxy) dialServer(ctx context.Context, network, addr string) (*net.TCPConn, error) {
	p.mu.Lock()
	down := p.cut || p.closed
	p.mu.Unlock()
	if down {
		return nil, refused(network)
	}
	d := net.Dialer{Timeout: 5 * time.Second}
	c, err := d.DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return c.(*net.TCPConn), nil
}

// update changes state under the lock and lets held data look again.
func (p *Proxy) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Broadcast()
}

func refused(network string) error {
	return &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
}

// conn reports the server as its peer: after a Sentinel failover, go-redis
// picks the connections to drop by their remote address.
type conn struct {
	*net.TCPConn
	remote net.Addr
}

func (c *conn) RemoteAddr() net.Addr { return c.remote }

func listen() (*net.TCPListener, error) {
	return net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
}

// socketPair returns two real sockets: unlike net.Pipe they buffer writes and
// allow the liveness check that drivers make on a pooled connection.
func socketPair() (near, far *net.TCPConn, err error) {
	ln, err := listen()
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = ln.Close() }()
	near, err = net.DialTCP("tcp", nil, ln.Addr().(*net.TCPAddr))
	if err != nil {
		return nil, nil, err
	}
	for {
		far, err = ln.AcceptTCP()
		if err != nil {
			return nil, nil, errors.Join(err, near.Close())
		}
		if far.RemoteAddr().String() == near.LocalAddr().String() {
			return near, far, nil
		}
		_ = far.Close() // a stray client of the port's previous owner
	}
}
