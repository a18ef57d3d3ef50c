package rule

import (
	"fmt"
	"slices"

	"github.com/batonlock/baton/store"
)

func status(s store.Status) store.Reply { return store.Reply{Status: s} }

// run makes op's change to t, which is nil if the queue lacks op's ticket. Apply
// fills in the rest of a Held, Queued or Paused reply.
func (q *Queue) run(op *store.Op, t *Ticket) store.Reply {
	switch op.Kind {
	case store.Acquire, store.Try:
		if t == nil {
			return q.acquire(op)
		}
		return status(q.renew(op, t))
	case store.Seize:
		return q.seize(op, t)
	case store.Renew:
		if q.lost(op, t) {
			return status(store.Paused)
		}
		return status(q.renew(op, t))
	case store.Restore:
		return status(q.restore(op, t))
	case store.Release, store.Disown:
		return status(q.release(op, t))
	case store.Downgrade:
		return status(q.downgrade(op, t))
	case store.Upgrade:
		return status(q.upgrade(op, t))
	case store.Evict:
		return status(q.evict(op, t))
	case store.Detach:
		return status(detach(t))
	default:
		panic(fmt.Sprintf("rule: unknown kind of operation %d", op.Kind))
	}
}

// holds reports whether t is a holder that has not been released.
func holds(t *Ticket) bool { return t != nil && !t.waits() && !t.Kept }

func (q *Queue) acquire(op *store.Op) store.Reply {
	t := q.NewTicket(op)
	if h := q.ownersHold(t); h != nil {
		if !alike(h, t) {
			return status(store.WrongMode)
		}
		q.join(t, h, op)
		return status(store.Held)
	}
	place := q.placeFor(t, op)
	switch {
	case place == 0 && !q.paused() && q.count().fits(t):
		q.grant(t, q.expiryFor(op))
		return status(store.Held)
	case op.Kind != store.Try:
		q.addWaiter(t, place)
		q.tellHolders(t)
		return status(store.Queued)
	case q.paused():
		return status(store.Paused)
	default:
		return q.busy()
	}
}

// expiryFor returns the expiry that op asks for, which is always in the future.
func (q *Queue) expiryFor(op *store.Op) int64 { return q.Now + max(micros(op.TTL), 1) }

// placeFor returns how many waiters stay ahead of the new ticket t. One that shares
// another's place takes its rank too, so that the waiters stay in order of rank.
func (q *Queue) placeFor(t *Ticket, op *store.Op) int {
	if op.Since != 0 {
		// It never passes an older waiter, not even one behind a waiter whose Since was
		// too late. Those that queued within one millisecond are in no order of id.
		place := len(q.Waiters)
		for i := place - 1; i >= 0 && q.Waiters[i].Rank >= t.Rank; i-- {
			if t.ranksBefore(q.Waiters[i]) {
				place = i
			}
		}
		return place
	}
	leader := q.Find(op.After)
	if leader == nil {
		return len(q.Waiters)
	}
	place := slices.Index(q.Waiters, leader) + 1
	if len(q.Waiters) > 0 {
		neighbour := q.Waiters[max(place-1, 0)]
		t.Since = neighbour.Since
		t.Rank = neighbour.Rank
	}
	return place
}

// ownersHold returns the latest holder of the oldest hold that t may join, or nil.
func (q *Queue) ownersHold(t *Ticket) (oldest *Ticket) {
	if t.Owner == "" || q.paused() {
		return nil
	}
	for _, h := range q.Holders {
		if h.Owner == t.Owner && (oldest == nil || h.Number <= oldest.Number) {
			oldest = h
		}
	}
	return oldest
}

func alike(a, b *Ticket) bool { return a.Mode == b.Mode && a.Weight == b.Weight }

// join makes t, which is in neither list, one more holder of h's grant.
func (q *Queue) join(t, h *Ticket, op *store.Op) {
	t.Number = h.Number
	t.Since = h.Since
	t.Expires = q.expiryFor(op)
	t.Joined = true
	t.named = q.Now
	q.drop(&q.Holders, func(other *Ticket) bool { return other.Detached && other.Number == t.Number })
	q.addHolder(t)
}

func (q *Queue) renew(op *store.Op, t *Ticket) store.Status {
	if t == nil || t.Kept {
		return store.Gone
	}
	t.Note = max(t.Note, op.Note)
	if !t.waits() {
		t.Expires = max(t.Expires, q.expiryFor(op))
		if len(q.Holders) == 1 {
			q.tally.due = t.Expires
		}
		return store.Held
	}
	h := q.ownersHold(t)
	if h == nil || !alike(h, t) {
		return store.Queued
	}
	q.remove(t)
	q.join(t, h, op)
	return store.Held
}

