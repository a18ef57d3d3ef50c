// Package store is the narrow interface between a lock client and a server.
// Only those who implement a store need it; see the redisstore and mysqlstore
// packages for the two that Baton ships.
//
// # The queue
//
// A store keeps, for each name, a first-in, first-out queue of tickets. The
// tickets at the front hold the lock and the others wait. A holder has an expiry
// on the server's clock, past which it is dropped.
//
// One rule grants every kind of lock. Before and after each operation but
// Inspect, the first waiter is granted for as long as it fits: it fits if
// nobody holds, or if the holders have its [Mode] and the mode has room for it.
// A store with notices also applies the rule within about a second of a holder's
// expiry, and of the death of a first waiter that keeps others from sharing the
// lock, so long as some client beats.
//
// Each grant has a number, higher than every earlier one of that name: the
// greater of the server's time in microseconds and a high-water mark plus one.
//
// # Waiters
//
// A waiter is not renewed. It was last heard from at the later of its client's
// last Beat and the last operation that named it; in a store without notices, an
// operation on any of the client's tickets for that name counts. When its turn comes:
//
//   - If it has been silent for longer than both its TTL and [WaitTTL], it is dropped.
//   - Otherwise, if its client listens for its notice, it is granted its whole TTL.
//   - Otherwise it is granted until WaitTTL after it was last heard from, but for
//     no more than its TTL, and must claim the rest with a Renew. If that time has
//     passed it is dropped, so all the waiters of a dead client cost WaitTTL together.
//
// A time in which the server heard from nobody is a stall of the server, and not
// the waiters' silence: after one they have [StallGrace] in which to be heard.
//
// # Lost data
//
// A server that may have lost tickets pauses for [RecoveryPause]: it grants
// nothing, while holders put their tickets back with Restore and waiters queue
// again with their Since. A waiter that no operation has named since the pause
// began is dropped when its turn comes, as its client may have left long ago.
package store

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"
)

const (
	// WaitTTL is how long a waiter that does not listen may be silent. With
	// Heartbeat it adds up to under 3 s, the most that dead waiters delay a live one.
	WaitTTL = 2200 * time.Millisecond
	// Heartbeat is how often a client that holds or waits sends a Beat. Without
	// notices it also asks about each name that it waits for at least this often.
	Heartbeat = 500 * time.Millisecond
	// NewWaiter is how long a waiter does without a [Due] notice. Its client asks about
	// it once after that.
	NewWaiter = 200 * time.Millisecond
	// StallGrace is how long waiters have to be heard after a stall of the server.
	StallGrace = time.Second
	// RecoveryPause is how long a server that may have lost data grants nothing.
	RecoveryPause = 2 * time.Second
	// TurnWindow is how long after the server confirmed a ticket its client may pass
	// the lock from caller to caller without asking. Nobody may enter for that long
	// after a holder is evicted.
	TurnWindow = 250 * time.Millisecond

	// ClientLen is the length of a client's id.
	ClientLen = 16
	// TicketLen is the length of a ticket's id, which starts with its client's.
	// Both are made of upper-case letters and digits; see also [Flags.Letter].
	TicketLen = 26

	// MaxName is the longest name, in bytes.
	MaxName = 1024
	// MaxPrefix is the longest prefix, in bytes.
	MaxPrefix = 128
	// MaxNote is the longest note, in bytes.
	MaxNote = 64 << 10
)

// ErrNotReplicated is an Op's error when it holds the lock on the primary, but
// too few replicas confirmed that in time.
var ErrNotReplicated = errors.New("too few replicas confirmed the lock")

// ErrUnanswered is in an Op's error when the server did not answer in time. It may
// only be stalled, so even a caller that has no place yet asks again for a while.
var ErrUnanswered = errors.New("the server has not answered")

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
	// Replicas, if positive, must confirm each Held reply within ReplicaTimeout,
	// except a Restore's: a primary that has just been promoted has no replicas yet.
	Replicas       int
	ReplicaTimeout time.Duration
	// Polling asks for no notices.
	Polling bool
	// Backoff paces the session's own retries.
	Backoff func() backoff.BackOff
	// Listener receives the session's news.
	Listener Listener
}

// Session is one client's use of a store. It is safe for concurrent use.
type Session interface {
	// Do runs ops, those of one name in order, and fills in each Reply or Err.
	// It returns within a few seconds, whatever ctx and the server do, and must keep
	// working after Close.
	Do(ctx context.Context, ops []*Op)
	// Shard names the server that keeps name, without blocking. The client never
	// puts two shards in one batch, so a stalled server delays only its own locks.
	Shard(name string) string
	// Group numbers the set of names that share name's mark, Beats and pauses,
	// without blocking. A group lies on one shard.
	Group(name string) int
	// Places, if positive, is how many tickets a client should have waiting on one
	// name, because long queues are costly. It keeps the rest back, and sends each
	// later with its Since.
	Places() int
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
	// Each call has every waiter checked, so a failure is reported only once.
	// Waiters poll until the first Link(nil), so a store without notices never
	// calls it.
	Link(err error)
	// Doubt reports that the server may be another than it was, or may have lost
	// data. The client beats at once.
	Doubt()
	// CutOff reports that a shard's server (see [Session.Shard]) may have been replaced
	// where this client cannot see. The client's holders there lose their leases at once.
	CutOff(shard string, err error)
	// Active reports whether the client holds or awaits any lock.
	Active() bool
}

// Notice is news that a store pushes to a client.
type Notice struct {
	Kind NoticeKind
	// Name is set for Watching, Granted, Offered and Revived.
	Name   string
	Ticket string // for all but Watching
	Number int64  // for Granted
	At     int64  // for Granted and Due, in the server's milliseconds
	Want   Want   // for Granted and Wanted, as in [Reply]
	Holder string // for Granted, as in [Reply]
	Reason string // for Evicted: the Evict's Reason, or the Seize's Label
}

// NoticeKind says what a [Notice] means.
type NoticeKind uint8

const (
	// Granted says that the ticket was granted its whole TTL, with Number, until At.
	Granted NoticeKind = iota + 1
	// Due tells the first waiter that a holder may expire at At. It is sent when the
	// first waiter changes or that time comes forward, unless the waiter is younger than
	// [NewWaiter] and the time is over 3 s away: it then asks soon enough by itself.
	Due
	// Evicted says that Evict, Seize or Restore took the lock from the ticket.
	Evicted
	// Disowned says that Disown released the ticket.
	Disowned
	// Watching says that a Watch took effect; earlier notices may be missing.
	Watching
	// Offered says that the ticket was granted for a time that it must claim with a Renew.
	Offered
	// Wanted tells a holder of a ticket that has just queued, or of a Try that was
	// Busy, if [Flags.WantedBy] says that it needs to know. A Try is only WantAny.
	Wanted
	// Revived asks about a holder from before the last pause that stands in
	// someone's way, and has no Owner or MinHold. A client that has forgotten the
	// ticket releases it.
	Revived
)
