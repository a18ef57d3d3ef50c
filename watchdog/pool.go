// Package watchdog renews leases in batches, on a fixed pool of workers, up to
// each lease's limits. It knows nothing of Redis.
//
// A lease is lost by a local timer, not by a failed renewal: errors are retried
// for as long as the lease has time left, and a renewal that hangs cannot hide
// the loss.
package watchdog

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/batonlock/baton/internal/alarm"
)

const (
	workers  = 16
	maxBatch = 512
	// maxRetrying is how many workers a group may have before it stops sending
	// second attempts after first ones that hang. Its other workers stay free for
	// the leases that do not hang.
	maxRetrying = 4
)

// ErrAtLimit is Pool.Renew's error for a lease that already lasts to its MaxHold.
var ErrAtLimit = errors.New("the lease already lasts to its hold limit")

// Renewal is one lease's part of a batch.
type Renewal struct {
	Holder Holder
	// TTL is how long from now the server should keep the lease at least.
	TTL time.Duration
	// Manual says that it comes from [Pool.Renew].
	Manual bool

	// The renew function sets Err, or Until: the local time up to which the
	// server is sure to keep the lease, less its Margin.
	Until time.Time
	Err   error

	lease *Lease
	since time.Time // from when the TTL counts
	round int32
}

// Pool is the set of leases being watched, and its workers.
type Pool struct {
	renew func(context.Context, []Renewal)
	epoch time.Time
	clock *alarm.Clock
	stop  context.CancelFunc

	mu     sync.Mutex
	work   sync.Cond
	groups map[string]*group
	idle   int
	closed bool
}

// group is the leases of one server.
type group struct {
	ready []*Lease
	busy  int // workers
}

// New starts a pool. Its workers call renew with leases of one Group.
func New(renew func(context.Context, []Renewal)) *Pool {
	ctx, stop := context.WithCancel(context.Background())
	p := &Pool{renew: renew, epoch: time.Now(), stop: stop, groups: map[string]*group{}, idle: workers}
	p.work.L = &p.mu
	p.clock = alarm.NewClock(p.work.Signal)
	for range workers {
		go p.worker(ctx)
	}
	return p
}

// Start watches l from now, or starts its terms afresh. The server keeps the
// lease until confirmed, less its Margin; if that falls short of a TTL, the pool
// soon extends it, whatever the limits.
func (p *Pool) Start(l *Lease, h Holder, terms Terms, now, confirmed time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.pool == nil {
		l.pool = p
	}
	l.holder = h
	l.terms = terms
	l.start = now
	l.renewals = 0
	l.watched = true
	l.limited = false
	l.round++
	l.setDeadline(confirmed, now)
	// A little short is not worth a request, unless MaxHold is what it falls short of.
	entitled := l.entitled(now)
	gap := entitled.Sub(confirmed)
	capped := entitled.Sub(now) == terms.MaxHold
	l.short = gap > terms.TTL/20 || gap > 0 && capped
	if l.short {
		l.plan(now.Add(min(firstExtension, confirmed.Sub(now)/4)))
	} else {
		l.planRenewal(now)
	}
}

// Stop ends the watch on l.
func (p *Pool) Stop(l *Lease) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l.watched = false
	p.clock.Clear(&l.alarm)
}

// Check reports the expiry of a lapsed lease now, without waiting for its timer.
// When it returns, the holder's Expired has run.
func (p *Pool) Check(l *Lease) {
	if l.Lapsed() {
		l.ring(time.Now())
	}
}

// RunOut stops renewing l, which stays watched until it expires.
func (p *Pool) RunOut(l *Lease) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l.limited = true
}

// Renew renews leases on the caller's goroutine, outside their MaxRenewals, and
// returns the first error.
func (p *Pool) Renew(ctx context.Context, leases []*Lease) error {
	batch := make([]Renewal, len(leases))
	p.mu.Lock()
	for i, l := range leases {
		if l.atMaxHold() {
			p.mu.Unlock()
			return ErrAtLimit
		}
		batch[i] = Renewal{Holder: l.holder, TTL: l.terms.TTL, lease: l, since: time.Now(), Manual: true}
	}
	p.mu.Unlock()
	p.run(ctx, batch)
	for i := range batch {
		if batch[i].Err != nil {
			return batch[i].Err
		}
	}
	return nil
}

// Close stops renewal and the timers. A worker in the middle of a renewal ends
// when that returns.
func (p *Pool) Close() {
	p.stop()
	p.clock.Stop()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.work.Broadcast()
}

func (p *Pool) enqueue(l *Lease) {
	if l.ready {
		return
	}
	name := l.holder.Group()
	g := p.groups[name]
	if g == nil {
		g = &group{}
		p.groups[name] = g
	}
	if l.attempts == 0 || g.busy < maxRetrying {
		l.ready = true
		g.ready = append(g.ready, l)
	}
}

func (p *Pool) worker(ctx context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.closed {
		g := p.next()
		if g == nil {
			p.work.Wait()
			continue
		}
		batch, deadline := g.take()
		if len(batch) == 0 {
			continue
		}
		g.busy++
		p.idle--
		p.work.Signal() // there may be more
		p.mu.Unlock()
		useful, cancel := context.WithDeadline(ctx, deadline)
		p.run(useful, batch)
		cancel()
		p.mu.Lock()
		g.busy--
		p.idle++
	}
}

// next picks a group with work. A group gets a worker only while it has fewer
// than are idle, so servers that hang leave workers for the others.
func (p *Pool) next() *group {
	for _, g := range p.groups {
		if len(g.ready) > 0 && g.busy < p.idle {
			return g
		}
	}
	return nil
}

// take returns a batch, and the time after which its reply is of no use.
func (g *group) take() (_ []Renewal, deadline time.Time) {
	n := min(len(g.ready), maxBatch)
	batch := make([]Renewal, 0, n)
	now := time.Now()
	for _, l := range g.ready[:n] {
		l.ready = false
		// An earlier attempt may have used up the limit while this one waited.
		if !l.watched || l.limited || l.atLimit() || l.Lapsed() {
			continue
		}
		r := Renewal{Holder: l.holder, TTL: l.terms.TTL, lease: l, since: now, round: l.round}
		if l.short {
			r.since = l.start
			r.TTL -= now.Sub(l.start)
		}
		l.attempts++
		if l.Deadline().After(deadline) {
			deadline = l.Deadline()
		}
		batch = append(batch, r)
	}
	clear(g.ready[:n])
	g.ready = g.ready[n:]
	return batch, deadline
}

func (p *Pool) run(ctx context.Context, batch []Renewal) {
	p.renew(ctx, batch)
	var renewed []Holder
	p.mu.Lock()
	now := time.Now()
	for i := range batch {
		if r := &batch[i]; r.lease.settle(r, now) {
			renewed = append(renewed, r.Holder)
		}
	}
	p.mu.Unlock()
	for _, h := range renewed {
		h.Renewed()
	}
}
