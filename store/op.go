package store

import "time"

// Kind says what an Op does. Every kind is safe to run twice.
type Kind uint8

const (
	// Acquire adds Ticket as its Request describes. It holds for TTL if nobody
	// waits and it fits, and otherwise waits at the back for WaitTTL. For a
	// ticket that exists it is Renew.
	//
	// A request whose Owner has a live hold joins that hold instead, even from
	// the queue at a later Renew: it becomes one more holder with the same
	// number, and the hold counts once against the capacity.
	//
	// Replies: Held, Queued, WrongSize, WrongMode.
	Acquire Kind = iota + 1
	// Try is Acquire that replies Busy, and adds nothing, where that would wait.
	Try
	// Seize is an exclusive Acquire that goes ahead of the queue and evicts the
	// holders. Kept holds stay beside it. Replies: Held.
	Seize
	// Renew makes a holder last at least TTL from now, never shortening it, and
	// a waiter WaitTTL. Replies: Held, Queued, Gone (also for a kept hold).
	Renew
	// Release removes a holder or a waiter. With a TTL, a holder becomes a kept
	// hold instead: it has no owner, cannot be renewed, and expires after exactly
	// TTL. An exclusive one replaces the kept holds of other grants.
	// Replies: Done (also for a kept hold, which stays), Gone.
	Release
	// Disown is Release that also releases the other holders with the ticket's
	// number, each kept for what is left of its MinHold. Replies: Done, Gone.
	Disown
	// Downgrade makes a holder Shared if its number is still Known.
	// Replies: Held, Gone.
	Downgrade
	// Upgrade makes the only holder Exclusive, with a new number, if its number is
	// still Known. One that is Exclusive with a higher number is left as it is.
	// Replies: Held, Busy, Gone.
	Upgrade
	// Evict removes the holders, kept or not, whose number is Known.
	// Replies: Done, Gone.
	Evict
	// Inspect changes nothing and needs no Ticket. Replies: Done, with Tickets.
	Inspect
)

// Mode says whom a ticket shares the lock with.
type Mode byte

const (
	// Exclusive shares with nobody.
	Exclusive Mode = 'x'
	// Shared shares with any number of Shared tickets.
	Shared Mode = 's'
	// Permits shares with Permits tickets while their weights fit the size.
	Permits Mode = 'p'
	// Vacant shares with any number of Vacant tickets. It keeps a name unheld.
	Vacant Mode = 'v'
)

// Request describes a new ticket.
type Request struct {
	Mode Mode
	// Weight is 1 and Size 0 in every mode but Permits.
	Weight, Size int
	// MinHold matters to a store only in Disown. It counts from the grant.
	MinHold time.Duration
	// Owner is empty or 32 hex digits, a digest of the user's token.
	Owner string
	Info
}

// Info is what others can read about a ticket.
type Info struct {
	Host    string
	PID     int
	Content string // any bytes
	Label   string // any bytes
	// Trace is empty or a trace id, span id and flags, as 50 hex digits.
	Trace string
}

// Op is one operation on one name, and its outcome.
type Op struct {
	Kind   Kind
	Name   string
	Ticket string
	// TTL is rounded up to whole milliseconds.
	TTL time.Duration
	// Known is the number of the grant that the caller knows; 0 from a waiter.
	Known int64
	// Request is set for Acquire, Try and Seize.
	Request *Request
	// After, for an Acquire, names a ticket whose place the new one shares: it
	// queues right behind that waiter, or first if that ticket holds. If there is
	// no such ticket it queues at the back.
	After string
	// Reason is for the notice to the holders that Evict removes.
	Reason string

	Reply
	// Err is set instead of Reply. The operation may have run all the same.
	Err error
	// Final says that asking again cannot cure Err, so waiters should fail.
	Final bool
}

// Status is the outcome of an Op.
type Status uint8

const (
	// Held means that the ticket holds the lock.
	Held Status = iota + 1
	// Queued means that the ticket waits.
	Queued
	// Busy means that the operation would have had to wait.
	Busy
	// Gone means that there is no such ticket.
	Gone
	// Done means that the operation did its work.
	Done
	// WrongSize means that live Permits tickets have another size.
	WrongSize
	// WrongMode means that the owner's hold has another mode or weight.
	WrongMode
)

// Reply is the server's answer to an Op.
type Reply struct {
	Status Status
	// Resent says that an earlier attempt may have run, so Gone may be its doing.
	Resent bool

	// Number is the grant's number, for Held.
	Number int64
	// Left is the time to the ticket's expiry, for Held and Queued.
	Left time.Duration
	// Depth is 1 plus the holders of this hold that came before and are not kept,
	// for a Held ticket with an owner; otherwise 0 or 1.
	Depth int

	// Now is the server's time in milliseconds, for Queued.
	Now int64
	// Wake, if positive, is how soon a Queued ticket should ask again: because a
	// ticket ahead of it may have expired or, without notices, been released.
	Wake time.Duration
	// Far says that so many wait ahead of a Queued ticket that it need not poll
	// but at Wake and at its heartbeat.
	Far bool
	// Holder is a holder's Trace, for an Acquire that has one and is Queued.
	Holder string

	// Size is the live size, for WrongSize.
	Size int
	// Tickets are the live holders and then the waiters in order, for Inspect.
	Tickets []Ticket
}

// Ticket is a holder or a waiter as Inspect finds it.
type Ticket struct {
	Mode         Mode
	Weight, Size int
	// Number is 0 for a waiter.
	Number int64
	Kept   bool
	// Age counts from a holder's grant, or from when a waiter queued.
	Age, Left time.Duration
	Info
}
