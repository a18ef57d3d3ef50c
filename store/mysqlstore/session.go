package mysqlstore

import (
	"bytes"
	"context"
	"database/sql"
	"slices"
	"sync/atomic"

	"github.com/cenkalti/backoff/v4"

	"github.com/batonlock/baton/store"
)

// pageRows is the most rows that one statement names or returns.
const pageRows = 500

type session struct {
	db      *sql.DB
	prefix  string
	backoff func() backoff.BackOff // may be nil
	sweeper *sweeper

	hints   [256]hint // by the last byte of a rowID
	convoys convoys
}

// hint describes the row last seen. Only speed rests on it.
type hint struct {
	crowded atomic.Bool // it had several tickets, so releaseSole would be a wasted round trip
	long    atomic.Bool // its queue was past longQueue
}

func newSession(db *sql.DB, cfg store.Config) *session {
	s := &session{db: db, prefix: cfg.Prefix, backoff: cfg.Backoff, sweeper: newSweeper(db)}
	s.convoys.turn = make(chan struct{}, 1)
	s.convoys.run = func(ctx context.Context, ops []*store.Op) { s.run(ctx, s.group(ops)) }
	return s
}

func (s *session) Do(ctx context.Context, ops []*store.Op) {
	s.sweeper.start()
	rows := s.group(ops)
	if slices.ContainsFunc(rows, func(r *row) bool { return s.hint(r).long.Load() }) {
		s.convoys.do(ctx, ops)
	} else {
		s.run(ctx, rows)
	}
}

func (s *session) run(ctx context.Context, rows []*row) {
	for page := range slices.Chunk(rows, pageRows) {
		b := batch{session: s, rows: page}
		b.run(ctx)
	}
}

// group sorts ops into rows, in key order.
func (s *session) group(ops []*store.Op) []*row {
	var rows []*row
	byName := make(map[string]*row, len(ops))
	for _, op := range ops {
		if err := validate(op); err != nil {
			fail(op, err)
			continue
		}
		op.Reply, op.Err, op.Final = store.Reply{}, nil, false
		r := byName[op.Name]
		if r == nil {
			r = &row{id: newRowID(s.prefix, op.Name), name: op.Name}
			byName[op.Name] = r
			rows = append(rows, r)
		}
		r.ops = append(r.ops, op)
	}
	slices.SortFunc(rows, func(a, b *row) int { return bytes.Compare(a.id[:], b.id[:]) })
	return rows
}

func validate(op *store.Op) error {
	switch {
	case op.Kind < store.Acquire || op.Kind > store.Inspect:
		return unusablef("unknown operation %d", op.Kind)
	case len(op.Name) > store.MaxName:
		return unusablef("the name is longer than %d bytes", store.MaxName)
	case adds(op) && (op.Request == nil || len(op.Ticket) != store.TicketLen):
		return unusablef("the operation lacks a request or a valid ticket")
	}
	return nil
}

func adds(op *store.Op) bool {
	return op.Kind == store.Acquire || op.Kind == store.Try || op.Kind == store.Seize
}

func (s *session) hint(r *row) *hint { return &s.hints[r.id[len(r.id)-1]] }

func (s *session) Scan(ctx context.Context, yield func(names []string) bool) error {
	if err := probe(ctx, s.db); err != nil {
		return err
	}
	id := newRowID(s.prefix, "")
	after := id[:spaceLen]
	last := slices.Concat(after, bytes.Repeat([]byte{0xff}, len(id)-spaceLen))
	for {
		// The page is read whole, since yield may need the pool's only connection.
		var names []string
		err := query(ctx, s.db, "SELECT id, name FROM baton_locks WHERE id > "+hex(after)+" AND id <= "+hex(last)+
			" AND prefix = "+hex(s.prefix)+" AND queue IS NOT NULL AND expires > "+clock+
			" ORDER BY id LIMIT "+num(pageRows),
			func(res *sql.Rows) error {
				names = append(names, "")
				return res.Scan(&after, &names[len(names)-1])
			})
		if err != nil || len(names) == 0 || !yield(names) || len(names) < pageRows {
			return err
		}
	}
}

func (s *session) Shard(string) string { return "" }
func (s *session) Group(string) int    { return 0 }
func (s *session) Places() int         { return 4 }
func (s *session) Atomic() bool        { return false }
func (s *session) Watch(string)        {}
func (s *session) Unwatch(string)      {}
func (s *session) Close()              { s.sweeper.stop() }
