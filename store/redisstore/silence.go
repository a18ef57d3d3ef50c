package redisstore

import "time"

// silenceTick is the time between two looks at a request that is overdue.
const silenceTick = 100 * time.Millisecond

// vigil is the watch on a connection's request. The pool's mutex guards it.
//
// A request that is overdue may have a silent connection or a stalled server. Only a
// new connection can tell: a stalled server answers none, and then answers the old one
// first. So the request is given up only once a new connection has been made.
type vigil struct {
	timer *time.Timer
	due   time.Time // zero if there is no request
	// overdue says that due has passed, and passed that the last look found a new connection.
	overdue, passed bool
}

// watch begins the vigil on a request that c is about to send.
func (p *pool) watch(c *conn, began time.Time, patience time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c.due = began.Add(patience)
	if c.timer != nil {
		c.timer.Reset(patience)
		return
	}
	c.timer = time.AfterFunc(patience, func() {
		if p.suspect(c) {
			p.onOverdue()
		}
	})
}

// unwatch ends it, and reports whether the request was overdue.
func (p *pool) unwatch(c *conn) (overdue bool) {
	overdue = c.overdue
	if overdue {
		p.overdue--
	}
	if c.timer != nil {
		c.timer.Stop()
	}
	c.vigil = vigil{timer: c.timer}
	return overdue
}

// suspect looks at c's request, and reports whether it is overdue.
func (p *pool) suspect(c *conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case c.due.IsZero() || time.Now().Before(c.due):
		return false
	case c.passed:
		c.silent.Store(true)
		p.drop(c)
		return true
	case !c.overdue:
		c.overdue = true
		p.overdue++
		if c.era == p.era {
			p.nextEra()
		}
	}
	c.passed = p.dialedEra > c.era
	p.grow()
	c.timer.Reset(silenceTick)
	return true
}
