package mysqlstore

import (
	"context"

	"github.com/batonlock/baton/internal/rule"
	"github.com/batonlock/baton/store"
)

// A client that waits must be heard about twice a second. If each did that by
// writing the row back, a crowd's writes would collide with each other and with
// every hand-over. So a long queue ends in a roll: an entry that opens it, and then
// a signature for each time that a client was heard. A client appends its signature
// and leaves the stamp alone, so it disturbs nobody. Any other write folds the
// signatures that it has read into the waiters' expiries, and keeps the rest.
//
// To a reader that knows no rolls these entries are expired waiters, as an annex
// is. Such a reader may send only the middle of a column, and take its end from the
// server, where it may have grown. That cannot happen to a column that ends in
// rollEnd: the reader drops the roll, and no ticket ends in that byte.

const (
	// rollID is no ticket's id.
	rollID  = "*"
	rollEnd = "\xff"
	// crowd is the number of waiters from which a queue has a roll.
	crowd = 16
	// foldEvery is the most microseconds that a roll grows for.
	foldEvery = 1_000_000
)

// appendSignature appends that client was heard at a time. With no client it opens a roll.
func appendSignature(b []byte, client string, at int64) []byte {
	entry := rule.Ticket{ID: rollID, Since: at}
	entry.Host = client
	entry.Trace = rollEnd
	return appendEntry(b, &entry)
}

// fold moves the waiters' expiries to when their clients were last heard.
func (q *queue) fold(heard map[string]int64) {
	for _, w := range q.Waiters {
		if at, ok := heard[clientOf(w.ID)]; ok && q.signsFor(w) {
			w.Expires = max(w.Expires, at+store.WaitTTL.Microseconds())
		}
	}
}

// signsFor reports whether its client's signature counts for t. After a pause an
// operation must first name it.
func (q *queue) signsFor(t *rule.Ticket) bool {
	named := t.Expires - store.WaitTTL.Microseconds()
	return t.Number == 0 && store.FlagsOf(t.ID)&store.Beats != 0 && named >= q.Pause.From
}

func clientOf(id string) string { return id[:min(len(id), store.ClientLen)] }

// polls is the state of a queue with a roll before some jobs that only poll.
type polls struct {
	mark             int64
	holders, waiters int
	expires          map[*rule.Ticket]int64
}

// beforePolls returns nil unless q has a roll, and jobs only ask about waiters.
func (q *queue) beforePolls(jobs []*job) *polls {
	if q.folded == 0 {
		return nil
	}
	p := &polls{mark: q.Mark, holders: len(q.Holders), waiters: len(q.Waiters), expires: map[*rule.Ticket]int64{}}
	for _, j := range jobs {
		t := q.Find(j.Ticket)
		if j.Kind != store.Renew || t == nil || !q.signsFor(t) || j.Note > t.Note {
			return nil
		}
		p.expires[t] = t.Expires
	}
	return p
}

// signatures returns what the polls have added to q's roll, and reports whether
// that is all that they changed.
func (p *polls) signatures(q *queue) (b []byte, ok bool) {
	if p == nil || p.mark != q.Mark || p.holders != len(q.Holders) || p.waiters != len(q.Waiters) {
		return nil, false
	}
	signed := map[string]bool{}
	for t, before := range p.expires {
		if client := clientOf(t.ID); t.Expires != before && !signed[client] {
			signed[client] = true
			b = appendSignature(b, client, q.Now)
		}
	}
	return b, true
}

// sign appends each row's signatures to its roll, if it still has one, and counts them.
func sign(ctx context.Context, l *link, rows []*row) (int64, error) {
	tables, pick := l.target(rows, "id", func(r *row) string { return hex(r.id[:]) })
	return l.exec(ctx, "UPDATE "+tables+
		" SET queue = CONCAT(queue, "+pick(func(r *row) string { return hex(r.signatures) })+")"+
		" WHERE l.id IN ("+idList(rows)+") AND RIGHT(queue, 1) = "+hex(rollEnd)+
		" AND LENGTH(queue) < @@max_allowed_packet DIV 2") // CONCAT gives NULL past a packet
}
