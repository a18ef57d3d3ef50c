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

	// The header of a hash. Words follow, which docs/redis-format.md lists.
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
	ticketSince  = ticketKept.then(13) // when it began to wait
	ticketTTL    = ticketSince.then(12)
	// A holder has no use for its TTL, and may have a 'j' and a 'd' there.
	ticketJoined   = ticketSince.then(1)
	ticketDetached = ticketJoined.then(1)

	// A notice. What follows depends on its kind.
	noticeKind   = field{0, 1}
	noticeTicket = noticeKind.then(store.TicketLen)
	noticeAt     = noticeTicket.then(13)
	noticeNumber = noticeAt.then(16)
)

// maxMillis is the longest duration that a ticket has room for: over 31 years.
const maxMillis = 1e12 - 1

var noTicket = strings.Repeat("-", store.TicketLen)

// encodeRequest writes the part of a ticket that does not change:
//
//	<mode> <weight> <size> <owner> <min hold> <trace> <pid> <len(host)> <len(label)> <host><label><content>
//
// The users' text comes last and is never parsed. A lone holder's string has no
// field for its rank, so since, if it is not 0, takes the place of the minimum
// hold. Its 13 digits tell it apart.
func encodeRequest(r *store.Request, since int64) []byte {
	b := make([]byte, 0, 40+len(r.Owner)+len(r.Trace)+len(r.Host)+len(r.Label)+len(r.Content))
	word := func(s string) { b = append(append(b, cmp.Or(s, "-")...), ' ') }
	number := func(n int64) { b = append(strconv.AppendInt(b, n, 10), ' ') }
	b = append(b, byte(r.Mode), ' ')
	number(int64(r.Weight))
	number(int64(r.Size))
	word(r.Owner)
	number(cmp.Or(since, min(millis(r.MinHold), maxMillis)))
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
	if f.from < 0 || f.from > f.to || f.to > len(r.value) {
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
	if len(words) < 10 || len(words[0]) != 1 {
		r.bad = true
		return
	}
	t.Mode = store.Mode(words[0][0])
	t.Weight = int(r.parse(words[1]))
	t.Size = int(r.parse(words[2]))
	if t.Size > 0 {
		t.Mode = store.Permits // whatever it is stored as; see link in queue.lua
	}
	t.Trace = strings.TrimPrefix(words[5], "-")
	t.PID = int(r.parse(words[6]))
	host := field{0, int(r.parse(words[7]))}
	label := host.then(int(r.parse(words[8])))
	r.value = words[9]
	t.Host = r.text(host)
	t.Label = r.text(label)
	t.Content = r.after(label)
}
