//go:build unix

package chaos

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"math"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/batonlock/baton/internal/test/history"
)

// now reads the machine's monotonic clock, which all processes share.
func now() history.Instant {
	var ts unix.Timespec
	must(unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts))
	return history.Instant(ts.Nano())
}

// must is for a child process, whose crash fails the test.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

// forcing is the kind of a record that stands for a disturbance: a forced claim that
// may have reached the server between Called and Until.
const forcing history.Kind = math.MaxUint8

// A remark is a line of a journal.
type remark struct {
	history.Complaint
	// Starved says that this is no complaint, but a time in which the process did not run.
	Starved bool
}

// A journal is what one process records. It buffers nothing, so it survives a kill.
type journal struct {
	records, remarks *os.File
	slots, leases    atomic.Int64
}

func createJournal(path string) *journal {
	records, err1 := os.Create(path + ".records")
	remarks, err2 := os.Create(path + ".remarks")
	must(errors.Join(err1, err2))
	return &journal{records: records, remarks: remarks}
}

// newLease returns a number that no other process has.
func (j *journal) newLease() int64 { return int64(os.Getpid())<<32 | j.leases.Add(1) }

// An entry is a record with a place in a journal, where each save replaces the last.
type entry struct {
	history.Record
	journal *journal
	slot    int64
}

func (j *journal) add(r history.Record) *entry {
	e := &entry{Record: r, journal: j, slot: j.slots.Add(1) - 1}
	e.save()
	return e
}

func (e *entry) save() {
	data, err := binary.Append(nil, binary.LittleEndian, &e.Record)
	must(err)
	_, err = e.journal.records.WriteAt(data, e.slot*history.RecordSize)
	must(err)
}

func (j *journal) remark(r remark) { must(json.NewEncoder(j.remarks).Encode(r)) }

// readJournal adds the journal at path to h.
func readJournal(h *history.History, path string) error {
	data, err := os.ReadFile(path + ".records")
	if err != nil {
		return err
	}
	records := make([]history.Record, len(data)/history.RecordSize)
	if _, err := binary.Decode(data, binary.LittleEndian, records); err != nil {
		return err
	}
	for _, r := range records {
		switch r.Kind {
		case 0: // it was killed before it filled the slot
		case forcing:
			h.Disturbances = append(h.Disturbances, history.Disturbance{
				From: r.Called, To: r.Until, Process: history.Everyone, Names: map[history.Name]bool{r.Name: true}, Effect: history.Forced,
			})
		default:
			h.Records = append(h.Records, r)
		}
	}
	file, err := os.Open(path + ".remarks")
	if err != nil {
		return err
	}
	defer file.Close()
	for decoder := json.NewDecoder(file); ; {
		var r remark
		switch err := decoder.Decode(&r); {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return nil
		case err != nil:
			return err
		case !r.Starved:
			h.Complaints = append(h.Complaints, r.Complaint)
		default:
			d := history.Disturbance{From: r.From, To: r.To, Process: int(r.Process), Effect: history.Frozen}
			h.Disturbances = append(h.Disturbances, d)
			if r.To-r.From > ttl/2 {
				d.Effect = history.Unreachable
				d.To += recovery
				h.Disturbances = append(h.Disturbances, d)
			}
		}
	}
}
