package engine

import (
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/batonlock/baton/internal/alarm"
	"github.com/batonlock/baton/store"
)

// wakeup is an alarm that is only ever brought forward, and the backoff that paces
// it. The engine's mutex guards it, but for policy, which belongs to the pacer.
type wakeup struct {
	alarm alarm.Alarm
	at    time.Time // zero if it is not set
	// round rises when it rings or is cleared, which makes a pending retry void.
	round  uint32
	tries  uint32 // since the last success
	policy backoff.BackOff
}

// by makes w ring r no later than at.
func (w *wakeup) by(e *Engine, r alarm.Ringer, at time.Time) {
	if !w.set() || at.Before(w.at) {
		w.at = at
		e.alarms.Set(&w.alarm, r, at)
	}
}

func (w *wakeup) set() bool { return !w.at.IsZero() }

// rang must be called when w rings.
func (w *wakeup) rang() {
	w.at = time.Time{}
	w.round++
}

func (w *wakeup) clear(e *Engine) {
	if w.set() {
		e.alarms.Clear(&w.alarm)
	}
	w.rang()
}

// retry asks the pacer to set a wakeup.
type retry struct {
	wakeup *wakeup
	ringer alarm.Ringer
	round  uint32
	first  bool
}

// backOff makes w ring r after the backoff policy's next pause, and within a heartbeat
// whatever the policy says or does.
func (w *wakeup) backOff(e *Engine, r alarm.Ringer) {
	w.by(e, r, time.Now().Add(store.Heartbeat))
	e.pacer.Push(retry{wakeup: w, ringer: r, round: w.round, first: w.tries == 0})
	w.tries++
}

// pollShare is the least time between polls for each line, so that a client that
// waits on very many names does not flood the server.
const pollShare = 500 * time.Microsecond

// pace runs the user's backoff policy, under no mutex.
func (e *Engine) pace(r retry) {
	w := r.wakeup
	if r.first || w.policy == nil {
		w.policy = e.config.Backoff()
	}
	pause := w.policy.NextBackOff()
	if pause == backoff.Stop {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	pause = max(pause, time.Millisecond)
	if _, polls := r.ringer.(*line); polls {
		pause = max(pause, time.Duration(e.heart.waitingLines)*pollShare)
	}
	if w.round == r.round {
		w.by(e, r.ringer, time.Now().Add(pause))
	}
}
