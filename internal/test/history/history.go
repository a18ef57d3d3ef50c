// Package history is what the chaos test and the simulation record, and the one
// set of rules, from docs/guarantees.md, by which both are checked.
package history

import (
	"time"

	"github.com/batonlock/baton/store"
)

// An Instant is a reading of a clock that all the processes share. It is never 0.
type Instant = time.Duration

// A Name is a lock's index in [Rules.Names].
type Name uint8

// Kind says what a [Record] is.
type Kind uint8

// The kinds of record.
const (
	Granted   Kind = iota + 1 // a hold of one name
	Converted                 // the part of a hold after Upgrade or Downgrade
	Kept                      // the part of a minimum hold that follows its Unlock
	Late                      // a grant whose lease had ended when its caller looked
	GaveUp                    // a wait that reached its limit at Entered
	Writing                   // an increment that may have been stored
	Written                   // an increment that was
	Refused                   // an increment whose fence was stale
)

// Traits say which promises do not apply to a call.
type Traits uint8

const (
	// Jumps marks a call that may pass the queue: by force, or into its owner's hold.
	Jumps Traits = 1 << iota
	// Lingers marks a call that may enter without asking the server.
	Lingers
)

// Shape says whom a hold shares its name with. Weight and Size are for permits.
type Shape struct {
	Mode         store.Mode
	Weight, Size uint8
}

// The shapes that have no permits.
var (
	Exclusive = Shape{Mode: store.Exclusive}
	Shared    = Shape{Mode: store.Shared}
	Vacant    = Shape{Mode: store.Vacant}
)

// Permits is the shape of n permits of a semaphore.
func Permits(n, size int) Shape {
	return Shape{Mode: store.Permits, Weight: uint8(n), Size: uint8(size)}
}

// RecordSize is the size of a [Record] in package binary. Records in a file never
// straddle a page, so a killed process leaves none half written.
const RecordSize = 64

// A Record is one hold, wait or increment.
type Record struct {
	// Queued is 0 unless a call for one name reported that it had to wait.
	Called, Queued, Entered Instant
	// Until is when the holder began to unlock or, if that is sooner, the end of
	// the time to stop that follows its lease's expiry.
	Until Instant
	Fence int64
	// Lease is the same in all records of one lease, and of one owner token.
	Lease int64
	// Value is what an increment wrote.
	Value   int64
	Kind    Kind
	Process uint8
	Name    Name
	Shape
	Traits Traits
	_      byte
}

// An Excuse says which faults may explain a [Complaint].
type Excuse uint8

// The excuses.
const (
	Nothing    Excuse = iota
	Starvation        // the process was paused, or got no CPU
	Theft             // the lock was taken by force, or lost while the process had a fault too
	Deafness          // theft, or its subscriptions were silent while a primary failed
	Outage            // starvation or theft, or the process could not reach the server
	AnyFault          // of any process
)

// A Complaint is something that a process should not see in good weather.
type Complaint struct {
	Process uint8
	// Names are those of the call.
	Names    []Name
	From, To Instant
	Excuse   Excuse
	Text     string
}

// Effect is what a fault does.
type Effect uint8

// The effects.
const (
	Delayed     Effect = iota // a lock may be idle while others wait, and nothing worse
	Unheard                   // notices do not arrive
	Frozen                    // the process does not run
	Unreachable               // requests do not arrive, or have yet to recover
	Forgetful                 // writes made up to its end may be lost
	Forced                    // the holders of the time are evicted
)

// Everyone is the process of a [Disturbance] that concerns all.
const Everyone = -1

// A Disturbance is a time in which a fault may suspend some promises.
type Disturbance struct {
	From, To Instant
	// Process is the one that it concerns, or [Everyone].
	Process int
	// Names are those that it concerns; nil for all.
	Names  map[Name]bool
	Effect Effect
}

func (d *Disturbance) touches(n Name, from, to Instant) bool {
	return d.From <= to && from <= d.To && (d.Names == nil || d.Names[n])
}

// A History is all that a run recorded.
type History struct {
	Records      []Record
	Complaints   []Complaint
	Disturbances []Disturbance
	// Counter is the last value of the fenced counter, if the run has one.
	Counter int64
}

// Rules are what the checks need to know of a run.
type Rules struct {
	Names []string
	// Joint are the names that calls take several at a time. Such a call keeps some idle
	// while it waits for the next, so they make progress as a group.
	Joint map[Name]bool
	Began Instant
	// TTL is that of most calls. ShortestTTL is set if some have a shorter one.
	TTL, ShortestTTL time.Duration
	// FairWindow includes the time by which messages may pass each other.
	FairWindow time.Duration
	// Promptly is what "at once" may take.
	Promptly time.Duration
}

// TimeToStop is how long after a lease's expiry nobody else may enter. It is the
// documented figure, not the watchdog's own, which is under test.
func TimeToStop(ttl time.Duration) time.Duration { return min(ttl/10, 100*time.Millisecond) }
