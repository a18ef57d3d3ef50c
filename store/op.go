package store

import "time"

// Kind says what an [Op] does. Every kind is safe to run twice.
type Kind uint8

const (
	// Acquire adds Ticket as its Request describes. It holds for TTL if nobody
	// waits ahead of it and it fits. Otherwise it waits: at the back, unless it has
	// a Since or an After. For a ticket that exists it is Renew.
	//
	// A request whose Owner has a live hold joins that hold instead, even from
	// the queue at a later Renew: it becomes one more holder with the same
	// number, and the hold counts once against the capacity. It replaces the
	// hold's detached holders.
	//
	// Replies: Held, Queued, WrongMode.
	Acquire Kind = iota + 1
	// Try is Acquire that adds nothing where that would wait.
	// Replies: Held, Busy, Paused, WrongMode.
	Try
	// Seize is an exclusive Acquire that goes ahead of the queue and evicts the
	// holders. Kept holds stay beside it. Replies: Held, Paused.
	Seize
	// Renew makes a holder last at least TTL from now, never shortening it, and
	// shows that a waiter is still wanted. During a pause, a holder (one with a
	// Known) that the server lacks, or has with a lower number, gets Paused.
	// Replies: Held, Queued, Paused, Gone (also for a kept hold).
	Renew
	// Release removes a holder or a waiter. With a TTL, a holder becomes a kept
	// hold instead: it has no owner, cannot be renewed, and expires after exactly
	// TTL. An exclusive one replaces the kept holds of other grants.
	//
	// During a pause a missing ticket is Done, and the holders that a Restore of it
	// would have replaced are removed if its Request is exclusive.
	// Replies: Done (also for a kept hold, which stays), Gone.
	Release
	// Disown is Release that also releases the other holders with the ticket's
	// number, each kept for what is left of its MinHold. Replies: Done, Gone.
	Disown
	// Downgrade makes a holder Shared if its number is still Known.
	// Replies: Held, Paused (as for Renew), Gone.
	Downgrade
	// Upgrade makes the only holder Exclusive, with a new number, if its number is
	// still Known. One that is Exclusive with a higher number is left as it is.
	// Replies: Held, Busy, Paused, Gone.
	Upgrade
	// Evict removes the holders, kept or not, whose number is Known. With a Ticket
	// it does so only if that ticket's note equals Note, and is otherwise Busy.
	//
	// If it removes a holder that is not kept, a kept hold of the same mode and
	// weight takes its place for [TurnWindow], under an id that no client has.
	// Evict never removes such a stand-in, and Inspect leaves it out.
	// Replies: Done, Busy, Gone.
	Evict
	// Inspect changes nothing and needs no Ticket. Replies: Done, with Tickets.
	Inspect
	// Beat says that the client is alive, on behalf of all its waiters in the
	// group of Name (see [Session.Group]), and asks whether that group has lost
	// data. Known is the highest number that the client has seen there: a mark
	// below it shows a loss. It needs no Ticket. Replies: Done, with Epoch.
	Beat
	// Restore is Renew for a holder that the server may have lost, and has its
	// Request. During a pause it puts the holder back with the number Known, and
	// raises the mark to that. Holders that it does not fit beside are evicted,
	// lowest number first, as far as theirs are lower; if that is not enough it is
	// Gone. Outside a pause it adds nothing. Replies: Held, Gone.
	Restore
	// Detach marks a holder with an Owner as one that nobody renews, to be replaced
	// by the next that joins its hold. Replies: Done, Gone.
	Detach
)

// Mode says whom a ticket shares the lock with.
type Mode byte

