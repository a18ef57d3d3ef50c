//go:build unix

package chaos

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// promptly is what "at once" may take on a busy machine. It is under a waiter's
// heartbeat and the TTL, so that a lost wake-up and a ghost both exceed it.
const promptly = 500 * time.Millisecond

// A verdict is what the checks found, and how much they covered.
type verdict struct {
	*history
	began      instant
	losses     []disturbance
	violations map[string][]string

	grants, forgotten, waits, overtaken, increments, stale, excused int
}

func check(h *history, began instant) *verdict {
	v := &verdict{history: h, began: began, violations: map[string][]string{}}
	slices.SortFunc(h.disturbances, func(a, b disturbance) int { return cmp.Compare(a.from, b.from) })
	for _, d := range h.disturbances {
		if d.kind == forgetful {
			v.losses = append(v.losses, d)
		}
	}
	for n := range names {
		all := h.records[n]
		slices.SortFunc(all, func(a, b record) int { return cmp.Compare(a.Entered, b.Entered) })
		v.checkHolds(pick(all, granted, converted))
		v.checkFencesByCall(pick(all, granted, converted, late))
		v.checkOrder(pick(all, granted, gaveUp))
		if n < account || n >= private {
			v.checkProgress(n, pick(all, granted, converted))
		}
	}
	// A call for several accounts keeps some idle while it waits for the next, so
	// they make progress as a group. A deadlock would stop them all.
	var accounts []*record
	for n := account; n < private; n++ {
		accounts = append(accounts, pick(h.records[n], granted)...)
	}
	slices.SortFunc(accounts, func(a, b *record) int { return cmp.Compare(a.Entered, b.Entered) })
	v.checkProgress(account, accounts)
	v.checkCounter()
	v.checkComplaints()
	return v
}

func pick(records []record, kinds ...recordKind) (picked []*record) {
	for i := range records {
		if slices.Contains(kinds, records[i].Kind) {
			picked = append(picked, &records[i])
		}
	}
	return picked
}

func (v *verdict) violate(property, format string, args ...any) {
	v.violations[property] = append(v.violations[property], fmt.Sprintf(format, args...))
}

func (v *verdict) seconds(at instant) string {
	if at == 0 {
		return "-"
	}
	return fmt.Sprintf("%.6f", (at - v.began).Seconds())
}

func (v *verdict) show(r *record) string {
	return fmt.Sprintf("{%v, process %d, weight %d, called %s, queued %s, held %s to %s, fence %d}",
		r.Name, r.Process, r.Weight, v.seconds(r.Called), v.seconds(r.Queued), v.seconds(r.Entered), v.seconds(r.Until), r.Fence)
}

func conflict(a, b *record) bool { return int(a.Weight)+int(b.Weight) > whole && a.Lease != b.Lease }

// forgottenAt is when a server may have lost the grant of r, if one did. The
// grant must have been asked for by then, and be no older than a TTL.
func (v *verdict) forgottenAt(r *record) (instant, bool) {
	for _, d := range v.losses {
		if d.touches(r.Name, r.Called, r.Until) && r.Entered < d.to+ttl {
			return d.from, true
		}
	}
	return 0, false
}

// disturbed reports whether a fault of one of the kinds touched the process and the name.
func (v *verdict) disturbed(process uint8, n name, from, to instant, kinds ...disturbanceKind) bool {
	return slices.ContainsFunc(v.disturbances, func(d disturbance) bool {
		return (d.process == everyone || d.process == int(process)) && d.touches(n, from, to) && slices.Contains(kinds, d.kind)
	})
}

// highest keeps, for each weight, the record with the highest fence.
type highest map[uint8]*record

func (h highest) add(r *record) {
	if top := h[r.Weight]; top == nil || r.Fence > top.Fence {
		h[r.Weight] = r
	}
}

func (v *verdict) checkFence(earlier highest, r *record) {
	for _, top := range earlier {
		if conflict(top, r) && top.Fence >= r.Fence {
			v.violate("fences", "%s follows %s", v.show(r), v.show(top))
		}
	}
}

// checkHolds checks that the holds of one name never weigh more than the whole,
// and that fences rise in the order of entry. Only a grant that a server lost is
// exempt, and only from then on. A paused holder is not: its records end with
// its lease, whenever it wakes.
func (v *verdict) checkHolds(holds []*record) {
	var inside []record
	earlier := highest{}
	for _, r := range holds {
		if r.Kind == granted {
			v.grants++
		}
		sure := *r
		if at, ok := v.forgottenAt(r); ok {
			v.forgotten++
			if sure.Until = at; at < r.Entered {
				continue
			}
		}
		inside = append(slices.DeleteFunc(inside, func(other record) bool { return other.Until <= r.Entered }), sure)
		weight := 0
		for _, other := range inside {
			weight += int(other.Weight)
		}
		if weight > whole {
			v.violate("exclusion", "%s entered beside %s", v.show(r), v.show(&inside[0]))
		}
		v.checkFence(earlier, r)
		earlier.add(r)
	}
}

