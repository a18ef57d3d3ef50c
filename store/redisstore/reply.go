package redisstore

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/batonlock/baton/store"
)

// The script answers with an array whose first element says what follows:
//
//	Held     number, ms left, depth, joined, want, ms to stay out
//	Queued   now, ms to wake, ahead, ms of pause, a holder's trace and note
//	Busy     want, a holder's note
//	Paused   ms of pause
//
// Any other [store.Status] has nothing. These are for this package alone:
const (
	// again has a cursor: the operation ran out of work before it was done.
	again store.Status = 100 + iota
	// more has another reply: the operation is done, but its lock must be settled.
	more
	// page has now, the next id, whether it follows on, and tickets, for Inspect.
	page
	// beaten has now, ms of pause, the epoch, the cause, and the overdue locks.
	beaten
	// flushed answers a settle: the server's other groups may have lost their keys too.
	flushed
)

var (
	errMalformed = errors.New("the key holds something that Baton did not write")
	errFlushed   = errors.New("the server has lost its keys")
)

// unfinished is the error of an operation that must be sent again, with the cursor
// as its After. [session.Do] returns it only when time has run out.
type unfinished struct {
	cursor string
}

func (*unfinished) Error() string { return "the lock has too many tickets to finish in time" }

// values is an array that the script returned. A missing element reads as zero.
type values []any

func at[T any](v values, i int) (element T) {
	if i < len(v) {
		element, _ = v[i].(T)
	}
	return element
}

func (v values) duration(i int) time.Duration {
	return time.Duration(min(at[int64](v, i), maxMillis)) * time.Millisecond
}

// decodeReply fills in op from the script's value for it.
//
// Some fields that Redis has no other use for carry news to [session.Do], which
// clears them. Far says that the lock must be settled. A Beat's Tickets have the
// overdue locks' keys as their IDs. Joined says that a page follows on the last.
func decodeReply(op *store.Op, value any) {
	op.Reply = store.Reply{Resent: op.Resent}
	op.Err = nil
	switch value := value.(type) {
	case error:
		op.Err = value
	case int64:
		op.Status = store.Done
		if value > 0 {
			op.Status = store.Held
			op.Number = value
			op.Left = op.TTL
		}
	case string:
		r := record{}
		decodeReply(op, r.parse(value))
		if r.bad {
			op.Err = errMalformed
		}
	case []any:
		decodeArray(op, value)
	default:
		op.Err = errMalformed
	}
}

func decodeArray(op *store.Op, v values) {
	r := &op.Reply
	r.Status = store.Status(at[int64](v, 0))
	switch r.Status {
	case store.Held:
		r.Number = at[int64](v, 1)
		r.Left = v.duration(2)
		r.Depth = int(at[int64](v, 3))
		r.Joined = at[int64](v, 4) == 1
		r.Want = store.Want(at[int64](v, 5))
		r.Wake = v.duration(6)
	case store.Queued:
		r.Now = at[int64](v, 1)
		r.Left = store.WaitTTL
		r.Wake = v.duration(2)
		if r.Wake > 0 {
			r.Wake += time.Millisecond // the script's times are rounded down
		}
		r.Ahead = int(at[int64](v, 3))
		r.Pause = v.duration(4)
		r.Holder = at[string](v, 5)
		r.HolderNote = at[string](v, 6)
	case store.Busy:
		r.Want = store.Want(at[int64](v, 1))
		r.HolderNote = at[string](v, 2)
	case store.Paused:
		r.Pause = v.duration(1)
	case again:
		op.Err = &unfinished{cursor: at[string](v, 1)}
	case more:
		decodeReply(op, at[any](v, 1))
		r.Far = true
	case page:
		r.Status = store.Done
		r.Joined = at[int64](v, 3) == 1
		r.Tickets, op.Err = decodePage(at[[]any](v, 4), at[int64](v, 1))
		if next := at[string](v, 2); op.Err == nil && next != noTicket {
			op.Err = &unfinished{cursor: next}
		}
	case beaten:
		r.Status = store.Done
		r.Now = at[int64](v, 1)
		r.Pause = v.duration(2)
		r.Epoch = at[int64](v, 3)
		r.Cause = at[string](v, 4)
		for _, member := range at[[]any](v, 5) {
			text, _ := member.(string)
			r.Tickets = append(r.Tickets, store.Ticket{ID: strings.TrimPrefix(text, "d")})
		}
	case flushed:
		op.Err = errFlushed
	default:
	}
}

