package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// A tally is what one worker saw.
type tally struct {
	Locks    int             // granted inside the window
	Waits    []time.Duration // for those locks, and the wait still open at the end
	Held     time.Duration   // the part of the window spent working inside the lock
	Useful   time.Duration   // the workload's Work, for each of those locks that beat a deadline
	Overlaps int             // at any time
}

// A worker is one goroutine that takes the lock, once or in a loop.
type worker struct {
	*crew

	mu      sync.Mutex
	tally   tally
	waiting time.Time // when the open wait began; zero if there is none
}

// loop runs until the window has ended, or a call fails.
func (w *worker) loop(choices *chooser) error {
	ctx := context.Background()
	if !w.Background {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
	}
	for {
		choice := choices.next()
		if !w.beginWait() {
			return nil
		}
		if err := w.call(ctx, choice); err != nil {
			return err
		}
		w.pause.Sleep()
	}
}

// visit makes one call, whose wait began at arrived. To miss a deadline is no error.
func (w *worker) visit(c choice, arrived time.Time) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if w.Deadline > 0 {
		ctx, cancel = context.WithDeadline(ctx, arrived.Add(w.Deadline))
		defer cancel()
	}
	err := w.call(ctx, c)
	if w.Deadline > 0 && errors.Is(err, context.DeadlineExceeded) {
		w.dropWait()
		return nil
	}
	return err
}

func (w *worker) call(ctx context.Context, c choice) error {
	return w.lock(ctx, c.request, func(ctx context.Context) error {
		overlapped := w.board.Enter(c.keys, c.weight)
		defer w.board.Leave(c.keys, c.weight)
		granted := w.endWait(overlapped)
		if w.Work == 0 {
			return nil
		}
		if w.Deadline == 0 {
			w.work.Sleep()
			w.addHold(granted, false)
			return nil
		}
		err := w.work.SleepContext(ctx)
		w.addHold(granted, err == nil)
		return err
	})
}

// beginWait reports false if the window has ended.
func (w *worker) beginWait() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	if now.After(w.window.To) {
		return false
	}
	w.waiting = now
	return true
}

func (w *worker) dropWait() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting = time.Time{}
}

func (w *worker) endWait(overlapped bool) (granted time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	granted = time.Now()
	if overlapped {
		w.tally.Overlaps++
	}
	if granted.After(w.window.To) {
		return granted // the wait was open at the end
	}
	if granted.After(w.window.From) {
		w.tally.Locks++
		w.tally.Waits = append(w.tally.Waits, granted.Sub(w.waiting))
	}
	w.waiting = time.Time{}
	return granted
}

func (w *worker) addHold(granted time.Time, beatDeadline bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	from := max(granted.Sub(w.window.From), 0)
	to := min(time.Since(w.window.From), w.window.To.Sub(w.window.From))
	w.tally.Held += max(to-from, 0)
	if beatDeadline && granted.After(w.window.From) && granted.Before(w.window.To) {
		w.tally.Useful += w.Work
	}
}

// finish returns the tally once the window has ended. It counts an open wait
// as long as it has lasted so far, or a starved worker would not show at all.
func (w *worker) finish() tally {
	w.mu.Lock()
	defer w.mu.Unlock()
	t := w.tally
	if !w.waiting.IsZero() {
		t.Waits = append(slices.Clip(t.Waits), w.window.To.Sub(w.waiting))
	}
	return t
}
