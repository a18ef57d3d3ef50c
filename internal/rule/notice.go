package rule

import (
	"time"

	"github.com/batonlock/baton/store"
)

// A waiter that queued within lately needs no Due for a time beyond soon.
const (
	lately = int64(store.NewWaiter / time.Microsecond)
	soon   = 3_000_000
)

// front is the first waiter, and the time at which a holder may expire.
type front struct {
	first *Ticket
	due   int64
}

func (q *Queue) front() front {
	if len(q.Waiters) == 0 {
		return front{}
	}
	return front{first: q.Waiters[0], due: q.count().due}
}

// notify sends n to t's client, and reports whether it was listening.
func (q *Queue) notify(t *Ticket, n store.Notice) bool {
	if q.Clients == nil {
		return false
	}
	n.Name = q.Name
	n.Ticket = t.ID
	return q.Clients.Notify(t.client(), n)
}

// announce sends the Granted, Offered and Due notices of one call. told is the
// ticket, if any, that gets the same news in a reply.
func (q *Queue) announce(before front, told *Ticket) {
	granted := q.granted
	q.granted = nil
	if q.Clients == nil {
		return
	}
	for _, t := range granted {
		if t == told || t.Kept || q.Find(t.ID) != t {
			continue
		}
		if t.is(store.Beats) && !q.listens(t) {
			q.notify(t, store.Notice{Kind: store.Offered})
			continue
		}
		q.notify(t, store.Notice{
			Kind:   store.Granted,
			Number: t.Number,
			At:     t.Expires / 1000,
			Want:   q.want(t),
			Holder: t.letInBy,
		})
	}

	switch now := q.front(); {
	case now.first == nil || now.first == told || now.due == never:
	case now.first == before.first && now.due >= before.due:
	case now.first.Since > q.Now-lately && now.due > q.Now+soon:
	default:
		q.notify(now.first, store.Notice{Kind: store.Due, At: (now.due + 999) / 1000})
	}
}

// tellHolders tells the holders that need to know that w has queued.
func (q *Queue) tellHolders(w *Ticket) {
	if q.Clients == nil || q.count().flags&(store.Lingers|store.Joint) == 0 {
		return
	}
	for _, h := range q.Holders {
		if want := h.wantedBy(w); want != store.WantNone && !h.Kept {
			q.notify(h, store.Notice{Kind: store.Wanted, Want: want})
		}
	}
}

// busy recalls the holders that linger, and returns the reply to a Try that they
// or others keep out.
func (q *Queue) busy() store.Reply {
	q.askRevived()
	r := store.Reply{Status: store.Busy}
	if q.count().flags&store.Lingers == 0 {
		return r
	}
	recalled := 0
	for _, h := range q.Holders {
		if h.is(store.Lingers) && !h.Kept && q.notify(h, store.Notice{Kind: store.Wanted, Want: store.WantAny}) {
			recalled++
		}
	}
	if recalled == len(q.Holders) && len(q.Waiters) == 0 {
		r.Want = store.WantAny
		r.HolderNote = q.Holders[0].Note
	}
	return r
}

// askRevived asks about each holder that an old copy of the data may have brought back.
func (q *Queue) askRevived() {
	if q.Clients == nil || q.Pause.From == 0 {
		return
	}
	for _, h := range q.Holders {
		if q.unnamedSincePause(h) && h.is(store.Beats) && !h.Kept && h.Owner == "" && h.MinHold == 0 {
			q.notify(h, store.Notice{Kind: store.Revived})
		}
	}
}
