package mysqlstore

import (
	"bytes"
	"slices"

	"github.com/batonlock/baton/internal/rule"
	"github.com/batonlock/baton/store"
)

const (
	// maxQueue is the size past which a name takes no more tickets. In hex, and with
	// writeBytes, it stays under the servers' default max_allowed_packet.
	maxQueue = 6 << 20
)

// compute runs r's jobs in memory, and reports whether r.next or r.signatures has
// to be stored for their replies to stand.
func (b *batch) compute(r *row, v *view) bool {
	q := &queue{Queue: rule.Queue{
		Now:   v.now,
		Mark:  max(v.markOf(r), v.ledger.mark),
		Pause: v.ledger.pause(v.now),
		Stall: b.stall(r, v),
	}}
	r.signatures = nil
	if r.id == ledgerID {
		answerBeats(r, q, v.ledger)
		return false
	}
	defer q.free()
	if err := q.decode(r.queue); err != nil {
		for _, j := range r.jobs {
			j.refuse(err)
		}
		return false
	}
	r.roll = q.roll
	mark := q.Mark
	polls := q.beforePolls(r.jobs)
	size := q.run(r.jobs, len(r.queue))
	if !r.acts() {
		return false
	}
	for _, j := range r.jobs {
		if j.Status == store.Queued {
			b.pace.slow(&j.Reply, j.Ahead-len(q.Holders), b.hint(r.id).follow(j, v.received))
		}
	}
	if signatures, ok := polls.signatures(q); ok {
		// If a fold or a signature does not get through, the other is tried.
		overgrown := max(q.Now-q.folded, q.folded-q.Now) > foldEvery
		if signatures == nil || overgrown == (r.collisions%2 == 1) {
			r.signatures = signatures
			return signatures != nil
		}
	}

	q.Prune()
	tickets := q.encode(size + size/16)
	r.next = columns{stamp: newStamp(), mark: q.Mark, expires: q.Ends(), queue: tickets}
	if len(q.Waiters) >= crowd {
		r.next.queue = appendSignature(tickets, "", q.Now)
		r.next.roll = len(r.next.queue) - len(tickets)
	}
	crowded := len(q.Holders)+len(q.Waiters) > 1
	if !crowded && len(q.Holders) == 1 && !q.Holders[0].Kept {
		r.next.sole = q.Holders[0].ID
	}
	b.hint(r.id).crowded.Store(crowded)
	return q.Mark != mark || !bytes.Equal(tickets, r.queue[:len(r.queue)-r.roll])
}

// stall returns the last time in which r's waiters may not have got through. That
// is now if r's own jobs have been held up, as by a row lock.
func (b *batch) stall(r *row, v *view) rule.Span {
	span := b.stalls.last(v.snapshot)
	began := r.jobs[0].began
	if v.received.Sub(began) < b.lane.link.patience() {
		return span
	}
	from := v.serverTime(began)
	if span.Until >= from {
		from = min(from, span.From)
	}
	return rule.Span{From: from, Until: v.now}
}

func answerBeats(r *row, q *queue, l ledger) {
	for _, j := range r.jobs {
		reply := q.Apply(&j.Op)
		reply.Epoch = l.epoch
		reply.Cause = l.cause
		j.conclude(reply)
	}
}

// run applies jobs to q, whose column has size bytes, and returns about its new size.
func (q *queue) run(jobs []*job, size int) int {
	if size > maxQueue/2 && slices.ContainsFunc(jobs, func(j *job) bool { return adds(&j.Op) }) {
		// Dead tickets must not keep live ones out.
		q.Settle()
		q.Prune()
		size = len(q.encode(size))
	}
	for _, j := range jobs {
		op := j.Op
		if size >= maxQueue {
			op.Note = "" // no ticket needs one to be safe
		}
		t := q.Find(op.Ticket)
		switch {
		case t != nil:
			size += max(len(op.Note)-len(t.Note), 0)
		case size >= maxQueue && (op.Kind == store.Acquire || op.Kind == store.Try):
			j.refuse(errFull)
			continue
		case adds(&op):
			size += len(appendTicket(nil, q.NewTicket(&op), ""))
		}
		j.conclude(q.apply(&op))
	}
	return size
}

// apply is the rule's Apply, with the traces that pass from a release to a later poll.
func (q *queue) apply(op *store.Op) store.Reply {
	mark := q.Mark
	reply := q.Apply(op)
	if op.Trace != "" {
		for _, h := range q.Holders {
			if h.Number > mark {
				q.setLetInBy(h.ID, op.Trace)
			}
		}
	}
	if reply.Status == store.Held {
		reply.Holder = q.letInBy[op.Ticket]
	}
	return reply
}

func (j *job) conclude(reply store.Reply) {
	j.computed = true
	j.Reply = reply
	j.Err = nil
	j.Final = false
}

func (j *job) refuse(err error) {
	j.computed = true
	fail(&j.Op, err)
}
