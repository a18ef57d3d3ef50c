package client

import (
	"crypto/sha256"
	"encoding/hex"
	"math"
	"time"

	"github.com/batonlock/baton/internal/engine"
	"github.com/batonlock/baton/watchdog"
)

const minTTL = 10 * time.Millisecond

// NoLimit is for [WithMaxHold], [WithMaxWait], [WithMaxRenewals] or [WithMaxWaiters], and
// lifts the limit that the client has as its default.
const NoLimit = math.MinInt32

// LockOption is an argument to a call that locks. A bad value makes that call fail with
// [ErrInvalid].
type LockOption interface {
	engine.Option
}

// SharedOption is a [LockOption] that can also be given to [New], as the default for all
// of the client's calls.
type SharedOption interface {
	LockOption
	Option
}

type lockOption func(*engine.Settings) error

func (o lockOption) Apply(s *engine.Settings) error { return o(s) }

type sharedOption func(*engine.Settings) error

func (o sharedOption) Apply(s *engine.Settings) error   { return o(s) }
func (o sharedOption) configure(c *engine.Config) error { return o(&c.Defaults) }

// setLimit sets a limit on time, which the engine takes as 0 if there is none.
func setLimit(limit *time.Duration, what string, d, least time.Duration) error {
	if d == NoLimit {
		*limit = 0
		return nil
	}
	*limit = d
	return engine.CheckDuration(what, d, least)
}

// WithTTL sets how long a lock outlives a dead holder: 10 s by default, and at
// least 10 ms. It does not limit the hold, which is renewed every third of it. A stall,
// a pause or an outage of under half the TTL costs no lease.
func WithTTL(d time.Duration) SharedOption {
	return sharedOption(func(s *engine.Settings) error {
		s.TTL = d
		return engine.CheckDuration("TTL", d, minTTL)
	})
}

// WithMaxRenewals stops the watchdog after n renewals, so that a hung job cannot
// keep a lock for ever. The lease then runs out, with [ErrRenewLimit]. With 0 it
// lasts one TTL, unless [Lease.Renew] is called.
func WithMaxRenewals(n int) SharedOption {
	return sharedOption(func(s *engine.Settings) error {
		switch {
		case n == NoLimit:
			s.MaxRenewals = watchdog.Unlimited
		case n < 0:
			return engine.Invalid("the renewal limit is %d, under 0", n)
		default:
			s.MaxRenewals = n
		}
		return nil
	})
}

// WithMaxHold ends a lease d after it began, with [ErrRenewLimit]. Its lock is freed a
// tenth of the TTL later, or 100 ms if that is less, which gives the work time to stop.
func WithMaxHold(d time.Duration) SharedOption {
	return sharedOption(func(s *engine.Settings) error { return setLimit(&s.MaxHold, "maximum hold", d, time.Millisecond) })
}

// WithMaxWait fails a call with [ErrWaitTimeout] after d. By default it waits
// until its context ends.
func WithMaxWait(d time.Duration) SharedOption {
	return sharedOption(func(s *engine.Settings) error { return setLimit(&s.MaxWait, "wait limit", d, 1) })
}

// WithMaxWaiters fails a call at once, with [ErrQueueFull] and without asking the server,
// when n of this client's callers already wait for its name.
func WithMaxWaiters(n int) SharedOption {
	return sharedOption(func(s *engine.Settings) error {
		switch {
		case n == NoLimit:
			s.MaxWaiters = 0
		case n < 1:
			return engine.Invalid("the limit on waiters is %d, under 1", n)
		default:
			s.MaxWaiters = n
		}
		return nil
	})
}

// WithFairWindow bounds unfairness: nobody who comes more than d after a waiter
// overtakes it. Within d, goroutines of one client share a place in the queue
// and pass the lock in memory, which is what makes a hot key fast. The default
// is 10 ms; 0 is strictly first come, first served.
func WithFairWindow(d time.Duration) SharedOption {
	return sharedOption(func(s *engine.Settings) error {
		s.FairWindow = d
		return engine.CheckDuration("fair window", d, 0)
	})
}

// WithLinger has the client keep a lock that nobody else wants for up to d after the last
// Unlock, so that its next callers enter without asking the server. Each still has a lease
// of its own and a higher fence. When anyone else asks for the lock, the client gives it
// back at once, or when the callers that came before are done.
//
// It is off by default, and 0 turns it off for one call. It has no effect without
// pub/sub, nor with [WithOwner] or [WithMinHold]. If the process dies, a lock that it kept
// stays for its TTL, as a held one does. A client keeps up to 10,000.
func WithLinger(d time.Duration) SharedOption {
	return sharedOption(func(s *engine.Settings) error {
		s.Linger = d
		return engine.CheckDuration("time to linger", d, 0)
	})
}

// WithWarnAfter gives the logger and the OnWarning hook one warning when a wait has lasted
// for d, and one when a hold has. It has the file and line of the call, so that a forgotten
// Unlock can be found. It is off by default, and 0 turns it off for one call.
func WithWarnAfter(d time.Duration) SharedOption {
	return sharedOption(func(s *engine.Settings) error {
		s.WarnAfter = d
		return engine.CheckDuration("time before a warning", d, 0)
	})
}

// WithReentry lets a call whose context comes from a live lease on the same name
// enter again, up to depth leases at once, the first included. They share the
// first one's fence, TTL and limits, and the last Unlock releases the lock.
// Goroutines that enter this way do not exclude each other. Without it, or past
// depth, such a call fails at once with [ErrReentry].
//
// A semaphore's permits are not re-entered: each call takes permits of its own.
func WithReentry(depth int) SharedOption {
	return sharedOption(func(s *engine.Settings) error {
		if depth < 1 {
			return engine.Invalid("the re-entry depth is %d, under 1", depth)
		}
		s.Depth = depth
		return nil
	})
}

// WithOwner lets any process that knows token enter this hold instead of waiting
// for it, with the same fence. Callers with equal tokens do not exclude each
// other, so use a new random token for each hold, never a host's or a service's
// name. For that reason it cannot be a client's default. Only a digest reaches the server.
//
// A caller that enters this way takes charge: it renews the hold, and its Unlock
// releases it for everyone, so a web request can lock (see [Lease.Detach]) and a
// worker unlock. With [WithReentry] it is one more nested holder instead, and the
// last Unlock releases.
func WithOwner(token string) LockOption {
	digest := sha256.Sum256([]byte(token))
	return lockOption(func(s *engine.Settings) error {
		if token == "" {
			return engine.Invalid("the owner token is empty")
		}
		s.Owner = hex.EncodeToString(digest[:16])
		return nil
	})
}

// WithContent stores up to 8 KiB of text with the lock, which anyone can read
// with [Client.Inspect].
func WithContent(text string) SharedOption {
	return sharedOption(func(s *engine.Settings) error {
		s.Content = text
		return engine.CheckLength("content", text, engine.MaxContent)
	})
}

// WithLabel says in up to 256 bytes what the lock is taken for. It shows in
// errors, events, spans and inspection.
func WithLabel(text string) SharedOption {
	return sharedOption(func(s *engine.Settings) error {
		s.Label = text
		return engine.CheckLength("label", text, engine.MaxLabel)
	})
}

// WithMinHold keeps the lock until d after the grant, even if its holder unlocks
// or dies sooner: for a job that must run once a period, or a cooldown. Unlock
// does not wait for that.
func WithMinHold(d time.Duration) SharedOption {
	return sharedOption(func(s *engine.Settings) error {
		s.MinHold = d
		return engine.CheckDuration("minimum hold", d, 1)
	})
}
