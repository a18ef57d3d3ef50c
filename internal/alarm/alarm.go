// Package alarm rings any number of alarms from one timer and at most one
// goroutine. time.AfterFunc would start a goroutine for each, and thousands come
// due together.
package alarm

import (
	"container/heap"
	"sync"
	"time"
)

// Ringer is what an alarm calls. Ring must not block. It can race with Set and
// Clear, so it must check for itself that something is due.
type Ringer interface {
	Ring(now time.Time)
}

// Alarm is meant to be embedded, and its zero value is unset. The mutex of its
// Clock guards it.
type Alarm struct {
	ringer Ringer
	at     time.Duration // since the clock's epoch
	place  int           // in the heap, from 1; 0 when unset
}

// Clock is a set of alarms on the monotonic clock.
type Clock struct {
	epoch time.Time
	rung  func()

	mu      sync.Mutex
	alarms  alarms
	timer   *time.Timer
	armed   time.Duration // when timer fires; never if it is idle
	ringing bool
	stopped bool
}

const never = time.Duration(1<<63 - 1)

// NewClock returns a clock that calls rung after each run of alarms, so that
// their work can go out as one batch.
func NewClock(rung func()) *Clock {
	c := &Clock{epoch: time.Now(), rung: rung, armed: never}
	c.timer = time.AfterFunc(never, c.ring)
	return c
}

// Floor rounds t down to a multiple of step, which makes alarms ring together.
func (c *Clock) Floor(t time.Time, step time.Duration) time.Time {
	return t.Add(-(t.Sub(c.epoch) % step))
}

// Set makes a ring r at the given time, in place of its earlier setting.
func (c *Clock) Set(a *Alarm, r Ringer, at time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return
	}
	a.ringer = r
	a.at = max(at.Sub(c.epoch), 0) // the distant past would overflow, and stop the timer for good
	if a.place == 0 {
		heap.Push(&c.alarms, a)
	} else {
		heap.Fix(&c.alarms, a.place-1)
	}
	c.arm()
}

// Clear unsets a. The timer stays armed: firing for nothing now and then is
// cheaper than moving it for every short hold.
func (c *Clock) Clear(a *Alarm) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if a.place != 0 {
		heap.Remove(&c.alarms, a.place-1)
	}
}

// Stop ends the clock for good.
func (c *Clock) Stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopped = true
	c.timer.Stop()
}

func (c *Clock) arm() {
	if !c.ringing && !c.stopped && len(c.alarms) > 0 && c.alarms[0].at < c.armed {
		c.armed = c.alarms[0].at
		c.timer.Reset(c.armed - time.Since(c.epoch))
	}
}

func (c *Clock) ring() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ringing {
		return
	}
	c.ringing = true
	c.armed = never
	for !c.stopped && len(c.alarms) > 0 {
		now := time.Now()
		if c.alarms[0].at > now.Sub(c.epoch) {
			break
		}
		ringer := c.alarms[0].ringer
		heap.Pop(&c.alarms)
		c.mu.Unlock()
		ringer.Ring(now)
		c.mu.Lock()
	}
	c.mu.Unlock()
	c.rung()
	c.mu.Lock()
	c.ringing = false
	c.arm()
}

// alarms is a heap, earliest first.
type alarms []*Alarm

func (h alarms) Len() int           { return len(h) }
func (h alarms) Less(i, j int) bool { return h[i].at < h[j].at }

func (h alarms) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i+1, j+1
}

func (h *alarms) Push(x any) {
	a := x.(*Alarm)
	*h = append(*h, a)
	a.place = len(*h)
}

func (h *alarms) Pop() any {
	last := len(*h) - 1
	a := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	a.place = 0
	return a
}
