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

// slow spaces the polls of a Queued ticket that has some waiters ahead of it. It
// asks again in about half the time that their hand-overs take.
func (p *pace) slow(reply *store.Reply, waiters int) {
	if waiters <= 0 {
		return
	}
	each := max(leastHandOver, 2*time.Duration(p.read.Load()))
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
		r.due = end.Add(time.Duration(luck * float64(longest)))
	}
}

// pressing reports whether j is more than the business of a waiter with others ahead.
func (j *job) pressing() bool {
	return !j.computed || j.Status != store.Queued || j.Ahead < 2
}
