// Package store is the narrow interface between a lock client and a server.
// Only those who implement a store need it; see the redisstore and mysqlstore
// packages for the two that Baton ships.
//
// # The queue
//
// A store keeps, for each name, a first-in, first-out queue of tickets. The
// tickets at the front hold the lock and the others wait. Every ticket has an
// expiry on the server's clock, past which it is dropped. An expired waiter
// that nobody has dropped yet may be revived by its Renew; a holder may not.
//
// One rule grants every kind of lock. Before and after each operation but
// Inspect, the first waiter is granted for as long as it fits: it fits if
// nobody holds, or if the holders have its Mode and the mode has room for it.
// A waiter granted this way keeps its expiry, cut to at most its TTL from now,
// so a dead waiter costs little whatever its TTL.
//
// Each grant has a number, higher than every earlier one of that name: the
// greater of the server's time in microseconds and a high-water mark plus one.
package store

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"
)

const (
	// WaitTTL is how long a waiting ticket outlives its last Acquire or Renew.
	WaitTTL = 2200 * time.Millisecond
	// Heartbeat is how often a client renews a waiting ticket. With WaitTTL it
	// adds up to under 3 s, the most that dead waiters can delay a live one.
	Heartbeat = 700 * time.Millisecond

	// ClientLen is the length of a client's id.
	ClientLen = 16
	// TicketLen is the length of a ticket's id, which starts with its client's.
	// Both are made of upper-case letters and digits.
	TicketLen = 26

	// MaxName is the longest name, in bytes.
	MaxName = 1024
	// MaxPrefix is the longest prefix, in bytes.
	MaxPrefix = 128
)

// ErrNotReplicated is an Op's error when it holds the lock on the primary, but
// too few replicas confirmed that in time.
var ErrNotReplicated = errors.New("too few replicas confirmed the lock")

// Store is a server that keeps locks. Several clients may share one.
type Store interface {
	// Open starts one client's session without waiting for the server. An error
	// means that the store or cfg is invalid.
	Open(cfg Config) (Session, error)
}

// Config describes the client of a Session.
type Config struct {
	// Prefix separates these locks from those of any other prefix.
	Prefix string
	// Client is the client's id.
	Client string
	// Replicas, if positive, must confirm each Held reply within ReplicaTimeout.
	Replicas       int
	ReplicaTimeout time.Duration
	// Polling asks for no notices.
	Polling bool
	// Warnings asks for a look at the server's settings; see Listener.Warn.
	Warnings bool
	// Backoff paces the session's own retries.
	Backoff func() backoff.BackOff
	// Listener receives the session's news.
	Listener Listener
}

// Session is one client's use of a store. It is safe for concurrent use.
type Session interface {
	// Do runs ops, those of one name in order, and fills in each Reply or Err.
	// It must keep working after Close.
	Do(ctx context.Context, ops []*Op)
	// Shard names the server that keeps name, without blocking. The client never
	// puts two shards in one batch, so a stalled server delays only its own locks.
	Shard(name string) string
	// Atomic reports whether the ops of one Do, if they are few, all but always run
	// with nobody else's between them. Only speed rests on it.
	Atomic() bool
	// Scan calls yield with batches of the names in use until it returns false.
	// A name may come twice, or be free by then.
	Scan(ctx context.Context, yield func(names []string) bool) error
	// Watch asks for the notices to this client's waiters on name, until
	// Unwatch. Neither blocks, nor calls the Listener before it returns.
	Watch(name string)
	Unwatch(name string)
	// Close stops the session's goroutines. It leaves the server's connection
	// pool, which the user owns, open.
	Close()
}

// Listener is the client's side of a Session.
type Listener interface {
	// Notice delivers news of a ticket or a name. Notices may be lost, late or repeated.
	Notice(Notice)
	// Link reports that notices now arrive (nil) or that they do not, and why.
	// Each call has every ticket checked, so a failure is reported only once.
	// Waiters poll until the first Link(nil), so a store without notices never
	// calls it.
	Link(err error)
	// Warn reports a server setting that endangers locks.
	Warn(err error)
	// Active reports whether the client holds or awaits any lock.
	Active() bool
}

// Notice is news that a store pushes to a client.
type Notice struct {
	Kind   NoticeKind
	Name   string // for Watching and Doubt
	Ticket string // for the other kinds
	Number int64  // for Granted
	Reason string // for Evicted: the Evict's Reason, or the Seize's Label
	At     int64  // for Granted and Due, in the server's milliseconds
}

// NoticeKind says what a Notice means.
type NoticeKind uint8

const (
	// Granted says that the ticket holds the lock, with Number, until At.
	Granted NoticeKind = iota + 1
	// Due tells the first waiter that a holder may expire at At.
	Due
	// Evicted says that Evict or Seize took the lock from the ticket.
	Evicted
	// Disowned says that Disown released the ticket.
	Disowned
	// Watching says that a Watch took effect; earlier notices may be missing.
	Watching
	// Doubt says that some waiter's ticket vanished, so the holders' may have too.
	Doubt
)
