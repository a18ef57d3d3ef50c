package redisstore

import (
	"errors"
	"time"

	"github.com/batonlock/baton/store"
)

var errMalformed = errors.New("redisstore: the lock's key holds something that Baton did not write")

// values is an array that the script returned. A missing element reads as zero.
type values []any

func at[T any](v values, i int) (element T) {
	if i < len(v) {
		element, _ = v[i].(T)
	}
	return element
}

func (v values) duration(i int) time.Duration {
	return time.Duration(at[int64](v, i)) * time.Millisecond
}

// decodeReply fills in op from the script's value for it.
func decodeReply(op *store.Op, value any) {
	op.Reply, op.Err = store.Reply{Resent: op.Resent}, nil
	switch value := value.(type) {
	case error:
		op.Err = value
	case int64:
		op.Status = store.Done
		if value > 0 {
			op.Status, op.Number, op.Left = store.Held, value, op.TTL
		}
	case []any:
		decodeArray(op, value)
	default:
		op.Err = errMalformed
	}
}

func decodeArray(op *store.Op, v values) {
	r := &op.Reply
	switch r.Status = store.Status(at[int64](v, 0)); r.Status {
	case store.Held:
		r.Number, r.Left, r.Depth = at[int64](v, 1), v.duration(2), int(at[int64](v, 3))
	case store.Queued:
		r.Now, r.Left, r.Holder = at[int64](v, 1), store.WaitTTL, at[string](v, 3)
		r.Wake = time.Duration(min(at[int64](v, 2), millis(store.WaitTTL))) * time.Millisecond
	case store.WrongSize:
		r.Size = int(at[int64](v, 1))
	case store.Done:
		now := time.UnixMilli(at[int64](v, 1))
		if lone := at[string](v, 3); lone != "" {
			r.Tickets, op.Err = decodeLone(lone, now, v.duration(2))
		} else {
			r.Tickets, op.Err = decodeHash(at[[]any](v, 3), now)
		}
	default:
	}
}

func decodeLone(value string, now time.Time, left time.Duration) ([]store.Ticket, error) {
	r := record{value: value}
	t := store.Ticket{Number: r.number(loneNumber), Left: left}
	t.Age = max(0, now.Sub(time.UnixMicro(t.Number)))
	if r.request(loneNumber, &t); r.bad {
		return nil, errMalformed
	}
	return []store.Ticket{t}, nil
}

// decodeHash walks the list that queue.lua describes.
func decodeHash(pairs values, now time.Time) ([]store.Ticket, error) {
	if len(pairs) == 0 {
		return nil, nil
	}
	fields := make(map[string]string, len(pairs)/2)
	for i := 0; i < len(pairs); i += 2 {
		fields[at[string](pairs, i)] = at[string](pairs, i+1)
	}
	header := record{value: fields["#"]}
	var tickets []store.Ticket
	for id := header.text(headerHead); id != noTicket; {
		r := record{value: fields[id]}
		delete(fields, id) // so that a loop in the list ends as an error
		id = r.text(ticketNext)
		t := store.Ticket{Left: time.UnixMilli(r.number(ticketExpiry)).Sub(now), Number: r.number(ticketNumber), Kept: r.number(ticketKept) == 1}
		since := time.UnixMilli(r.number(ticketSince))
		if t.Number > 0 {
			since = time.UnixMicro(t.Number)
		}
		t.Age = max(0, now.Sub(since))
		if r.request(ticketTTL, &t); r.bad {
			return nil, errMalformed
		}
		if t.Left > 0 {
			tickets = append(tickets, t)
		}
	}
	return tickets, nil
}

var noticeKinds = map[string]store.NoticeKind{"g": store.Granted, "w": store.Due, "e": store.Evicted, "d": store.Disowned}

func decodeNotice(payload string) (store.Notice, bool) {
	r := record{value: payload}
	n := store.Notice{
		Kind: noticeKinds[r.text(noticeKind)], Ticket: r.text(noticeTicket),
		At: r.number(noticeAt), Number: r.number(noticeNumber), Reason: r.after(noticeNumber),
	}
	return n, !r.bad && n.Kind != 0
}
