package history

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/batonlock/baton/store"
)

// lateEntry is how long after its eviction a grant may still let its first caller in.
const lateEntry = time.Second

// A Verdict is what the checks found, and how much they covered.
type Verdict struct {
	// Violations are by property: exclusion, fences, order, progress, calls, fenced counter.
	Violations map[string][]string
	// Exempt of the Grants were evicted, or lost by two faults at once.
	Grants, Exempt int
	// Overtaken of the Waits were passed under a fault that allows it.
	Waits, Overtaken int
	// Stale counts the writes that the fence refused.
	Increments, Stale int
	// Excused counts the complaints that a fault explains.
	Excused int
}

// String lists the first few violations of each property.
func (v *Verdict) String() string {
	var b strings.Builder
	for _, property := range slices.Sorted(maps.Keys(v.Violations)) {
		found := v.Violations[property]
		fmt.Fprintf(&b, "%s: %d violations, such as:\n%s\n", property, len(found), strings.Join(found[:min(len(found), 5)], "\n"))
	}
	return b.String()
}

type checker struct {
	Verdict
	*History
	Rules
	// thefts are the disturbances that can take a lock from its holder.
	thefts []Disturbance
}

// Check judges h, whose records and disturbances it sorts.
func Check(h *History, rules Rules) *Verdict {
	c := &checker{History: h, Rules: rules, Verdict: Verdict{Violations: map[string][]string{}}}
	slices.SortFunc(h.Disturbances, func(a, b Disturbance) int { return cmp.Compare(a.From, b.From) })
	// With a fake clock, turns that take no time begin at one instant.
	slices.SortFunc(h.Records, func(a, b Record) int {
		return cmp.Or(cmp.Compare(a.Entered, b.Entered), cmp.Compare(a.Fence, b.Fence))
	})
	for _, d := range h.Disturbances {
		if d.Effect == Forgetful || d.Effect == Forced {
			c.thefts = append(c.thefts, d)
		}
	}
	for i := range rules.Names {
		n := Name(i)
		only := map[Name]bool{n: true}
		c.checkHolds(c.pick(only, Granted, Converted, Kept))
		c.checkFencesByCall(c.pick(only, Granted, Converted, Late))
		c.checkOrder(c.pick(only, Granted, GaveUp))
		if !rules.Joint[n] {
			c.checkProgress(only)
		}
	}
	if len(rules.Joint) > 0 {
		c.checkProgress(rules.Joint)
	}
	c.checkCounter()
	c.checkComplaints()
	return &c.Verdict
}

// pick returns the records of some kinds on some names; on all if names is nil.
func (c *checker) pick(names map[Name]bool, kinds ...Kind) (picked []*Record) {
	for i := range c.Records {
		if r := &c.Records[i]; slices.Contains(kinds, r.Kind) && (names == nil || names[r.Name]) {
			picked = append(picked, r)
		}
	}
	return picked
}

func (c *checker) violate(property, format string, args ...any) {
	c.Violations[property] = append(c.Violations[property], fmt.Sprintf(format, args...))
}

func (c *checker) seconds(at Instant) string {
	if at == 0 {
		return "-"
	}
	return fmt.Sprintf("%.6f", (at - c.Began).Seconds())
}

func (c *checker) show(r *Record) string {
	shape := string(rune(r.Mode))
	if r.Mode == store.Permits {
		shape = fmt.Sprintf("%d of %d", r.Weight, r.Size)
	}
	return fmt.Sprintf("{%s, process %d, %s, called %s, queued %s, held %s to %s, fence %d}",
		c.Names[r.Name], r.Process, shape, c.seconds(r.Called), c.seconds(r.Queued), c.seconds(r.Entered), c.seconds(r.Until), r.Fence)
}

// fit reports whether records may all hold at once.
func fit(records ...*Record) bool {
	first := records[0]
	used, size := 0, math.MaxInt
	for i, r := range records {
		if slices.ContainsFunc(records[:i], func(other *Record) bool { return other.Lease == r.Lease }) {
			continue
		}
		if i > 0 && (r.Mode != first.Mode || r.Mode == store.Exclusive) {
			return false
		}
		used += int(r.Weight)
		size = min(size, int(r.Size))
	}
	return used <= size
}

// disturbed reports whether a fault with one of the effects touched the process and the name.
func (c *checker) disturbed(process uint8, n Name, from, to Instant, effects ...Effect) bool {
	return slices.ContainsFunc(c.Disturbances, func(d Disturbance) bool {
		return (d.Process == Everyone || d.Process == int(process)) && d.touches(n, from, to) && slices.Contains(effects, d.Effect)
	})
}

