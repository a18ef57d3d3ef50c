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

	// crowded says, by the last byte of a rowID, that the row last seen had more
	// than one ticket, so that releaseSole would be a wasted round trip.
	crowded [256]atomic.Bool
}

func (s *session) Do(ctx context.Context, ops []*store.Op) {
	s.sweeper.start()
	for rows := range slices.Chunk(s.group(ops), pageRows) {
		b := batch{session: s, rows: rows}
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

func (s *session) crowdedHint(r *row) *atomic.Bool { return &s.crowded[r.id[len(r.id)-1]] }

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
func (s *session) Atomic() bool        { return false }
func (s *session) Watch(string)        {}
func (s *session) Unwatch(string)      {}
func (s *session) Close()              { s.sweeper.stop() }
