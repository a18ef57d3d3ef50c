package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/watchdog"
)

const (
	// maxLate is how many grants in a row may arrive too late to use.
	maxLate = 5
	// stallPatience is how long a caller with no place, and an Unlock, wait for a
	// server that does not answer.
	stallPatience = 8 * time.Second
)

// answered applies the reply to anything but a release. Replies to one ticket
// may come in any order.
func (t *ticket) answered(m *message, sent, now time.Time) {
	p := t.party
	t.unanswered--
	if m.acquires() {
		t.acquiring = false
	}
	if t.renewal == m {
		t.renewal = nil
	}
	if t.state >= leaving {
		// It may have put the ticket on the server after the release.
		switch {
		case t.state == leaving && m.acquires():
			t.release(now)
		case m.Kind != store.Restore || m.Status == 0:
		case t.state == leaving:
			t.putBack = true
		default:
			p.engine.releaseStray(m.Name, t.id)
		}
		return
	}
	if m.Err != nil {
		t.failed(m, now)
		return
	}
	t.shaky = false
	if p.trouble.Load() != nil {
		p.trouble.Store(nil)
	}
	p.line.paused = m.Pause > 0
	if m.Pause > 0 {
		p.line.pauseEnd = now.Add(m.Pause)
		p.engine.suspectPause(now)
	}
	switch m.Status {
	case store.Held:
		t.held(m, sent, now)
	case store.Queued:
		t.queued(m, sent, now)
	case store.Paused:
		t.paused(m, now)
	case store.Gone:
		t.vanish(errVanished, now)
	default:
		t.refused(m, now)
	}
	if t.state != sending {
		early := t.early
		t.early = nil
		for _, n := range early {
			t.notice(n, now)
		}
	}
}

func (t *ticket) refused(m *message, now time.Time) {
	p := t.party
	switch {
	case !m.acquires(): // an Upgrade, whose caller reads the reply
		p.advance(now)
	case m.Status == store.WrongMode:
		t.setState(gone)
		p.fail(fmt.Errorf("%w: the owner holds it in another mode", ErrReentry), now)
	case !t.awaitRecall(m, now):
		t.setState(gone)
		p.fail(ErrBusy, now)
	}
}

// failed handles a server error. Callers that have a place in the queue outlast
// it; those that never got one are told.
func (t *ticket) failed(m *message, now time.Time) {
	p := t.party
	err := m.Err
	t.shaky = true
	t.undescribed = t.undescribed || m.Note != ""
	// The end of an attempt's own time says less than an earlier failure.
	if p.trouble.Load() == nil || !errors.Is(err, context.DeadlineExceeded) {
		p.trouble.Store(&err)
	}
	t.settle(nil)
	stalled := errors.Is(err, store.ErrUnanswered) && now.Sub(t.since) < stallPatience
	placed := p.queued || p.persistent || t.count > 0
	if m.Final || errors.Is(err, store.ErrNotReplicated) || !placed && !stalled {
		p.fail(err, now)
	}
	if t.state < leaving {
		t.wakeup().backOff(p.engine, t)
	}
}

func (t *ticket) queued(m *message, sent, now time.Time) {
	p := t.party
	line := p.line
	switch {
	case m.Known != 0:
		t.vanish(errVanished, now) // the server has gone back in time
		return
	case t.state == granted:
		p.advance(now) // its grant overtook this reply, and may need confirming
		return
	case t.state == sending:
		t.noteRank(m, now)
		t.since = now
		t.setState(queued)
		behind := blocker{trace: currentTrace(m.Holder, m.HolderNote), ahead: m.Ahead}
		p.queue(behind)
		if len(line.queued) == 1 {
			for _, other := range line.backlog {
				other.queue(behind)
			}
		}
		if sent.Before(line.watched) {
			line.poll.by(p.engine, line, now) // its grant may have come before the watch
		}
		p.engine.checkFallback()
		p.advance(now) // more tickets may follow this one
	}
	if t.state != queued {
		return
	}
	if !sent.Before(line.passedAt) {
		line.passed = without(line.passed, t)
	}
	if !t.clearDoubt(sent) && t.unanswered == 0 {
		t.ask(now)
	}
	if t == line.first() || m.Wake > 0 {
		line.planCheck(&m.Reply, sent)
	}
}

// noteRank records where the server may have queued the ticket.
func (t *ticket) noteRank(m *message, now time.Time) {
	p := t.party
	if p.rank == 0 {
		p.rank = m.Now
		if t.batch == 0 || m.Resent {
			p.rankDoubt = int32(min(now.Sub(t.since), time.Hour).Milliseconds()) + 1
		}
	}
	// A Since that errs late does not let a ticket without one go ahead.
	t.earliestRank = cmp.Or(min(m.Since, m.Now), p.rank-int64(p.rankDoubt))
	t.latestRank = cmp.Or(m.Since, m.Now)
}

