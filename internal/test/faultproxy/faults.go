package faultproxy

import (
	"bytes"
	"slices"
	"time"
)

// Cut closes every connection and refuses new ones until Restore.
func (p *Proxy) Cut() {
	p.update(func() {
		p.cut = true
		for l := range p.links {
			l.closeLocked()
		}
	})
}

// Stall holds all traffic in both directions, on present and future
// connections, and closes nothing. Restore delivers what was held, in order,
// even if its sender has hung up since.
func (p *Proxy) Stall() { p.update(func() { p.stalled = true }) }

// Restore ends Cut, Stall and SilenceSubscribers. It leaves the delay, the
// traps and black-holed connections as they are.
func (p *Proxy) Restore() {
	p.update(func() { p.cut, p.stalled, p.silenced = false, false, false })
}

// Blackhole discards the traffic of the present connections for good. Neither
// end learns when the other closes. New connections work.
func (p *Proxy) Blackhole() {
	p.update(func() {
		for l := range p.links {
			l.blackholed = true
		}
	})
}

// KillSubscribers closes the connections that have sent SUBSCRIBE, PSUBSCRIBE
// or SSUBSCRIBE, and returns their number. New connections work.
func (p *Proxy) KillSubscribers() int { return p.eachSubscriber((*link).closeLocked) }

// BlackholeSubscribers is Blackhole for the present subscribers only, and
// returns their number.
func (p *Proxy) BlackholeSubscribers() int {
	return p.eachSubscriber(func(l *link) { l.blackholed = true })
}

// SilenceSubscribers black-holes the present subscribers, and every connection
// that tries to subscribe until Restore.
func (p *Proxy) SilenceSubscribers() {
	p.update(func() { p.silenced = true })
	p.BlackholeSubscribers()
}

func (p *Proxy) eachSubscriber(f func(*link)) (n int) {
	p.update(func() {
		for l := range p.links {
			if l.subscriber && !l.clientDone {
				f(l)
				n++
			}
		}
	})
	return n
}

// SetDelay adds d to each round trip without limiting throughput. All of it
// falls on data from the server, because timers are only good to about a
// millisecond and two halves would double the error.
func (p *Proxy) SetDelay(d time.Duration) { p.update(func() { p.delay = d }) }

// A Match picks requests. It must not keep the slice or call the Proxy.
type Match func(request []byte) bool

// Contains matches a request that holds all the given strings, in any case.
// With none it matches every request.
func Contains(parts ...string) Match {
	return func(request []byte) bool {
		request = bytes.ToLower(request)
		return !slices.ContainsFunc(parts, func(part string) bool {
			return !bytes.Contains(request, bytes.ToLower([]byte(part)))
		})
	}
}

type trapKind int

const (
	loseAndClose trapKind = iota
	loseSilently
	hold
)

// A Trap is a fault that strikes once, at the first request that matches.
// Traps that match the same request take turns, oldest first.
type Trap struct {
	proxy    *Proxy
	kind     trapKind
	match    Match
	sprung   chan struct{}
	released bool
}

// LoseReply lets the next matching request reach the server, then closes the
// connection in place of the reply. Load a script before aiming at it, or the
// reply that is lost is NOSCRIPT.
func (p *Proxy) LoseReply(m Match) *Trap { return p.arm(loseAndClose, m) }

// LoseReplySilently is LoseReply, but black-holes the connection instead of
// closing it, so that the client can only time out.
func (p *Proxy) LoseReplySilently(m Match) *Trap { return p.arm(loseSilently, m) }

// HoldRequest keeps the next matching request, and what follows it on its
// connection, from the server until [Trap.Release]. It is delivered then even
// if the client has hung up.
func (p *Proxy) HoldRequest(m Match) *Trap { return p.arm(hold, m) }

func (p *Proxy) arm(kind trapKind, m Match) *Trap {
	t := &Trap{proxy: p, kind: kind, match: m, sprung: make(chan struct{})}
	p.update(func() { p.traps = append(p.traps, t) })
	return t
}

// Sprung is closed once the reply has been lost, or the request is being held.
func (t *Trap) Sprung() <-chan struct{} { return t.sprung }

// Release sends a held request on, and disarms a trap that has matched nothing.
func (t *Trap) Release() {
	p := t.proxy
	p.update(func() {
		t.released = true
		p.traps = slices.DeleteFunc(p.traps, func(other *Trap) bool { return other == t })
	})
}

// takeTrapLocked removes and returns the oldest trap that matches, or nil.
func (p *Proxy) takeTrapLocked(request []byte) *Trap {
	i := slices.IndexFunc(p.traps, func(t *Trap) bool { return t.match(request) })
	if i < 0 {
		return nil
	}
	t := p.traps[i]
	p.traps = slices.Delete(p.traps, i, i+1)
	return t
}
