package queue

import (
	"time"

	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/watchdog"
)

// Observer hears what becomes of a Rider. Its methods must not block or call
// the Engine.
type Observer interface {
	// Queued says that the rider has to wait, behind a holder with this trace.
	Queued(holder string)
	// Entered or Failed follows, unless the rider leaves first.
	Entered(fence int64)
	Failed(err error)
	// Lost says that a rider that entered may hold no longer. It returns before
	// this client gives the lock to anyone else.
	Lost(cause error)
	// Renewed and LimitReached may race with Lost and Unlock.
	Renewed()
	LimitReached()
}

// Request is what a Rider asks for.
type Request struct {
	Rider    *Rider
	Observer Observer
	Name     string
	// Kind is Acquire, Try or Seize.
	Kind store.Kind
	store.Request
	Terms watchdog.Terms
	// Window is how long others may join the rider's party; 0 to ride alone.
	Window time.Duration
	// Depth is how many may share an owner's hold. With 0 a rider that joins one
	// takes charge of it, and releases it for all.
	Depth int
	// Persistent retries a server's error even before the rider has a place.
	Persistent bool
}

type riderState uint8

const (
	left    riderState = iota // or not yet joined
	waiting                   // in party.waiting
	holding                   // in ticket.riders
	lapsed                    // in ticket.riders still, while its work stops
)

// Rider is one claim on one name. It is used for one Join only.
type Rider struct {
	lease    watchdog.Lease
	observer Observer
	party    *party
	ticket   *ticket // once it has entered
	terms    watchdog.Terms
	state    riderState
	// reads says that it is a reader now, whatever its ticket's mode.
	reads bool
}

// Join starts the requests, which go to the server together.
func (e *Engine) Join(requests []Request, now time.Time) {
	e.mu.Lock()
	defer e.flushAndUnlock()
	for i := range requests {
		if q := &requests[i]; e.admit(q) {
			e.partyFor(q, now).board(q.Rider, now)
		}
	}
}

func (e *Engine) admit(q *Request) bool {
	q.Rider.observer, q.Rider.terms = q.Observer, q.Terms
	if e.closed {
		q.Observer.Failed(ErrClosed)
	}
	return !e.closed
}

// Unlock takes out riders that have done their work. One that is in charge
// of an owner's hold releases it for all.
func (e *Engine) Unlock(riders []*Rider, now time.Time) *Receipt {
	e.mu.Lock()
	defer e.flushAndUnlock()
	for _, r := range riders {
		if r.state == holding {
			r.ticket.unlocked = true
		}
	}
	return leaveAll(riders, now)
}

// Withdraw takes out riders, in any state, whose caller will not use the lock.
func (e *Engine) Withdraw(riders []*Rider) *Receipt {
	e.mu.Lock()
	defer e.flushAndUnlock()
	return leaveAll(riders, time.Now())
}

func leaveAll(riders []*Rider, now time.Time) (receipt *Receipt) {
	for _, r := range riders {
		// A rider that only passed its turn on has nothing to wait for.
		if r.leave(now); r.party != nil && (r.ticket == nil || r.ticket.state >= leaving) {
			receipt = receipt.track(r.party, now)
		}
	}
	return receipt
}

// Detach takes out holders that ride alone, and leaves their locks to expire.
func (e *Engine) Detach(riders []*Rider) {
	e.mu.Lock()
	defer e.flushAndUnlock()
	for _, r := range riders {
		if r.state == holding {
			r.ticket.setState(gone)
		}
		r.leave(time.Now())
	}
}

func (r *Rider) leave(now time.Time) {
	p := r.party
	switch r.state {
	case left:
		return
	case waiting:
		p.waiting = without(p.waiting, r)
	case holding, lapsed:
		p.engine.pool.Stop(&r.lease)
		r.ticket.riders = without(r.ticket.riders, r)
	}
	r.state = left
	p.advance(now)
}

// lose tells a holder that it holds no longer. It keeps its seat.
func (r *Rider) lose(cause error) {
	if r.state == holding {
		r.state = lapsed
		r.observer.Lost(cause)
		r.party.engine.pool.Stop(&r.lease) // last, or a Check meanwhile would find nothing to wait for
	}
}

// Trouble returns the server error that keeps a waiting rider's party from
// learning where it stands, if there is one.
func (e *Engine) Trouble(r *Rider) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if r.state != waiting {
		return nil
	}
	return r.party.trouble
}

// Restart gives riders that hold new terms, which count from now.
func (e *Engine) Restart(riders []*Rider, terms watchdog.Terms) {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now()
	for _, r := range riders {
		if r.state == holding && !r.lease.Lapsed() {
			e.pool.Start(&r.lease, (*watched)(r), terms, now, r.ticket.valid)
		}
	}
}

// RunOut stops renewing riders that have entered.
func (e *Engine) RunOut(riders []*Rider) {
	for _, r := range riders {
		e.pool.RunOut(&r.lease)
	}
}

// Keep makes the server keep a holder's lock until then, even if it leaves.
func (e *Engine) Keep(r *Rider, until time.Time) {
	e.mu.Lock()
	defer e.flushAndUnlock()
	if (r.state == holding || r.state == lapsed) && until.After(r.ticket.keepUntil) {
		r.ticket.keepUntil = until
		r.party.advance(time.Now()) // riders behind it need a ticket of their own
	}
}
