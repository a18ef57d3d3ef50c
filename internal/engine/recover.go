package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/store"
)

const (
	// pauseRetry is how often a call that cannot queue asks during a pause.
	pauseRetry = 100 * time.Millisecond
	// restoreMargin is how long before the end of a pause a holder must have been
	// restored, and restoreLeast how long it has for that in any case.
	restoreMargin = 50 * time.Millisecond
	restoreLeast  = 250 * time.Millisecond
)

var (
	errPaused      = errors.New("the server may have lost data, and grants nothing for a moment")
	errNotRestored = fmt.Errorf("%w: the server lost data, and did not take it back in time", ErrLost)
)

// recovery is the client's part in a server's pause; see doc.go.
type recovery struct {
	next wakeup
	// began is zero unless a recovery is under way. The rest is for its event.
	began, ends    time.Time
	cause          string
	restored, lost int
	// suspected is when a reply last told of a pause that no Beat had.
	suspected time.Time
}

func (r *recovery) count(n *int) {
	if !r.began.IsZero() {
		*n++
	}
}

// suspectPause has the client beat at once when a reply tells of a pause.
func (e *Engine) suspectPause(now time.Time) {
	if r := &e.recovery; now.Sub(r.suspected) > store.Heartbeat {
		r.suspected = now
		e.beatNow(now)
	}
}

// noteEpoch starts a recovery if a Beat shows that g's server has paused since the last.
func (e *Engine) noteEpoch(g *group, reply *store.Reply, sent, now time.Time) {
	if reply.Epoch == g.epoch {
		return
	}
	g.epoch = reply.Epoch
	if reply.Pause == 0 && now.Sub(g.oldest) < store.RecoveryPause {
		return // the loss came before every ticket, or its pause would not be over
	}
	r := &e.recovery
	g.stale = true
	r.next.by(e, (*recoverer)(e), now)
	if reply.Pause == 0 {
		return
	}
	ends := later(sent, reply.Sent).Add(reply.Pause)
	g.restoreBy = later(ends.Add(-restoreMargin), now.Add(restoreLeast))
	if r.began.IsZero() {
		r.began = ends.Add(-store.RecoveryPause)
	}
	r.ends = later(r.ends, later(ends, g.restoreBy))
	r.cause = reply.Cause
}

// recoverer is the Engine as its recovery's alarm sees it.
type recoverer Engine

// Ring has the tickets of stale groups checked, ends the holders that were not
// restored in time, and reports the recovery when it is over.
func (r *recoverer) Ring(now time.Time) {
	e := (*Engine)(r)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.recovery.next.rang()
	stale := map[*group]bool{}
	overdue := map[*group]bool{}
	for _, g := range e.heart.groups {
		if g.stale {
			stale[g] = true
		}
		if g.stale && !g.restoreBy.IsZero() {
			g.restoreBy = later(g.restoreBy, now.Add(restoreLeast)) // this alarm may be late
		}
		g.stale = false
		switch {
		case g.restoreBy.IsZero():
		case now.Before(g.restoreBy):
			e.recovery.next.by(e, r, g.restoreBy)
		default:
			overdue[g] = true
			g.restoreBy = time.Time{}
		}
	}
	if len(stale)+len(overdue) > 0 {
		e.eachTicket(func(t *ticket, now time.Time) {
			switch g := e.groupOfName(t.party.line.name); {
			case stale[g]:
				t.doubt(now)
			case overdue[g] && t.state == granted && !t.doubted.IsZero():
				t.vanish(errNotRestored, now)
			}
		})
	}
	e.reportRecovery(now)
}

func (e *Engine) reportRecovery(now time.Time) {
	r := &e.recovery
	switch {
	case r.began.IsZero():
		return
	case now.Before(r.ends):
		r.next.by(e, (*recoverer)(e), r.ends)
		return
	}
	event := hooks.Event{
		Kind:     hooks.Recovery,
		Time:     now,
		Paused:   r.ends.Sub(r.began),
		Restored: r.restored,
		Lost:     r.lost,
		Err:      fmt.Errorf("grants were paused because %s", r.cause),
	}
	r.began = time.Time{}
	r.restored, r.lost = 0, 0
	e.reporter.Push(func() { e.events.Recovered(event) })
}

// doubt has a ticket that the server may have lost confirmed, or put back.
func (t *ticket) doubt(now time.Time) {
	if t.state >= leaving || !t.sent {
		return
	}
	t.doubted = now
	t.undescribed = true
	t.party.stopLingering(now)
	if t.state == queued || t.state == granted {
		t.ask(now)
	}
}

// clearDoubt reports whether a reply to a message sent at sent leaves no doubt.
func (t *ticket) clearDoubt(sent time.Time) bool {
	if t.doubted.IsZero() {
		return true
	}
	if sent.Before(t.doubted) {
		return false
	}
	t.doubted = time.Time{}
	if r := &t.party.engine.recovery; len(t.seated) > 0 {
		r.count(&r.restored)
	}
	return true
}

// paused handles a reply that says the server may have lost data and did nothing.
func (t *ticket) paused(m *message, now time.Time) {
	switch {
	case t.state == sending:
		t.since = now
		t.wakeup().by(t.party.engine, t, now.Add(min(m.Pause+time.Millisecond, pauseRetry)))
	case m.Kind != store.Upgrade:
		t.doubt(now)
	}
}

// pausedSince is how much of a wait that began at began fell into the server's last pause.
func (l *line) pausedSince(began time.Time) time.Duration {
	if l.pauseEnd.IsZero() {
		return 0
	}
	return min(l.pauseEnd.Sub(began), store.RecoveryPause)
}

// outlastPause runs an operation of a held lease, and again while the server is paused.
// It returns [ErrNotHeld] if the lease has ended before or after.
func (l *Lease) outlastPause(ctx context.Context, operation func() error) error {
	if ended := l.notHeld(); ended != nil {
		return ended
	}
	for {
		err := operation()
		if ended := l.notHeld(); ended != nil {
			return ended
		}
		if !errors.Is(err, errPaused) {
			return err
		}
		if err := sleep(ctx, pauseRetry); err != nil {
			return err
		}
	}
}
