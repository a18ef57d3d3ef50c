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
	"time"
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

	// machine tells a server from its replicas.
	machine = "CRC32(CONCAT_WS(' ', @@server_id, @@hostname, @@port))"
	// boot is when the server started, in Unix seconds, plus one for every 2^24 calls
	// of UUID_SHORT since. The status tables have the uptime too, but are slow to read.
	boot = "(UUID_SHORT() >> 24) & 4294967295"
	// readOnly is asked for because reads succeed on a demoted primary, and so do an
	// administrator's writes.
	readOnly = "(CONCAT(@@read_only) IN ('1', 'ON') OR @@innodb_read_only)"
	// mayWrite guards a write that follows no read.
	mayWrite = "@@autocommit = 1 AND " + readOnly + " = 0"

	// Each server skips the other's settings as a comment. They have it end a wait for
	// a lock before the client gives up; MySQL has no such setting for a row lock. Safe
	// updates would take [unlocked] for a full scan.
	mariaDBSettings = "/*M!100102 SET STATEMENT innodb_lock_wait_timeout = 1, lock_wait_timeout = 2, sql_safe_updates = 0 FOR */ "
	mysqlSettings   = "/*+ SET_VAR(lock_wait_timeout = 2) SET_VAR(sql_safe_updates = OFF) */ "
	// skipLocked is a comment to the servers that lack it.
	skipLocked = "/*!80001 FOR UPDATE SKIP LOCKED */ /*M!100600 FOR UPDATE SKIP LOCKED */"

	// spaceLen is how many bytes of a rowID come from the prefix alone.
	spaceLen = 8
	// longQueue is the size past which a write sends only the part that changed.
	longQueue = 2 << 10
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

// row is a row of baton_locks, and the work on it.
type row struct {
	id   rowID
	name string
	// As last read. The stamp is 0 if there is no such row.
	stamp, mark int64
	queue       []byte
	roll        int // how many bytes of queue are its roll

	jobs       []*job  // those with no outcome yet
	next       columns // what the computed jobs make of the row
	signatures []byte  // if not nil, all that they add, and next is not set
	// writtenOver is the stamp that next was to replace, if it went in a statement
	// that stored only some of its rows.
	writtenOver *int64
	collisions  int       // attempts since a job last ended
	due         time.Time // of the next attempt
}

// columns are the values that a write stores.
type columns struct {
	stamp, mark, expires int64
	sole                 string
	queue                []byte
	roll                 int // how many bytes of queue are its roll
}

func newStamp() int64 { return rand.Int64() | 1 }

// snapshot is what a read learns beside the rows.
type snapshot struct {
	now      int64
	received time.Time // no earlier than now
	server   identity
	floor    int64 // baton_meta.mark
	swept    int64 // baton_meta.swept
	packet   int   // the server's max_allowed_packet
	bytes    int   // in all the queues
}

// serverTime converts a local time.
func (s snapshot) serverTime(t time.Time) int64 { return s.now + t.Sub(s.received).Microseconds() }

// found is one row of a read's result. Its id is nil if none of the rows exists.
type found struct {
	snapshot
	id, queue   []byte
	stamp, mark sql.NullInt64
}

// read fills in rows with one statement that takes no locks.
func read(ctx context.Context, l *link, rows []*row) (snapshot, error) {
	results, err := query(ctx, l, "SELECT "+mysqlSettings+"m.version, @@autocommit + 0 a, "+readOnly+" r, @@max_allowed_packet p, "+
		machine+" i, "+boot+" b, "+clock+" c, m.mark, m.swept, l.id, l.stamp, l.mark, l.queue"+
		" FROM baton_meta m LEFT JOIN baton_locks l ON l.id IN ("+idList(rows)+")"+
		" WHERE m.id = 1 LIMIT "+strconv.Itoa(len(rows)+1), scanFound)
	if err != nil {
		return snapshot{}, err
	}
	if len(results) == 0 {
		return snapshot{}, errNoTables
	}
	snap := results[0].snapshot
	snap.received = time.Now()
	byID := make(map[string]found, len(results))
	for _, f := range results {
		byID[string(f.id)] = f
		snap.bytes += len(f.queue)
	}
	for _, r := range rows {
		f := byID[string(r.id[:])]
		r.stamp = f.stamp.Int64
		r.mark = f.mark.Int64
		r.queue = f.queue
	}
	return snap, nil
}

func scanFound(res *sql.Rows) (found, error) {
	var f found
	var version, autocommit, readOnly int
	err := res.Scan(&version, &autocommit, &readOnly, &f.packet, &f.server.machine, &f.server.boot, &f.now,
		&f.floor, &f.swept, &f.id, &f.stamp, &f.mark, &f.queue)
	switch {
	case err != nil:
		return f, err
	case version != format:
		return f, checkFormat(version)
	case autocommit == 0:
		return f, errAutocommit
	case readOnly != 0:
		return f, errReadOnly
	}
	return f, nil
}

// stillTrue is the condition that a write runs on the server of snap, within window of it.
func stillTrue(snap snapshot, window time.Duration) string {
	return machine + " = " + num(snap.server.machine) + " AND " + liveClock + " < " + num(snap.now+window.Microseconds())
}

