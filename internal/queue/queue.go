// Package queue is a client's half of the lock queue: it gets tickets from the
// store for the goroutines that ask, and seats them in turn.
//
// A Rider is one caller's claim on one name. Riders that ask for the same thing
// within the fair window form a party. A party has one ticket on the server
// (several for permits), and when that is granted its riders take turns in
// memory. The parties of one name form a line.
//
// A request goes out by Join, party.board, party.issue and exchange. Its answer
// comes back by ticket.answered, or as a notice, to ticket.hold, party.advance and
// ticket.seat, which calls the rider's Observer.
//
// Engine.mu guards every rider, party, ticket and line. Nothing blocks while it
// is held: requests collect in an outbox that goes to the batcher on unlocking.
// The mutexes of the observers, the watchdog, the batcher and the clock are taken
// under it, and none of those is held while the Engine is called.
package queue

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/batonlock/baton/internal/alarm"
	"github.com/batonlock/baton/internal/batch"
	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/watchdog"
)

// The errors that riders get. Package client documents them.
var (
	ErrBusy       = errors.New("busy")
	ErrLost       = errors.New("lease lost")
	ErrRenewLimit = errors.New("renewal or hold limit reached")
	ErrNotHeld    = errors.New("not held")
	ErrReentry    = errors.New("re-entry refused")
	ErrClosed     = errors.New("client closed")
	ErrInvalid    = errors.New("invalid argument")
)

// Config describes an Engine. Its functions must not block.
type Config struct {
	// Store lacks Client and Listener, which New fills in.
	Store store.Config
	// OnFallback reports that waiters poll because notices do not arrive.
	OnFallback func(error)
	OnWarning  func(error)
}

// Engine is all of one client's riders.
type Engine struct {
	cfg     Config
	session store.Session
	batcher *batch.Batcher[*call]
	pool    *watchdog.Pool
	clock   *alarm.Clock

	mu      sync.Mutex
	lines   map[string]*line
	tickets map[string]*ticket // by id, until they leave
	cohort  cohort
	outbox  []*call
	serial  int64 // of the last ticket
	closed  bool
	// linked says that notices arrive; otherwise linkErr may say why not.
	linked  bool
	linkErr error
	// fellBack says that OnFallback was called and no grant was heard of since.
	fellBack bool
}

// New opens a session on st.
func New(st store.Store, cfg Config) (*Engine, error) {
	e := &Engine{cfg: cfg, lines: map[string]*line{}, tickets: map[string]*ticket{}}
	e.cfg.Store.Client, e.cfg.Store.Listener = rand.Text()[:store.ClientLen], (*listener)(e)
	e.cohort.engine = e
	// The session may call the listener before Open returns.
	e.mu.Lock()
	defer e.mu.Unlock()
	var err error
	if e.session, err = st.Open(e.cfg.Store); err != nil {
		return nil, err
	}
	e.batcher = batch.New(func(c *call) string { return e.session.Shard(c.Name) }, e.send)
	e.pool = watchdog.New(e.renew)
	// Alarms leave their requests in the outbox, to go out together afterwards.
	e.clock = alarm.NewClock(func() {
		e.mu.Lock()
		e.flushAndUnlock()
	})
	return e, nil
}

// Session is the store's session, for operations that need no ticket.
func (e *Engine) Session() store.Session { return e.session }

// flushAndUnlock hands the outbox to the batcher and releases the mutex.
func (e *Engine) flushAndUnlock() {
	if len(e.outbox) > 0 {
		e.batcher.Add(e.outbox)
		clear(e.outbox)
		e.outbox = e.outbox[:0]
	}
	e.mu.Unlock()
}

func (e *Engine) newTicketID() string {
	const first = 1 << 46 // ten digits in base 32
	e.serial++
	var buf [store.TicketLen]byte
	id := strconv.AppendInt(append(buf[:0], e.cfg.Store.Client...), first+e.serial, 32)
	for i, c := range id {
		if c >= 'a' {
			id[i] -= 'a' - 'A'
		}
	}
	return string(id)
}

// Close fails the waiters and ends the holders, whose locks stay until Unlock or
// expiry. It waits, while ctx lasts, for the waiters' tickets to be withdrawn.
func (e *Engine) Close(ctx context.Context) {
	e.mu.Lock()
	if e.closed {
		e.mu.Unlock()
		return
	}
	e.closed = true
	now := time.Now()
	var receipt *Receipt
	for _, l := range e.lines {
		for p := range l.parties {
			for _, t := range p.tickets {
				for _, r := range t.riders {
					r.lose(ErrClosed)
				}
			}
			p.fail(now, ErrClosed)
			receipt = receipt.track(p, now)
		}
	}
	e.flushAndUnlock()
	e.pool.Close()
	e.clock.Stop()
	select {
	case <-receipt.Done():
	case <-ctx.Done():
	}
	e.batcher.Close()
	e.session.Close()
}

// line is this client's parties on one name, oldest first.
type line struct {
	name       string
	head, tail *party
	queued     int // tickets that wait on the server, and so need notices
}

// parties may be ranged over while the current party leaves.
func (l *line) parties(yield func(*party) bool) {
	for p := l.head; p != nil; {
		next := p.next
		if !yield(p) {
			return
		}
		p = next
	}
}

func (e *Engine) link(name string, p *party) {
	l := e.lines[name]
	if l == nil {
		l = &line{name: name, head: p}
		e.lines[name] = l
	} else {
		l.tail.next = p
	}
	p.line, p.prev, l.tail = l, l.tail, p
}

func (e *Engine) unlink(p *party) {
	l := p.line
	if p.prev == nil {
		l.head = p.next
	} else {
		p.prev.next = p.next
	}
	if p.next == nil {
		l.tail = p.prev
	} else {
		p.next.prev = p.prev
	}
	p.prev, p.next = nil, nil
	if l.head == nil {
		delete(e.lines, l.name)
	}
}
