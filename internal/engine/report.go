package engine

import (
	"fmt"
	"time"

	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/alarm"
	"github.com/batonlock/baton/internal/events"
)

// Listeners are users' code. They run on the caller's goroutine where there is one,
// and otherwise on the engine's reporter; never under a mutex that another lease needs.

// maxUnreported bounds the events of one lease that wait for a stuck listener.
const maxUnreported = 256

// blocker is what a call found in its way.
type blocker struct {
	trace string // of a holder
	ahead int
}

// news is what an attempt's listeners have yet to hear.
type news struct {
	queued, overdue bool
	behind          blocker
}

// noteWait records that the call has a place and must wait.
func (a *attempt) noteWait(behind blocker) {
	if a.queued {
		return
	}
	a.queued = true
	a.behind = behind
	if a.observed || a.late {
		a.signal()
	}
}

func (a *attempt) takeNews() (n news) {
	if a.queued && !a.reported {
		a.reported = true
		n.queued = true
		n.behind = a.behind
	}
	l := a.lease
	if after := l.settings.WarnAfter; after > 0 && !a.warned && !a.complete.Load() && time.Since(l.began) >= after {
		a.warned = true
		n.overdue = true
	}
	return n
}

func (a *attempt) report(n news) {
	l := a.lease
	if n.queued && a.observed {
		l.flow.Queued(n.behind.trace, n.behind.ahead)
		l.flow.Emit(hooks.Event{Kind: hooks.Wait, Time: time.Now()})
	}
	if n.overdue {
		l.flow.Emit(l.warning("waited"))
	}
}

func (a *attempt) reportHandOver() {
	if a.from != "" {
		a.lease.flow.HandedOver(a.from)
	}
	if a.paused > 0 {
		a.lease.flow.Paused(a.paused)
	}
}

func (l *Lease) warning(verb string) hooks.Event {
	place := l.place.String()
	err := fmt.Errorf("the call at %s has %s for over %v", place, verb, l.settings.WarnAfter)
	return hooks.Event{Kind: hooks.Warning, Time: time.Now(), Place: place, Err: err}
}

// holdWarning rings when a lease has been held for Settings.WarnAfter.
type holdWarning struct {
	alarm alarm.Alarm
	lease *Lease
}

func (l *Lease) planWarning() {
	w := &holdWarning{lease: l}
	l.rareParts().warning = w
	l.engine.alarms.Set(&w.alarm, w, l.entered().Add(l.settings.WarnAfter))
}

func (w *holdWarning) Ring(time.Time) {
	l := w.lease
	event := l.warning("held its lock")
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state == held {
		l.post(event)
	}
}

// renewed reports a renewal once for each time that all the lease's names have had one.
func (l *Lease) renewed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state != held {
		return
	}
	l.renewals++
	if int(l.renewals)%len(l.holds) == 0 && len(l.rareParts().unreported) < maxUnreported {
		l.post(hooks.Event{Kind: hooks.Renew, Time: time.Now()})
	}
}

func (l *Lease) reachLimit() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.limited && l.state == held {
		l.postLimit()
	}
	l.limited = true
}

func (l *Lease) postLimit() {
	l.post(hooks.Event{Kind: hooks.RenewExpired, Time: time.Now(), Err: l.named(ErrRenewLimit)})
}

// withFigures completes an event of a lease that was held. It needs the lease's mutex.
func (l *Lease) withFigures(e hooks.Event) hooks.Event {
	e.Fence = l.Fence()
	e.Renewals = int(l.renewals) / len(l.holds)
	return e
}

// post has the reporter emit e. It needs the lease's mutex.
func (l *Lease) post(e hooks.Event) {
	rare := l.rareParts()
	rare.unreported = append(rare.unreported, l.withFigures(e))
	if len(rare.unreported) == 1 {
		l.engine.reporter.Push(func() { l.emit(nil) })
	}
}

// emit emits the events that were posted, and then last, unless that is nil.
func (l *Lease) emit(last *hooks.Event) {
	l.reporting.Lock()
	defer l.reporting.Unlock()
	var posted []hooks.Event
	l.mu.Lock()
	if l.rare != nil {
		posted = l.rare.unreported
		l.rare.unreported = nil
		if l.rare.inner == nil && l.rare.warning == nil && l.rare.unreleased == nil {
			l.rare = nil
		}
	}
	l.mu.Unlock()
	for _, e := range posted {
		l.flow.Emit(e)
	}
	if last != nil {
		l.flow.Emit(*last)
	}
}

// notify emits an event that concerns the whole client.
func (e *Engine) notify(kind hooks.Kind, err error) {
	e.reporter.Push(func() { e.events.Notify(kind, err) })
}

// census describes each name in use, for the gauges.
func (e *Engine) census(yield func(events.Activity)) {
	found := map[*line]*events.Activity{}
	e.mu.Lock()
	e.eachTicket(func(t *ticket, now time.Time) {
		p := t.party
		if len(t.seated) == 0 && len(p.waiting) == 0 {
			return
		}
		activity := found[p.line]
		if activity == nil {
			activity = &events.Activity{Name: p.line.name, Waiting: p.line.waiting, Holding: p.line.seated}
			found[p.line] = activity
		}
		if len(p.waiting) > 0 {
			activity.Lock = p.waiting[0].kind()
			activity.OldestWait = max(activity.OldestWait, now.Sub(p.waiting[0].lease.began))
		}
		if len(t.seated) > 0 {
			activity.Lock = t.seated[0].kind()
			activity.OldestHold = max(activity.OldestHold, now.Sub(t.seated[0].watch.Began()))
		}
	})
	e.mu.Unlock()
	for _, activity := range found {
		if e.groupOf != nil {
			activity.Group = e.groupOf(activity.Name)
		}
		yield(*activity)
	}
}

func (h *hold) kind() hooks.LockKind {
	if len(h.lease.holds) > 1 {
		return hooks.Multi
	}
	return modes[h.mode].kind
}