// update stores the rows that are unchanged since they were read, if snap is still
// true, and counts them.
func update(ctx context.Context, l *link, rows []*row, snap snapshot, window time.Duration) (int64, error) {
	longest := 0
	for _, r := range rows {
		longest = max(longest, len(r.next.queue))
	}
	tables, pick := l.target(rows, "was", func(r *row) string { return num(r.stamp) })
	return l.exec(ctx, "UPDATE "+tables+
		" SET mark = "+pick(func(r *row) string { return num(r.next.mark) })+
		", expires = "+pick(func(r *row) string { return num(r.next.expires) })+
		", sole = "+pick(func(r *row) string { return hexOrNull(r.next.sole) })+
		", queue = "+pick(func(r *row) string { return r.nextQueue(snap.packet) })+
		", stamp = "+pick(func(r *row) string { return num(r.next.stamp) })+
		" WHERE l.id IN ("+idList(rows)+")"+
		" AND stamp IN ("+join(rows, ",", func(r *row) string { return num(r.stamp) })+")"+
		" AND @@max_allowed_packet > "+strconv.Itoa(longest)+ // or CONCAT could give NULL
		" AND "+stillTrue(snap, window))
}

// picker returns an expression that gives each row of a statement its own value.
type picker func(value func(*row) string) string

// target returns the tables for an UPDATE of rows, and a picker that tells the rows
// apart by their key in a column of [unlocked]. The UPDATE waits for a row lock only if
// it has just that row to write, so a row that someone keeps locked holds no other up.
func (l *link) target(rows []*row, column string, key func(*row) string) (string, picker) {
	if len(rows) == 1 && !l.wary() {
		return "baton_locks l FORCE INDEX (PRIMARY)", func(value func(*row) string) string { return value(rows[0]) }
	}
	return mysqlSettings + unlocked(rows), func(value func(*row) string) string {
		cases := join(rows, " ", func(r *row) string { return "WHEN " + key(r) + " THEN " + value(r) })
		return "CASE f." + column + " " + cases + " END"
	}
}

// unlocked is a table l of those rows that nobody else has locked, beside a table f of
// their ids and, in the column "was", their stamps.
func unlocked(rows []*row) string {
	return "(SELECT id, stamp was FROM baton_locks FORCE INDEX (PRIMARY) WHERE id IN (" + idList(rows) + ")" +
		" LIMIT " + strconv.Itoa(len(rows)) + " " + skipLocked + ") f" +
		" STRAIGHT_JOIN baton_locks l FORCE INDEX (PRIMARY) ON l.id = f.id"
}

// nextQueue is the new queue in SQL. It keeps the signatures that have come since the
// read, and of a long queue only the part that changed is sent. But it never builds
// one that is too long for a packet to replace.
func (r *row) nextQueue(packet int) string {
	next := r.next.queue
	if len(r.queue) == 0 || len(next) <= longQueue && r.next.roll == 0 || 2*(len(next)+writeBytes) > packet {
		return hexOrNull(next)
	}
	old := r.queue[:len(r.queue)-r.roll]
	next = next[:len(next)-r.next.roll]
	most := min(len(old), len(next))
	head, tail := 0, 0
	for head < most && old[head] == next[head] {
		head++
	}
	for head+tail < most && old[len(old)-1-tail] == next[len(next)-1-tail] {
		tail++
	}
	parts := fmt.Sprintf("LEFT(queue, %d), %s, SUBSTRING(queue, %d, %d)", head, hex(next[head:len(next)-tail]), len(old)-tail+1, tail)
	if r.next.roll > 0 {
		parts += fmt.Sprintf(", %s, SUBSTRING(queue, %d)", hex(r.next.queue[len(next):]), len(r.queue)+1)
	}
	return "CONCAT(" + parts + ")"
}

// insert is update for rows that did not exist. One may have come and been
// swept since the read, so it also refuses if a sweep has raised the floor to
// the numbers that it grants.
func insert(ctx context.Context, l *link, prefix string, rows []*row, snap snapshot, window time.Duration) (int64, error) {
	values := join(rows, " UNION ALL ", func(r *row) string {
		return fmt.Sprintf("SELECT %s a, %s b, %d c, %d d, %d e, %s f, %s g", hex(r.id[:]), hex(r.name),
			r.next.stamp, r.next.mark, r.next.expires, hexOrNull(r.next.sole), hexOrNull(r.next.queue))
	})
	return l.exec(ctx, "INSERT "+mysqlSettings+"IGNORE INTO baton_locks (prefix, id, name, stamp, mark, expires, sole, queue)"+
		" SELECT "+hex(prefix)+", n.* FROM baton_meta m, ("+values+") n"+
		" WHERE m.id = 1 AND m.mark < "+num(max(snap.now, snap.floor+1))+" AND "+stillTrue(snap, window)+
		" LOCK IN SHARE MODE")
}

// releaseSole empties the queue if ticket is all there is in it, and still live. It
// raises the mark to floor.
func releaseSole(ctx context.Context, l *link, id rowID, ticket string, floor int64) (int64, error) {
	return l.exec(ctx, "UPDATE baton_locks SET sole = NULL, queue = NULL, expires = "+clock+
		", mark = GREATEST(mark, "+num(floor)+"), stamp = "+num(newStamp())+
		" WHERE id = "+hex(id[:])+" AND sole = "+hex(ticket)+" AND expires > "+liveClock+" AND "+mayWrite)
}

// namesBetween returns a page of the names in use whose ids lie in (after, last].
func namesBetween(ctx context.Context, l *link, prefix string, after, last []byte) ([]string, error) {
	stmt := "SELECT name FROM baton_locks WHERE id > " + hex(after) + " AND id <= " + hex(last) +
		" AND prefix = " + hex(prefix) + " AND queue IS NOT NULL AND expires > " + clock +
		" ORDER BY id LIMIT " + num(pageRows)
	return query(ctx, l, stmt, scanOne[string])
}

func scanOne[T any](res *sql.Rows) (T, error) {
	var value T
	err := res.Scan(&value)
	return value, err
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
