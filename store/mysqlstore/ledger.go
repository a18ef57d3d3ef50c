package mysqlstore

import (
	"context"
	"encoding/binary"
	"math"
	"time"

	"github.com/batonlock/baton/internal/rule"
	"github.com/batonlock/baton/store"
)

// ledgerName is in the ledger's name column, for people.
const ledgerName = "(Baton's ledger; not a lock)"

// ledgerID is no name's digest. The row never expires, so no sweep deletes it.
var ledgerID = rowID([]byte("baton ledger                    "))

// identity tells a run of a server from any other.
type identity struct {
	machine, boot int64
}

// ledger is the reserved row of baton_locks through which all clients share a
// pause. Every read includes it. The zero value stands for a missing row.
type ledger struct {
	// server is the one on which the tables were last used.
	server identity
	// epoch rises with each pause, even if the clock steps back.
	epoch int64
	// paused is when the last pause began, and cause is why.
	paused int64
	cause  string
	// mark is below the number of every grant from now on. It is the row's mark.
	mark int64
}

// decodeLedger returns the ledger in r. A damaged one names no server, so it is
// replaced with a pause.
func decodeLedger(r *row) ledger {
	d := decoder{rest: r.queue}
	var l ledger
	for _, n := range l.numbers() {
		*n = d.number()
	}
	if d.damaged {
		return ledger{mark: r.mark}
	}
	l.cause = string(d.rest)
	l.mark = r.mark
	return l
}

// encode returns the queue column: the numbers as varints, then the cause.
func (l *ledger) encode() []byte {
	var b []byte
	for _, n := range l.numbers() {
		b = binary.AppendVarint(b, *n)
	}
	return append(b, l.cause...)
}

func (l *ledger) numbers() [4]*int64 {
	return [...]*int64{&l.server.machine, &l.server.boot, &l.epoch, &l.paused}
}

// pause returns the last pause.
func (l *ledger) pause(now int64) rule.Span {
	// A read's clock can be a statement's length behind the ledger that it sees.
	// If it is further behind it has stepped back, which must not prolong a pause.
	if l.paused == 0 || l.paused > now+statementTimeout.Microseconds() {
		return rule.Span{}
	}
	return rule.Span{From: l.paused, Until: l.paused + store.RecoveryPause.Microseconds()}
}

// write replaces the ledger that was read into r, unless someone else has. Either
// way the caller must read again.
func (l *ledger) write(ctx context.Context, link *link, r *row, snap snapshot, window time.Duration) error {
	r.name = ledgerName
	r.next = columns{stamp: newStamp(), mark: l.mark, expires: math.MaxInt64, queue: l.encode()}
	if r.stamp != 0 {
		_, err := update(ctx, link, []*row{r}, snap, window)
		return err
	}
	n, err := insert(ctx, link, "", []*row{r}, snap, window)
	if n == 0 {
		return err
	}
	// The ledger comes first, or a client that starts meanwhile would think it lost.
	_, err = link.exec(ctx, "INSERT IGNORE INTO baton_meta (id, version, mark, swept) VALUES (2, "+num(format)+", 0, 0)")
	return err
}

// hadLedger tells a ledger that was deleted from one that was never written, by
// the second row of baton_meta.
func hadLedger(ctx context.Context, l *link) (bool, error) {
	rows, err := query(ctx, l, "SELECT id FROM baton_meta WHERE id = 2", scanOne[int])
	return len(rows) > 0, err
}