const (
	// Exclusive shares with nobody.
	Exclusive Mode = 'x'
	// Shared shares with any number of Shared tickets.
	Shared Mode = 's'
	// Permits shares with Permits tickets while their weights, and its own, fit the
	// smallest of their sizes and its own.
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
	// Request is set for Acquire, Try, Seize and Restore, and for a holder's Release.
	Request *Request
	// After, for an Acquire with no Since, names a ticket whose place the new one
	// shares: it queues right behind that waiter, or first if that ticket holds. If
	// there is no such ticket it queues at the back. With a Since it is only a hint:
	// a ticket of the same client that ranks before the new one.
	After string
	// Since, if not 0, is when an Acquire's caller began to wait, in the server's
	// milliseconds. The ticket queues ahead of the waiters that rank after it.
	// Tickets rank by this time, which for others is when they queued, and then by id.
	Since int64
	// Floor, for a holder's Renew, Restore, Release or Disown, raises the mark to at
	// least this, so that later grants of the name have higher numbers.
	Floor int64
	// Note, for an Acquire, a Renew or a Restore, is stored with the ticket if it
	// sorts after the note that the ticket has. A store does not read it. It starts
	// with 12 digits that settle the order, and has up to [MaxNote] of any bytes.
	Note string
	// Trace, for a Release, is the Trace of the caller that held last. The waiters
	// that the release lets in get it as their Holder.
	Trace string
	// Reason is for the notice to the holders that Evict removes.
	Reason string

	Reply
	// Err is set instead of Reply. The operation may have run all the same.
	Err error
	// Final says that asking again cannot cure Err, so even waiters that have a
	// place should fail. An outage and a refused login are not final.
	Final bool
}

// Urgent reports whether op keeps a held lock alive or gives a lock up. Past what
// a server or a pool of connections can bear, such ops go first.
func (op *Op) Urgent() bool {
	switch op.Kind {
	case Release, Disown, Beat, Restore:
		return true
	case Renew:
		return op.Known != 0
	default:
		return false
	}
}

// Status is the outcome of an [Op].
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
	// Paused means that the server may have lost data, and changed nothing.
	Paused
	// WrongMode means that the owner's hold has another mode or weight.
	WrongMode
)

// Reply is the server's answer to an [Op].
type Reply struct {
	Status Status
	// Resent says that an earlier attempt may have run, so Gone may be its doing.
	Resent bool

	// Number is the grant's number, for Held.
	Number int64
	// Left is the time to a Held ticket's expiry.
	Left time.Duration
	// Depth is 1 plus the holders of this hold that came before and are neither
	// kept nor detached, for a Held ticket with an owner; otherwise 0 or 1.
	Depth int
	// Joined says that a Held ticket shares the grant of an earlier one of its owner,
	// detached or not.
	Joined bool
	// Want says what the first waiter makes of a Held ticket; see [Flags.WantedBy].
	// For Busy it is WantAny if every holder lingers and has been sent a Wanted
	// notice, and nobody waits: the lock may be free in a moment.
	Want Want

	// Now is the server's time in milliseconds, for Queued and for a Beat.
	Now int64
	// Wake, if positive, is how soon a Queued ticket should ask again: for the first
	// waiter, when a holder expires; without notices, when one may have released.
	// For a Seize that evicted a holder it is [TurnWindow], for which its caller
	// must stay out.
	Wake time.Duration
	// Far says that so many wait ahead of a Queued ticket that it need not poll
	// but at Wake and at its heartbeat.
	Far bool
	// Ahead is about how many tickets hold or wait ahead of a Queued one. Like
	// Holder, it is needed only for an Acquire that has a Trace.
	Ahead int
	// Holder is a holder's Trace, for a Queued ticket. For a Held one that had
	// waited, it is the Trace of the Release that let it in, if the store has that.
	Holder string
	// HolderNote is the note of that holder for Queued, and of some holder for a
	// Busy with a Want.
	HolderNote string

	// Pause is how much longer the server grants nothing, for Paused, Queued and a Beat.
	Pause time.Duration
	// Sent, unless zero, is when the attempt that gave Now went out. Now is no earlier,
	// and Pause counts from no earlier, however long Do had been trying.
	Sent time.Time
	// Epoch, for a Beat, changes whenever a pause begins or begins anew. It is 0 if
	// there has been none.
	Epoch int64
	// Cause says in a few words why the last pause began, for a Beat.
	Cause string

	// Tickets are the live holders and then the waiters in order, for Inspect.
	Tickets []Ticket
}

// Ticket is a holder or a waiter as Inspect finds it.
type Ticket struct {
	ID           string
	Mode         Mode
	Weight, Size int
	// Number is 0 for a waiter.
	Number int64
	Kept   bool
	// Age counts from a holder's grant, or from when a waiter queued.
	Age time.Duration
	// Left is how long it stays if nothing more is heard from its client.
	Left time.Duration
	Note string
	Info
}
