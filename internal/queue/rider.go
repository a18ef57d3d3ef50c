package queue

import (
	"context"
	"fmt"
	"time"

	"github.com/batonlock/baton/internal/alarm"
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
	// Renewed and LimitReached may race with Lost and Leave.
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
	// downgraded says that it was a writer and is now a reader.
	downgraded bool
}

// Join starts the requests, which go to the server together. A patient caller
// may be kept until the server answers, however long that takes.
func (e *Engine) Join(requests []Request, now time.Time, patient bool) {
	e.mu.Lock()
	defer e.unlockAndSend(patient)
	for i := range requests {
		q := &requests[i]
		r := q.Rider
		r.observer, r.terms = q.Observer, q.Terms
		if e.closed {
			r.observer.Failed(ErrClosed)
			continue
		}
		e.partyFor(q, now).board(r, now)
	}
}

// Leave takes riders out, whatever their state. Unless they abandon a lock that
// was never used, a rider in charge of an owner's hold releases it for all.
func (e *Engine) Leave(riders []*Rider, abandon, patient bool) (receipt *Receipt) {
	now := time.Now()
	e.mu.Lock()
	defer e.unlockAndSend(patient)
	for _, r := range riders {
		if r.state == holding && !abandon {
			r.ticket.unlocked = true
		}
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
	defer e.unlock()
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
		r.party.engine.pool.Stop(&r.lease)
		r.observer.Lost(cause)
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

// Keep makes the server keep a holder's lock until then, even if it leaves.
func (e *Engine) Keep(r *Rider, until time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if (r.state == holding || r.state == lapsed) && until.After(r.ticket.keepUntil) {
		r.ticket.keepUntil = until
	}
}

// Deadline is when a rider that has entered is lost unless it is renewed.
func (r *Rider) Deadline() time.Time { return r.lease.Deadline() }

// Check reports the loss of a rider that has entered, if its timer is late.
func (e *Engine) Check(r *Rider) { e.pool.Check(&r.lease) }

// Renew renews riders that have entered, and waits for the server.
func (e *Engine) Renew(ctx context.Context, riders []*Rider) error {
	leases := make([]*watchdog.Lease, len(riders))
	for i, r := range riders {
		leases[i] = &r.lease
	}
	return e.pool.Renew(ctx, leases)
}

// renew is the watchdog's way to the server.
func (e *Engine) renew(ctx context.Context, batch []watchdog.Renewal) {
	calls := make([]*call, len(batch))
	e.mu.Lock()
	for i := range batch {
		calls[i] = batch[i].Holder.(*watched).ticket.newCall(store.Renew, max(0, batch[i].TTL))
	}
	e.mu.Unlock()
	e.exchange(ctx, calls)
	for i, c := range calls {
		batch[i].Until, batch[i].Err = c.valid, c.outcome()
	}
}

// watched is a Rider as the watchdog sees it.
type watched Rider

func (w *watched) Group() string { return w.party.engine.session.Shard(w.party.line.name) }
func (w *watched) Renewed()      { w.observer.Renewed() }
func (w *watched) LimitReached() { w.observer.LimitReached() }

// Expired ends the rider's lease, and frees its seat once its work has had the
// margin in which to stop. A rider that hangs thus strands nobody.
func (w *watched) Expired(atLimit bool) {
	r, e := (*Rider)(w), w.party.engine
	e.mu.Lock()
	defer e.unlock()
	if r.state != holding {
		return
	}
	switch {
	case atLimit:
		r.lose(ErrRenewLimit)
	case r.party.trouble != nil:
		r.lose(fmt.Errorf("%w: not renewed in time: %w", ErrLost, r.party.trouble))
	default:
		r.lose(fmt.Errorf("%w: not renewed in time", ErrLost))
	}
	now := time.Now()
	if len(r.party.waiting) > 0 {
		r.ticket.ask(now) // so that they keep their place
	}
	u := &unseating{rider: r}
	e.clock.Set(&u.alarm, u, now.Add(watchdog.Margin(r.terms.TTL, 0)))
}

type unseating struct {
	alarm alarm.Alarm
	rider *Rider
}

func (u *unseating) Ring(now time.Time) {
	e := u.rider.party.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	u.rider.leave(now)
}
