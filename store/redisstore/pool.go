package redisstore

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxOrdinary is how many requests that are not urgent may be in flight to a
	// node. The rest of maxConns is kept for those that are.
	maxOrdinary = 8
	maxConns    = 24
	// A connection that has had fewer than leastUses in a reviewEvery is closed. The
	// last is kept because a new one may not be had, as while the sentinels are down.
	reviewEvery = 5 * time.Second
	leastUses   = 8
	// A dial takes longer than a request, so the pool grows only once a request has
	// waited for growAfter, or more than leastUses have waited between two trims.
	growAfter = 50 * time.Millisecond

	// takeLimit is how long a request waits for a connection before it looks again
	// at where it should go. While the server answers others it waits up to busyLimit.
	takeLimit = 500 * time.Millisecond
	busyLimit = 4 * time.Second
	// With no connection left, a dial that has taken about redialAfter gets a rival,
	// which may find another server. It goes on for up to dialLimit, since the link
	// may only be slow.
	redialAfter = 900 * time.Millisecond
	dialLimit   = 10 * time.Second
	// maxDialing bounds the dials that ignore their cancellation.
	maxDialing = 8
)

// pool is a node's connections for commands. It grows by one at a time, so a
// stalled server is not flooded, and never dials within a request's deadline.
type pool struct {
	open func(context.Context) (*conn, error)
	// onRenewed reports the first new connection after a failure.
	onRenewed func()
	// onOverdue is called time and again while a request is overdue.
	onOverdue func()
	// room has an element for each further request that may be in flight, other than
	// the urgent ones.
	room chan struct{}
	// answers counts the requests that got one.
	answers atomic.Int64

	mu      sync.Mutex
	conns   map[*conn]struct{}
	idle    []*conn   // the longest idle first
	waiters []*waiter // the urgent ones first
	dials   []*dial   // at most two: the oldest and the latest
	dialing int       // goroutines, cancelled or not
	// waits counts the requests that have waited since the last trim, and overdue
	// those that are so now.
	waits, overdue int
	// era rises at each failure and each overdue request. A connection of an earlier era
	// is not used again, unless it was overdue and has been answered after all.
	era int
	// dialedEra is that of the last new connection, and failed says that a failure has come since.
	dialedEra int
	failed    bool
	// closed says that no connection is kept idle.
	closed bool
}

type waiter struct {
	urgent bool
	since  time.Time
	ready  chan struct{}
	conn   *conn
	err    error
}

type dial struct {
	overdue time.Time
	cancel  context.CancelFunc
}

// take returns a connection, which the caller must put, discard or retire. It
// must call done too.
func (p *pool) take(ctx context.Context, urgent bool) (*conn, error) {
	if !urgent {
		if err := p.wait(ctx, p.room); err != nil {
			return nil, err
		}
	}
	c, w := p.takeIdle(urgent)
	if c != nil {
		return c, nil
	}
	c, err := p.await(ctx, w)
	if err != nil {
		p.done(urgent)
	}
	return c, err
}

func (p *pool) done(urgent bool) {
	if !urgent {
		p.room <- struct{}{}
	}
}

// wait receives from c, unless the server is silent for too long.
func (p *pool) wait(ctx context.Context, c <-chan struct{}) error {
	select {
	case <-c:
		return nil
	default:
	}
	for range busyLimit / takeLimit {
		answers := p.answers.Load()
		select {
		case <-c:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(takeLimit):
		}
		if p.answers.Load() == answers {
			break
		}
	}
	return errNoConnection
}

// takeIdle returns an idle connection, or else a place in the queue for one.
func (p *pool) takeIdle(urgent bool) (*conn, *waiter) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		c := p.idle[last]
		p.idle = slices.Delete(p.idle, last, last+1)
		return c, nil
	}
	w := &waiter{urgent: urgent, since: time.Now(), ready: make(chan struct{})}
	p.waits++
	place := len(p.waiters)
	for urgent && place > 0 && !p.waiters[place-1].urgent {
		place--
	}
	p.waiters = slices.Insert(p.waiters, place, w)
	p.grow()
	return nil, w
}

func (p *pool) await(ctx context.Context, w *waiter) (*conn, error) {
	impatient := time.AfterFunc(growAfter, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.grow()
	})
	defer impatient.Stop()
	err := p.wait(ctx, w.ready)
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.waiters, w)
	if i < 0 {
		return w.conn, w.err
	}
	p.waiters = slices.Delete(p.waiters, i, i+1)
	if p.closed && len(p.waiters) == 0 && ctx.Err() != nil {
		p.cancelDials()
	}
	return nil, err
}