func (t *ticket) held(m *message, sent, now time.Time) {
	p := t.party
	first := t.state != granted
	if !first && (m.Number < m.Known || m.Number != t.number && !t.upgraded) {
		// A server that lost data granted it anew. Others may have held between.
		t.vanish(errVanished, now)
		return
	}
	if !first && !now.Before(t.valid) && (m.Kind == store.Restore || !t.doubted.IsZero()) {
		// A Restore may have put it back after it had expired, and others may have held between.
		t.vanish(errExpired, now)
		return
	}
	if first && (m.Joined || m.Depth > 1) {
		t.adopted = p.depth == 0
		if !t.adopted && m.Depth > int(p.depth) {
			p.fail(fmt.Errorf("%w: the owner's hold is at depth %d", ErrReentry, p.depth), now)
			return
		}
	}
	if !t.clearDoubt(sent) {
		t.wakeup().by(p.engine, t, now)
	} else if t.next != nil {
		t.next.tries = 0
	}
	unnoticed := t.state == queued
	t.record(m.Number, sent, m.Left, now)
	m.valid = t.valid
	if first {
		t.trace = m.Holder
	}
	if m.Kind == store.Seize && (m.Wake > 0 || m.Resent) {
		t.forced = true
	}
	if m.Floor > 0 {
		t.maxFence = max(t.maxFence, m.Floor<<TurnBits|turnMask)
	}
	if first || m.opens != 0 && m.opens == t.noted {
		t.window = sent.Add(store.TurnWindow)
		// On a slow link the window has passed, and this is the best that a turn can get.
		t.cleared = t.usable(m, now)
	}
	t.settle(nil)
	t.enter(m.Want, now)
	if unnoticed && p.Mode != store.Exclusive {
		p.line.checkNext(now)
	}
}

// usable reports whether a reply leaves a turn enough of its TTL to be renewed in. A
// party fails if none does, time after time.
func (t *ticket) usable(m *message, now time.Time) bool {
	p := t.party
	if m.TTL > 0 && t.valid.Sub(now) >= p.ttl/3 {
		p.late = 0
		return true
	}
	p.late++
	if p.late >= maxLate && len(t.seated) == 0 {
		p.fail(fmt.Errorf("%w: the server answers too slowly for a TTL of %v", ErrLost, p.ttl), now)
	}
	return false
}

// record notes that the server keeps the ticket, as a holder, until since+left.
func (t *ticket) record(number int64, since time.Time, left time.Duration, now time.Time) {
	p := t.party
	t.valid = later(t.valid, since.Add(left-watchdog.Margin(p.ttl, left)))
	if number <= t.number {
		return
	}
	if t.state == granted {
		t.mode = store.Exclusive // an Upgrade got through, perhaps after its caller gave up
	} else {
		t.setState(granted)
		p.line.paused = false
		t.since = now
		t.undescribed = true
		p.open = p.open && p.boarded > 1 && p.Mode == store.Exclusive && !p.lingers
		p.room = min(p.room, p.boarded)
	}
	t.number = number
	t.start(number)
}

// enter lets the callers in on a ticket that was just granted or confirmed.
func (t *ticket) enter(want store.Want, now time.Time) {
	if t.state == granted {
		t.want = max(t.want, want)
		t.party.advance(now)
	}
	t.cleared = false
	if t.state == granted {
		t.wanted(want, now)
	}
}

// vanish ends a ticket that the server no longer keeps as it was. Its holders are
// lost, and the waiting callers queue again in the place that they had.
func (t *ticket) vanish(cause error, now time.Time) {
	p := t.party
	e := p.engine
	wasQueued := t.state == queued
	if len(t.seated) > 0 {
		e.recovery.count(&e.recovery.lost)
	}
	for _, h := range t.seated {
		h.lose(cause)
		h.end()
	}
	if t.state == granted && p.rank == 0 {
		p.rank = max(1, t.number/1000-t.since.Sub(p.since).Milliseconds())
	}
	t.seated = nil
	t.keepUntil = time.Time{}
	t.unlocked = false
	t.settle(cause)
	t.leave(now)
	p.open = false
	p.displaced = true
	p.persistent = p.persistent || t.count > 0
	p.stopLingering(now)
	if p.kind == store.Seize || p.kind == store.Try && t.count == 0 {
		p.fail(cause, now) // it must not wait
	}
	p.kind = store.Acquire
	p.advance(now)
	if wasQueued {
		p.line.checkAll(now)
	}
}
