package rule

import (
	"slices"
	"strings"

	"github.com/batonlock/baton/store"
)

const (
	// standInClient begins the id of the kept hold that replaces an evicted holder.
	standInClient = "EVICTED000000000"
	// maxScans is how many look-ups cost about as much as building an index.
	maxScans = 16
)

// Ticket is a holder or a waiter. A store must keep all its exported fields, but
// for those that a comment excuses.
type Ticket struct {
	ID string
	store.Request
	// TTL matters only for a waiter.
	TTL int64
	// Since is when a holder was granted, or when a waiter began to wait.
	Since int64
	// Rank, in milliseconds, orders tickets by age. A waiter's is Since/1000. A
	// holder's matters only if it is [store.Joint].
	Rank int64
	// Expires is a holder's expiry. For a waiter it is [store.WaitTTL] after the
	// last operation that named it.
	Expires int64
	// Number is 0 for a waiter.
	Number int64
	// A Kept ticket is neither Detached nor Joined.
	Kept, Detached, Joined bool
	Note                   string

	place   int    // a waiter's, less the first waiter's, is about how many wait ahead
	named   int64  // when an operation last named a holder
	letInBy string // the Trace of the Release that granted it
}

// NewTicket returns the waiter that op, which has a Request, would add.
func (q *Queue) NewTicket(op *store.Op) *Ticket {
	t := &Ticket{
		ID:      op.Ticket,
		Request: *op.Request,
		TTL:     micros(op.TTL),
		Since:   q.Now,
		Expires: q.Now + waitTTL,
		Note:    op.Note,
	}
	if op.Since != 0 {
		t.Since = op.Since * 1000
	}
	t.Rank = t.Since / 1000
	return t
}

// StandIn reports whether t only keeps others out after an eviction.
func (t *Ticket) StandIn() bool { return t.Kept && strings.HasPrefix(t.ID, standInClient) }

func (t *Ticket) waits() bool { return t.Number == 0 }

func (t *Ticket) client() string { return clientOf(t.ID) }

func (t *Ticket) is(f store.Flags) bool { return store.FlagsOf(t.ID)&f != 0 }

func (t *Ticket) ranksBefore(other *Ticket) bool {
	if t.Rank != other.Rank {
		return t.Rank < other.Rank
	}
	return t.ID < other.ID
}

// wantedBy says what holder t must be told of waiter w.
func (t *Ticket) wantedBy(w *Ticket) store.Want {
	return store.FlagsOf(t.ID).WantedBy(store.FlagsOf(w.ID), w.ranksBefore(t))
}

func clientOf(id string) string { return id[:min(len(id), store.ClientLen)] }

func cloneTickets(from []*Ticket) []*Ticket {
	to := make([]*Ticket, len(from))
	for i, t := range from {
		clone := *t
		to[i] = &clone
	}
	return to
}

// Find returns the ticket with an id, or nil. It builds an index only after
// several calls, since a store may load a long queue for a single operation.
func (q *Queue) Find(id string) *Ticket {
	if id == "" {
		return nil
	}
	if q.byID == nil && q.scans >= maxScans {
		q.byID = make(map[string]*Ticket, len(q.Holders)+len(q.Waiters))
		for t := range q.tickets {
			q.byID[t.ID] = t
		}
	}
	if q.byID != nil {
		return q.byID[id]
	}
	q.scans++
	for t := range q.tickets {
		if t.ID == id {
			return t
		}
	}
	return nil
}

// tickets yields the holders and then the waiters.
func (q *Queue) tickets(yield func(*Ticket) bool) {
	for _, list := range [...][]*Ticket{q.Holders, q.Waiters} {
		for _, t := range list {
			if !yield(t) {
				return
			}
		}
	}
}

func (q *Queue) index(t *Ticket) {
	if q.byID != nil {
		q.byID[t.ID] = t
	}
}

// addHolder puts t, which is in neither list, behind the holders.
func (q *Queue) addHolder(t *Ticket) {
	q.count()
	q.tally.add(t)
	q.Holders = append(q.Holders, t)
	q.index(t)
}

// addWaiter puts t, which is in neither list, ahead of the waiter at i.
func (q *Queue) addWaiter(t *Ticket, i int) {
	if i > 0 {
		t.place = q.Waiters[i-1].place + 1
	} else if len(q.Waiters) > 0 {
		t.place = q.Waiters[0].place - 1
	}
	q.Waiters = slices.Insert(q.Waiters, i, t)
	q.index(t)
}

// remove takes t out of its list.
func (q *Queue) remove(t *Ticket) {
	list := &q.Waiters
	if !t.waits() {
		list = &q.Holders
		q.tally.subtract(t, len(q.Holders)-1)
	}
	if i := slices.Index(*list, t); i == 0 {
		(*list)[0] = nil
		*list = (*list)[1:]
	} else {
		*list = slices.Delete(*list, i, i+1)
	}
	delete(q.byID, t.ID)
}

// drop takes the unwanted tickets out of a list, and returns them.
func (q *Queue) drop(list *[]*Ticket, unwanted func(*Ticket) bool) (dropped []*Ticket) {
	*list = slices.DeleteFunc(*list, func(t *Ticket) bool {
		if !unwanted(t) {
			return false
		}
		delete(q.byID, t.ID)
		dropped = append(dropped, t)
		return true
	})
	if len(dropped) > 0 {
		q.tally.valid = false
	}
	return dropped
}

// ahead returns about how many wait ahead of t.
func (q *Queue) ahead(t *Ticket) int {
	if !q.numbered {
		q.numbered = true
		for i, w := range q.Waiters {
			w.place = i
		}
	}
	if t == q.Waiters[0] {
		return 0
	}
	return min(max(t.place-q.Waiters[0].place, 1), len(q.Waiters)-1)
}
