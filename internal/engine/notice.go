package engine

import (
	"fmt"
	"time"

	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/store"
)

// maxEarly bounds the notices kept for a ticket whose Acquire is unanswered.
const maxEarly = 16

// link is the state of the store's notices.
type link struct {
	// up says that notices arrive; otherwise err may say why not.
	up  bool
	err error
	// reported says that a Fallback was emitted and no grant was heard of since.
	reported bool
}

// listener is the Engine as the store sees it.
type listener Engine

func (l *listener) Active() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.lines) > 0 && l.phase != closed
}

func (l *listener) Notice(n store.Notice) {
	e := (*Engine)(l)
	e.mu.Lock()
	defer e.unlock()
	now := time.Now()
	switch t := e.tickets[n.Ticket]; {
	case t != nil:
		t.notice(n, now)
	case n.Kind == store.Watching:
		if line := e.lines[n.Name]; line != nil {
			line.gather().watched = now
			line.check(now)
		}
	case n.Kind == store.Granted, n.Kind == store.Offered, n.Kind == store.Revived:
		e.releaseStray(n.Name, n.Ticket)
	}
}

// Link has every line checked when the subscription changes, since notices may have
// been lost. A lock that could not be recalled meanwhile must not linger.
func (l *listener) Link(err error) {
	e := (*Engine)(l)
	e.mu.Lock()
	defer e.unlock()
	e.link.up = err == nil
	e.link.err = err
	e.eachTicket(func(t *ticket, now time.Time) {
		line := t.party.line
		if t == line.first() {
			e.checkFallback()
			line.poll.backOff(e, line) // not at once, so that clients spread out
		}
		if err != nil {
			t.party.stopLingering(now)
		}
	})
	e.beatNow(time.Now())
}

func (l *listener) Doubt() {
	e := (*Engine)(l)
	e.mu.Lock()
	defer e.unlock()
	e.beatNow(time.Now())
}

func (l *listener) CutOff(shard string, err error) {
	e := (*Engine)(l)
	e.mu.Lock()
	defer e.unlock()
	cause := fmt.Errorf("%w: %w", ErrLost, err)
	e.eachTicket(func(t *ticket, now time.Time) {
		if e.session.Shard(t.party.line.name) != shard {
			return
		}
		if t.state == granted {
			t.vanish(cause, now)
		} else if t.state < granted {
			t.doubted = now // a grant that is on its way does not count
		}
	})
}

// checkFallback reports, once for each outage, that a waiter has to poll.
func (e *Engine) checkFallback() {
	if e.link.err != nil && !e.link.reported {
		e.link.reported = true
		e.notify(hooks.Fallback, e.link.err)
	}
}

func (t *ticket) notice(n store.Notice, now time.Time) {
	line := t.party.line
	switch {
	case t.state >= leaving:
	case t.state == sending:
		if t.sent && len(t.early) < maxEarly {
			t.early = append(t.early, n)
		}
	case n.Kind == store.Evicted, n.Kind == store.Disowned:
		t.vanish(revoked(n), now)
	case n.Kind == store.Wanted:
		t.wanted(n.Want, now)
	case t.state == granted:
	case n.Kind == store.Granted, n.Kind == store.Offered:
		t.noticeGrant(n, now)
	case n.Kind == store.Due:
		since, left := line.engine.timeUntil(line.name, n.At)
		line.poll.by(line.engine, line, since.Add(left+time.Millisecond)) // at once if the clock is unknown
	}
}

func (t *ticket) noticeGrant(n store.Notice, now time.Time) {
	p := t.party
	e := p.engine
	e.link.reported = false
	since, left := e.timeUntil(p.line.name, n.At)
	if n.Kind == store.Offered || t.needsReply() || since.IsZero() || !t.doubted.IsZero() {
		t.ask(now)
		return
	}
	// Whatever the clocks say, it was not granted in the future.
	left = min(left, now.Sub(since)+p.ttl)
	grantedAt := since.Add(left - p.ttl)
	t.record(n.Number, since, left, now)
	t.trace = n.Holder
	t.window = grantedAt.Add(store.TurnWindow)
	t.cleared = now.Sub(grantedAt) < firstTurnWindow && t.valid.Sub(now) >= p.ttl/3*2
	t.enter(n.Want, now)
}

func revoked(n store.Notice) error {
	switch {
	case n.Kind == store.Disowned:
		return fmt.Errorf("%w: released by another holder of its owner token", ErrLost)
	case n.Reason != "":
		return fmt.Errorf("%w: released by force: %q", ErrLost, n.Reason)
	default:
		return fmt.Errorf("%w: released by force", ErrLost)
	}
}
