package queue

import (
	"fmt"
	"time"

	"github.com/batonlock/baton/store"
)

// maxEarly bounds the notices kept for a ticket whose Acquire is unanswered.
const maxEarly = 16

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

// listener is the Engine as the store sees it.
type listener Engine

func (l *listener) Warn(err error) { l.cfg.OnWarning(err) }

func (l *listener) Doubt()       {}
func (l *listener) CutOff(error) {}

func (l *listener) Active() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.lines) > 0 && !l.closed
}

func (l *listener) Notice(n store.Notice) {
	e := (*Engine)(l)
	e.mu.Lock()
	defer e.flushAndUnlock()
	now := time.Now()
	if t := e.tickets[n.Ticket]; t != nil {
		t.notice(n, now)
	} else if line := e.lines[n.Name]; line != nil {
		for p := range line.parties {
			for _, t := range p.tickets {
				t.notice(n, now)
			}
		}
	}
}

// Link has every ticket checked when the connection changes: the server may
// have restarted or failed over, and notices may have been lost.
func (l *listener) Link(err error) {
	e := (*Engine)(l)
	e.mu.Lock()
	defer e.flushAndUnlock()
	now := time.Now()
	e.linked, e.linkErr = err == nil, err
	for _, t := range e.tickets {
		if t.state == queued {
			e.checkFallback()
			t.ask(now)
		} else {
			t.notice(store.Notice{Kind: store.Doubt}, now)
		}
	}
}

// checkFallback reports, once for each outage, that a waiter has to poll.
func (e *Engine) checkFallback() {
	if e.linkErr != nil && !e.fellBack {
		e.fellBack = true
		e.cfg.OnFallback(e.linkErr)
	}
}

func (t *ticket) notice(n store.Notice, now time.Time) {
	switch t.state {
	case sending:
		if t.sent && len(t.early) < maxEarly {
			t.early = append(t.early, n)
		}
	case queued:
		t.noticeQueued(n, now)
	case granted:
		switch n.Kind {
		case store.Evicted, store.Disowned:
			t.vanish(revoked(n), 0, now)
		case store.Doubt:
			t.doubted = now
			t.ask(now)
		default:
		}
	case leaving, gone:
	}
}

func (t *ticket) noticeQueued(n store.Notice, now time.Time) {
	p := t.party
	switch n.Kind {
	case store.Granted:
		p.engine.fellBack = false
		if t.needsReply() {
			t.ask(now)
			return
		}
		t.hold(n.Number, t.anchor, t.local(n.At).Sub(t.anchor), t.anchor, now)
	case store.Due:
		t.wakeBy(t.local(n.At), now)
	case store.Watching:
		t.ask(now)
	case store.Evicted, store.Disowned:
		t.vanish(revoked(n), 0, now)
	case store.Doubt:
	}
}

// nudge has this client's next waiter on name ask at once after a release, when
// no notice will tell it.
func (e *Engine) nudge(name string, now time.Time) {
	l := e.lines[name]
	if e.linked || l == nil || l.queued == 0 {
		return
	}
	for p := range l.parties {
		for _, t := range p.tickets {
			if t.state == queued {
				t.retry = nil
				t.ask(now)
				return
			}
		}
	}
}
