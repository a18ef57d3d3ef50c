package mysqlstore

import (
	"encoding/binary"
	"sync"
	"time"

	"github.com/batonlock/baton/internal/rule"
	"github.com/batonlock/baton/store"
)

// The queue column is a list of entries: each holder, and then each waiter. An
// entry is ten varints and then six strings, each after its length. Changing that
// needs a new format version.
//
// What a ticket has beyond those fields is in an annex: a further entry, right
// behind its own. To a reader that knows no annexes it is a waiter that expired
// in 1970, which that reader never grants, and drops when it writes. So nothing
// that keeps two holders apart may be in an annex.

// annexID is no ticket's id.
const annexID = "+"

// The bits in an annex's Weight.
const (
	annexDetached = 1 << iota
	annexJoined
)

// queue is the content of a queue column.
type queue struct {
	rule.Queue
	// letInBy has, by a holder's id, the Trace of the Release that granted it. The
	// holder's client learns of the grant only at its next poll.
	letInBy map[string]string
	// folded is when the roll was opened, and roll is its size. Both are 0 without one.
	folded int64
	roll   int

	blocks []*block // that the decoded tickets are in
}

// block is room for decoded tickets. Blocks are reused, since every poll decodes a
// whole queue.
type block [32]rule.Ticket

var blocks = sync.Pool{New: func() any { return new(block) }}

// free ends the use of q and its tickets.
func (q *queue) free() {
	for _, b := range q.blocks {
		clear(b[:])
		blocks.Put(b)
	}
}

func (q *queue) setLetInBy(id, trace string) {
	if q.letInBy == nil {
		q.letInBy = map[string]string{}
	}
	q.letInBy[id] = trace
}

// encode returns the tickets of the queue column, which should take about size bytes.
func (q *queue) encode(size int) []byte {
	b := make([]byte, 0, size)
	for _, t := range q.Holders {
		b = appendTicket(b, t, q.letInBy[t.ID])
	}
	for _, t := range q.Waiters {
		b = appendTicket(b, t, "")
	}
	return b
}

func appendTicket(b []byte, t *rule.Ticket, letInBy string) []byte {
	b = appendEntry(b, t)
	var annex rule.Ticket
	annex.Content = t.Note
	annex.Trace = letInBy
	if t.Detached {
		annex.Weight |= annexDetached
	}
	if t.Joined {
		annex.Weight |= annexJoined
	}
	if t.Number != 0 && store.FlagsOf(t.ID)&store.Joint != 0 {
		annex.Since = t.Rank
	}
	if annex == (rule.Ticket{}) {
		return b
	}
	annex.ID = annexID
	return appendEntry(b, &annex)
}

func (q *queue) applyAnnex(t, annex *rule.Ticket) {
	t.Note = annex.Content
	if annex.Trace != "" && t.Number != 0 {
		q.setLetInBy(t.ID, annex.Trace)
	}
	t.Detached = annex.Weight&annexDetached != 0
	t.Joined = annex.Weight&annexJoined != 0
	if annex.Since != 0 {
		t.Rank = annex.Since
	}
}

func appendEntry(b []byte, t *rule.Ticket) []byte {
	var kept int64
	if t.Kept {
		kept = 1
	}
	for _, n := range [...]int64{
		int64(t.Mode), int64(t.Weight), int64(t.Size), int64(t.MinHold), int64(t.PID),
		t.TTL, t.Since, t.Expires, t.Number, kept,
	} {
		b = binary.AppendVarint(b, n)
	}
	for _, s := range texts(t) {
		b = binary.AppendVarint(b, int64(len(*s)))
		b = append(b, *s...)
	}
	return b
}

func texts(t *rule.Ticket) [6]*string {
	return [...]*string{&t.ID, &t.Owner, &t.Host, &t.Content, &t.Label, &t.Trace}
}

// decode fills the empty q with the tickets in a queue column.
func (q *queue) decode(column []byte) error {
	d := decoder{rest: column, whole: string(column)}
	var last *rule.Ticket
	var room []rule.Ticket
	heard := map[string]int64{}
	for len(d.rest) > 0 {
		left := len(d.rest)
		if len(room) == 0 {
			b := blocks.Get().(*block)
			q.blocks = append(q.blocks, b)
			room = b[:]
		}
		t := &room[0]
		d.entry(t)
		switch {
		case d.damaged, t.ID == annexID && last == nil, t.ID != rollID && q.roll > 0:
			return errDamaged
		case t.ID == rollID:
			if q.roll == 0 {
				q.roll = left
				q.folded = t.Since
			}
			heard[t.Host] = max(heard[t.Host], t.Since)
			continue
		case t.ID == annexID:
			q.applyAnnex(last, t)
			continue
		case t.Number != 0:
			q.Holders = append(q.Holders, t)
		default:
			q.Waiters = append(q.Waiters, t)
		}
		last = t
		room = room[1:]
	}
	q.fold(heard)
	return nil
}

// decoder reads a column. Once it is damaged, what it returns means nothing.
type decoder struct {
	rest    []byte
	whole   string // the column, for the strings to share
	damaged bool
}

func (d *decoder) entry(t *rule.Ticket) {
	t.Mode = store.Mode(d.number())
	t.Weight = int(d.number())
	t.Size = int(d.number())
	t.MinHold = time.Duration(d.number())
	t.PID = int(d.number())
	t.TTL = d.number()
	t.Since = d.number()
	t.Expires = d.number()
	t.Number = d.number()
	t.Kept = d.number() == 1
	t.Rank = t.Since / 1000
	for _, s := range texts(t) {
		*s = d.text()
	}
}

func (d *decoder) number() int64 {
	n, width := binary.Varint(d.rest)
	if width <= 0 {
		d.damaged = true
		return 0
	}
	d.rest = d.rest[width:]
	return n
}

func (d *decoder) text() string {
	n := d.number()
	if n < 0 || n > int64(len(d.rest)) {
		d.damaged = true
		return ""
	}
	at := len(d.whole) - len(d.rest)
	d.rest = d.rest[n:]
	return d.whole[at : at+int(n)]
}
