package mysqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync"
	"time"
)

const (
	// maxConns is the most connections that a session has out of the user's pool.
	// A statement that the session has given up on counts until it ends, so a
	// stall cannot pile connections up on the server.
	maxConns = 3
	// connectTimeout bounds a wait for the user's pool, with the dial and the login.
	connectTimeout = 4 * time.Second
	// reviewEvery is how often a session asks whether it still needs its spare.
	reviewEvery = 2 * time.Second
)

// pool is a session's share of the user's pool. While the client is at work it
// keeps one spare connection, so that an application that fills the user's pool
// cannot stop a renewal.
type pool struct {
	db     *sql.DB
	active func() bool    // the client holds or awaits a lock
	slots  chan struct{}  // has a token for each connection that is out, the spare too
	spare  chan *sql.Conn // is filled under mu

	mu      sync.Mutex
	closed  bool
	used    bool        // by the client, since the last review
	needed  bool        // the client is at work; sweeps alone need no spare
	reviews *time.Timer // set while the session is entitled to a spare
	strays  map[*task]struct{}
}

func newPool(db *sql.DB, active func() bool) *pool {
	return &pool{
		db:     db,
		active: active,
		slots:  make(chan struct{}, maxConns),
		spare:  make(chan *sql.Conn, 1),
		strays: map[*task]struct{}{},
	}
}

// touch records that the client is at work.
func (p *pool) touch() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.used = true
	p.needed = true
}

// take returns a connection, which the caller must put back. Work that is not
// urgent leaves the spare alone if the user's pool has an idle connection.
func (p *pool) take(ctx context.Context, urgent bool) (*sql.Conn, error) {
	idle := p.db.Stats().Idle > 0
	if urgent || !idle {
		select {
		case c := <-p.spare:
			return c, nil
		default:
		}
	}
	select {
	case p.slots <- struct{}{}:
		return p.borrow(ctx, idle && !urgent)
	default:
	}
	select {
	case p.slots <- struct{}{}:
		return p.borrow(ctx, false)
	case c := <-p.spare:
		return c, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// borrow fills a slot from the user's pool. Unless that should be instant, it
// settles for the spare if that comes back first.
func (p *pool) borrow(ctx context.Context, instant bool) (*sql.Conn, error) {
	if instant {
		return p.connect(ctx)
	}
	var (
		borrowed *sql.Conn
		err      error
	)
	// A login that is cut short counts against the host's max_connect_errors, so
	// it goes on when the caller has left.
	connecting := startTask(func(ctx context.Context) { borrowed, err = p.connect(ctx) })
	giveBack := func() {
		if borrowed != nil {
			p.put(borrowed, nil)
		}
	}
	select {
	case <-connecting.done:
		return borrowed, err
	case c := <-p.spare:
		p.abandon(connecting, giveBack)
		return c, nil
	case <-ctx.Done():
		p.abandon(connecting, giveBack)
		return nil, ctx.Err()
	}
}

// connect fills a slot, or frees it.
func (p *pool) connect(ctx context.Context) (*sql.Conn, error) {
	limited, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	c, err := p.db.Conn(limited)
	if err == nil {
		return c, nil
	}
	<-p.slots
	switch {
	case ctx.Err() != nil || !timedOut(limited, err):
		return nil, err
	case p.full():
		return nil, errPoolFull
	default:
		return nil, errNoConnection
	}
}

func (p *pool) full() bool {
	stats := p.db.Stats()
	return stats.MaxOpenConnections > 0 && stats.InUse >= stats.MaxOpenConnections
}

// put takes back a connection whose last statement ended with err.
func (p *pool) put(c *sql.Conn, err error) {
	if unsound(err) {
		discard(c)
		<-p.slots
		return
	}
	if !p.keep(c) {
		p.release(c)
	}
}

func (p *pool) release(c *sql.Conn) {
	_ = c.Close()
	<-p.slots
}

// keep makes c the spare if there is room for one.
func (p *pool) keep(c *sql.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reviews == nil {
		if p.closed || !p.needed || !spares.claim(p.db) {
			return false
		}
		p.reviews = time.AfterFunc(reviewEvery, p.review)
	}
	select {
	case p.spare <- c:
		return true
	default:
		return false
	}
}

// review gives the spare back. A client at work takes one again at once: that
// subjects it to the pool's limits on age and size, and to the pool's Close.
func (p *pool) review() {
	needed := p.active()
	p.mu.Lock()
	needed = needed || p.used
	p.used = false
	p.needed = needed
	if needed && p.reviews != nil && p.full() && spares.fit(p.db) {
		// The application would get the connection, and not give it back.
		p.reviews.Reset(reviewEvery)
		p.mu.Unlock()
		return
	}
	p.mu.Unlock()
	if !p.resign() || !needed {
		return
	}
	select {
	case p.slots <- struct{}{}:
		p.abandon(startTask(p.refill), func() {})
	default:
	}
}

func (p *pool) refill(ctx context.Context) {
	c, err := p.connect(ctx)
	if err == nil {
		p.put(c, nil)
	}
}

// resign ends the session's claim to a spare, and reports whether it had one idle.
func (p *pool) resign() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reviews != nil {
		p.reviews.Stop()
		p.reviews = nil
		spares.resign(p.db)
	}
	select {
	case c := <-p.spare:
		p.release(c)
		return true
	default:
		return false
	}
}

// purge closes the idle connections of the user's pool, and the spare if it can be
// replaced. What silenced or misdirected one connection has probably done so to
// those of its age, and trying them one by one would outlast a lease.
func (p *pool) purge() {
	if !p.full() {
		select {
		case c := <-p.spare:
			p.put(c, errSilent)
		default:
		}
	}
	for range p.db.Stats().Idle {
		if p.db.Stats().Idle == 0 {
			return
		}
		// The limit is for when another goroutine has taken the last idle one.
		ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
		c, err := p.db.Conn(ctx)
		cancel()
		if err == nil {
			discard(c)
		} else if !errors.Is(err, context.DeadlineExceeded) {
			return
		}
	}
}

// discard closes c's connection to the server.
func discard(c *sql.Conn) {
	_ = c.Raw(func(any) error { return driver.ErrBadConn })
	_ = c.Close()
}

// close gives everything back. The pool still lends connections, but keeps none.
func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	strays := p.strays
	p.strays = nil
	p.mu.Unlock()
	for t := range strays {
		t.stop()
	}
	p.resign()
}

// abandon lets t run on with nobody waiting for it, until the pool is closed.
// It calls after when t has ended.
func (p *pool) abandon(t *task, after func()) {
	p.mu.Lock()
	if p.closed {
		p.mu.Unlock()
		t.stop()
		after()
		return
	}
	defer p.mu.Unlock()
	var stray *task
	stray = startTask(func(ctx context.Context) {
		defer context.AfterFunc(ctx, t.cancel)()
		<-t.done
		after()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.strays, stray)
	})
	p.strays[stray] = struct{}{}
}
