package rule

import (
	"math"

	"github.com/batonlock/baton/store"
)

// waitSlack is the least by which a waiter's Expires moves in a store without
// notices. It makes most polls reads, which neither wait for the disk nor collide
// with a release.
const waitSlack = 500_000

// tally sums up holders, so that most operations need no pass over them.
type tally struct {
	valid bool
	// mode is 0 for no holders, and Exclusive for holders of several modes.
	mode store.Mode
	// used is the weight of the permits that are held, and size the smallest size.
	used, size int
	resized    bool           // the sizes differ
	counted    map[int64]bool // the grants in used that several tickets may share
	// due is no later than the first expiry, and latest is the time of the last grant.
	due, latest int64
	flags       store.Flags // of any holder
}

func tallyOf(holders []*Ticket) tally {
	sum := tally{valid: true, size: math.MaxInt, due: never}
	for _, h := range holders {
		sum.add(h)
	}
	return sum
}

func (s *tally) add(h *Ticket) {
	s.due = min(s.due, h.Expires)
	s.latest = max(s.latest, h.Since)
	s.flags |= store.FlagsOf(h.ID)
	if s.mode == 0 {
		s.mode = h.Mode
	} else if s.mode != h.Mode {
		s.mode = store.Exclusive
	}
	if h.Mode != store.Permits {
		return
	}
	s.resized = s.resized || s.used > 0 && s.size != h.Size
	s.size = min(s.size, h.Size)
	if h.Owner != "" || h.Kept {
		if s.counted[h.Number] {
			return
		}
		if s.counted == nil {
			s.counted = map[int64]bool{}
		}
		s.counted[h.Number] = true
	}
	s.used += h.Weight
}

// subtract takes h out, or makes s invalid if that needs a pass over those left.
func (s *tally) subtract(h *Ticket, left int) {
	uneven := h.Mode == store.Permits && (s.resized || s.counted[h.Number])
	if left <= 1 || s.mode == store.Exclusive || uneven {
		s.valid = false
	} else if h.Mode == store.Permits {
		s.used -= h.Weight
	}
}

// fits reports whether t may hold beside the holders.
func (s *tally) fits(t *Ticket) bool {
	switch {
	case s.mode == 0:
		return true
	case s.mode != t.Mode || t.Mode == store.Exclusive:
		return false
	case t.Mode == store.Permits:
		return t.Weight <= min(s.size, t.Size)-s.used
	default:
		return true
	}
}

// count returns the tally of the holders.
func (q *Queue) count() *tally {
	if !q.tally.valid {
		q.tally = tallyOf(q.Holders)
	}
	return &q.tally
}

// settle drops the expired holders, and grants the first waiter while it fits.
// trace is that of the Release that made room, if any.
func (q *Queue) settle(trace string) {
	if q.count().due <= q.Now {
		q.drop(&q.Holders, func(h *Ticket) bool { return h.Expires <= q.Now })
		q.tally.valid = false
	}
	for len(q.Waiters) > 0 && !q.paused() {
		t := q.Waiters[0]
		expiry := q.offer(t)
		switch {
		case expiry > q.Now && q.count().fits(t):
			q.remove(t)
			t.letInBy = trace
			q.grant(t, expiry)
			q.granted = append(q.granted, t)
		case expiry > q.Now:
			return
		case q.count().mode == store.Exclusive && t.is(store.Beats) && q.abandonedAt(t) > q.Now && !q.unnamedSincePause(t):
			// It is in nobody's way yet, and may be heard before its turn comes.
			return
		default:
			q.remove(t)
		}
	}
}

// grant makes t, which is in neither list, a holder with a new number.
func (q *Queue) grant(t *Ticket, expiry int64) {
	t.Number = q.nextNumber()
	t.Since = q.Now
	t.Expires = expiry
	t.named = q.Now
	q.addHolder(t)
}

func (q *Queue) nextNumber() int64 {
	q.Mark = max(q.Now, q.Mark+1)
	return q.Mark
}

// offer returns the expiry that waiter t would get if it were granted now. One
// that is not in the future means that t is to be dropped.
func (q *Queue) offer(t *Ticket) int64 {
	whole := q.Now + max(t.TTL, 1)
	switch end := q.waitsUntil(t); {
	case end <= q.Now || q.unnamedSincePause(t):
		return 0
	case q.listens(t):
		return whole
	default:
		return min(end, whole)
	}
}

// waitsUntil returns the time from which waiter t is too silent to be granted.
func (q *Queue) waitsUntil(t *Ticket) int64 {
	if q.listens(t) {
		return q.silentFor(t, max(t.TTL, waitTTL))
	}
	return q.silentFor(t, waitTTL)
}

// abandonedAt returns the time from which waiter t's place is not worth keeping.
func (q *Queue) abandonedAt(t *Ticket) int64 {
	if !t.is(store.Beats) {
		return t.Expires + waitTTL
	}
	return q.silentFor(t, max(t.TTL, 2*waitTTL))
}

// silentFor returns the time at which waiter t will have been silent for limit.
func (q *Queue) silentFor(t *Ticket, limit int64) int64 {
	heard := t.namedAt()
	if !t.is(store.Beats) {
		return heard + limit
	}
	if q.Clients != nil {
		heard = max(heard, q.Clients.Heard(t.client()))
	}
	end := heard + limit
	// A stall does not excuse a waiter that was overdue before it began. Otherwise
	// each use of an idle server would revive one more dead waiter.
	if q.Stall.Until != 0 && end > q.Stall.From {
		end = max(end, q.Stall.Until+stallGrace)
	}
	return end
}

func (q *Queue) listens(t *Ticket) bool {
	return q.Clients != nil && t.is(store.Beats) && q.Clients.Listens(t.client(), q.Name)
}

// namedAt returns when an operation last named t.
func (t *Ticket) namedAt() int64 {
	if t.waits() {
		return t.Expires - waitTTL
	}
	return t.named
}

func (q *Queue) unnamedSincePause(t *Ticket) bool {
	return q.Pause.From != 0 && t.namedAt() < q.Pause.From
}

// hear records that an operation names the ticket id, which may not exist.
func (q *Queue) hear(id string) {
	switch t := q.Find(id); {
	case t == nil:
	case !t.waits():
		t.named = q.Now
	case q.Clients != nil || q.unnamedSincePause(t):
		t.Expires = q.Now + waitTTL
	default:
		q.touch(t)
	}

	client := clientOf(id)
	if q.Clients != nil || store.FlagsOf(id)&store.Beats == 0 || len(q.Waiters) == 0 || q.heardAt[client] == q.Now {
		return
	}
	if q.heardAt == nil {
		q.heardAt = map[string]int64{}
	}
	q.heardAt[client] = q.Now
	for _, w := range q.Waiters {
		if w.client() == client && w.is(store.Beats) && !q.unnamedSincePause(w) {
			q.touch(w)
		}
	}
}

func (q *Queue) touch(waiter *Ticket) {
	if waiter.namedAt()+waitSlack <= q.Now {
		waiter.Expires = q.Now + waitTTL
	}
}
