package mysqlstore

import (
	"context"
	"crypto/sha256"
	"database/sql"
	base16 "encoding/hex"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/batonlock/baton/store"
)

// Statements are built from integers and hex literals alone. Those mean the
// same in every character set and SQL mode, and unlike placeholders they cost
// one round trip whatever the DSN says. Every write changes the stamp, so its
// count of rows is the same with and without clientFoundRows.

const (
	// clock is the start of the statement, in Unix microseconds, in any time zone.
	clock = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(6))"
	// liveClock goes on while the statement waits for a row lock. It is an hour
	// out in a statement that spans a change to summer time, so it is fit only to
	// refuse a write, which is then tried again.
	liveClock = "(" + clock + " + TIMESTAMPDIFF(MICROSECOND, NOW(6), SYSDATE(6)))"

	// spaceLen is how many bytes of a rowID come from the prefix alone.
	spaceLen = 8
)

// rowID is the primary key. A name can be too long for an index, and the rows
// of one prefix must be neighbours for Scan.
type rowID [32]byte

func newRowID(prefix, name string) rowID {
	space := sha256.Sum256([]byte(prefix))
	id := sha256.Sum256(append(space[:], name...))
	copy(id[:spaceLen], space[:])
	return id
}

// row is one name's share of a batch.
type row struct {
	id   rowID
	name string
	ops  []*store.Op

	// As last read. The stamp is 0 if there is no such row.
	stamp, mark int64
	queue       []byte

	next    columns // what the ops make of it
	written bool    // next was sent, and may or may not have been stored
	resent  bool    // some earlier write may have been stored
	done    bool    // the ops have their outcome
}

// columns are the values that a write stores.
type columns struct {
	stamp, mark, expires int64
	sole                 string
	queue                []byte
}

func newStamp() int64 { return rand.Int64() | 1 }

// snapshot is what a read learns beside the rows.
type snapshot struct {
	now    int64
	floor  int64 // baton_meta.mark
	packet int   // the server's max_allowed_packet
	bytes  int   // in all the queues
}

// read fills in rows with one statement that takes no locks.
func read(ctx context.Context, db *sql.DB, rows []*row) (snapshot, error) {
	var snap snapshot
	byID := make(map[string]*row, len(rows))
	for _, r := range rows {
		r.stamp, r.mark, r.queue = 0, 0, nil
		byID[string(r.id[:])] = r
	}
	found := false
	err := query(ctx, db, "SELECT m.version, @@autocommit + 0, @@max_allowed_packet, m.mark, "+clock+", l.id, l.stamp, l.mark, l.queue"+
		" FROM baton_meta m LEFT JOIN baton_locks l ON l.id IN ("+idList(rows)+")"+
		" WHERE m.id = 1 LIMIT "+strconv.Itoa(len(rows)),
		func(res *sql.Rows) error {
			var (
				version, autocommit int
				id, queue           []byte
				stamp, mark         sql.NullInt64
			)
			if err := res.Scan(&version, &autocommit, &snap.packet, &snap.floor, &snap.now, &id, &stamp, &mark, &queue); err != nil {
				return err
			}
			if autocommit == 0 {
				return errAutocommit
			}
			if r := byID[string(id)]; r != nil {
				r.stamp, r.mark, r.queue = stamp.Int64, mark.Int64, queue
				snap.bytes += len(queue)
			}
			found = true
			return checkFormat(version)
		})
	if err == nil && !found {
		err = errNoTables
	}
	return snap, err
}

// update stores the rows that are unchanged since they were read, unless the
// server's clock has reached deadline, and counts them. It locks them in key
// order, so two batches cannot deadlock. The stamp is assigned last because
// some SQL modes show an assignment to those after it.
func update(ctx context.Context, db *sql.DB, rows []*row, snap snapshot, deadline int64) (int64, error) {
	longest := 0
	for _, r := range rows {
		longest = max(longest, len(r.next.queue))
	}
	pick := func(value func(*row) string) string {
		return "CASE stamp " + join(rows, " ", func(r *row) string { return "WHEN " + num(r.stamp) + " THEN " + value(r) }) + " END"
	}
	return exec(ctx, db, "UPDATE baton_locks FORCE INDEX (PRIMARY)"+
		" SET mark = "+pick(func(r *row) string { return num(r.next.mark) })+
		", expires = "+pick(func(r *row) string { return num(r.next.expires) })+
		", sole = "+pick(func(r *row) string { return hexOrNull(r.next.sole) })+
		", queue = "+pick(func(r *row) string { return r.nextQueue(snap.packet) })+
		", stamp = "+pick(func(r *row) string { return num(r.next.stamp) })+
		" WHERE id IN ("+idList(rows)+")"+
		" AND stamp IN ("+join(rows, ",", func(r *row) string { return num(r.stamp) })+")"+
		" AND @@max_allowed_packet > "+strconv.Itoa(longest)+ // or CONCAT could give NULL
		" AND "+liveClock+" < "+num(deadline))
}

