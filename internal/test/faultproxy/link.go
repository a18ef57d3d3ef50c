package faultproxy

import (
	"bytes"
	"net"
	"regexp"
	"time"
)

const (
	readSize  = 64 << 10
	maxQueued = 1024 // chunks held per direction before the sender is slowed
)

var subscribeCommand = regexp.MustCompile(`\*\d+\r\n\$\d+\r\n(?i:[ps]?subscribe)\r\n`)

// subscribes keeps the slow regexp away from ordinary traffic.
func subscribes(request []byte) bool {
	return (bytes.Contains(request, []byte("ubscribe\r\n")) || bytes.Contains(request, []byte("UBSCRIBE\r\n"))) &&
		subscribeCommand.Match(request)
}

// A link is one proxied connection. Its state is guarded by Proxy.mu.
type link struct {
	proxy          *Proxy
	client, server *net.TCPConn
	done           chan struct{} // closed with the sockets

	closed     bool
	clientDone bool
	blackholed bool
	subscriber bool
	asked      bool  // a request has come since the last reply
	losing     *Trap // strikes the next reply
}

// A chunk is one read on its way to the other end.
type chunk struct {
	data []byte // nil marks the end of the stream
	due  time.Time
	hold *Trap
}

// join starts forwarding, or closes both ends if the proxy is down.
func (p *Proxy) join(client, server *net.TCPConn) bool {
	l := &link{proxy: p, client: client, server: server, done: make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cut || p.closed {
		l.closeLocked()
		return false
	}
	p.links[l] = struct{}{}
	p.stats.Accepted++
	requests, replies := make(chan chunk, maxQueued), make(chan chunk, maxQueued)
	p.wg.Go(func() { l.read(client, requests, l.noteRequestLocked) })
	p.wg.Go(func() { l.read(server, replies, l.noteReplyLocked) })
	// The client's hang-up is a half close, so that the server still reads a late request.
	p.wg.Go(func() { l.write(server, requests, func() { _ = server.CloseWrite() }) })
	p.wg.Go(func() { l.write(client, replies, func() { p.update(l.closeLocked) }) })
	return true
}

func (l *link) closeLocked() {
	if l.closed {
		return
	}
	l.closed = true
	close(l.done)
	delete(l.proxy.links, l)
	_ = l.client.Close()
	_ = l.server.Close()
	l.proxy.changed.Broadcast()
}

func (l *link) read(from net.Conn, queue chan<- chunk, noteLocked func(*chunk)) {
	defer close(queue)
	buf := make([]byte, readSize)
	for {
		var c chunk
		n, err := from.Read(buf)
		if err == nil {
			c.data = bytes.Clone(buf[:n])
		}
		l.proxy.mu.Lock()
		noteLocked(&c)
		l.proxy.mu.Unlock()
		queue <- c
		if err != nil {
			return
		}
	}
}

func (l *link) noteRequestLocked(c *chunk) {
	if c.data == nil {
		l.clientDone = true
		return
	}
	p := l.proxy
	p.stats.Requests++
	l.asked = true
	if !l.subscriber && subscribes(c.data) {
		l.subscriber = true
		l.blackholed = l.blackholed || p.silenced
	}
	if l.closed || l.blackholed || l.losing != nil {
		return // a trap would be wasted here
	}
	switch t := p.takeTrapLocked(c.data); {
	case t == nil:
	case t.kind == hold:
		c.hold = t
		close(t.sprung)
	default:
		l.losing = t
	}
}

func (l *link) noteReplyLocked(c *chunk) {
	if d := l.proxy.delay; d > 0 {
		c.due = time.Now().Add(d)
	}
	if c.data == nil {
		return
	}
	if l.asked {
		l.asked = false
		l.proxy.stats.RoundTrips++
	}
	if t := l.losing; t != nil {
		l.losing, l.blackholed = nil, true
		if t.kind == loseAndClose {
			l.closeLocked()
		}
		close(t.sprung)
	}
}

// write drains the queue to its end, whatever happens, so read never blocks for good.
func (l *link) write(to net.Conn, queue <-chan chunk, end func()) {
	for c := range queue {
		switch {
		case !l.await(c):
		case c.data == nil:
			end()
		default:
			_, _ = to.Write(c.data) // the reader of a broken socket ends the link
		}
	}
}

// await blocks while c is delayed or held, and reports whether to deliver it.
func (l *link) await(c chunk) bool {
	if !c.due.IsZero() {
		select {
		case <-time.After(time.Until(c.due)):
		case <-l.done:
		}
	}
	p := l.proxy
	p.mu.Lock()
	defer p.mu.Unlock()
	for !l.closed && !l.blackholed {
		if !p.stalled && (c.hold == nil || c.hold.released) {
			return true
		}
		p.changed.Wait()
	}
	return false
}
