package redisstore

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/batonlock/baton/store"
)

// field is a range of bytes in a stored value. Fixed widths let the script cut
// a value instead of parsing it. Times are the server's, in milliseconds.
type field struct{ from, to int }

func (f field) then(width int) field { return field{f.to, f.to + width} }

var (
	// A lone holder's string. Its request follows.
	loneID     = field{0, store.TicketLen}
	loneNumber = loneID.then(16)

	// The header of a hash. "<due> <ends> <used> <size> <permits>" follows.
	headerHead  = field{0, store.TicketLen}
	headerFirst = headerHead.then(store.TicketLen)
	headerTail  = headerFirst.then(store.TicketLen)
	headerMode  = headerTail.then(1)

	// A ticket in a hash, under its id. Its request follows.
	ticketPrev   = field{0, store.TicketLen}
	ticketNext   = ticketPrev.then(store.TicketLen)
	ticketExpiry = ticketNext.then(13)
	ticketNumber = ticketExpiry.then(16)
	ticketKept   = ticketNumber.then(1)
	ticketSince  = ticketKept.then(13) // when it queued
	ticketTTL    = ticketSince.then(12)

	// A notice. Its reason follows.
	noticeKind   = field{0, 1}
	noticeTicket = noticeKind.then(store.TicketLen)
	noticeAt     = noticeTicket.then(13)
	noticeNumber = noticeAt.then(16)
)

var noTicket = strings.Repeat("-", store.TicketLen)

// encodeRequest writes the part of a ticket that does not change:
//
//	<mode> <weight> <size> <owner> <min hold> <trace> <pid> <len(host)> <len(label)> <host><label><content>
//
// The script reads up to the trace. The users' text comes last and is never parsed there.
func encodeRequest(r *store.Request) []byte {
	b := make([]byte, 0, 40+len(r.Owner)+len(r.Trace)+len(r.Host)+len(r.Label)+len(r.Content))
	word := func(s string) { b = append(append(b, cmp.Or(s, "-")...), ' ') }
	number := func(n int64) { b = append(strconv.AppendInt(b, n, 10), ' ') }
	b = append(b, byte(r.Mode), ' ')
	number(int64(r.Weight))
	number(int64(r.Size))
	word(r.Owner)
	number(millis(r.MinHold))
	word(r.Trace)
	number(int64(r.PID))
	number(int64(len(r.Host)))
	number(int64(len(r.Label)))
	return append(append(append(b, r.Host...), r.Label...), r.Content...)
}

// record reads a stored value. After a field that is missing or malformed, bad is set.
type record struct {
	value string
	bad   bool
}

func (r *record) text(f field) string {
	if f.from > f.to || f.to > len(r.value) {
		r.bad = true
		return ""
	}
	return r.value[f.from:f.to]
}

func (r *record) after(f field) string { return r.text(field{f.to, len(r.value)}) }
func (r *record) number(f field) int64 { return r.parse(r.text(f)) }

func (r *record) parse(text string) int64 {
	n, err := strconv.ParseUint(text, 10, 62)
	r.bad = r.bad || err != nil
	return int64(n)
}

// request reads what encodeRequest wrote, after f, into t.
func (r *record) request(f field, t *store.Ticket) {
	words := strings.SplitN(r.after(f), " ", 10)
	if r.bad = r.bad || len(words) < 10 || words[0] == ""; r.bad {
		return
	}
	t.Mode, t.Weight, t.Size = store.Mode(words[0][0]), int(r.parse(words[1])), int(r.parse(words[2]))
	t.Trace, t.PID = strings.TrimPrefix(words[5], "-"), int(r.parse(words[6]))
	host := field{0, int(r.parse(words[7]))}
	label := host.then(int(r.parse(words[8])))
	r.value = words[9]
	t.Host, t.Label, t.Content = r.text(host), r.text(label), r.after(label)
}