// secondFault reports whether a process had a fault of its own while a server
// recovered from a loss, so that it may not have put its tickets back.
func (c *checker) secondFault(process uint8, n Name, loss Disturbance) bool {
	return slices.ContainsFunc(c.Disturbances, func(d Disturbance) bool {
		cutOff := d.Effect == Frozen || d.Effect == Unreachable
		return cutOff && d.Process == int(process) && d.touches(n, loss.From, loss.To+store.RecoveryPause)
	})
}

// stolen reports whether a process may have lost a ticket on n between two times.
func (c *checker) stolen(process uint8, n Name, from, to Instant) bool {
	return slices.ContainsFunc(c.thefts, func(d Disturbance) bool {
		return d.touches(n, from, to) && (d.Effect == Forced || c.secondFault(process, n, d))
	})
}

// stolenAt is when the server may have dropped the grant of r, if it did. Lost data
// alone is no reason, but for a kept hold, which nobody puts back.
func (c *checker) stolenAt(r *Record) (Instant, bool) {
	for _, d := range c.thefts {
		asked, late := r.Called, c.TTL
		if r.Traits&Lingers != 0 {
			asked -= c.TTL // an earlier call asked for its ticket
		} else if d.Effect == Forced {
			late = lateEntry
		}
		switch {
		case !d.touches(r.Name, asked, max(r.Until, r.Entered)):
		case r.Kind == Kept:
			return d.From, true
		case r.Kind == Granted && r.Entered > d.To+late && !c.disturbed(r.Process, r.Name, d.From, r.Entered, Frozen, Unreachable, Delayed):
		case d.Effect == Forced || c.secondFault(r.Process, r.Name, d):
			return d.From, true
		}
	}
	return 0, false
}

// highest keeps, for each shape, the record with the highest fence.
type highest map[Shape]*Record

func (h highest) add(r *Record) {
	if top := h[r.Shape]; top == nil || r.Fence > top.Fence {
		h[r.Shape] = r
	}
}

func (c *checker) checkFence(earlier highest, r *Record) {
	for _, top := range earlier {
		if top.Fence >= r.Fence && !fit(top, r) {
			c.violate("fences", "%s follows %s", c.show(r), c.show(top))
		}
	}
}

// checkHolds checks that the holds of one name always fit together, and that fences
// rise in the order of entry. Only a stolen grant is exempt, and only from then on.
// A paused holder is not: its records end with its lease, whenever it wakes.
func (c *checker) checkHolds(holds []*Record) {
	var inside []*Record
	earlier := highest{}
	for _, r := range holds {
		if r.Kind == Granted {
			c.Grants++
		}
		sure := *r
		if at, ok := c.stolenAt(r); ok {
			c.Exempt++
			sure.Until = min(at, r.Until)
			if at < r.Entered {
				continue
			}
		}
		inside = slices.DeleteFunc(inside, func(other *Record) bool { return other.Until <= r.Entered })
		inside = append(inside, &sure)
		if !fit(inside...) {
			c.violate("exclusion", "%s entered beside %s", c.show(r), c.show(inside[0]))
		}
		if r.Kind != Kept {
			c.checkFence(earlier, r)
			earlier.add(r)
		}
	}
}

// checkFencesByCall checks that a call gets a higher fence than every conflicting
// one that returned before it began. Only entry on a stolen lock that lingers is exempt.
func (c *checker) checkFencesByCall(byEntry []*Record) {
	earlier := highest{}
	for _, r := range slices.SortedFunc(slices.Values(byEntry), func(a, b *Record) int { return cmp.Compare(a.Called, b.Called) }) {
		for ; len(byEntry) > 0 && byEntry[0].Entered < r.Called; byEntry = byEntry[1:] {
			earlier.add(byEntry[0])
		}
		if r.Traits&Lingers == 0 || !c.stolen(r.Process, r.Name, r.Called-c.TTL, r.Entered) {
			c.checkFence(earlier, r)
		}
	}
}

// checkOrder checks that no waiter was overtaken by a conflicting call that came
// over a fair window after it queued.
func (c *checker) checkOrder(records []*Record) {
	newest := map[Shape]*Record{} // the latest call to have entered
	for _, r := range records {
		if r.Queued != 0 {
			c.Waits++
		}
		for _, other := range newest {
			if r.Queued == 0 || other.Called <= r.Queued+c.FairWindow || fit(r, other) {
				continue
			}
			if c.mayOvertake(other, r) {
				c.Overtaken++
			} else {
				c.violate("order", "%s overtook %s", c.show(other), c.show(r))
			}
			break
		}
		if last := newest[r.Shape]; r.Kind == Granted && r.Traits&Jumps == 0 && (last == nil || r.Called > last.Called) {
			newest[r.Shape] = r
		}
	}
}

