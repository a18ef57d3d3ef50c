package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/batonlock/baton/bench/internal/delay"
	"github.com/batonlock/baton/bench/internal/overlap"
)

// A window is the measured part of a run.
type window struct{ From, To time.Time }

// A tally is what one worker saw.
type tally struct {
	Locks    int             // granted inside the window
	Waits    []time.Duration // for those locks, and the wait still open at the end
	Held     time.Duration   // the part of the window spent working inside the lock
	Overlaps int             // at any time
}

// A crew is what the workers of one process share.
type crew struct {
	workload
	lock        lockFunc
	names       []string // of the keys
	board       *overlap.Board
	work, pause *delay.Line
	window      window
}

// A worker is one goroutine that takes the lock in a loop.
type worker struct {
	*crew
	id int // unique across processes

	mu      sync.Mutex
	tally   tally
	waiting time.Time // when the open wait began; zero if there is none
}

// warmUp takes a lock that nobody else wants, to open connections and load scripts.
func (w *worker) warmUp(ctx context.Context) error {
	unlock, err := w.lock(ctx, request{names: []string{fmt.Sprint(w.names[0], ":warm:", w.id)}})
	if err != nil {
		return err
	}
	return unlock(ctx)
}

// loop runs until the window has ended, or a call fails.
func (w *worker) loop() error {
	ctx := context.Background()
	if !w.Background {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
	}
	for {
		keys, r, weight := w.choose()
		if !w.beginWait() {
			return nil
		}
		unlock, err := w.lock(ctx, r)
		if err != nil {
			return fmt.Errorf("lock: %w", err)
		}
		overlapped := w.board.Enter(keys, weight)
		granted := w.endWait(overlapped)
		if w.Work > 0 {
			w.work.Sleep()
			w.addHold(granted)
		}
		w.board.Leave(keys, weight)
		if err := unlock(ctx); err != nil {
			return fmt.Errorf("unlock: %w", err)
		}
		w.pause.Sleep()
	}
}

// choose picks the next call: its keys on the board, and the weight it puts on each.
func (w *worker) choose() (keys []int, r request, weight int64) {
	keys = []int{w.id}
	if !w.ownKeys() {
		keys[0] = rand.N(w.Keys)
	}
	if w.Pairs {
		keys = append(keys, (keys[0]+1+rand.N(w.Keys-1))%w.Keys)
	}
	for _, key := range keys {
		r.names = append(r.names, w.names[key])
	}
	r.read = rand.Float64() < w.ReadShare
	if r.read || w.Permits > 0 {
		return keys, r, 1
	}
	return keys, r, w.capacity()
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

func (w *worker) addHold(granted time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	from := max(granted.Sub(w.window.From), 0)
	to := min(time.Since(w.window.From), w.window.To.Sub(w.window.From))
	w.tally.Held += max(to-from, 0)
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
