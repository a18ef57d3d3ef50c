// Package delay adds a fixed, accurate delay to connections and to simulated work.
//
// Go's own timers will not do: on Linux an idle runtime rounds a sleep up to
// the next millisecond, so a busy contender would get a faster link than a
// quiet one.
package delay

import (
	"context"
	"iter"
	"sync"
	"time"
)

// A Line runs functions a fixed time after they were handed to it, in order,
// on one goroutine. Functions that fall due together share one wake-up.
type Line struct {
	delay time.Duration
	alarm *alarm
	wake  chan struct{} // signals that pending is not empty
	stop  chan struct{}

	mu      sync.Mutex
	pending []entry
}

type entry struct {
	due time.Time
	run func()
}

// NewLine starts a line with the given delay.
func NewLine(delay time.Duration) (*Line, error) {
	alarm, err := newAlarm()
	if err != nil {
		return nil, err
	}
	l := &Line{delay: delay, alarm: alarm, wake: make(chan struct{}, 1), stop: make(chan struct{})}
	go l.run()
	return l, nil
}

// Close stops the line. Functions still pending may never run.
func (l *Line) Close() { close(l.stop) }

// Sleep blocks for the line's delay.
func (l *Line) Sleep() {
	if l.delay == 0 {
		return
	}
	done := make(chan struct{})
	l.later(func() { close(done) })
	<-done
}

// SleepContext is [Line.Sleep] that ends early with ctx, and then returns its error.
func (l *Line) SleepContext(ctx context.Context) error {
	done := make(chan struct{})
	l.later(func() { close(done) })
	select {
	case <-done:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// later schedules run, which must not block for long.
func (l *Line) later(run func()) {
	l.mu.Lock()
	l.pending = append(l.pending, entry{time.Now().Add(l.delay), run})
	l.mu.Unlock()
	signal(l.wake)
}

func (l *Line) run() {
	defer l.alarm.close()
	var batch []entry
	for {
		select {
		case <-l.stop:
			return
		case <-l.wake:
		}
		l.mu.Lock()
		batch, l.pending = l.pending, batch[:0]
		l.mu.Unlock()
		for _, e := range batch {
			if left := time.Until(e.due); left > 0 {
				l.alarm.sleep(left)
			}
			e.run()
		}
		clear(batch)
	}
}

// Pace calls run at each of times, which must not go back. A call that is late
// does not make the later ones late.
func Pace(times iter.Seq[time.Time], run func(planned time.Time)) error {
	alarm, err := newAlarm()
	if err != nil {
		return err
	}
	defer alarm.close()
	for planned := range times {
		if left := time.Until(planned); left > 0 {
			alarm.sleep(left)
		}
		run(planned)
	}
	return nil
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
