package watchdog

import (
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/internal/alarm"
)

// Unlimited as Terms.MaxRenewals sets no limit.
const Unlimited = -1

// firstExtension is how long a hold that began with a short grant must last to
// be extended. Shorter holds cost no request.
const firstExtension = 50 * time.Millisecond

// Terms say how a lease is renewed. Both limits count from Pool.Start.
type Terms struct {
	// TTL is what each renewal asks for. One is due every third of it.
	TTL time.Duration
	// MaxRenewals bounds the pool's own renewals. The lease then runs out.
	MaxRenewals int
	// MaxHold, if positive, is when the lease ends at the latest.
	MaxHold time.Duration
}

// Margin is how long before the server's expiry a holder must count a lease as
// lost, if it had left to run: a tenth of the TTL, up to 100 ms, for late timers
// and for the work to stop, and 1% and 1 ms for clocks that drift and round.
func Margin(ttl, left time.Duration) time.Duration {
	return min(ttl/10, 100*time.Millisecond) + left/100 + time.Millisecond
}

// Holder owns a Lease. Its methods must not block, and may come just after Stop.
type Holder interface {
	// Group names the server that renews the lease. It must not call the pool.
	Group() string
	// Renewed reports a renewal. The extension to the first full TTL is not one.
	Renewed()
	// LimitReached reports, once, that the lease will not be renewed again.
	LimitReached()
	// Expired reports that the lease ran out, and whether a limit was why. It comes
	// twice if Check races with the timer.
	Expired(atLimit bool)
}

// Lease is meant to be embedded in its Holder. The pool's mutex guards it.
type Lease struct {
	pool   *Pool
	holder Holder
	terms  Terms
	alarm  alarm.Alarm
	// deadline is when the lease ends unless it is renewed, since the pool's
	// epoch. It is also read without the mutex.
	deadline atomic.Int64

	start time.Time
	due   time.Time // of the next attempt; zero for none
	// round rises with each success, so that of two attempts only one counts.
	round    int32
	attempts int32 // the pool's, in flight
	renewals int32
	watched  bool // between Start and Stop or expiry
	short    bool // it has yet to get its first full TTL
	ready    bool // it waits for a worker
	limited  bool // LimitReached was called
}

// Deadline is when the lease ends unless it is renewed. It needs a past Start.
func (l *Lease) Deadline() time.Time { return l.pool.epoch.Add(time.Duration(l.deadline.Load())) }

// Began is the time of the last Start. It must not race with one.
func (l *Lease) Began() time.Time { return l.start }

// Lapsed reports whether the deadline has passed, even if the timer is late.
func (l *Lease) Lapsed() bool { return time.Since(l.pool.epoch) >= time.Duration(l.deadline.Load()) }

// entitled is the deadline that a full TTL from since gives.
func (l *Lease) entitled(since time.Time) time.Time {
	end := since.Add(l.terms.TTL - Margin(l.terms.TTL, l.terms.TTL))
	if l.terms.MaxHold > 0 && end.Sub(l.start) > l.terms.MaxHold {
		return l.start.Add(l.terms.MaxHold)
	}
	return end
}

func (l *Lease) setDeadline(confirmed, since time.Time) {
	l.deadline.Store(int64(min(confirmed.Sub(l.pool.epoch), l.entitled(since).Sub(l.pool.epoch))))
}

func (l *Lease) atMaxHold() bool {
	return l.terms.MaxHold > 0 && l.Deadline().Sub(l.start) >= l.terms.MaxHold
}

func (l *Lease) atLimit() bool {
	return l.atMaxHold() || !l.short && l.terms.MaxRenewals != Unlimited && int(l.renewals) >= l.terms.MaxRenewals
}

// planRenewal sets the next renewal a third of a TTL after since, or a little
// sooner, on a grid that gathers leases into batches.
func (l *Lease) planRenewal(since time.Time) {
	if l.limited || l.terms.MaxRenewals == 0 {
		l.plan(time.Time{})
		return
	}
	l.plan(l.pool.clock.Floor(since.Add(l.terms.TTL/3), max(l.terms.TTL/32, 1)))
}

func (l *Lease) plan(due time.Time) {
	l.due = due
	if deadline := l.Deadline(); due.IsZero() || deadline.Before(due) {
		due = deadline
	}
	l.pool.clock.Set(&l.alarm, (*ringer)(l), due)
}

// ringer keeps Ring out of Lease's exported methods.
type ringer Lease

func (r *ringer) Ring(now time.Time) { (*Lease)(r).ring(now) }

func (l *Lease) ring(now time.Time) {
	l.pool.mu.Lock()
	holder := l.holder
	limitReached, expired := l.advance(now)
	atLimit := l.limited
	l.pool.mu.Unlock()
	if limitReached {
		holder.LimitReached()
	}
	if expired {
		holder.Expired(atLimit)
		// Only now, so that a Check meanwhile does not return before the holder knows.
		l.pool.mu.Lock()
		l.watched = l.watched && !l.Lapsed()
		l.pool.mu.Unlock()
	}
}

// advance does what is due at now, and says what to tell the holder.
func (l *Lease) advance(now time.Time) (limitReached, expired bool) {
	if !l.watched {
		return false, false
	}
	expired = !now.Before(l.Deadline())
	due := !l.due.IsZero() && !now.Before(l.due)
	limitReached = (expired || due) && !l.limited && l.atLimit()
	l.limited = l.limited || limitReached
	switch {
	case expired:
	case l.limited:
		l.plan(time.Time{})
	case due:
		// If this attempt hangs, another worker makes the next.
		l.pool.enqueue(l)
		l.plan(now.Add(max(l.Deadline().Sub(now)/3, l.retryPause())))
	default:
		l.plan(l.due)
	}
	return limitReached, expired
}

func (l *Lease) retryPause() time.Duration { return min(l.terms.TTL/20, 250*time.Millisecond) }

// settle records the outcome of r, and reports whether it was a renewal.
func (l *Lease) settle(r *Renewal, now time.Time) bool {
	if !r.Manual {
		l.attempts--
	}
	switch {
	case !l.watched || !now.Before(l.Deadline()): // a lease that lapsed stays lapsed
		return false
	case r.round != l.round && !r.Manual:
		return false
	case r.Err != nil:
		if !r.Manual && !l.due.IsZero() {
			l.plan(now.Add(l.retryPause()))
		}
		return false
	}
	renewal := r.Manual || !l.short
	if renewal && !r.Manual {
		l.renewals++
	}
	if l.entitled(r.since).After(l.Deadline()) && r.Until.After(l.Deadline()) {
		l.setDeadline(r.Until, r.since)
	}
	l.round++
	l.short = false
	l.planRenewal(r.since)
	return renewal
}
