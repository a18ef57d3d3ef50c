package mysqlstore

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/batonlock/baton/store"
)

const (
	waitTTL = int64(store.WaitTTL / time.Microsecond)
	// waitSlack is the least by which a waiter's expiry moves. It makes most
	// polls reads, which neither wait for the disk nor collide with a release.
	waitSlack = int64(500 * time.Millisecond / time.Microsecond)
	// minWake is the least time, for each place in the queue, between polls.
	minWake = 250
	// farPlace is the place past which a waiter's turn is about a heartbeat away at best.
	farPlace = 256
)

// ticket is a holder or a waiter. Its times are in the server's microseconds.
type ticket struct {
	id string
	store.Request
	ttl, since, expires int64
	number              int64 // 0 for a waiter
	kept                bool
	// rank less the first waiter's is about how many wait ahead. It is not stored.
	rank int
}

// queue is one name's tickets at the instant now. Its methods are the rule
// that package store specifies, and touch nothing else.
type queue struct {
	holders, waiters []*ticket
	byID             map[string]*ticket // at least those that the ops name
	mark, now        int64
	settled          bool // since the last change that could expire or grant a ticket
}

// apply runs op.
func (q *queue) apply(op *store.Op) store.Reply {
	if op.Kind == store.Inspect {
		return q.inspect()
	}
	if t := q.byID[op.Ticket]; t != nil && t.number == 0 && t.expires <= q.now+waitTTL-waitSlack {
		t.expires = q.now + waitTTL
	}
	q.settle()
	defer q.settle()

	t := q.byID[op.Ticket]
	// A client renews all its tickets together, so one must not cost a pass over them.
	q.settled = op.Kind == store.Renew && (t == nil || t.Owner == "")
	switch {
	case op.Kind == store.Evict:
		return q.evict(op.Known)
	case op.Kind == store.Seize && (t == nil || t.number == 0):
		return q.seize(op)
	case t == nil && (op.Kind == store.Acquire || op.Kind == store.Try):
		return q.acquire(op)
	case t != nil && (op.Kind == store.Release || op.Kind == store.Disown):
		q.release(t, op)
		return store.Reply{Status: store.Done}
	case t == nil || t.kept:
		return store.Reply{Status: store.Gone}
	case op.Kind == store.Downgrade || op.Kind == store.Upgrade:
		return q.convert(t, op)
	default:
		return q.renew(t, op)
	}
}

// settle drops the expired holders, and grants the first waiter while it fits.
func (q *queue) settle() {
	if q.settled {
		return
	}
	q.settled = true
	q.drop(&q.holders, q.expired)
	for len(q.waiters) > 0 {
		t := q.waiters[0]
		switch {
		case q.expired(t):
			delete(q.byID, t.id)
		case q.fits(t):
			t.expires = min(t.expires, q.now+t.ttl)
			q.grant(t)
		default:
			return
		}
		q.waiters = q.waiters[1:]
	}
}

// prune drops the waiters, wherever they stand, that expired too long ago to be
// worth reviving.
func (q *queue) prune() {
	q.drop(&q.waiters, func(t *ticket) bool { return t.expires+waitTTL <= q.now })
}

func (q *queue) fits(t *ticket) bool {
	room, counted := t.Size-t.Weight, map[int64]bool{}
	for _, h := range q.holders {
		if h.Mode != t.Mode || h.Mode == store.Exclusive {
			return false
		}
		if h.Mode != store.Permits {
			continue
		}
		if h.Owner != "" || h.kept { // only these can share a grant
			if counted[h.number] {
				continue
			}
			counted[h.number] = true
		}
		if room -= h.Weight; room < 0 {
			return false
		}
	}
	return true
}

func (q *queue) acquire(op *store.Op) store.Reply {
	t := q.newTicket(op)
	if t.Mode == store.Permits {
		for o := range q.live {
			if o.Mode == store.Permits && o.Size != t.Size {
				return store.Reply{Status: store.WrongSize, Size: o.Size}
			}
		}
	}
	place := len(q.waiters)
	if leader := q.byID[op.After]; leader != nil {
		place = slices.Index(q.waiters, leader) + 1
	}
	switch h := q.ownersHold(t); {
	case h != nil && !alike(h, t):
		return store.Reply{Status: store.WrongMode}
	case h != nil:
		q.join(t, h)
	case place == 0 && q.fits(t):
		q.grant(t)
	case op.Kind == store.Try:
		return store.Reply{Status: store.Busy}
	default:
		if t.expires = q.now + waitTTL; place > 0 {
			t.rank = q.waiters[place-1].rank + 1
		}
		q.byID[t.id], q.waiters = t, slices.Insert(q.waiters, place, t)
		return q.queued(t, op)
	}
	return q.held(t)
}

func (q *queue) seize(op *store.Op) store.Reply {
	t := q.newTicket(op)
	q.remove(t.id)
	q.drop(&q.holders, func(h *ticket) bool { return !h.kept })
	q.grant(t)
	return q.held(t)
}

func (q *queue) renew(t *ticket, op *store.Op) store.Reply {
	if t.number == 0 {
		h := q.ownersHold(t)
		if h == nil || !alike(h, t) {
			return q.queued(t, op)
		}
		q.remove(t.id)
		q.join(t, h)
		t.expires = q.now
	}
	t.expires = max(t.expires, q.now+micros(op.TTL))
	return q.held(t)
}