// short reports whether the pool needs one more connection.
func (p *pool) short(now time.Time) bool {
	if p.overdue > 0 && p.dialedEra < p.era {
		return true
	}
	if !p.hasCurrent() {
		return len(p.waiters) > 0
	}
	return slices.ContainsFunc(p.waiters, func(w *waiter) bool { return p.waits > leastUses || now.Sub(w.since) >= growAfter })
}

// grow starts a dial if the pool is short and no dial is in good time.
func (p *pool) grow() {
	now := time.Now()
	if !p.short(now) || len(p.conns)-p.overdue+len(p.dials) >= maxConns || p.dialing >= maxDialing {
		return
	}
	if len(p.dials) > 0 && (p.hasCurrent() || now.Before(p.dials[len(p.dials)-1].overdue)) {
		return
	}
	if len(p.dials) == 2 {
		p.dials[1].cancel()
		p.dials = p.dials[:1]
	}
	ctx, cancel := context.WithTimeout(context.Background(), dialLimit)
	d := &dial{overdue: now.Add(redialAfter - rand.N(redialAfter/4)), cancel: cancel}
	p.dials = append(p.dials, d)
	p.dialing++
	go func() {
		defer cancel()
		c, err := p.open(ctx)
		if p.dialed(d, c, err) {
			p.onRenewed()
		}
	}()
}

// dialed takes a dial's outcome, and reports whether it ends a failure.
func (p *pool) dialed(d *dial, c *conn, err error) (renewed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dialing--
	i := slices.Index(p.dials, d)
	if i < 0 {
		if c != nil {
			go c.close()
		}
		return false
	}
	p.dials = slices.Delete(p.dials, i, i+1)
	if err != nil {
		// Otherwise the waiters get a connection that is now in use.
		if !p.hasCurrent() {
			p.wake(dialError(err))
		}
		return false
	}
	renewed = p.failed
	p.failed = false
	p.dialedEra = p.era
	c.era = p.era
	c.reviewed = time.Now()
	p.conns[c] = struct{}{}
	p.offer(c)
	p.grow()
	return renewed
}

func (p *pool) hasCurrent() bool {
	for c := range p.conns {
		if c.era == p.era {
			return true
		}
	}
	return false
}

func (p *pool) wake(err error) {
	for _, w := range p.waiters {
		w.err = err
		close(w.ready)
	}
	p.waiters = nil
}

// put gives back a connection that works.
func (p *pool) put(c *conn) {
	p.answers.Add(1)
	p.mu.Lock()
	defer p.mu.Unlock()
	c.uses++
	if p.unwatch(c) { // the server was only slow
		c.era = p.era
		if p.overdue == 0 {
			p.cancelDials()
		}
	}
	p.offer(c)
}

func (p *pool) offer(c *conn) {
	switch {
	case c.era != p.era:
		p.drop(c)
		p.grow()
	case len(p.waiters) > 0:
		w := p.waiters[0]
		p.waiters = slices.Delete(p.waiters, 0, 1)
		w.conn = c
		close(w.ready)
	case p.closed:
		p.drop(c)
	default:
		p.idle = append(p.idle, c)
	}
}

// drop closes c in the background, since closing TLS can block.
func (p *pool) drop(c *conn) {
	p.unwatch(c)
	delete(p.conns, c)
	go c.close()
}

// discard closes a connection whose end says nothing of the others.
func (p *pool) discard(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failed = true
	p.drop(c)
	p.grow()
}

// retire closes c and, if it is of this era, begins the next. The connections
// that are in use finish their requests.
func (p *pool) retire(c *conn) (began bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drop(c)
	began = c.era == p.era
	if began {
		p.nextEra()
		p.cancelDials()
	}
	p.grow()
	return began
}

// abandon closes every connection, and fails the requests that use or await one.
func (p *pool) abandon() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.nextEra()
	p.cancelDials()
	for c := range p.conns {
		p.drop(c)
	}
	p.wake(errReplaced)
}

func (p *pool) nextEra() {
	p.era++
	p.failed = true
	p.dropIdle()
}

func (p *pool) dropIdle() {
	for _, c := range p.idle {
		p.drop(c)
	}
	p.idle = nil
}

func (p *pool) cancelDials() {
	for _, d := range p.dials {
		d.cancel()
	}
	p.dials = nil
}

// trim closes the connections that are hardly used.
func (p *pool) trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waits = 0
	p.idle = slices.DeleteFunc(p.idle, func(c *conn) bool {
		if time.Since(c.reviewed) < reviewEvery {
			return false
		}
		spare := c.uses < leastUses && len(p.conns) > 1
		if spare {
			p.drop(c)
		}
		c.uses = 0
		c.reviewed = time.Now()
		return spare
	})
}

// close leaves the pool working, but with each connection closed after its use.
func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.dropIdle()
	p.cancelDials()
	p.grow()
}
