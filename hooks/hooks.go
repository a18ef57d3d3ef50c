// Package hooks describes the events in the life of a lock, and the callbacks
// that receive them.
//
// Fill in a [Hooks] and register it with
// [github.com/batonlock/baton/client.WithHooks]. The same [Event] values feed
// the client's logger and its OpenTelemetry spans and metrics.
// docs/observability.md lists every event, span and metric.
package hooks

import (
	"context"
	"time"
)

// Kind says what happened. An acquire is an optional [Wait] and then exactly
// one [Success] or [Failure]. A lease is any number of [Renew], an optional
// [RenewExpired], and exactly one [Release] or [Lost]. Either may have a [Warning].
type Kind string

// The kinds of [Event]. [Hooks] describes each.
const (
	Wait         Kind = "wait"
	Success      Kind = "success"
	Failure      Kind = "failure"
	Renew        Kind = "renew"
	RenewExpired Kind = "renew_expired"
	Lost         Kind = "lost"
	Release      Kind = "release"
	Fallback     Kind = "fallback"
	Recovery     Kind = "recovery"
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
	Acquired  Outcome = "acquired"
	Busy      Outcome = "busy"
	TimedOut  Outcome = "timeout" // the wait limit or the context's deadline
	Canceled  Outcome = "canceled"
	QueueFull Outcome = "queue_full" // the limit of client.WithMaxWaiters
	Shed      Outcome = "shed"       // too little of its deadline was left for its work
	Deadlock  Outcome = "deadlock"   // it was failed to break a cycle of waits
	Refused   Outcome = "refused"    // a bad argument, or a re-entry
	Errored   Outcome = "error"      // the server's
)

// The outcomes of a lease. Closed is also that of an acquire.
const (
	Released Outcome = "released"
	Expired  Outcome = "lost"
	AtLimit  Outcome = "renew_limit"
	Closed   Outcome = "closed"
)

// Event is one step in the life of a lock. A [Fallback], a [Recovery] and a
// [Warning] without a Name concern the whole client, and describe no lock.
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
	// Place is the file and line of the call that asked for the lock, for a
	// Warning about a long wait or hold.
	Place string

	// Fence is that of Name, from Success on.
	Fence int64
	// Waited counts from the call, and Held from Success.
	Waited, Held time.Duration
	Renewals     int

	// Outcome is set for Success, Failure, Release and Lost.
	Outcome Outcome
	// Err is why an acquire failed or a lease was lost. For Release it is why the
	// server could not be told. For Fallback, Recovery and Warning it is the cause.
	Err error

	// Paused is how long the server granted nothing, for Recovery.
	Paused time.Duration
	// Restored and Lost count this client's leases that a Recovery put back on the
	// server, and those that it could not.
	Restored, Lost int

	// Dropped is how many events this set of hooks has missed since the last
	// event that said so, because it had fallen [Backlog] behind.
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
	// OnRecovery reports that the server may have lost data, as in a restart or a
	// failover, and paused its grants while holders put their locks back.
	OnRecovery func(context.Context, Event)
	// OnWarning reports a wait or a hold that has lasted as long as
	// client.WithWarnAfter allows, a hook that panicked, and dropped events.
	OnWarning func(context.Context, Event)
}
