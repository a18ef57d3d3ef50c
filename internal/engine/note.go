package engine

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/batonlock/baton/store"
)

const (
	// maxNoted bounds the callers in a note, and the stalls.
	maxNoted = 16
	// serialDigits is the length of the number that orders a client's notes.
	serialDigits = 12
)

// note says what the server cannot know of a ticket: who is using it. Clients of
// other releases read it, so its fields keep their names and meanings.
type note struct {
	// Extra is how many more of the client's callers wait for the name than it has
	// tickets waiting. Of a client's notes on one name, the latest counts.
	Extra int `json:"extra,omitempty"`
	// Callers are those that hold, or the first that waits.
	Callers []caller `json:"callers,omitempty"`
	// More counts the holders that Callers leaves out.
	More int `json:"more,omitempty"`
	// Rolling says that further turns may start, or a lease get its fence, without another note.
	Rolling bool `json:"rolling,omitempty"`
	// Idle says that the ticket only lingers, and Recalled that it no longer can.
	Idle     bool `json:"idle,omitempty"`
	Recalled bool `json:"recalled,omitempty"`

	serial string
}

// caller is one call in a note.
type caller struct {
	Fence int64 `json:"fence,omitempty"`
	// LeaseFence is that of its lease, if that has several names and differs.
	LeaseFence int64 `json:"lease,omitempty"`
	// After is how many milliseconds after the ticket's grant its turn began.
	After int64  `json:"after,omitempty"`
	Trace string `json:"trace,omitempty"`
	Place string `json:"place,omitempty"`
	// Stalls are its long waits for other locks.
	Stalls []stall `json:"stalls,omitempty"`
}

// decodeNote returns an empty note for text that it cannot read.
func decodeNote(text string) (n note) {
	if len(text) <= serialDigits || json.Unmarshal([]byte(text[serialDigits:]), &n) != nil {
		return note{}
	}
	n.serial = text[:serialDigits]
	return n
}

// currentTrace is the trace of the caller that holds a ticket now, as far as its note tells.
func currentTrace(ticketTrace, text string) string {
	if ticketTrace == "" {
		return ""
	}
	if n := decodeNote(text); len(n.Callers) > 0 && n.Callers[0].Fence != 0 {
		return n.Callers[0].Trace
	}
	return ticketTrace
}

func (l *line) extraCallers() int { return max(0, l.waiting-l.pending) }

// countsCallers reports whether a new ticket should bring the line's count with it. On
// a hot name no ticket lasts until a heartbeat, so that is the only way.
func (l *line) countsCallers() bool { return l.lasting }

// newNote completes n, and returns its text.
func (t *ticket) newNote(n note) string {
	p := t.party
	e := p.engine
	n.Extra = p.line.extraCallers()
	n.Recalled = store.FlagsOf(t.id)&store.Lingers != 0 && !p.lingers
	if n.Extra > 0 || p.line.crowd != nil {
		crowd := p.line.gather()
		crowd.counted = t
		crowd.extra = n.Extra
		crowd.everExtra = crowd.everExtra || n.Extra > 0
	}
	e.serial++
	t.noted = e.serial
	text, _ := json.Marshal(&n) // these types cannot fail
	return fmt.Sprintf("%0*d%s", serialDigits, e.serial, text)
}

// needsNote reports whether the heartbeat should describe t: if it has lasted and
// changed, or if the line's count of callers has. The note of a waiter that has
// lasted is also the question that [store.NewWaiter] relies on.
func (t *ticket) needsNote(now time.Time) bool {
	line := t.party.line
	line.lasting = true
	if t.undescribed && now.Sub(t.since) >= store.TurnWindow {
		return true
	}
	extra := line.extraCallers()
	if line.crowd == nil {
		return extra > 0
	}
	return extra != line.extra || line.counted == nil && line.everExtra
}

// describe sends t's note. Unless that says otherwise, no turn starts without another,
// so that a forced release can tell whose turn it is.
func (t *ticket) describe(now time.Time) {
	p := t.party
	m := t.ask(now)
	if m == nil {
		return
	}
	if t.state != granted {
		var n note
		if len(p.waiting) > 0 {
			n.Callers = []caller{{Place: p.waiting[0].lease.place.String()}}
		}
		m.Note = t.newNote(n)
		t.undescribed = now.Sub(t.since) < store.TurnWindow
		return
	}
	if len(t.seated) > 0 {
		m.TTL = t.extensionFor(m)
	}
	lacksAName := func(h *hold) bool { return h.lease.attempt != nil }
	n := note{Idle: p.idle(), Rolling: p.lingering() || slices.ContainsFunc(t.seated, lacksAName)}
	for _, h := range t.notable() {
		n.Callers = append(n.Callers, h.caller(t, h.fence.Load(), h.watch.Began()))
	}
	n.More = len(t.seated) - len(n.Callers)
	t.window = time.Time{}
	t.undescribed = false
	m.Note = t.newNote(n)
}

// extensionFor keeps a note from extending a hold, which is the watchdog's business.
func (t *ticket) extensionFor(m *message) time.Duration {
	if m.Kind == store.Restore {
		return m.TTL
	}
	return 0
}

// notable returns the seated holds for a note: the oldest, and those that are stalled.
func (t *ticket) notable() []*hold {
	if len(t.seated) <= maxNoted {
		return t.seated
	}
	holds := slices.Clone(t.seated[:1])
	for _, h := range t.seated[1:] {
		if len(holds) < maxNoted && len(h.stalls()) > 0 {
			holds = append(holds, h)
		}
	}
	return holds
}

// caller describes h, whose turn on t has the given fence and start.
func (h *hold) caller(t *ticket, fence int64, began time.Time) caller {
	l := h.lease
	c := caller{Fence: fence, After: began.Sub(t.since).Milliseconds(), Trace: h.trace, Place: l.place.String(), Stalls: h.stalls()}
	if l.Fence() > fence {
		c.LeaseFence = l.Fence()
	}
	return c
}
