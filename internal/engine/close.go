package engine

import (
	"context"
	"slices"
	"time"

	"github.com/batonlock/baton/store"
)

// closeLimit bounds each of Close's two waits: for the server, and for listeners.
const closeLimit = time.Second

// An engine goes through these phases in order, and may skip the second.
type phase uint8

const (
	open phase = iota
	// draining takes only the calls that are nested in a lease of this engine.
	draining
	closed
)

// Shutdown fails the calls that are not nested in a lease, and closes the engine
// once no lease is left or ctx has ended.
func (e *Engine) Shutdown(ctx context.Context) error {
	e.mu.Lock()
	if e.phase == open {
		e.phase = draining
		e.turnAway()
	}
	err := e.await(ctx, &e.holds)
	e.unlock()
	e.Close()
	return err
}

// Close fails the waiters and ends the leases, whose locks stay until Unlock or expiry.
func (e *Engine) Close() {
	e.mu.Lock()
	if e.phase == closed {
		e.mu.Unlock()
		return
	}
	e.phase = closed
	e.turnAway()
	e.eachTicket(func(t *ticket, _ time.Time) {
		for _, h := range t.seated {
			h.lose(ErrClosed)
		}
	})
	e.announceChange()
	e.watchdog.Close()
	withdrawing, cancel := context.WithTimeout(context.Background(), closeLimit)
	defer cancel()
	_ = e.await(withdrawing, &e.leaving) // what is not withdrawn expires
	e.unlock()

	e.stop()
	e.alarms.Stop()
	e.giveUpReleases()
	e.batcher.Close()
	e.session.Close()
	reporting, cancel := context.WithTimeout(context.Background(), closeLimit)
	defer cancel()
	e.reporter.Wait(reporting)
	e.events.Flush(reporting)
	e.events.Close()
}

// giveUpReleases answers those who wait for a release that will not be retried.
func (e *Engine) giveUpReleases() {
	e.mu.Lock()
	defer e.unlock()
	e.eachTicket(func(t *ticket, _ time.Time) {
		if t.state == leaving && t.shaky {
			t.settle(store.ErrUnanswered)
		}
	})
}

// turnAway fails the waiting calls that the phase no longer admits, and gives back
// the locks that linger.
func (e *Engine) turnAway() {
	n := 0
	for _, line := range e.lines {
		for _, p := range slices.Backward(slices.Collect(line.parties)) {
			now := time.Now()
			for _, h := range slices.Clone(p.waiting) {
				if a := h.lease.attempt; a != nil && !e.admits(a) {
					a.refuse(h.name, ErrClosed)
					h.leave(now)
				}
			}
			p.stopLingering(now)
			n++
			e.breathe(n)
		}
	}
}

func (e *Engine) admits(a *attempt) bool { return e.phase == open || e.phase == draining && a.nested }

// await waits until count, one of the engine's, is 0. It releases the mutex meanwhile.
func (e *Engine) await(ctx context.Context, count *int) error {
	for was := e.phase; *count > 0; {
		if e.phase != was {
			return ErrClosed
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if e.changed == nil {
			e.changed = make(chan struct{})
		}
		changed := e.changed
		e.unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		e.mu.Lock()
	}
	return nil
}

// lower takes one from a count that await may be waiting for.
func (e *Engine) lower(count *int) {
	*count--
	if *count == 0 {
		e.announceChange()
	}
}

func (e *Engine) announceChange() {
	if e.changed != nil {
		close(e.changed)
		e.changed = nil
	}
}
