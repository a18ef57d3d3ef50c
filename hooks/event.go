// Package hooks is the stream of lock lifecycle events, and its listeners:
// callbacks, OpenTelemetry spans and metrics, and log/slog.
//
// Most programs need only Hooks and Event; register them with client.WithHooks.
// docs/observability.md lists every event, span and metric.
package hooks

import (
	"context"
	"time"
)

// Kind says what happened. An acquire is an optional Wait and then exactly one
// Success or Failure. A lease is any number of Renew, an optional RenewExpired,
// and exactly one Release or Lost.
type Kind string

// The kinds of Event. Hooks describes each.
const (
	Wait         Kind = "wait"
	Success      Kind = "success"
	Failure      Kind = "failure"
	Renew        Kind = "renew"
	RenewExpired Kind = "renew_expired"
	Lost         Kind = "lost"
	Release      Kind = "release"
	Fallback     Kind = "fallback"
	Warning      Kind = "warning"
)

// LockKind says what was asked for.
type LockKind string

// The kinds of lock.
const (
	Mutex     LockKind = "mutex"
	Read      LockKind = "read"
	Write     LockKind = "write"
	Semaphore LockKind = "semaphore"
	Vacancy   LockKind = "vacancy" // keeps a name unheld for a transaction
	Multi     LockKind = "multi"   // several names
)

// Outcome sorts the end of an acquire or a lease into a few values.
type Outcome string

// The outcomes of an acquire.
const (
	Acquired Outcome = "acquired"
	Busy     Outcome = "busy"
	TimedOut Outcome = "timeout" // the wait limit or the context's deadline
	Canceled Outcome = "canceled"
	Refused  Outcome = "refused" // a bad argument, or a re-entry
	Errored  Outcome = "error"   // the server's
)

// The outcomes of a lease. Closed is also that of an acquire.
const (
	Released Outcome = "released"
	Expired  Outcome = "lost"
	AtLimit  Outcome = "renew_limit"
	Closed   Outcome = "closed"
)

// Event is one step in the life of a lock. Fallback and Warning concern the
// whole client, and have only Kind, Time and Err.
type Event struct {
	Kind Kind
	// Time is when it happened, which may be well before a hook runs.
	Time time.Time

	// Name is the lock's name; the first in sorted order if there are several.
	Name string
	// Names lists them all if there are several. Do not change it.
	Names []string
	Lock  LockKind
	// Group is what client.WithGroup makes of Name.
	Group string
	// Label is the text of client.WithLabel.
	Label string

	// Fence is that of Name, from Success on.
	Fence int64
	// Waited counts from the call, and Held from Success.
	Waited, Held time.Duration
	Renewals     int

	// Outcome is set for Success, Failure, Release and Lost.
	Outcome Outcome
	// Err is why an acquire failed or a lease was lost. For Release it is why the
	// server could not be told.
	Err error

	// Dropped is how many events this set of hooks has missed since the last
	// event that said so, because it had fallen Backlog behind.
	Dropped int
}

// Backlog is how many events a set of hooks, or the logger, may fall behind.
const Backlog = 1 << 16

// Hooks is a set of callbacks, any of which may be nil.
//
// Each set runs on a goroutine of its own, one event at a time and in order,
// soon after the event; never on the caller's or the watchdog's. So a hook may
// be slow, panic, or call the client, and delays only the rest of its set. Its
// context has the caller's values and the lock's span, and is never cancelled.
type Hooks struct {
	// OnWait reports that an acquire has a place in the queue and must wait.
	OnWait    func(context.Context, Event)
	OnSuccess func(context.Context, Event)
	OnFailure func(context.Context, Event)
	OnRenew   func(context.Context, Event)
	// OnRenewExpired reports that a renewal limit was reached, so the lease will run out.
	OnRenewExpired func(context.Context, Event)
	// OnLost reports a lease that ended other than by Unlock.
	OnLost    func(context.Context, Event)
	OnRelease func(context.Context, Event)
	// OnFallback reports, once for each outage, that pub/sub is broken or denied
	// and waiters retry with backoff.
	OnFallback func(context.Context, Event)
	// OnWarning reports a server that may evict locks, a hook that panicked, and
	// dropped events.
	OnWarning func(context.Context, Event)
}

func (h *Hooks) of(kind Kind) func(context.Context, Event) {
	switch kind {
	case Wait:
		return h.OnWait
	case Success:
		return h.OnSuccess
	case Failure:
		return h.OnFailure
	case Renew:
		return h.OnRenew
	case RenewExpired:
		return h.OnRenewExpired
	case Lost:
		return h.OnLost
	case Release:
		return h.OnRelease
	case Fallback:
		return h.OnFallback
	default:
		return h.OnWarning
	}
}

// faulty reports whether e tells of a fault, rather than of contention or a
// caller's change of mind.
func (e *Event) faulty() bool {
	if e.Kind == Failure {
		return e.Outcome == Errored || e.Outcome == Refused
	}
	return e.Err != nil
}