// nextQueue is the new queue in SQL. Of a long one only the part that changed is
// sent, but never to build one that is too long for a packet to replace.
func (r *row) nextQueue(packet int) string {
	old, next := r.queue, r.next.queue
	if len(next) <= longQueue || 2*(len(next)+writeBytes) > packet {
		return hexOrNull(next)
	}
	head, tail, most := 0, 0, min(len(old), len(next))
	for head < most && old[head] == next[head] {
		head++
	}
	for head+tail < most && old[len(old)-1-tail] == next[len(next)-1-tail] {
		tail++
	}
	if head+tail == 0 { // and the column may be NULL
		return hex(next)
	}
	return fmt.Sprintf("CONCAT(LEFT(queue, %d), %s, RIGHT(queue, %d))", head, hex(next[head:len(next)-tail]), tail)
}

// insert is update for rows that did not exist. One may have come and been
// swept since the read, so it also refuses if a sweep has raised the floor to
// the numbers that it grants.
func insert(ctx context.Context, db *sql.DB, prefix string, rows []*row, snap snapshot, deadline int64) (int64, error) {
	values := join(rows, " UNION ALL ", func(r *row) string {
		return fmt.Sprintf("SELECT %s a, %s b, %d c, %d d, %d e, %s f, %s g", hex(r.id[:]), hex(r.name),
			r.next.stamp, r.next.mark, r.next.expires, hexOrNull(r.next.sole), hexOrNull(r.next.queue))
	})
	return exec(ctx, db, "INSERT IGNORE INTO baton_locks (prefix, id, name, stamp, mark, expires, sole, queue)"+
		" SELECT "+hex(prefix)+", n.* FROM baton_meta m, ("+values+") n"+
		" WHERE m.id = 1 AND m.mark < "+num(max(snap.now, snap.floor+1))+" AND "+liveClock+" < "+num(deadline)+
		" LOCK IN SHARE MODE")
}

// releaseSole empties the queue if ticket is all there is in it, and still live.
func releaseSole(ctx context.Context, db *sql.DB, id rowID, ticket string) (int64, error) {
	return exec(ctx, db, "UPDATE baton_locks SET sole = NULL, queue = NULL, expires = "+clock+", stamp = "+num(newStamp())+
		" WHERE id = "+hex(id[:])+" AND sole = "+hex(ticket)+" AND expires > "+liveClock+" AND @@autocommit = 1")
}

// query calls each for every row of the result.
func query(ctx context.Context, db *sql.DB, stmt string, each func(*sql.Rows) error) error {
	res, err := db.QueryContext(ctx, stmt)
	if err != nil {
		return explain(ctx, db, err)
	}
	defer func() { _ = res.Close() }()
	for res.Next() {
		if err := each(res); err != nil {
			return err
		}
	}
	return res.Err()
}

// exec returns how many rows stmt changed.
func exec(ctx context.Context, db *sql.DB, stmt string) (int64, error) {
	res, err := db.ExecContext(ctx, stmt)
	if err != nil {
		return 0, explain(ctx, db, err)
	}
	return res.RowsAffected()
}

func join(rows []*row, sep string, text func(*row) string) string {
	parts := make([]string, len(rows))
	for i, r := range rows {
		parts[i] = text(r)
	}
	return strings.Join(parts, sep)
}

func idList(rows []*row) string {
	return join(rows, ",", func(r *row) string { return hex(r.id[:]) })
}

func num(n int64) string { return strconv.FormatInt(n, 10) }

func hex[T string | []byte](b T) string { return "X'" + base16.EncodeToString([]byte(b)) + "'" }

func hexOrNull[T string | []byte](b T) string {
	if len(b) == 0 {
		return "NULL"
	}
	return hex(b)
}
