package mysqlstore

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/batonlock/baton/store"
)

// encode returns the queue column: each holder and then each waiter. Changing
// it needs a new format version. The result should take about size bytes.
func (q *queue) encode(size int) []byte {
	b := make([]byte, 0, size)
	for _, t := range slices.Concat(q.holders, q.waiters) {
		b = t.encode(b)
	}
	return b
}

// encode appends t's numbers as varints, then its strings, each after its length.
func (t *ticket) encode(b []byte) []byte {
	var kept int64
	if t.kept {
		kept = 1
	}
	for _, n := range [...]int64{
		int64(t.Mode), int64(t.Weight), int64(t.Size), int64(t.MinHold), int64(t.PID),
		t.ttl, t.since, t.expires, t.number, kept,
	} {
		b = binary.AppendVarint(b, n)
	}
	for _, s := range t.texts() {
		b = append(binary.AppendVarint(b, int64(len(*s))), *s...)
	}
	return b
}

// decode fills q with the tickets that encode wrote, and indexes those that ops name.
func (q *queue) decode(b []byte, ops []*store.Op) error {
	q.byID = make(map[string]*ticket, len(ops))
	for _, op := range ops {
		q.byID[op.Ticket], q.byID[op.After] = nil, nil
	}
	var spare []ticket
	text, at, ok := string(b), 0, true
	next := func() int64 {
		n, width := binary.Varint(b[at:])
		ok = ok && width > 0
		at += max(width, 0)
		return n
	}
	for at < len(b) {
		if len(spare) == 0 {
			spare = make([]ticket, min(1+len(q.holders)+len(q.waiters), 128))
		}
		t := &spare[0]
		spare = spare[1:]
		t.Mode, t.Weight, t.Size = store.Mode(next()), int(next()), int(next())
		t.MinHold, t.PID = time.Duration(next()), int(next())
		t.ttl, t.since, t.expires, t.number, t.kept = next(), next(), next(), next(), next() == 1
		for _, s := range t.texts() {
			n := next()
			if !ok || n < 0 || n > int64(len(b)-at) {
				return errDamaged
			}
			*s = text[at : at+int(n)]
			at += int(n)
		}
		if _, named := q.byID[t.id]; named {
			q.byID[t.id] = t
		}
		if t.number != 0 {
			q.holders = append(q.holders, t)
		} else {
			t.rank, q.waiters = len(q.waiters), append(q.waiters, t)
		}
	}
	return nil
}

func (t *ticket) texts() [6]*string {
	return [...]*string{&t.id, &t.Owner, &t.Host, &t.Content, &t.Label, &t.Trace}
}
