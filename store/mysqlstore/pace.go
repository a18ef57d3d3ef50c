package mysqlstore

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/store"
)

// Polls and collisions both slow a contended row down, and a slower row gets more
// of both. So the pauses between them are measured in the time that statements take.

const (
	// leastHandOver is about the least time that passing a lock to another client takes.
	leastHandOver = 700 * time.Microsecond
	// maxStep bounds what a slow queue can make a waiter oversleep once it is fast.
	maxStep = 4 * time.Millisecond
	// smoothing is how many hand-overs the last estimate of a step counts as.
	smoothing = 32
	// moving is the Wake below which a queue counts as moving.
	moving = 200 * time.Millisecond
	// maxRest bounds the pause after a collision.
	maxRest = 300 * time.Millisecond
)

// pace is how long a session's reads take. It falls at once and rises slowly, so
// that one slow read does not make a waiter oversleep.
type pace struct{ read atomic.Int64 }

func (p *pace) note(read time.Duration) {
	last := max(time.Duration(p.read.Load()), leastHandOver/2)
	p.read.Store(int64(min(read, last+last/4)))
}

// progress is where a ticket last stood in its queue.
type progress struct {
	ticket string
	ahead  int
	since  time.Time
	// step is about how long the queue takes to move by one.
	step time.Duration
}

// follow learns from a Queued reply, and returns the queue's step.
func (h *hint) follow(j *job, now time.Time) time.Duration {
	next := progress{ticket: j.Ticket, ahead: j.Ahead, since: now, step: maxStep / 2}
	if last := h.progress.Load(); last != nil {
		next.step = last.step
		moved := last.ahead - j.Ahead
		switch {
		case last.ticket != j.Ticket || moved < 0:
		case moved == 0:
			return last.step
		default:
			step := min(now.Sub(last.since)/time.Duration(moved), maxStep)
			next.step += (step - last.step) * time.Duration(moved) / time.Duration(moved+smoothing)
		}
	}
	h.progress.Store(&next)
	return next.step
}

// slow spaces the polls of a Queued ticket that has some waiters ahead of it. It
// asks again in a little over half the time that their hand-overs take.
func (p *pace) slow(reply *store.Reply, waiters int, step time.Duration) {
	if waiters <= 0 {
		return
	}
	each := max(leastHandOver, time.Duration(p.read.Load()), step*3/5)
	reply.Wake = max(reply.Wake, time.Duration(waiters)*each)
	// In a moving queue the client's backoff would only add polls.
	reply.Far = reply.Far || reply.Wake < moving
}

// rest puts off r's next attempt, after one from start to end that left jobs undone.
// Those that hold the lock, or are about to, try again well before the others.
// Rows that are given the same luck, from 0 to 1, stay in one statement.
func (r *row) rest(start, end time.Time, luck float64) {
	r.collisions++
	doublings := r.collisions + 1
	if slices.ContainsFunc(r.jobs, (*job).pressing) {
		doublings = r.collisions - 3
	}
	if doublings >= 0 {
		longest := min(end.Sub(start)<<min(doublings, 8), maxRest)
		for _, j := range r.jobs {
			if j.computed && j.Status == store.Queued && j.Wake > 0 {
				longest = min(longest, j.Wake) // or its turn could come while it rests
			}
		}
		r.due = end.Add(time.Duration(luck * float64(longest)))
	}
}

// pressing reports whether j is more than the business of a waiter with others ahead.
func (j *job) pressing() bool {
	return !j.computed || j.Status != store.Queued || j.Ahead < 2
}
