package redisstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/batonlock/baton/store"
)

const (
	// finishFor is how long Do goes on with operations that need several calls.
	finishFor = 3 * time.Second
	// settleFor is how long Do goes on settling locks. The next Beat finds the rest overdue.
	settleFor = time.Second
)

// Do runs ops. No call of the script takes long, so it may leave work for more.
func (s *session) Do(ctx context.Context, ops []*store.Op) {
	s.exchange(ctx, ops)
	var highest int64
	for _, op := range ops {
		highest = max(highest, op.Number)
	}
	s.noteGrant(highest)
	if !slices.ContainsFunc(ops, needsMore) {
		return
	}
	s.finish(ctx, ops)
	s.settleAfter(ctx, ops)
	for _, op := range ops {
		if op.Err != nil {
			s.explain(op)
		} else if op.Pause > 0 {
			s.evictions.review(s.Group(op.Name), op)
		}
	}
}

func needsMore(op *store.Op) bool {
	return op.Err != nil || op.Far || op.Tickets != nil || op.Pause > 0
}

// finish sends unfinished operations again, with their cursors, until they are done.
// To keep a name's operations in order, it repeats those that came after.
func (s *session) finish(ctx context.Context, ops []*store.Op) {
	for began := time.Now(); time.Since(began) < finishFor; {
		var originals, repeats []*store.Op
		behind := map[string]bool{}
		for _, op := range ops {
			rest, stopped := errors.AsType[*unfinished](op.Err)
			if !stopped && (!behind[op.Name] || op.Kind == store.Beat) {
				continue
			}
			behind[op.Name] = true
			repeat := *op
			if stopped && rest.cursor != "" {
				repeat.After = rest.cursor
			}
			repeat.Resent = op.Resent || !stopped
			originals = append(originals, op)
			repeats = append(repeats, &repeat)
		}
		if len(repeats) == 0 {
			break
		}
		s.exchange(ctx, repeats)
		for i, op := range originals {
			adopt(op, repeats[i])
		}
		ops = originals
	}
}

// adopt gives op the outcome of its repeat.
func adopt(op, repeat *store.Op) {
	repeat.Far = repeat.Far || op.Far
	switch {
	case op.Kind == store.Inspect && repeat.Joined:
		repeat.Joined = false
		repeat.Tickets = append(op.Tickets, repeat.Tickets...)
		if repeat.Err == nil {
			// Waiters of earlier pages may have been granted since, and later ones too.
			slices.SortStableFunc(repeat.Tickets, func(a, b store.Ticket) int { return int(min(b.Number, 1) - min(a.Number, 1)) })
		}
	case op.Kind != store.Inspect && op.Err == nil && op.Status == store.Done:
		op.Far = repeat.Far
		return // the repeat can only have found that done
	}
	op.Reply = repeat.Reply
	op.Err = repeat.Err
	op.Final = repeat.Final
}

// settleAfter applies the grant rule to the locks that ops left unsettled or found
// overdue. Failures are left to a later Beat.
func (s *session) settleAfter(ctx context.Context, ops []*store.Op) {
	began := time.Now()
	for {
		ops = s.sequels(ops)
		if len(ops) == 0 || time.Since(began) > settleFor {
			return
		}
		s.exchange(ctx, ops)
	}
}

// sequels takes from ops the news that is only for Do, and returns what it calls for.
func (s *session) sequels(ops []*store.Op) (next []*store.Op) {
	names := map[string]bool{}
	flushedShards := map[string]bool{}
	for _, op := range ops {
		_, deferred := errors.AsType[*unfinished](op.Err)
		if op.Far || deferred && op.Kind == settle {
			names[op.Name] = true
		}
		op.Far = false
		if errors.Is(op.Err, errFlushed) {
			flushedShards[s.Shard(op.Name)] = true
		}
		if op.Kind != store.Beat {
			continue
		}
		for _, overdue := range op.Tickets {
			names[s.name(overdue.ID)] = true
		}
		if len(op.Tickets) == sweepLimit {
			next = append(next, &store.Op{Kind: store.Beat, Name: op.Name})
		}
		op.Tickets = nil
	}
	for name := range names {
		next = append(next, &store.Op{Kind: settle, Name: name})
	}
	for shard := range flushedShards {
		go s.exchange(s.life, s.admissions(shard)) // holders must hear of the pause first
	}
	return next
}