// decodePage reads the id, stored value, note and end of each ticket, and leaves
// out those that have ended.
func decodePage(v values, now int64) (tickets []store.Ticket, err error) {
	for i := 0; i < len(v); i += 4 {
		t, ok := decodeTicket(at[string](v, i+1), now)
		if !ok {
			return nil, errMalformed
		}
		t.ID = at[string](v, i)
		t.Note = at[string](v, i+2)
		t.Left = time.UnixMilli(at[int64](v, i+3)).Sub(time.UnixMilli(now))
		if t.Left > 0 {
			tickets = append(tickets, t)
		}
	}
	return tickets, nil
}

func decodeTicket(value string, now int64) (t store.Ticket, ok bool) {
	r := record{value: value}
	t.Number = r.number(ticketNumber)
	t.Kept = r.number(ticketKept) == 1
	since := time.UnixMilli(r.number(ticketSince))
	if t.Number > 0 {
		since = time.UnixMicro(t.Number)
	}
	t.Age = max(0, time.UnixMilli(now).Sub(since))
	r.request(ticketTTL, &t)
	return t, !r.bad
}

// explain turns an error of the script into one that names its cause.
func (s *session) explain(op *store.Op) {
	text := op.Err.Error()
	switch code, word, _ := strings.Cut(strings.TrimPrefix(text, "ERR "), " "); {
	case code == "WRONGTYPE" && word == "mark":
		op.Err = fmt.Errorf("key %q: %w, or a number too high for a fence", s.mark(s.Group(op.Name)), errMalformed)
		op.Final = true
	case code == "WRONGTYPE" && word == "state":
		op.Err = fmt.Errorf("key %q: %w", s.state(s.Group(op.Name)), errMalformed)
		op.Final = true
	case strings.Contains(text, "WRONGTYPE") || errors.Is(op.Err, errMalformed):
		op.Err = fmt.Errorf("key %q: %w (WRONGTYPE)", s.key(op.Name), errMalformed)
		op.Final = true
	case code == "MIGRATING":
		op.Err = errors.New("the slot of this lock is migrating")
	case strings.Contains(text, "OOM command") && s.policy.Load() != nil:
		op.Err = fmt.Errorf("%w (%s)", op.Err, *s.policy.Load())
	case scriptLine.MatchString(text):
		op.Err = &scriptError{op.Err}
	}
}

// scriptError names the files and lines of the script that an error mentions.
type scriptError struct{ error }

func (e *scriptError) Error() string { return theScript.locate(e.error.Error()) }
func (e *scriptError) Unwrap() error { return e.error }

// decodeNotice reads a message. Its kind is 'G' for a whole TTL, 'g' for less, 'w'
// for Due, 'W'anted, 'r'evived, 'e'victed or 'd'isowned.
func decodeNotice(payload string) (store.Notice, bool) {
	r := record{value: payload}
	n := store.Notice{Ticket: r.text(noticeTicket), At: r.number(noticeAt), Number: r.number(noticeNumber)}
	want := noticeNumber.then(1)
	switch r.text(noticeKind) {
	case "G":
		n.Kind = store.Granted
		n.Want = store.Want(r.number(want))
		n.Holder = r.after(want)
	case "g":
		n.Kind = store.Granted
		// A script that knows nothing of beats names a time that the key may not reach.
		if store.FlagsOf(n.Ticket)&store.Beats != 0 {
			n = store.Notice{Kind: store.Offered, Ticket: n.Ticket}
		}
	case "w":
		n.Kind = store.Due
	case "W":
		n.Kind = store.Wanted
		n.Want = store.Want(r.number(want))
	case "r":
		n.Kind = store.Revived
		n.Name = r.after(noticeNumber)
	case "e":
		n.Kind = store.Evicted
		n.Reason = r.after(noticeNumber)
	case "d":
		n.Kind = store.Disowned
	}
	return n, !r.bad && n.Kind != 0
}
