package client

import (
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/batonlock/baton/watchdog"
)

const (
	minTTL      = 10 * time.Millisecond
	maxDuration = 10 * 365 * 24 * time.Hour
	maxContent  = 8 << 10
	maxLabel    = 256
)

// LockOption is an argument to a call that acquires, or to New as a default for
// all of them. A bad value makes that call fail with ErrInvalid.
type LockOption interface {
	Option
	apply(*settings) error
}

type settings struct {
	terms                    watchdog.Terms
	maxWait, window, minHold time.Duration
	joint                    bool
	depth                    int
	owner, content, label    string
}

var defaults = settings{
	terms:  watchdog.Terms{TTL: 10 * time.Second, MaxRenewals: watchdog.Unlimited},
	window: 10 * time.Millisecond,
}

type lockOption func(*settings) error

func (o lockOption) apply(s *settings) error   { return o(s) }
func (o lockOption) configure(c *config) error { return o(&c.settings) }

// with returns s, or a copy that opts have changed.
func (s *settings) with(opts []LockOption) (*settings, error) {
	if len(opts) == 0 {
		return s, nil
	}
	changed := *s
	for _, opt := range opts {
		if opt == nil {
			return s, invalid("an option is nil")
		}
		if err := opt.apply(&changed); err != nil {
			return s, err
		}
	}
	return &changed, changed.check()
}

// Label returns the label that a call with opts has, or ErrInvalid if they are
// bad, for packages that build on Acquire and have errors of their own.
func (c *Client) Label(opts ...LockOption) (string, error) {
	s, err := c.defaults.with(opts)
	return s.label, err
}

func (s *settings) check() error {
	if s.terms.MaxHold > 0 && s.minHold > s.terms.MaxHold {
		return invalid("the minimum hold %v is over the maximum hold %v", s.minHold, s.terms.MaxHold)
	}
	return nil
}

func checkDuration(what string, d, least time.Duration) error {
	switch {
	case d < least && least == 1:
		return invalid("the %s is %v, and must be positive", what, d)
	case d < least:
		return invalid("the %s is %v, under %v", what, d, least)
	case d > maxDuration:
		return invalid("the %s is %v, over 10 years", what, d)
	}
	return nil
}

func checkLength(what, text string, most int) error {
	if len(text) > most {
		return invalid("the %s has %d bytes, over %d", what, len(text), most)
	}
	return nil
}

// WithTTL sets how long a lock outlives a dead holder: 10 s by default, and at
// least 10 ms. It does not limit the hold, which is renewed every third of it.
func WithTTL(d time.Duration) LockOption {
	return lockOption(func(s *settings) error {
		s.terms.TTL = d
		return checkDuration("TTL", d, minTTL)
	})
}

// WithMaxRenewals stops the watchdog after n renewals, so that a hung job cannot
// keep a lock for ever. The lease then runs out, with ErrRenewLimit. With 0 it
// lasts one TTL, unless Lease.Renew is called.
func WithMaxRenewals(n int) LockOption {
	return lockOption(func(s *settings) error {
		if s.terms.MaxRenewals = n; n < 0 {
			return invalid("the renewal limit is %d, under 0", n)
		}
		return nil
	})
}

// WithMaxHold ends a lease d after it began, with ErrRenewLimit.
func WithMaxHold(d time.Duration) LockOption {
	return lockOption(func(s *settings) error {
		s.terms.MaxHold = d
		return checkDuration("maximum hold", d, time.Millisecond)
	})
}

// WithMaxWait fails an acquire with ErrWaitTimeout after d. By default it waits
// until its context ends.
func WithMaxWait(d time.Duration) LockOption {
	return lockOption(func(s *settings) error {
		s.maxWait = d
		return checkDuration("wait limit", d, 1)
	})
}

// WithFairWindow bounds unfairness: nobody who comes more than d after a waiter
// overtakes it. Within d, goroutines of one client share a place in the queue
// and pass the lock in memory, which is what makes a hot key fast. The default
// is 10 ms; 0 is strictly first come, first served.
func WithFairWindow(d time.Duration) LockOption {
	return lockOption(func(s *settings) error {
		s.window = d
		return checkDuration("fair window", d, 0)
	})
}

// WithJointQueue makes a call on 2 to 64 names join all their queues in one step,
// rather than one after another. Under heavy contention with short holds, as in
// transfers among a few accounts, that is several times as fast.
//
// Use it for every call on several of those names, and do not nest locks on them.
// The two ways block each other, and a joint call that has kept a later name idle
// for a second, for that reason or behind a long hold, gives up its places and
// queues again. It has no effect on a cluster or on MySQL.
func WithJointQueue() LockOption {
	return lockOption(func(s *settings) error {
		s.joint = true
		return nil
	})
}

// WithReentry lets a call whose context comes from a live lease on the same name
// enter again, up to depth leases at once, the first included. They share the
// first one's fence, TTL and limits, and the last Unlock releases the lock.
// Goroutines that enter this way do not exclude each other. Without it, or past
// depth, such a call fails at once with ErrReentry.
func WithReentry(depth int) LockOption {
	return lockOption(func(s *settings) error {
		if s.depth = depth; depth < 1 {
			return invalid("the re-entry depth is %d, under 1", depth)
		}
		return nil
	})
}

// WithOwner lets any process that knows token enter this hold instead of waiting
// for it, with the same fence. Callers with equal tokens do not exclude each
// other, so use a new random token for each hold, never a host's or a service's
// name, and give it to New only in a client made for that one hold. Only a digest
// reaches the server.
//
// A caller that enters this way takes charge: it renews the hold, and its Unlock
// releases it for everyone, so a web request can lock (see Lease.Detach) and a
// worker unlock. With WithReentry it is one more nested holder instead, and the
// last Unlock releases.
func WithOwner(token string) LockOption {
	digest := sha256.Sum256([]byte(token))
	return lockOption(func(s *settings) error {
		if s.owner = hex.EncodeToString(digest[:16]); token == "" {
			return invalid("the owner token is empty")
		}
		return nil
	})
}

// WithContent stores up to 8 KiB of text with the lock, which anyone can read
// with Inspect.
func WithContent(text string) LockOption {
	return lockOption(func(s *settings) error {
		s.content = text
		return checkLength("content", text, maxContent)
	})
}

// WithLabel says in up to 256 bytes what the lock is taken for. It shows in
// errors, events, spans and inspection.
func WithLabel(text string) LockOption {
	return lockOption(func(s *settings) error {
		s.label = text
		return checkLength("label", text, maxLabel)
	})
}

// WithMinHold keeps the lock until d after the grant, even if its holder unlocks
// or dies sooner: for a job that must run once a period, or a cooldown. Unlock
// does not wait for that.
func WithMinHold(d time.Duration) LockOption {
	return lockOption(func(s *settings) error {
		s.minHold = d
		return checkDuration("minimum hold", d, 1)
	})
}
