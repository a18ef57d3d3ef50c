package rule

import (
	"slices"
	"time"

	"github.com/batonlock/baton/store"
)

const (
	// minWake is the least time, for each place in the queue, between polls.
	minWake = 250
	// farPlace is the place past which a waiter's turn is about a heartbeat away at best.
	farPlace = 256
)

func (q *Queue) held(t *Ticket, wake time.Duration) store.Reply {
	r := store.Reply{
		Status: store.Held,
		Number: t.Number,
		Left:   duration(t.Expires - q.Now),
		Depth:  1,
		Joined: t.Joined,
		Want:   q.want(t),
		Wake:   wake,
		Holder: t.letInBy,
	}
	if t.Owner == "" {
		return r
	}
	for _, h := range q.Holders[:slices.Index(q.Holders, t)] {
		if h.Number == t.Number && !h.Kept && !h.Detached {
			r.Depth++
		}
	}
	return r
}

// want says what the first waiter makes of holder h.
func (q *Queue) want(h *Ticket) store.Want {
	if len(q.Waiters) == 0 {
		return store.WantNone
	}
	return h.wantedBy(q.Waiters[0])
}

func (q *Queue) queued(t *Ticket, op *store.Op) store.Reply {
	ahead := q.ahead(t)
	r := store.Reply{
		Status: store.Queued,
		Left:   duration(q.waitsUntil(t) - q.Now),
		Now:    q.Now / 1000,
		Ahead:  len(q.Holders) + ahead,
		Pause:  q.pauseLeft(),
	}
	if h := q.shownHolder(op); h != nil {
		r.Holder = h.Trace
		r.HolderNote = h.Note
	}

	next := q.count().due
	if q.paused() {
		next = min(next, q.Pause.Until)
	}
	if q.Clients != nil {
		if ahead == 0 {
			r.Wake = duration(next - q.Now)
			q.askRevived()
		}
		return r
	}

	if end := q.waitsUntil(q.Waiters[0]); ahead > 0 && end > q.Now {
		next = min(next, end)
	}
	// Nobody tells a waiter of a release, and its backoff knows only how long it
	// has waited. So it is also woken in proportion to the hold's age: promptly in a
	// moving queue, seldom behind a long hold. It sleeps for less than that age wherever
	// it stands, or one waiter that overslept would make others oversleep for longer.
	age := q.Now - q.count().latest
	age = min(max(age, -age), int64(time.Hour/time.Microsecond)) // the clock may have stepped back
	pause := max(age/4*int64(min(ahead+1, 2)), int64(ahead+1)*minWake)
	r.Wake = duration(min(next-q.Now, pause))
	r.Far = ahead >= farPlace
	return r
}

// shownHolder returns the holder that a Queued reply describes, or nil.
func (q *Queue) shownHolder(op *store.Op) *Ticket {
	if op.Request != nil && op.Request.Trace != "" {
		if i := slices.IndexFunc(q.Holders, func(h *Ticket) bool { return h.Trace != "" }); i >= 0 {
			return q.Holders[i]
		}
	}
	if len(q.Holders) == 0 {
		return nil
	}
	return q.Holders[0]
}

func (q *Queue) inspect() store.Reply {
	r := store.Reply{Status: store.Done}
	r.Tickets = slices.Grow(r.Tickets, len(q.Holders)+len(q.Waiters))
	for t := range q.tickets {
		end := t.Expires
		if t.waits() {
			end = q.waitsUntil(t)
		}
		if end <= q.Now || t.StandIn() {
			continue
		}
		r.Tickets = append(r.Tickets, store.Ticket{
			ID:     t.ID,
			Mode:   t.Mode,
			Weight: t.Weight,
			Size:   t.Size,
			Number: t.Number,
			Kept:   t.Kept,
			Age:    duration(q.Now - t.Since),
			Left:   duration(end - q.Now),
			Note:   t.Note,
			Info:   t.Info,
		})
	}
	return r
}