func (q *queue) release(t *ticket, op *store.Op) {
	if t.number == 0 || t.kept {
		q.remove(t.id)
		return
	}
	if op.TTL > 0 && t.Mode == store.Exclusive {
		q.drop(&q.holders, func(h *ticket) bool { return h.kept && h.number != t.number })
	}
	t.keep(q.now + micros(op.TTL))
	if op.Kind != store.Disown {
		return
	}
	for _, h := range q.holders {
		if h.number == t.number && !h.kept {
			h.keep(h.since + micros(h.MinHold))
		}
	}
}

// keep makes t a kept hold, which settle drops if until is not in the future.
func (t *ticket) keep(until int64) { t.kept, t.Owner, t.expires = true, "", until }

func (q *queue) convert(t *ticket, op *store.Op) store.Reply {
	switch {
	case t.number == 0:
		return store.Reply{Status: store.Gone}
	case op.Kind == store.Downgrade:
		if t.number == op.Known {
			t.Mode = store.Shared
		}
	case t.Mode == store.Exclusive && t.number > op.Known:
		// Upgraded already.
	case t.number != op.Known || len(q.holders) > 1:
		return store.Reply{Status: store.Busy}
	default:
		t.Mode, t.number, t.since = store.Exclusive, q.nextNumber(), q.now
	}
	return q.held(t)
}

func (q *queue) evict(number int64) store.Reply {
	before := len(q.holders)
	q.drop(&q.holders, func(h *ticket) bool { return h.number == number })
	if len(q.holders) == before {
		return store.Reply{Status: store.Gone}
	}
	return store.Reply{Status: store.Done}
}

func (q *queue) inspect() store.Reply {
	r := store.Reply{Status: store.Done}
	r.Tickets = slices.Grow(r.Tickets, len(q.holders)+len(q.waiters))
	for t := range q.live {
		r.Tickets = append(r.Tickets, store.Ticket{
			Mode: t.Mode, Weight: t.Weight, Size: t.Size, Number: t.number, Kept: t.kept,
			Age: duration(q.now - t.since), Left: duration(t.expires - q.now), Info: t.Info,
		})
	}
	return r
}

func (q *queue) held(t *ticket) store.Reply {
	r := store.Reply{Status: store.Held, Number: t.number, Left: duration(t.expires - q.now), Depth: 1}
	if t.Owner == "" {
		return r
	}
	for _, h := range q.holders[:slices.Index(q.holders, t)] {
		if h.number == t.number && !h.kept {
			r.Depth++
		}
	}
	return r
}

func (q *queue) queued(t *ticket, op *store.Op) store.Reply {
	r := store.Reply{Status: store.Queued, Left: duration(t.expires - q.now), Now: q.now / 1000}
	next := int64(math.MaxInt64)
	if head := q.waiters[0]; head != t {
		next = head.expires
	}
	var granted int64
	for _, h := range q.holders {
		next, granted = min(next, h.expires), max(granted, h.since)
		if op.Kind == store.Acquire && t.Trace != "" {
			r.Holder = cmp.Or(r.Holder, h.Trace)
		}
	}
	// Nobody tells a waiter of a release, and its backoff knows only how long it
	// has waited. So it is also woken in proportion to the hold's age and its own
	// place: promptly near the head of a moving queue, seldom behind a long hold.
	place := int64(max(t.rank-q.waiters[0].rank, 0) + 1)
	r.Wake = duration(min(next-q.now, place*max((q.now-granted)/4, minWake)))
	r.Far = place > farPlace
	return r
}

func (q *queue) newTicket(op *store.Op) *ticket {
	ttl := micros(op.TTL)
	return &ticket{id: op.Ticket, Request: *op.Request, ttl: ttl, since: q.now, expires: q.now + ttl}
}

func (q *queue) grant(t *ticket) {
	t.number, t.since = q.nextNumber(), q.now
	q.add(t)
}

// join makes t one more holder of h's grant.
func (q *queue) join(t, h *ticket) {
	t.number, t.since = h.number, h.since
	q.add(t)
}

func (q *queue) nextNumber() int64 {
	q.mark = max(q.now, q.mark+1)
	return q.mark
}

// ownersHold returns the latest holder of the oldest hold with t's owner, or nil.
func (q *queue) ownersHold(t *ticket) (oldest *ticket) {
	if t.Owner == "" {
		return nil
	}
	for _, h := range q.holders {
		if h.Owner == t.Owner && (oldest == nil || h.number <= oldest.number) {
			oldest = h
		}
	}
	return oldest
}

// remove takes the waiter id, if there is one, out of the queue.
func (q *queue) remove(id string) {
	if i := slices.Index(q.waiters, q.byID[id]); i >= 0 {
		q.waiters = slices.Delete(q.waiters, i, i+1)
		delete(q.byID, id)
	}
}

// add puts t behind the holders.
func (q *queue) add(t *ticket) { q.byID[t.id], q.holders = t, append(q.holders, t) }

func (q *queue) drop(from *[]*ticket, unwanted func(*ticket) bool) {
	*from = slices.DeleteFunc(*from, func(t *ticket) bool {
		if !unwanted(t) {
			return false
		}
		delete(q.byID, t.id)
		return true
	})
}

func (q *queue) expired(t *ticket) bool { return t.expires <= q.now }

// live yields the holders and then the waiters that have not expired.
func (q *queue) live(yield func(*ticket) bool) {
	for _, list := range [...][]*ticket{q.holders, q.waiters} {
		for _, t := range list {
			if !q.expired(t) && !yield(t) {
				return
			}
		}
	}
}

func alike(a, b *ticket) bool { return a.Mode == b.Mode && a.Weight == b.Weight }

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
