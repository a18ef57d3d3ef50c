package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/watchdog"
)

// A hold's states are drawn in doc.go.
type holdState uint8

const (
	left    holdState = iota // or not yet boarded
	waiting                  // in party.waiting
	seated                   // in ticket.seated
)

// hold is one name of one call, from the asking to the release.
type hold struct {
	// These do not change once it has boarded.
	name  string
	lease *Lease // whose call asked for it
	party *party
	trace string
	waits bool

	// The engine's mutex guards these.
	state holdState
	mode  Mode
	// converting says that an Upgrade or a Downgrade is under way.
	converting bool
	ticket     *ticket // once it has been seated

	fence atomic.Int64
	watch watchdog.Lease
	// users counts its leases that have yet to unlock. Lost ones count, since their
	// work may still be running.
	users atomic.Int32

	// mu guards the rest. The watchdog ends leases under it, not under the engine's.
	mu sync.Mutex
	// leases are the live ones that share it: the first, and those that re-entered.
	leases   []*Lease
	oneLease [1]*Lease
	// lost is why it may hold no longer. It keeps its seat while its work stops.
	lost error
}

// newHold makes the hold for claims[i], and says what to ask the server for.
func (a *attempt) newHold(i int) (*hold, ask) {
	l := a.lease
	c := &a.claims[i]
	h := &l.oneHold // which spares the usual lease an allocation
	if h.lease != nil {
		h = new(hold)
	}
	h.name = c.Name
	h.lease = l
	h.mode = c.Mode
	h.waits = c.waits()
	h.leases = append(h.oneLease[:0], l)
	h.users.Store(1)
	h.trace = a.trace
	l.holds[i] = h
	return h, a.askFor(c)
}

func (a *attempt) askFor(c *Claim) ask {
	l := a.lease
	s := l.settings
	ask := ask{kind: store.Acquire, flags: store.Beats, ttl: s.TTL, window: s.FairWindow, depth: int32(min(s.Depth, maxSize))}
	ask.Request = store.Request{
		Mode:    modes[c.Mode].store,
		Weight:  max(c.Permits, 1),
		Size:    c.Size,
		MinHold: s.MinHold,
		Owner:   s.Owner,
		Info:    store.Info{Host: l.engine.host, PID: l.engine.pid, Content: cmp.Or(c.Content, s.Content), Label: s.Label, Trace: a.trace},
	}
	if c.Force {
		ask.kind = store.Seize
	} else if !c.waits() {
		ask.kind = store.Try
	}
	if c.Mode == Vacant {
		ask.MinHold = 0
		ask.Owner = ""
	}
	if c.Keep > 0 {
		ask.window = 0
	} else if c.stage() == 0 && ask.Owner == "" && ask.MinHold == 0 {
		ask.linger = s.Linger
	}
	return ask
}

// seat starts h's turn on t.
func (h *hold) seat(t *ticket, now time.Time) {
	l := h.lease
	line := h.party.line
	h.state = seated
	h.ticket = t
	line.waiting--
	line.seated++
	h.fence.Store(t.nextFence)
	terms := l.settings.Terms
	if len(l.holds) > 1 {
		// The limits start when the lease has every name.
		terms = watchdog.Terms{TTL: terms.TTL, MaxRenewals: watchdog.Unlimited}
	}
	l.engine.watchdog.Start(&h.watch, (*watched)(h), terms, now, t.valid)
}

// unseat puts a hold whose caller has not entered back at the head of its party.
// Its ticket must drop it.
func (h *hold) unseat() {
	p := h.party
	p.engine.watchdog.Stop(&h.watch)
	h.state = waiting
	h.ticket = nil
	h.lease.attempt.unanswered++
	h.lease.attempt.noteWait(blocker{ahead: 1})
	p.line.waiting++
	p.line.seated--
	p.waiting = slices.Insert(p.waiting, 0, h)
}

// leave takes h out of its party or off its seat.
func (h *hold) leave(now time.Time) {
	p := h.party
	switch h.state {
	case left:
		return
	case waiting:
		p.waiting = without(p.waiting, h)
	case seated:
		h.ticket.seated = without(h.ticket.seated, h)
		h.ticket.undescribed = true
	}
	h.end()
	p.advance(now)
}

// end is the last step of a hold that its party or ticket has dropped.
func (h *hold) end() {
	p := h.party
	if h.state == seated {
		p.engine.watchdog.Stop(&h.watch)
		p.line.seated--
	} else {
		p.line.waiting--
	}
	h.state = left
	p.engine.lower(&p.engine.holds)
}

// lose ends the leases on h. It needs no mutex of the engine's, and when it returns
// their contexts have ended.
func (h *hold) lose(cause error) {
	var few [2]*Lease
	h.mu.Lock()
	if h.lost == nil {
		h.lost = cause
	}
	cause = h.lost
	leases := append(few[:0], h.leases...)
	h.mu.Unlock()
	for _, l := range leases {
		if errors.Is(cause, ErrRenewLimit) {
			l.reachLimit() // in case this overtook the watchdog's report
		}
		l.lose(&Error{Name: h.name, Label: l.settings.Label, Err: cause})
	}
}

func (h *hold) loss() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lost
}

// held reports whether h is seated and not lost. It needs the engine's mutex.
func (h *hold) held() bool { return h.state == seated && h.loss() == nil }

func (h *hold) liveLeases() []*Lease {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.leases)
}

// drop takes l off h, and reports whether it was the last live lease there.
func (h *hold) drop(l *Lease) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	before := len(h.leases)
	h.leases = without(h.leases, l)
	return before == 1 && len(h.leases) == 0
}

// reenter adds l to the hold on c's name that one of its outer leases has. It
// returns nil if there is none. Permits are not re-entered: each call takes its own.
func (l *Lease) reenter(c *Claim) (*hold, error) {
	for outer := l.outer; outer != nil; outer = outer.outer {
		if outer.engine != l.engine || !outer.live() {
			continue
		}
		h := outer.holdOf(c.Name)
		if h == nil || h.mode == Permits && c.Mode == Permits {
			continue
		}
		if joined, err := h.admit(l, c.Mode); joined || err != nil {
			return h, err
		}
	}
	return nil, nil
}

// admit adds l to h's leases, unless they have all ended meanwhile.
func (h *hold) admit(l *Lease, mode Mode) (joined bool, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch depth := l.settings.Depth; {
	case h.lost != nil:
		return false, h.lost
	case len(h.leases) == 0:
		return false, nil
	case depth == 0:
		return false, fmt.Errorf("%w: the context comes from a lease on it, and there is no WithReentry", ErrReentry)
	case len(h.leases) >= depth:
		return false, fmt.Errorf("%w: it is at depth %d", ErrReentry, depth)
	case h.mode.exclusive() && mode != Vacant, h.mode == mode:
		h.leases = append(h.leases, l)
		h.users.Add(1)
		return true, nil
	default:
		return false, fmt.Errorf("%w: the context's %v lease does not cover this %v claim", ErrReentry, h.mode, mode)
	}
}

func without[T comparable](list []T, item T) []T {
	if i := slices.Index(list, item); i >= 0 {
		return slices.Delete(list, i, i+1)
	}
	return list
}
