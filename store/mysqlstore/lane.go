package mysqlstore

import (
	"context"
	"sync"
	"time"

	"github.com/batonlock/baton/store"
)

// lane runs ops over one link, merging the calls that come while it is busy. Side by
// side they would each take a connection, and those on one row would collide.
type lane struct {
	session *session
	link    *link
	turn    chan struct{} // full while the link is in use
	arrival chan struct{} // wakes a driver that rests

	mu      sync.Mutex
	arrived []*job
	driver  *task // nil while there is nothing to do
	callers int
}

// call is the part of one Do that goes by one lane.
type call struct {
	lane *lane
	jobs []job
	done chan struct{}

	open int  // jobs with no outcome; guarded by lane.mu
	left bool // guarded by lane.mu
}

// job is a copy of an op, so that its caller can leave at any time.
type job struct {
	store.Op
	request store.Request
	call    *call
	began   time.Time
	origin  *store.Op // nil once it has its outcome; guarded by lane.mu

	computed bool // its Reply stands if its row's next state is stored
	resent   bool // an earlier write may have been stored
	faults   int  // connections that failed it
}

func newLane(s *session, urgent bool) *lane {
	return &lane{
		session: s,
		link:    newLink(s.pool, &s.stalls, urgent),
		turn:    make(chan struct{}, 1),
		arrival: make(chan struct{}, 1),
	}
}

// submit starts ops. The caller must wait for the result.
func (l *lane) submit(ops []*store.Op) *call {
	c := &call{lane: l, jobs: make([]job, len(ops)), done: make(chan struct{}), open: len(ops)}
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, op := range ops {
		j := &c.jobs[i]
		*j = job{Op: *op, call: c, began: now, origin: op}
		if op.Request != nil {
			j.request = *op.Request
			j.Request = &j.request
		}
		l.arrived = append(l.arrived, j)
	}
	l.callers++
	if l.driver == nil {
		l.driver = startTask(l.drive)
		return c
	}
	select {
	case l.arrival <- struct{}{}:
	default:
	}
	return c
}

// wait returns when each op has its outcome, which is ctx's cause if that ends first.
func (c *call) wait(ctx context.Context) {
	select {
	case <-c.done:
	case <-ctx.Done():
	}
	c.lane.mu.Lock()
	defer c.lane.mu.Unlock()
	c.lane.callers--
	c.left = true
	for i := range c.jobs {
		if op := c.jobs[i].origin; op != nil {
			fail(op, context.Cause(ctx))
		}
	}
}

// deliver hands the outcomes of jobs to their callers.
func (l *lane) deliver(jobs []*job) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, j := range jobs {
		if j.call.left {
			continue
		}
		j.origin.Reply = j.Reply
		j.origin.Resent = j.resent && j.Err == nil
		j.origin.Err = j.Err
		j.origin.Final = j.Final
		j.origin = nil
		j.call.open--
		if j.call.open == 0 {
			close(j.call.done)
		}
	}
}

// drive works until no job is left. Those that arrive join the next round, so a
// row that keeps colliding holds no other up.
func (l *lane) drive(ctx context.Context) {
	b := newBatch(l)
	for l.admit(ctx, b) {
		if rest := b.round(ctx); rest > 0 {
			select {
			case <-time.After(rest):
			case <-l.arrival:
			case <-ctx.Done():
			}
		}
	}
}

// admit brings b's jobs up to date, and reports whether the driver should go on.
func (l *lane) admit(ctx context.Context, b *batch) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	b.add(l.arrived)
	l.arrived = nil
	b.drop(func(j *job) bool { return j.call.left })
	if len(b.rows) == 0 {
		l.driver = nil
	}
	return l.driver != nil
}

// use runs f with the link to itself.
func (l *lane) use(ctx context.Context, f func(context.Context, *link) error) error {
	select {
	case l.turn <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer func() { <-l.turn }()
	return f(ctx, l.link)
}

// insist is use for statements that are safe to send again on another connection.
func (l *lane) insist(ctx context.Context, f func(context.Context, *link) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, errTooSlow)
	defer cancel()
	for faults := 0; ; faults++ {
		err := l.use(ctx, f)
		switch {
		case err != nil && ctx.Err() != nil:
			return context.Cause(ctx)
		case faults == maxFaults || !curable(err) && !refused(err):
			return err
		}
	}
}

// close ends the work that nobody waits for.
func (l *lane) close() {
	l.mu.Lock()
	driver := l.driver
	if driver == nil || l.callers > 0 {
		l.mu.Unlock()
		return
	}
	driver.cancel()
	l.driver = nil
	l.arrived = nil
	l.mu.Unlock()
	<-driver.done
}
