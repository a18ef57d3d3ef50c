package client

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/queue"
)

// hold is one name, asked for or held, and the leases that share it by
// re-entry. It is its rider's queue.Observer.
type hold struct {
	name  string
	first *Lease // whose acquire asked for it
	rider queue.Rider

	// The mutex of its leases guards the rest.
	mode          Mode
	permits, size int32
	waits         bool
	leases        []*Lease // the live ones
	oneLease      [1]*Lease
	// fence is 0 until it is held.
	fence int64
	// lost is why it is held no longer.
	lost error
	// converting says that an Upgrade or a Downgrade is under way.
	converting bool
}

// Queued emits an acquire's one Wait event.
func (h *hold) Queued(holder string) {
	h.first.mu.Lock()
	defer h.first.mu.Unlock()
	for _, l := range h.leases {
		l.flow.Queued(holder, 0)
		if !l.queued {
			l.queued = true
			l.emit(hooks.Event{Kind: hooks.Wait, Time: time.Now()})
		}
	}
}

func (h *hold) Entered(fence int64) { h.answer(fence, nil) }
func (h *hold) Failed(err error)    { h.answer(0, err) }

func (h *hold) answer(fence int64, err error) {
	h.first.mu.Lock()
	defer h.first.mu.Unlock()
	h.fence = fence
	for _, l := range h.leases {
		// A claim that may wait is busy only when it was tried with others first.
		if l.unanswered--; err != nil && (!errors.Is(err, ErrBusy) || !h.waits) {
			l.lose(named(h.name, l.settings.label, err))
		} else if l.unanswered == 0 {
			l.signal()
		}
	}
}

func (h *hold) Lost(cause error) {
	h.first.mu.Lock()
	defer h.first.mu.Unlock()
	if h.lost = cause; errors.Is(cause, ErrRenewLimit) {
		h.reachLimit() // in case this overtook LimitReached
	}
	for _, l := range slices.Clone(h.leases) {
		l.lostAName = true
		l.lose(named(h.name, l.settings.label, cause))
	}
}

func (h *hold) Renewed() {
	h.first.mu.Lock()
	defer h.first.mu.Unlock()
	for _, l := range h.leases {
		// A lease is renewed once for each time that all its names are.
		if l.state == held {
			if l.renewals++; l.renewals%len(l.holds) == 0 {
				l.emit(hooks.Event{Kind: hooks.Renew, Time: time.Now()})
			}
		}
	}
}

func (h *hold) LimitReached() {
	h.first.mu.Lock()
	defer h.first.mu.Unlock()
	h.reachLimit()
}

func (h *hold) reachLimit() {
	for _, l := range h.leases {
		if !l.limited && l.state == held {
			l.emitLimit()
		}
		l.limited = true
	}
}

// reenter adds l to a hold that an outer lease has, for the claim c.
func (h *hold) reenter(l *Lease, c *Claim) error {
	switch depth := l.settings.depth; {
	case depth == 0:
		return fmt.Errorf("%w: the context comes from a lease on it, and there is no WithReentry", ErrReentry)
	case len(h.leases) >= depth:
		return fmt.Errorf("%w: it is at depth %d", ErrReentry, depth)
	case h.mode == Permits && c.Mode == Permits && int(h.size) != c.Size:
		return invalid("size %d disagrees with the live size %d", c.Size, h.size)
	case h.mode.exclusive() && c.Mode != Vacant, h.mode == c.Mode && c.Permits <= int(h.permits):
		h.leases = append(h.leases, l)
		return nil
	default:
		return fmt.Errorf("%w: the context's %v lease does not cover this %v claim", ErrReentry, h.mode, c.Mode)
	}
}

// dropFrom takes l off holds, and returns the riders that no live lease is left on.
func (l *Lease) dropFrom(holds []*hold, orphans []*queue.Rider) []*queue.Rider {
	for _, h := range holds {
		if h == nil {
			continue
		}
		if h.leases = slices.DeleteFunc(h.leases, func(other *Lease) bool { return other == l }); len(h.leases) == 0 {
			orphans = append(orphans, &h.rider)
		}
	}
	return orphans
}
