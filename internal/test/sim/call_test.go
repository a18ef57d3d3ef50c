package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/history"
)

// patience bounds a wait that must end. All faults and all other work end long before.
const patience = 10 * time.Minute

// shortTTL is that of the leases that may run out.
const shortTTL = 500 * time.Millisecond

// A caller is one goroutine of a process.
type caller struct {
	*rand.Rand
	run     *run
	process *process
}

func (c *caller) chance(percent int) bool { return c.IntN(100) < percent }

func (c *caller) upTo(d time.Duration) time.Duration { return time.Duration(c.Int64N(int64(d))) + 1 }

// A call is one way to take some names, work and let go.
type call struct {
	names []history.Name
	// under are the names of the leases that it is nested in, whose loss is its own.
	under  []history.Name
	shape  history.Shape
	traits history.Traits
	try    bool
	opts   []client.LockOption
	// owner, if not 0, stands for its owner token.
	owner   int64
	minHold time.Duration
	// limited says that the lease may run out.
	limited bool
	// take calls body under the lease, unless it fails to get one.
	take func(ctx context.Context, opts []client.LockOption, body func(*client.Lease)) error
	// work, if set, replaces a sleep as what is done under the lease.
	work func(*hold)
}

type lockFunc func(context.Context, ...client.LockOption) (*client.Lease, error)

// leased is the take of a call that returns a lease.
func leased(lock lockFunc) func(context.Context, []client.LockOption, func(*client.Lease)) error {
	return func(ctx context.Context, opts []client.LockOption, body func(*client.Lease)) error {
		lease, err := lock(ctx, opts...)
		if err != nil {
			return err
		}
		body(lease)
		return lease.Unlock(context.Background())
	}
}

type queuedKey struct{}

// noteWait is the OnWait hook.
func noteWait(ctx context.Context, e hooks.Event) {
	if queued, ok := ctx.Value(queuedKey{}).(*atomic.Pointer[time.Time]); ok && len(e.Names) == 0 {
		queued.Store(&e.Time)
	}
}

// do makes a call and records it. Some calls that wait are cut short, by their context
// or by a limit. It returns the hold, which is over, or nil.
func (c *caller) do(outer context.Context, call call) (h *hold) {
	run := c.run
	var queued atomic.Pointer[time.Time]
	ctx, cancel := context.WithCancel(context.WithValue(outer, queuedKey{}, &queued))
	defer cancel()
	r := history.Record{Process: uint8(c.process.number), Name: call.names[0], Shape: call.shape, Traits: call.traits, Called: run.now()}
	if run.linger > 0 {
		r.Traits |= history.Lingers
	}
	limit := patience
	var expected error
	switch percent := c.IntN(100); {
	case call.try:
		expected = client.ErrBusy
	case percent < 5:
		limit = c.upTo(300 * time.Millisecond)
		expected = context.Canceled
	case percent < 10:
		limit = c.upTo(300 * time.Millisecond)
		expected = client.ErrWaitTimeout
		call.opts = append(call.opts, client.WithMaxWait(limit))
	case percent < 13:
		expected = client.ErrQueueFull
		call.opts = append(call.opts, client.WithMaxWaiters(1))
	}
	timer := time.AfterFunc(limit, func() {
		if !errors.Is(expected, client.ErrWaitTimeout) {
			cancel()
		}
	})
	defer timer.Stop()

	err := call.take(ctx, call.opts, func(lease *client.Lease) {
		timer.Stop()
		h = c.enter(lease, &call, r)
		if call.work != nil {
			call.work(h)
		} else {
			h.sleep()
		}
		h.leave()
	})
	if at := queued.Load(); at != nil && len(call.names) == 1 {
		r.Queued = run.instant(*at)
	}
	switch {
	case h != nil:
		h.save(r.Queued, err)
	case expected != nil && errors.Is(err, expected):
		if limit < patience {
			c.gaveUp(&call, r, limit)
		}
	case errors.Is(err, client.ErrDeadlock):
		c.complain(&call, r.Called, history.Nothing, "a wait that is no cycle failed: %v", err)
	case run.now()-r.Called >= patience:
		c.complain(&call, r.Called, history.Nothing, "a waiter is stranded")
	case c.process.gone(), outer.Err() != nil:
	case call.owner != 0 && errors.Is(err, client.ErrReentry):
		// A late copy of the first holder's request counts towards the depth until it expires.
		c.complain(&call, r.Called, history.AnyFault, "acquire: %v", err)
	default:
		c.complain(&call, r.Called, history.Outage, "acquire: %v", err)
	}
	return h
}

