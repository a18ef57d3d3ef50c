package queue

import (
	"context"
	"fmt"
	"time"

	"github.com/batonlock/baton/internal/alarm"
	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/watchdog"
)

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
	defer e.flushAndUnlock()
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
