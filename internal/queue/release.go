package queue

import (
	"cmp"
	"time"

	"github.com/batonlock/baton/store"
)

// leave gives the ticket up. If its Acquire is still on its way, it is released
// both now and after that, since either may reach the server first.
func (t *ticket) leave(now time.Time) {
	if !t.sent {
		t.setState(gone)
		return
	}
	t.setState(leaving)
	t.leftAt, t.shaky = now, false
	t.release(now)
}

func (t *ticket) release(now time.Time) {
	kind, keep := store.Release, time.Duration(0)
	if t.adopted && t.unlocked {
		kind = store.Disown
	}
	if t.keepUntil.After(now) {
		keep = t.keepUntil.Sub(now)
	}
	t.post(kind, keep).overtakes = t.acquiring
}

// released applies the reply to a release, which is retried until it succeeds
// or the ticket must have expired.
func (t *ticket) released(c *call, now time.Time) {
	switch {
	case t.state == gone:
	case c.Err != nil:
		t.receipt.settle(c.Err)
		t.receipt, t.shaky = nil, true
		if expired := now.Sub(t.leftAt) > max(t.fullTTL(), store.WaitTTL); !c.Final && (!expired || now.Before(t.keepUntil)) {
			t.setAlarm(now.Add(t.backOff()))
		}
	case !c.overtakes:
		var err error
		// After a failure, it may be this ticket's own release that got there.
		if c.Status == store.Gone && t.unlocked && !c.Resent && !t.shaky {
			err = errVanished
		}
		t.setState(gone)
		t.receipt.settle(err)
		t.party.engine.nudge(c.Name, now)
	}
}

// Receipt tells when the server has answered for the tickets that riders gave
// up. A nil one has nothing to wait for.
type Receipt struct {
	pending int
	err     error
	done    chan struct{}
}

// track adds the tickets that p is giving up to r, which may be nil.
func (r *Receipt) track(p *party, now time.Time) *Receipt {
	for _, t := range p.leaving {
		if t.receipt != nil {
			r = cmp.Or(r, t.receipt) // an earlier call gave up waiting for it
			continue
		}
		if r == nil {
			r = &Receipt{done: make(chan struct{})}
		}
		r.pending++
		if t.receipt = r; t.shaky {
			t.release(now) // rather than wait for its retry
		}
	}
	return r
}

func (r *Receipt) settle(err error) {
	if r == nil {
		return
	}
	if r.err == nil {
		r.err = err
	}
	if r.pending--; r.pending == 0 {
		close(r.done)
	}
}

var closed = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Done is closed when every ticket is answered for.
func (r *Receipt) Done() <-chan struct{} {
	if r == nil {
		return closed
	}
	return r.done
}

// Err is, once Done, a server's error, or ErrLost if a lock was gone already.
func (r *Receipt) Err() error {
	if r == nil {
		return nil
	}
	return r.err
}
