// Package rule is the queue of one name, as package store specifies it. It has
// no clock, mutex or connection: a store fills in a [Queue], applies its
// operations, and keeps the result.
//
// All times are in the server's microseconds, unless a comment says otherwise.
package rule

import (
	"math"
	"time"

	"github.com/batonlock/baton/store"
)

const (
	waitTTL    = int64(store.WaitTTL / time.Microsecond)
	stallGrace = int64(store.StallGrace / time.Microsecond)
	turnWindow = int64(store.TurnWindow / time.Microsecond)
	never      = int64(math.MaxInt64)
)

// Queue is one name's tickets at the instant Now. The zero value is empty. It is
// not safe for concurrent use.
type Queue struct {
	// Name is needed only with Clients.
	Name string
	// Holders and Waiters are in order. A store may fill them before it calls any
	// method; after that it only reads them.
	Holders, Waiters []*Ticket

	// A store may change the remaining fields between calls.

	Now int64
	// Mark is no lower than any number that the name has been granted.
	Mark int64
	// Pause is the last pause after lost data, which may be under way.
	Pause Span
	// Stall is the last time in which the server heard from nobody.
	Stall Span
	// Clients is nil in a store without notices. There an operation on one ticket
	// moves the Expires of all its client's waiters, and replies have polling hints.
	Clients Clients

	byID     map[string]*Ticket // nil until it is worth building
	scans    int                // look-ups made without byID
	numbered bool               // every waiter has its place
	tally    tally
	heardAt  map[string]int64 // when each client's waiters were last moved together
	granted  []*Ticket        // by the call under way, and not yet told
}

// Span is a stretch of time. The zero value is one that never happened.
type Span struct{ From, Until int64 }

// Clients is what a store with notices knows of its clients.
type Clients interface {
	// Heard returns the time of a client's last Beat, or 0.
	Heard(client string) int64
	// Listens reports whether a client gets the notices to its waiters on name.
	Listens(client, name string) bool
	// Notify sends a notice, and reports whether the client was listening for it.
	// It must not use the Queue.
	Notify(client string, n store.Notice) bool
}

// Apply runs op and returns its reply. For a Beat it knows only Now and Pause.
func (q *Queue) Apply(op *store.Op) store.Reply {
	switch op.Kind {
	case store.Inspect:
		return q.inspect()
	case store.Beat:
		return store.Reply{Status: store.Done, Now: q.Now / 1000, Pause: q.pauseLeft()}
	}
	before := q.front()
	q.Mark = max(q.Mark, op.Floor)
	if op.Kind != store.Evict {
		q.hear(op.Ticket)
	}
	q.settle("")
	reply := q.run(op, q.Find(op.Ticket))
	q.settle(op.Trace)

	// The reply describes the queue as the operation leaves it.
	var told *Ticket
	switch reply.Status {
	case store.Held:
		told = q.Find(op.Ticket)
		reply = q.held(told, reply.Wake)
	case store.Queued:
		told = q.Find(op.Ticket)
		reply = q.queued(told, op)
	case store.Paused:
		reply.Pause = q.pauseLeft()
	}
	q.announce(before, told)
	return reply
}

// Settle applies the rule with no operation, as a store does when time has passed.
func (q *Queue) Settle() {
	before := q.front()
	q.settle("")
	q.announce(before, nil)
}

// Clear evicts every holder, kept or not, and lets the waiters in at once. Unlike
// Evict it leaves no stand-in, so the caller must see that the holders stop.
func (q *Queue) Clear(reason string) {
	q.evictAll(reason, func(*Ticket) bool { return true })
	q.Settle()
}

// Prune drops the waiters, wherever they stand, that have been silent for so long
// that their clients are unlikely to come back.
func (q *Queue) Prune() {
	q.drop(&q.Waiters, func(t *Ticket) bool { return q.abandonedAt(t) <= q.Now })
}

// Ends returns the time from which the queue keeps nothing of use if no client is
// heard again. It is no earlier than Now.
func (q *Queue) Ends() int64 {
	end := q.Now
	for _, h := range q.Holders {
		end = max(end, h.Expires)
	}
	for _, w := range q.Waiters {
		end = max(end, q.abandonedAt(w))
	}
	return end
}

// Clone returns a copy that shares no ticket with q.
func (q *Queue) Clone() *Queue {
	return &Queue{
		Name:    q.Name,
		Holders: cloneTickets(q.Holders),
		Waiters: cloneTickets(q.Waiters),
		Now:     q.Now,
		Mark:    q.Mark,
		Pause:   q.Pause,
		Stall:   q.Stall,
		Clients: q.Clients,
	}
}

func (q *Queue) paused() bool { return q.Now < q.Pause.Until }

func (q *Queue) pauseLeft() time.Duration { return duration(q.Pause.Until - q.Now) }

// micros rounds d up to whole milliseconds.
func micros(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return ((d - 1).Milliseconds() + 1) * 1000
}

// duration converts microseconds, within what a Duration can hold.
func duration(us int64) time.Duration {
	return time.Duration(min(max(us, 0), math.MaxInt64/1000)) * time.Microsecond
}
