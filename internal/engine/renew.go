package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/batonlock/baton/internal/alarm"
	"github.com/batonlock/baton/watchdog"
)

// Renew makes the lease last a full TTL from now.
func (l *Lease) Renew(ctx context.Context) error {
	watches := make([]*watchdog.Lease, len(l.holds))
	for i, h := range l.holds {
		watches[i] = &h.watch
	}
	err := l.outlastPause(ctx, func() error {
		return interruptibly(ctx, func() error { return l.engine.watchdog.Renew(ctx, watches) })
	})
	if errors.Is(err, watchdog.ErrAtLimit) {
		err = fmt.Errorf("%w: %w", ErrRenewLimit, err)
	}
	return l.named(err)
}

// renew is the watchdog's way to the server. The readers on one ticket share a renewal.
func (e *Engine) renew(ctx context.Context, batch []watchdog.Renewal) {
	var own []*message
	answers := make([]*message, len(batch))
	e.mu.Lock()
	now := time.Now()
	for i := range batch {
		r := &batch[i]
		t := r.Holder.(*watched).ticket
		shared := t != nil && len(t.seated) > 1 && !r.Manual
		// A second attempt comes later than this, and must not wait for a first that hangs.
		recent := r.TTL / 12
		switch {
		case t == nil: // it was unseated meanwhile
			r.Err = ErrNotHeld
		case shared && t.doubted.IsZero() && t.valid.Sub(now) > r.TTL-recent:
			r.Until = t.valid
		case shared && t.renewal != nil && t.renewal.TTL >= r.TTL && now.Sub(t.renewal.made) < recent:
			answers[i] = t.renewal
		default:
			answers[i] = t.newRenewal(max(0, r.TTL), now)
			own = append(own, answers[i])
			if shared {
				t.renewal = answers[i]
				t.renewal.made = now
				t.renewal.done = make(chan struct{})
			}
		}
	}
	e.mu.Unlock()
	e.exchange(ctx, own)
	for i, m := range answers {
		if m == nil {
			continue
		}
		if m.done != nil {
			<-m.done
		}
		batch[i].Until = m.valid
		batch[i].Err = m.outcome()
	}
}

// watched is a hold as the watchdog sees it. None of its methods takes the engine's mutex.
type watched hold

func (w *watched) Group() string { return w.party.engine.session.Shard(w.name) }

func (w *watched) Renewed() {
	for _, l := range (*hold)(w).liveLeases() {
		l.renewed()
	}
}

func (w *watched) LimitReached() {
	for _, l := range (*hold)(w).liveLeases() {
		l.reachLimit()
	}
}

// Expired ends the hold's leases, and frees its seat once their work has had the
// margin in which to stop. A caller that hangs thus strands nobody.
func (w *watched) Expired(atLimit bool) {
	h := (*hold)(w)
	cause := errExpired
	if atLimit {
		cause = ErrRenewLimit
	} else if trouble := h.party.trouble.Load(); trouble != nil {
		cause = fmt.Errorf("%w: %w", errExpired, *trouble)
	}
	h.lose(cause)
	now := time.Now()
	x := &expiry{hold: h, stopped: now.Add(watchdog.Margin(h.party.ttl, 0))}
	h.party.engine.alarms.Set(&x.alarm, x, now)
}

// expiry rings when a hold has expired, and again when its work must have stopped.
type expiry struct {
	alarm   alarm.Alarm
	hold    *hold
	stopped time.Time
}

func (x *expiry) Ring(now time.Time) {
	h := x.hold
	e := h.party.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case h.state != seated:
	case !now.Before(x.stopped):
		h.ticket.unlocked = false
		h.leave(now)
	default:
		if len(h.party.waiting) > 0 {
			h.ticket.ask(now) // so that they keep their place
		}
		e.alarms.Set(&x.alarm, x, x.stopped)
	}
}
