package mysqlstore

import (
	"bytes"
	"context"
	"database/sql"
	"slices"
	"time"

	"github.com/batonlock/baton/store"
)

const (
	// pageRows is the most rows that one statement names or returns.
	pageRows = 500
	// callTimeout bounds a Do. It allows for a login and several statements over a
	// link of 800 ms round trips.
	callTimeout = 6 * time.Second
	// places is how many tickets a client has waiting on a name. Every operation
	// reads them all, from every client.
	places = 2
)

type session struct {
	prefix   string
	listener store.Listener // may be nil
	pool     *pool
	// urgent carries the names that have an urgent op, and ordinary all else.
	urgent, ordinary *lane
	sweeper          *sweeper
	stalls           stalls
	memory           memory
	pace             pace
	hints            [256]hint
}

func newSession(db *sql.DB, cfg store.Config) *session {
	s := &session{prefix: cfg.Prefix, listener: cfg.Listener}
	s.pool = newPool(db, func() bool { return s.listener != nil && s.listener.Active() })
	s.urgent = newLane(s, true)
	s.ordinary = newLane(s, false)
	s.sweeper = &sweeper{lane: s.ordinary}
	return s
}

func (s *session) Do(ctx context.Context, ops []*store.Op) {
	defer s.sweeper.start()
	s.pool.touch()
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, errTooSlow)
	defer cancel()
	urgent, ordinary := s.sortOut(ctx, ops)
	if len(urgent) > 0 {
		defer s.urgent.submit(urgent).wait(ctx)
	}
	if len(ordinary) > 0 {
		s.ordinary.submit(ordinary).wait(ctx)
	}
}

// sortOut fails the ops that cannot run, and parts the rest. Those of one name
// stay together, and so in order.
func (s *session) sortOut(ctx context.Context, ops []*store.Op) (urgent, ordinary []*store.Op) {
	urgentNames := map[string]bool{}
	for _, op := range ops {
		// A release is likely to follow such an Acquire, and from another lane the
		// two would collide.
		requeues := op.Kind == store.Acquire && s.recall(newRowID(s.prefix, op.Name)) != nil
		if requeues || op.Urgent() && op.Kind != store.Beat {
			urgentNames[op.Name] = true
		}
	}
	for _, op := range ops {
		switch err := validate(op); {
		case err != nil:
			fail(op, err)
		case ctx.Err() != nil:
			fail(op, context.Cause(ctx))
		case op.Urgent() || urgentNames[op.Name]:
			urgent = append(urgent, op)
		default:
			ordinary = append(ordinary, op)
		}
	}
	return urgent, ordinary
}

func validate(op *store.Op) error {
	switch {
	case op.Kind < store.Acquire || op.Kind > store.Detach:
		return unusablef("unknown operation %d", op.Kind)
	case len(op.Name) > store.MaxName:
		return unusablef("the name is longer than %d bytes", store.MaxName)
	case len(op.Note) > store.MaxNote:
		return unusablef("the note is longer than %d bytes", store.MaxNote)
	case adds(op) && (op.Request == nil || len(op.Ticket) != store.TicketLen):
		return unusablef("the operation lacks a request or a valid ticket")
	}
	return nil
}

// adds reports whether op can add a ticket.
func adds(op *store.Op) bool {
	return op.Kind == store.Acquire || op.Kind == store.Try || op.Kind == store.Seize || op.Kind == store.Restore
}

// probe reports why the tables cannot be used, if they cannot.
func (s *session) probe(ctx context.Context) error {
	return s.ordinary.insist(ctx, func(ctx context.Context, l *link) error {
		_, err := read(ctx, l, []*row{{id: ledgerID}})
		return err
	})
}

func (s *session) Scan(ctx context.Context, yield func(names []string) bool) error {
	if err := s.probe(ctx); err != nil {
		return err
	}
	id := newRowID(s.prefix, "")
	after := id[:spaceLen]
	last := slices.Concat(after, bytes.Repeat([]byte{0xff}, len(id)-spaceLen))
	for {
		// The page is read whole, since yield may need the pool's only connection.
		var names []string
		err := s.ordinary.insist(ctx, func(ctx context.Context, l *link) (err error) {
			names, err = namesBetween(ctx, l, s.prefix, after, last)
			return err
		})
		if err != nil || len(names) == 0 {
			return err
		}
		id := newRowID(s.prefix, names[len(names)-1])
		after = id[:]
		if !yield(names) || len(names) < pageRows {
			return nil
		}
	}
}

func (s *session) Shard(string) string { return "" }
func (s *session) Group(string) int    { return 0 }
func (s *session) Places() int         { return places }
func (s *session) Watch(string)        {}
func (s *session) Unwatch(string)      {}

func (s *session) Close() {
	s.sweeper.stop()
	s.urgent.close()
	s.ordinary.close()
	s.pool.close()
}
