package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/batonlock/baton/internal/memstore"
	"github.com/batonlock/baton/internal/test/history"
	"github.com/batonlock/baton/store"
)

// recovery is how long after a fault's end a lock may still be idle, if no ticket is
// left without its client.
const recovery = 3 * time.Second

// An injection is one fault. It has its process to itself, or the server.
type injection struct {
	*run
	*rand.Rand
	process *process
}

var processFaults = []func(*injection){
	func(i *injection) { i.spell(deaf) },
	func(i *injection) { i.spell(stormy) },
	func(i *injection) { i.spell(stormy) },
	func(i *injection) { i.spell(held) },
	func(i *injection) { i.spell(silent) },
	func(i *injection) { i.spell(cut) },
	func(i *injection) { i.kill(cut) },
	func(i *injection) { i.kill(silent) },
	(*injection).shutDown,
}

var serverFaults = []func(*injection){
	(*injection).stallServer,
	func(i *injection) { i.loseData(false) },
	func(i *injection) { i.loseData(true) },
}

// span is a length of time that may or may not outlast a lease and a waiter's place.
func (i *injection) span() time.Duration {
	return 50*time.Millisecond + time.Duration(i.Int64N(int64(3*time.Second)))
}

func (i *injection) tell(process int, format string, args ...any) {
	i.note(logLine{process: process, text: fmt.Sprintf(format, args...)})
}

// outage records that requests fail for d, and that what they leave behind then expires.
func (i *injection) outage(process int, d time.Duration) {
	i.disturb(history.Unreachable, process, d+timeout+store.Heartbeat)
	i.disturb(history.Delayed, history.Everyone, d+2*longDelay+2*i.ttl+recovery)
}

func (i *injection) spell(of weather) {
	p, d := i.process, i.span()
	i.tell(p.number, "%v for %v", of, d)
	if of == deaf {
		i.disturb(history.Unheard, p.number, d+recovery)
		// A lock that lingers is recalled again only by its next renewal.
		i.disturb(history.Delayed, history.Everyone, d+i.ttl)
	} else {
		i.outage(p.number, d)
	}
	p.set(of)
	time.Sleep(d)
	p.set(fine)
}

func (i *injection) kill(how weather) {
	p := i.process
	i.tell(p.number, "killed, and %v", how)
	i.disturb(history.Unreachable, p.number, patience)
	i.disturb(history.Delayed, history.Everyone, 2*i.ttl+recovery)
	p.kill(how)
	i.process = i.spawn()
}

// shutDown excuses nothing.
func (i *injection) shutDown() {
	p := i.process
	i.tell(p.number, "shut down")
	close(p.stopped)
	i.callers.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := p.Shutdown(ctx); err != nil {
			c := &caller{run: i.run, process: p}
			c.complain(&call{names: []history.Name{hot}}, i.now(), history.Nothing, "shutdown: %v", err)
		}
	})
	i.process = i.spawn()
}

// stallServer excuses only a delay, unless the stall is long.
func (i *injection) stallServer() {
	d := i.span()
	i.tell(history.Everyone, "the server stalls for %v", d)
	if d < i.ttl/2-50*time.Millisecond && d < timeout {
		i.disturb(history.Delayed, history.Everyone, d+store.Heartbeat)
	} else {
		i.outage(history.Everyone, d)
	}
	i.stall(d)
	time.Sleep(d)
}

// loseData takes the server back to an old snapshot or to nothing, with or without a
// time in which it is down.
func (i *injection) loseData(toSnapshot bool) {
	var snapshot memstore.Snapshot
	if toSnapshot {
		snapshot = i.server.Snapshot()
		time.Sleep(i.span() / 3)
	}
	var down time.Duration
	if i.IntN(2) == 0 {
		down = i.span() / 3
		i.outage(history.Everyone, down)
	}
	i.tell(history.Everyone, "the server loses data (to a snapshot: %t) and is down for %v", toSnapshot, down)
	i.disturb(history.Forgetful, history.Everyone, down)
	idle := down + recovery
	if toSnapshot {
		idle += 2 * i.ttl // for the holders that it brings back
	}
	i.disturb(history.Delayed, history.Everyone, idle)
	if down > 0 {
		i.setDown(true)
		time.Sleep(down)
		defer i.setDown(false)
	}
	i.server.Restart(snapshot)
}

// setDown breaks or repairs every link.
func (w *world) setDown(down bool) {
	w.mu.Lock()
	w.down = down
	w.mu.Unlock()
	for _, p := range w.everyone() {
		p.change(func() {})
	}
}