func (c *caller) gaveUp(call *call, r history.Record, limit time.Duration) {
	if took := c.run.now() - r.Called; took > limit+100*time.Millisecond {
		c.complain(call, r.Called, history.Nothing, "a wait of at most %v took %v", limit, took)
	}
	r.Kind = history.GaveUp
	r.Entered = r.Called + limit
	r.Lease = c.run.leases.Add(1)
	c.run.record(r)
}

func (c *caller) complain(call *call, since history.Instant, excuse history.Excuse, format string, args ...any) {
	run := c.run
	x := history.Complaint{
		Process: uint8(c.process.number),
		Names:   slices.Concat(call.names, call.under),
		From:    since,
		To:      run.now(),
		Excuse:  excuse,
		Text:    fmt.Sprintf(format, args...),
	}
	run.mu.Lock()
	defer run.mu.Unlock()
	run.history.Complaints = append(run.history.Complaints, x)
}

// A hold is a lease and its records.
type hold struct {
	*client.Lease
	caller *caller
	call   *call
	// records has one for each mode that the lease has had.
	records []history.Record
	// stopBy gets the time by which work must stop, when the context ends.
	stopBy    chan history.Instant
	stopWatch func() bool
	// detached says that the lease has ended, and that the lock stays.
	detached bool
}

func (c *caller) enter(lease *client.Lease, call *call, r history.Record) *hold {
	run := c.run
	r.Kind = history.Granted
	r.Entered = run.now()
	r.Fence = lease.Fence()
	r.Lease = call.owner
	if r.Lease == 0 {
		r.Lease = run.leases.Add(1)
	}
	if lease.Context().Err() != nil {
		r.Kind = history.Late
	} else if left := time.Until(lease.Expiry()); left < run.ttl/2 && !call.limited {
		c.complain(call, r.Called, history.AnyFault, "the lease began with %v", left)
	}
	h := &hold{Lease: lease, caller: c, call: call, records: []history.Record{r}, stopBy: make(chan history.Instant, 1)}
	ttl := run.ttl
	if call.limited {
		ttl = shortTTL
	}
	h.stopWatch = context.AfterFunc(lease.Context(), func() {
		stopBy := run.now()
		if !time.Now().Before(lease.Expiry()) && !errors.Is(context.Cause(lease.Context()), client.ErrClosed) {
			stopBy += history.TimeToStop(ttl)
		}
		h.stopBy <- stopBy
	})
	return h
}

func (h *hold) last() *history.Record { return &h.records[len(h.records)-1] }

// sleep is work: mostly short, and now and then long enough to be renewed.
func (h *hold) sleep() {
	c := h.caller
	d := c.upTo(20 * time.Millisecond)
	switch percent := c.IntN(100); {
	case h.call.limited:
		d = c.upTo(2 * shortTTL)
	case percent < 4:
		d = c.upTo(min(3*c.run.ttl/2, 5*time.Second))
	case percent < 15:
		d = c.upTo(400 * time.Millisecond)
	}
	select {
	case <-time.After(d):
	case <-h.Context().Done():
		time.Sleep(c.upTo(3 * history.TimeToStop(c.run.ttl)))
	}
}

// convert ends the hold's record, and goes on in one of another shape.
func (h *hold) convert(to history.Shape, called history.Instant) {
	if h.Context().Err() != nil {
		return
	}
	now := h.caller.run.now()
	h.last().Until = now
	r := *h.last()
	r.Kind = history.Converted
	r.Shape = to
	r.Called = called
	r.Entered = now
	r.Until = 0
	r.Fence = h.Fence()
	h.records = append(h.records, r)
}

// leave notes that the work is over. A second call does nothing.
func (h *hold) leave() {
	if h.last().Until != 0 {
		return
	}
	h.last().Until = h.caller.run.now()
	if !h.stopWatch() {
		h.last().Until = min(h.last().Until, <-h.stopBy)
	}
}

// save records the hold, whose unlock returned err.
func (h *hold) save(queued history.Instant, err error) {
	c, first := h.caller, h.records[0]
	h.records[0].Queued = queued
	if kept := *h.last(); first.Called+h.call.minHold > kept.Until && first.Kind == history.Granted && err == nil {
		kept.Kind = history.Kept
		kept.Entered = kept.Until
		kept.Until = first.Called + h.call.minHold
		h.records = append(h.records, kept)
	}
	for _, r := range h.records {
		for _, r.Name = range h.call.names {
			c.run.record(r)
		}
	}
	switch {
	case err == nil, h.detached, c.process.killed.Load():
	case h.call.limited && errors.Is(err, client.ErrRenewLimit):
	case h.call.limited:
		c.complain(h.call, first.Called, history.AnyFault, "unlock: %v", err)
	default:
		c.complain(h.call, first.Called, history.Outage, "unlock: %v", err)
	}
}
