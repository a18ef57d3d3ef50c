package queue

import (
	"errors"
	"fmt"
	"time"

	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/watchdog"
)

const (
	// recent is how long after the server confirmed a ticket a rider may still be
	// seated on it without asking again.
	recent = time.Second
	// maxStale is how many grants in a row may arrive too late to use.
	maxStale = 5
)

var errVanished = fmt.Errorf("%w: the server no longer has it", ErrLost)

// answered applies the reply to anything but a release. Replies to one ticket
// may come in any order.
func (t *ticket) answered(c *call, sent, now time.Time) {
	p := t.party
	t.asking--
	switch {
	case t.state >= leaving:
		if c.Request != nil && t.state == leaving {
			t.acquiring = false
			t.release(now)
		}
		return
	case c.Err != nil:
		t.acquiring = false
		t.failed(c, now)
		return
	}
	var holdBack time.Duration
	if t.shaky || c.Resent || now.Before(t.valid) {
		holdBack = Grace // if it is gone, it did not simply expire
	}
	t.acquiring, t.shaky, p.trouble = false, false, nil
	switch c.Status {
	case store.Held:
		t.held(c, sent, now)
	case store.Queued:
		if c.Known != 0 {
			t.vanish(errVanished, Grace, now) // the server has gone back in time
		} else if t.state != granted {
			t.wait(&c.Reply, sent, now)
		} else {
			p.advance(now) // its grant overtook this reply, and may need confirming
		}
	case store.Gone:
		t.vanish(errVanished, holdBack, now)
	default:
		if c.Request != nil {
			t.setState(gone)
			p.fail(now, refusal(c))
		}
	}
	early := t.early
	t.early = nil
	for _, n := range early {
		t.notice(n, now)
	}
}

func refusal(c *call) error {
	switch c.Status {
	case store.WrongSize:
		return fmt.Errorf("%w: size %d disagrees with the live size %d", ErrInvalid, c.Request.Size, c.Size)
	case store.WrongMode:
		return fmt.Errorf("%w: the owner holds it in another mode", ErrReentry)
	default:
		return ErrBusy
	}
}

func (t *ticket) held(c *call, sent, now time.Time) {
	p := t.party
	if t.state == granted && (c.Number < c.Known || c.Number != t.number && !t.upgraded) {
		// A server that lost data granted it anew. Others may have held between.
		t.vanish(errVanished, Grace, now)
		return
	}
	if t.state != granted && c.Depth > 1 {
		if t.adopted = p.depth == 0; !t.adopted && c.Depth > int(p.depth) {
			p.fail(now, fmt.Errorf("%w: the owner's hold is at depth %d", ErrReentry, p.depth))
			return
		}
	}
	if !sent.Before(t.doubted) {
		t.doubted = time.Time{}
	}
	t.retry = nil
	t.hold(c.Number, sent, c.Left, now, now)
	if t.state == granted {
		c.valid = t.valid
	}
}

// failed handles a server error. Riders that have a place in the queue outlast
// it; those that never got one are told.
func (t *ticket) failed(c *call, now time.Time) {
	p := t.party
	t.shaky, p.trouble = true, c.Err
	if !p.queued && !p.persistent || c.Final || errors.Is(c.Err, store.ErrNotReplicated) {
		p.fail(now, c.Err)
	}
	if t.state < leaving {
		t.setAlarm(now.Add(t.backOff()))
	}
}

// local converts a server time to a local one that is no later.
func (t *ticket) local(serverMillis int64) time.Time {
	return t.anchor.Add(time.Duration(serverMillis-t.anchorAt) * time.Millisecond)
}

// wait records a Queued reply to a request sent at sent.
func (t *ticket) wait(reply *store.Reply, sent, now time.Time) {
	e := t.party.engine
	if t.state == sending {
		t.setState(queued)
		t.party.queue(reply.Holder)
		t.party.advance(now) // more tickets may follow this one
		e.checkFallback()
	}
	if sent.After(t.anchor) {
		t.anchor, t.anchorAt, t.valid = sent, reply.Now, sent.Add(reply.Left)
	}
	// A notice that overtook this reply may have asked for an earlier time.
	if beat := t.heartbeat(now); !t.wake.After(now) || beat.Before(t.wake) {
		t.setAlarm(beat)
	}
	if reply.Wake > 0 {
		t.wakeBy(sent.Add(reply.Wake), now)
	}
	if !e.linked && !reply.Far {
		t.wakeBy(now.Add(t.backOff()), now)
	}
}

func (t *ticket) wakeBy(at, now time.Time) {
	if at.Before(now) {
		at = now
	}
	if at = at.Add(time.Millisecond); at.Before(t.wake) {
		t.setAlarm(at)
	}
}

// hold records that the server keeps the ticket, as a holder, until since+left.
// It said so no earlier than confirmed.
func (t *ticket) hold(number int64, since time.Time, left time.Duration, confirmed, now time.Time) {
	p := t.party
	valid := since.Add(left - watchdog.Margin(p.ttl, left))
	first := t.state != granted
	if first || valid.After(t.valid) {
		t.valid = valid
	}
	if first {
		t.setState(granted)
		p.open = false
	} else if number > t.number {
		t.mode = store.Exclusive // an Upgrade got through, perhaps after its caller gave up
	}
	t.number = max(t.number, number)
	// A rider needs time to extend the ticket.
	t.fresh = t.valid.Add(-min(p.ttl, store.WaitTTL) / 3)
	if limit := confirmed.Add(recent); limit.Before(t.fresh) {
		t.fresh = limit
	}
	if !now.After(t.fresh) {
		p.stale = 0
	} else if p.stale++; p.stale >= maxStale && len(t.riders) == 0 {
		p.fail(now, fmt.Errorf("%w: the server answers too slowly for a TTL of %v", ErrLost, p.ttl))
	}
	p.advance(now)
}

// vanish ends a ticket that the server no longer keeps as it was. Its holders
// are lost, and its waiting riders queue again after holdBack.
func (t *ticket) vanish(cause error, holdBack time.Duration, now time.Time) {
	p := t.party
	for _, r := range t.riders {
		r.lose(cause)
		r.state = left
	}
	t.riders, t.keepUntil, t.unlocked, p.open = nil, time.Time{}, false, false
	if holdBack > 0 && len(p.waiting) > 0 {
		p.holdBack = now.Add(holdBack)
		p.engine.clock.Set(&p.alarm, p, p.holdBack)
	}
	t.leave(now)
	if p.kind != store.Acquire { // it must not wait
		p.fail(now, cause)
	}
	p.advance(now)
}
