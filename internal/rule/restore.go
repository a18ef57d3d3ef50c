package rule

import (
	"cmp"
	"slices"
	"sort"

	"github.com/batonlock/baton/store"
)

// lost reports whether op comes, during a pause, from a holder whose grant the
// queue lacks.
func (q *Queue) lost(op *store.Op, t *Ticket) bool {
	return q.paused() && op.Known != 0 && (t == nil || t.Number < op.Known)
}

func (q *Queue) restore(op *store.Op, old *Ticket) store.Status {
	if !q.lost(op, old) {
		if !holds(old) {
			return store.Gone
		}
		if q.paused() && op.Request.Mode == store.Shared {
			q.downgrade(op, old) // the server may have lost only that
		}
		return q.renew(op, old)
	}

	q.Mark = max(q.Mark, op.Known)
	t := q.NewTicket(op)
	t.Number = op.Known
	t.Since = min(op.Known, q.Now)
	t.Expires = q.expiryFor(op)
	t.named = q.Now
	if old != nil {
		t.Note = max(t.Note, old.Note)
		q.remove(old)
	}
	if !q.makeRoom(t) {
		return store.Gone
	}
	t.Joined = t.Owner != "" && slices.ContainsFunc(q.Holders, func(h *Ticket) bool { return h.Number == t.Number })
	q.addHolder(t)
	return store.Held
}

// makeRoom evicts the earlier holders that t does not fit beside. If that would
// not be enough it evicts none, and reports false.
func (q *Queue) makeRoom(t *Ticket) bool {
	if q.count().fits(t) {
		return true
	}
	var rivals []*Ticket // those that t could share with, given room
	doomed := map[*Ticket]bool{}
	for _, h := range q.Holders {
		switch {
		case h.Number == t.Number && h.StandIn():
			return false // t itself was evicted
		case h.Number == t.Number:
		case h.Mode == t.Mode && t.Mode != store.Exclusive:
			rivals = append(rivals, h)
		case h.Number > t.Number:
			return false
		default:
			doomed[h] = true
		}
	}
	slices.SortFunc(rivals, func(a, b *Ticket) int { return cmp.Compare(a.Number, b.Number) })
	n := sort.Search(len(rivals), func(i int) bool {
		rest := tallyOf(rivals[i:])
		return rest.fits(t)
	})
	if n > 0 && rivals[n-1].Number > t.Number {
		return false
	}
	for _, h := range rivals[:n] {
		doomed[h] = true
	}
	q.evictAll("", func(h *Ticket) bool { return doomed[h] })
	return true
}
