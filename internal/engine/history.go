package engine

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// maxHistories bounds the names that a client remembers. Past it, it forgets any.
	maxHistories = 4096
	// maxTimedNames is how many of a call's names share its work's length.
	maxTimedNames = 4
	// minHalfLife is the least time in which an estimate that nothing confirms halves.
	minHalfLife = 5 * time.Second
)

// history is what a client has lately seen of one name. Only speed rests on it.
type history struct {
	// work is how long work under the lock takes, and spread how much that varies.
	work, spread time.Duration
	timed        time.Time

	orderedUntil  time.Time
	noLingerUntil time.Time
	recalls       int
}

var noHistory history

// recollect returns name's history, which must not be changed.
func (e *Engine) recollect(name string) *history {
	if h := e.histories[name]; h != nil {
		return h
	}
	return &noHistory
}

// remember returns name's history, to change.
func (e *Engine) remember(name string) *history {
	h := e.histories[name]
	if h != nil {
		return h
	}
	for other := range e.histories {
		if len(e.histories) < maxHistories {
			break
		}
		delete(e.histories, other)
	}
	h = new(history)
	e.histories[name] = h
	return h
}

// recordWork learns from the work under l, which has just ended with its context in
// the state ctxErr. It keeps a mean and a deviation, as TCP does of round trips.
func (e *Engine) recordWork(l *Lease, ctxErr error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now()
	took := now.Sub(l.entered())
	for _, hold := range l.holds[:min(len(l.holds), maxTimedNames)] {
		h := e.remember(hold.name)
		h.work, h.spread = h.faded(now)
		sample := took
		if errors.Is(ctxErr, context.DeadlineExceeded) {
			sample = max(2*took, h.work) // it was cut short, and would have taken longer
		} else if ctxErr != nil {
			continue
		}
		if h.timed.IsZero() {
			h.work = sample
			h.spread = sample / 8
		}
		h.spread += ((sample - h.work).Abs() - h.spread) / 4
		h.work += (sample - h.work) / 8
		h.timed = now
	}
}

// faded lowers an estimate that no work has confirmed for long. One that is so high
// that no caller waits would otherwise never be corrected.
func (h *history) faded(now time.Time) (work, spread time.Duration) {
	halvings := min(now.Sub(h.timed)/max(minHalfLife, 4*h.work), 62)
	return h.work >> halvings, h.spread >> halvings
}

// needs is how much time work on this name should be left with.
func (h *history) needs(now time.Time) time.Duration {
	work, spread := h.faded(now)
	return work + max(work/8, 3*spread)
}

// shed fails a call that has had to wait once less of its deadline is left than its
// work needs. Until then it returns when that will be.
func (a *attempt) shed(now time.Time) (at time.Time, err error) {
	if a.deadline.IsZero() {
		return at, nil
	}
	var needs time.Duration
	for _, c := range a.claims[:min(len(a.claims), maxTimedNames)] {
		needs = max(needs, a.lease.engine.recollect(c.Name).needs(now))
	}
	left := a.deadline.Sub(now)
	switch {
	case needs == 0:
		return at, nil
	case left > needs:
		return a.deadline.Add(-needs), nil
	case !a.queued:
		a.late = true
		return at, nil
	}
	left = max(left, 0).Round(time.Microsecond)
	needs = needs.Round(time.Microsecond)
	return at, fmt.Errorf("%w: %v of its time is left, and work under this lock has lately needed %v: %w", errShed, left, needs, context.DeadlineExceeded)
}

// checkRoom refuses a claim that would wait behind most of this client's callers.
func (e *Engine) checkRoom(c *Claim, most int) error {
	if most == 0 || !c.waits() {
		return nil
	}
	line := e.lines[c.Name]
	if line == nil {
		return nil
	}
	waiting := line.waiting
	if line.first() == nil {
		// Those that will find a free seat are only waiting for the server's answer.
		waiting -= max(0, c.seats()-line.seated)
	}
	if waiting >= most {
		return fmt.Errorf("%w: %d in this client", ErrQueueFull, waiting)
	}
	return nil
}