func (q *Queue) seize(op *store.Op, t *Ticket) store.Reply {
	if t != nil && !t.waits() {
		// An earlier attempt may have evicted someone.
		return store.Reply{Status: q.renew(op, t), Wake: duration(t.Since + turnWindow - q.Now)}
	}
	if q.paused() {
		return status(store.Paused)
	}
	if t != nil {
		q.remove(t)
	}
	var stayOut int64
	if len(q.evictAll(op.Request.Label, holds)) > 0 {
		stayOut = turnWindow
	}
	for _, h := range q.Holders {
		if h.StandIn() {
			stayOut = max(stayOut, h.Expires-q.Now)
		}
	}
	q.grant(q.NewTicket(op), q.expiryFor(op))
	return store.Reply{Status: store.Held, Wake: duration(stayOut)}
}

func (q *Queue) release(op *store.Op, t *Ticket) store.Status {
	if q.lost(op, t) && op.Request != nil && op.Request.Mode == store.Exclusive {
		q.evictAll("", func(h *Ticket) bool { return h != t && h.Number < op.Known })
	}
	switch {
	case t == nil && !q.paused():
		return store.Gone
	case t == nil || t.Kept:
		return store.Done
	case t.waits():
		q.remove(t)
		return store.Done
	}
	if op.TTL > 0 && t.Mode == store.Exclusive {
		q.drop(&q.Holders, func(h *Ticket) bool { return h.Kept && !h.StandIn() && h.Number != t.Number })
	}
	if op.TTL > 0 {
		q.keep(t, q.Now+micros(op.TTL))
	} else {
		q.remove(t)
	}
	if op.Kind == store.Disown {
		q.disown(t.Number)
	}
	return store.Done
}

// disown releases the holders of a grant.
func (q *Queue) disown(number int64) {
	for _, h := range q.Holders {
		if h.Number == number && !h.Kept {
			q.keep(h, h.Since+micros(h.MinHold))
			q.notify(h, store.Notice{Kind: store.Disowned})
		}
	}
}

// keep makes t a kept hold, which settle drops if until is not in the future.
func (q *Queue) keep(t *Ticket, until int64) {
	t.Kept = true
	t.Detached = false
	t.Joined = false
	t.Owner = ""
	t.Expires = until
	q.tally.valid = false
}

func detach(t *Ticket) store.Status {
	if !holds(t) {
		return store.Gone
	}
	t.Detached = t.Owner != ""
	return store.Done
}

func (q *Queue) downgrade(op *store.Op, t *Ticket) store.Status {
	switch {
	case q.lost(op, t):
		return store.Paused
	case !holds(t):
		return store.Gone
	case t.Number == op.Known:
		t.Mode = store.Shared
		q.tally.valid = false
	}
	return store.Held
}

func (q *Queue) upgrade(op *store.Op, t *Ticket) store.Status {
	switch {
	case holds(t) && t.Mode == store.Exclusive && t.Number > op.Known:
		return store.Held
	case q.paused():
		return store.Paused
	case !holds(t):
		return store.Gone
	case t.Number != op.Known || len(q.Holders) > 1:
		return store.Busy
	}
	t.Mode = store.Exclusive
	t.Number = q.nextNumber()
	t.Since = q.Now
	q.tally.valid = false
	return store.Held
}

func (q *Queue) evict(op *store.Op, t *Ticket) store.Status {
	doomed := func(h *Ticket) bool { return h.Number == op.Known && !h.StandIn() }
	if !slices.ContainsFunc(q.Holders, doomed) {
		return store.Gone
	}
	if op.Ticket != "" && (t == nil || t.Note != op.Note) {
		return store.Busy
	}
	evicted := q.evictAll(op.Reason, doomed)
	if i := slices.IndexFunc(evicted, holds); i >= 0 {
		h := evicted[i]
		q.addHolder(&Ticket{
			ID:      fmt.Sprintf("%s%010d", standInClient, h.Number%1e10),
			Request: store.Request{Mode: h.Mode, Weight: h.Weight, Size: h.Size},
			Since:   q.Now,
			Expires: q.Now + turnWindow,
			Number:  h.Number,
			Kept:    true,
		})
	}
	return store.Done
}

// evictAll removes the doomed holders, tells their clients, and returns them.
func (q *Queue) evictAll(reason string, doomed func(*Ticket) bool) []*Ticket {
	evicted := q.drop(&q.Holders, doomed)
	for _, h := range evicted {
		if !h.Kept {
			q.notify(h, store.Notice{Kind: store.Evicted, Reason: reason})
		}
	}
	return evicted
}
