//go:build unix

package chaos

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// An instant is a reading of the machine's monotonic clock, which all processes share.
type instant = time.Duration

func now() instant {
	var ts unix.Timespec
	must(unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts))
	return instant(ts.Nano())
}

// must is for a child process, whose crash fails the test.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

type recordKind uint8

const (
	granted   recordKind = iota + 1 // a hold of one name
	converted                       // the part of a hold after Upgrade or Downgrade
	late                            // a grant whose lease had ended when its caller looked
	gaveUp                          // a wait that reached its limit at Entered
	writing                         // an increment that may have been stored
	written                         // an increment that was
	refused                         // an increment whose fence was stale
)

// A record is one hold, wait or increment. Its 64 bytes never straddle a page,
// so a killed process leaves none half written.
type record struct {
	// Queued is 0 unless a call for one name reported that it had to wait.
	Called, Queued, Entered instant
	// Until is when the holder began to unlock or, if that is sooner, the end of
	// the time to stop that follows its lease's expiry.
	Until instant
	Fence int64
	// Lease is the same in all records of one lease. Value is what an increment wrote.
	Lease, Value int64
	Kind         recordKind
	Process      uint8
	Name         name
	Weight       uint8
	_            [4]byte
}

const recordSize = 64

// An excuse is the kind of fault that may explain something.
type excuse uint8

const (
	nothing    excuse = iota
	starvation        // the process was paused, or got no CPU
	lostData          // the name's server lost writes
	outage            // any of those, or the process could not reach the server
)

// A complaint is something that a process should not see in good weather.
type complaint struct {
	Process  uint8
	Name     name
	From, To instant
	Excuse   excuse
	Text     string
	// Starved says that this is no complaint, but a time in which the process did not run.
	Starved bool
}

// A journal is what one process records. It buffers nothing, so it survives a kill.
type journal struct {
	records, complaints *os.File
	slots, leases       atomic.Int64
}

func createJournal(path string) *journal {
	records, err1 := os.Create(path + ".records")
	complaints, err2 := os.Create(path + ".complaints")
	must(errors.Join(err1, err2))
	return &journal{records: records, complaints: complaints}
}

// An entry is a record with a place in a journal, where each save replaces the last.
type entry struct {
	record
	journal *journal
	slot    int64
}

func (j *journal) add(r record) *entry {
	e := &entry{record: r, journal: j, slot: j.slots.Add(1) - 1}
	e.save()
	return e
}

func (e *entry) save() {
	data, err := binary.Append(nil, binary.LittleEndian, &e.record)
	must(err)
	_, err = e.journal.records.WriteAt(data, e.slot*recordSize)
	must(err)
}

func (j *journal) complain(c complaint) { must(json.NewEncoder(j.complaints).Encode(c)) }

// A disturbance is a time in which a fault may suspend some promises.
type disturbance struct {
	from, to instant
	// process is the one that it concerns, or everyone.
	process int
	// names are those that it concerns; nil for all.
	names map[name]bool
	kind  disturbanceKind
}

const everyone = -1

type disturbanceKind uint8

const (
	unheard     disturbanceKind = iota // notices do not arrive
	frozen                             // the process does not run
	unreachable                        // requests do not arrive, or have yet to recover
	forgetful                          // writes made up to its end may be lost
)

func (d *disturbance) touches(n name, from, to instant) bool {
	return d.from <= to && from <= d.to && (d.names == nil || d.names[n])
}

// A history is all that a run recorded.
type history struct {
	records      [names][]record
	complaints   []complaint
	disturbances []disturbance
	counter      int64 // the fenced counter's last value
}

func (h *history) read(path string) error {
	data, err := os.ReadFile(path + ".records")
	if err != nil {
		return err
	}
	records := make([]record, len(data)/recordSize)
	if _, err := binary.Decode(data, binary.LittleEndian, records); err != nil {
		return err
	}
	for _, r := range records {
		if r.Kind != 0 { // otherwise it was killed before it filled the slot
			h.records[r.Name] = append(h.records[r.Name], r)
		}
	}
	file, err := os.Open(path + ".complaints")
	if err != nil {
		return err
	}
	defer file.Close()
	for decoder := json.NewDecoder(file); ; {
		var c complaint
		switch err := decoder.Decode(&c); {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return nil
		case err != nil:
			return err
		case !c.Starved:
			h.complaints = append(h.complaints, c)
		default:
			d := disturbance{from: c.From, to: c.To, process: int(c.Process), kind: frozen}
			if h.disturbances = append(h.disturbances, d); c.To-c.From > ttl/2 {
				d.kind, d.to = unreachable, c.To+recovery
				h.disturbances = append(h.disturbances, d)
			}
		}
	}
}