// checkFencesByCall checks that a call gets a higher fence than every conflicting
// one that returned before it began. Nothing is exempt, not even lost data.
func (v *verdict) checkFencesByCall(byEntry []*record) {
	earlier := highest{}
	for _, r := range slices.SortedFunc(slices.Values(byEntry), func(a, b *record) int { return cmp.Compare(a.Called, b.Called) }) {
		for ; len(byEntry) > 0 && byEntry[0].Entered < r.Called; byEntry = byEntry[1:] {
			earlier.add(byEntry[0])
		}
		v.checkFence(earlier, r)
	}
}

// checkOrder checks that no waiter was overtaken by a conflicting call that came
// over a fair window after it queued. A waiter may lose its place with the
// server's data, or by being out of touch until its ticket or its grant expires.
func (v *verdict) checkOrder(records []*record) {
	newest := map[uint8]*record{} // the latest call to have entered, for each weight
	for _, r := range records {
		if r.Queued != 0 {
			v.waits++
		}
		for _, other := range newest {
			switch {
			case r.Queued == 0, !conflict(r, other), other.Called <= r.Queued+fairWindow:
				continue
			case v.disturbed(r.Process, r.Name, r.Called-fairWindow, other.Entered, forgetful),
				other.Entered > r.Called+ttl-2*timeToStop && v.disturbed(r.Process, r.Name, r.Called, other.Entered, frozen, unreachable):
				v.overtaken++
			default:
				v.violate("order", "%s overtook %s", v.show(other), v.show(r))
			}
			break
		}
		if last := newest[r.Weight]; r.Kind == granted && (last == nil || r.Called > last.Called) {
			newest[r.Weight] = r
		}
	}
}

// checkProgress checks that a lock is never idle for long while someone waits for
// it, leaving out the time in which any process or server was disturbed.
func (v *verdict) checkProgress(n name, holds []*record) {
	// firstCall[i] is the earliest call among holds[i:].
	firstCall := make([]instant, len(holds))
	for i := len(holds) - 1; i >= 0; i-- {
		if firstCall[i] = holds[i].Called; i+1 < len(holds) {
			firstCall[i] = min(firstCall[i], firstCall[i+1])
		}
	}
	free := v.began
	for i, r := range holds {
		if from := max(free, firstCall[i]); r.Entered-from > promptly && v.undisturbed(from, r.Entered) > promptly {
			v.violate("progress", "%v was free and awaited from %s until %s", n, v.seconds(from), v.show(r))
		}
		free = max(free, r.Until)
	}
}

// undisturbed is how much of the time between from and to no disturbance covers.
func (v *verdict) undisturbed(from, to instant) (sum time.Duration) {
	for _, d := range v.disturbances {
		if d.from < to && d.to > from {
			sum += max(0, d.from-from)
			from = min(to, d.to)
		}
	}
	return sum + to - from
}

// counterModel takes increments, each of which must write more than the one before.
// That holds of any part of a history, so a long one is checked in parts.
var counterModel = porcupine.Model{
	Partition: func(all []porcupine.Operation) [][]porcupine.Operation {
		return slices.Collect(slices.Chunk(all, 1000))
	},
	Init: func() any { return int64(0) },
	Step: func(last, _, wrote any) (bool, any) { return wrote.(int64) > last.(int64), wrote },
}

// checkCounter checks that no update was lost. No fault excuses that.
func (v *verdict) checkCounter() {
	var operations []porcupine.Operation
	for _, r := range pick(v.records[counter], written) {
		operations = append(operations, porcupine.Operation{Call: int64(r.Called), Return: int64(r.Entered), Output: r.Value})
	}
	v.increments, v.stale = len(operations), len(pick(v.records[counter], refused))
	if unsure := len(pick(v.records[counter], writing)); v.counter < int64(v.increments) || v.counter > int64(v.increments+unsure) {
		v.violate("fenced counter", "it is %d after %d increments and %d that may have been made", v.counter, v.increments, unsure)
	}
	if len(operations) > 0 && !porcupine.CheckOperations(counterModel, operations) {
		v.violate("fenced counter", "its increments are not linearizable")
	}
}

var excuses = map[excuse][]disturbanceKind{
	starvation: {frozen},
	lostData:   {forgetful},
	outage:     {frozen, unreachable, forgetful},
}

func (v *verdict) checkComplaints() {
	for _, c := range v.complaints {
		if v.disturbed(c.Process, c.Name, c.From, c.To, excuses[c.Excuse]...) {
			v.excused++
		} else {
			v.violate("calls", "%v, process %d, %s to %s: %s", c.Name, c.Process, v.seconds(c.From), v.seconds(c.To), c.Text)
		}
	}
}
