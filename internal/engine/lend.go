package engine

import (
	"slices"
	"time"

	"github.com/batonlock/baton/store"
)

// provisional reports whether h's call is joint and still lacks a name.
func (h *hold) provisional() bool {
	a := h.lease.attempt
	return a != nil && a.cohort != nil && a.unanswered > 0
}

// lend lets in the first caller on t that lacks only seats which nobody is using. A
// cohort takes no new calls, so those that it passes are delayed only so often.
func (t *ticket) lend(now time.Time) {
	if len(t.seated) != 1 || !t.seated[0].provisional() {
		return
	}
	if t.seated[0].borrow(now) {
		return
	}
	for _, h := range t.party.waiting {
		if h.borrow(now) {
			return
		}
	}
}

// borrow seats h's call on all the names that it lacks, or on none.
func (h *hold) borrow(now time.Time) bool {
	if !h.provisional() {
		return false
	}
	holds := h.lease.holds
	lacks := func(h *hold) bool { return h != nil && h.state == waiting }
	if slices.ContainsFunc(holds, func(h *hold) bool { return lacks(h) && !h.party.canLend(now) }) {
		return false
	}
	for _, h := range holds {
		if lacks(h) {
			t := h.party.granted()
			t.unseatAll()
			t.startTurn(slices.Index(h.party.waiting, h), now)
		}
	}
	return true
}

// canLend reports whether a turn could start now, but for a caller that cannot use its seat yet.
func (p *party) canLend(now time.Time) bool {
	t := p.granted()
	if t == nil || p.Mode != store.Exclusive || len(t.seated) != 1 {
		return false
	}
	return t.seated[0].provisional() && t.seated[0].held() && t.ready(now)
}