// mayOvertake reports whether a fault explains that other entered before waiter. The
// waiter's ticket may have been stolen, or it was out of touch when it came or until its
// place or its grant expired, or other's client did not hear that a lock that lingers was wanted.
func (c *checker) mayOvertake(other, waiter *Record) bool {
	n, until := waiter.Name, other.Entered
	patience := min(cmp.Or(c.ShortestTTL, c.TTL), store.WaitTTL) - 2*TimeToStop(c.TTL)
	return c.stolen(waiter.Process, n, waiter.Called-c.FairWindow, until) ||
		c.disturbed(waiter.Process, n, waiter.Called, waiter.Called, Unreachable) ||
		until > waiter.Called+patience && c.disturbed(waiter.Process, n, waiter.Called, until, Unheard, Frozen, Unreachable) ||
		other.Traits&Lingers != 0 && c.disturbed(other.Process, n, waiter.Called, until, Unheard, Frozen, Unreachable, Delayed)
}

// checkProgress checks that some names are never all idle for long while someone waits
// for one, leaving out the time in which any process or server was disturbed.
func (c *checker) checkProgress(names map[Name]bool) {
	holds := c.pick(names, Granted, Converted, Late)
	// firstCall[i] is the earliest call among holds[i:].
	firstCall := make([]Instant, len(holds))
	earliest := Instant(math.MaxInt64)
	for i, r := range slices.Backward(holds) {
		earliest = min(earliest, r.Called)
		firstCall[i] = earliest
	}
	free := c.Began
	for i, r := range holds {
		from := max(free, firstCall[i])
		if r.Entered-from > c.Promptly && c.undisturbed(names, from, r.Entered) > c.Promptly {
			c.violate("progress", "it was free and awaited from %s until %s", c.seconds(from), c.show(r))
		}
		free = max(free, r.Until)
	}
}

// undisturbed is how much of the time between from and to no disturbance of names covers.
func (c *checker) undisturbed(names map[Name]bool, from, to Instant) (sum time.Duration) {
	for _, d := range c.Disturbances {
		for n := range names {
			if d.touches(n, from, to) {
				sum += max(0, d.From-from)
				from = min(to, d.To)
				break
			}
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
func (c *checker) checkCounter() {
	var operations []porcupine.Operation
	for _, r := range c.pick(nil, Written) {
		operations = append(operations, porcupine.Operation{Call: int64(r.Called), Return: int64(r.Entered), Output: r.Value})
	}
	c.Increments = len(operations)
	c.Stale = len(c.pick(nil, Refused))
	unsure := len(c.pick(nil, Writing))
	if c.Counter < int64(c.Increments) || c.Counter > int64(c.Increments+unsure) {
		c.violate("fenced counter", "it is %d after %d increments and %d that may have been made", c.Counter, c.Increments, unsure)
	}
	if len(operations) > 0 && !porcupine.CheckOperations(counterModel, operations) {
		c.violate("fenced counter", "its increments are not linearizable")
	}
}

func (c *checker) checkComplaints() {
	for _, x := range c.Complaints {
		if slices.ContainsFunc(x.Names, func(n Name) bool { return c.excused(x, n) }) {
			c.Excused++
		} else {
			c.violate("calls", "%s, process %d, %s to %s: %s", c.Names[x.Names[0]], x.Process, c.seconds(x.From), c.seconds(x.To), x.Text)
		}
	}
}

func (c *checker) excused(x Complaint, n Name) bool {
	switch x.Excuse {
	case Starvation:
		return c.disturbed(x.Process, n, x.From, x.To, Frozen)
	case Theft:
		return c.stolen(x.Process, n, x.From, x.To)
	case Deafness:
		return c.stolen(x.Process, n, x.From, x.To) ||
			c.disturbed(x.Process, n, x.To, x.To, Unheard) && c.disturbed(x.Process, n, x.To, x.To, Forgetful)
	case Outage:
		return c.stolen(x.Process, n, x.From, x.To) || c.disturbed(x.Process, n, x.From, x.To, Frozen, Unreachable)
	case AnyFault:
		return slices.ContainsFunc(c.Disturbances, func(d Disturbance) bool { return d.touches(n, x.From, x.To) })
	default:
		return false
	}
}
