package redisstore

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/batonlock/baton/store"
)

// Kinds of operation that only this package sends.
const (
	// settle applies the grant rule to a name.
	settle store.Kind = store.Detach + 1 + iota
	// admit readies a group for a new connection, and probe asks whether it must.
	// TTL is a suspicion, as milliseconds, and Reason is the server's INFO.
	admit
	probe
)

var kindArgs = [...]any{
	store.Acquire: "acquire", store.Try: "try", store.Seize: "seize", store.Renew: "renew",
	store.Release: "release", store.Disown: "disown", store.Downgrade: "downgrade",
	store.Upgrade: "upgrade", store.Evict: "evict", store.Inspect: "inspect",
	store.Beat: "beat", store.Restore: "restore", store.Detach: "detach",
	settle: "settle", admit: "admit", probe: "probe",
}

// An operation's own argument is its ticket and these fields, and then its note.
// It ends after the ticket, or after opKnown, if the rest is empty.
var (
	opKnown = field{0, store.TicketLen}.then(16)
	opFloor = opKnown.then(16)
	opSince = opFloor.then(13)
	opAfter = opSince.then(store.TicketLen)
)

// args builds the command for c, as main.lua describes it.
func (s *session) args(c *call) []any {
	const room = 18 // for the head, and a few changes of params
	args := append(make([]any, 0, room+2*len(c.ops)), "evalsha", hashArg, len(c.ops)+2)
	// A pointer to a string becomes an argument without an allocation of its own.
	texts := make([]struct{ key, own string }, len(c.ops))
	if c.withSource {
		args[0], args[1] = "eval", sourceArg
	}
	switch c.tag {
	case noMark:
		args[2] = 1
	case 0:
		args = append(args, s.firstState, s.firstMark)
	default:
		args = append(args, s.state(c.tag), s.mark(c.tag))
	}
	for i, op := range c.ops {
		texts[i].key = s.keyOf(op, c.tag)
		args = append(args, &texts[i].key)
	}
	var last params
	for i, op := range c.ops {
		p := paramsOf(op)
		if p != last {
			args = append(args, kindArgs[p.kind], min(millis(p.ttl), maxMillis), p.text())
			last = p
		}
		texts[i].own = s.ownArg(op, &p)
		args = append(args, &texts[i].own)
	}
	if s.slotted() {
		args = append(args, "slotted")
	}
	return args
}

// keyOf gives an operation on a whole group a key that exists, since a migrating
// slot refuses a call with one that does not.
func (s *session) keyOf(op *store.Op, tag int) string {
	switch {
	case op.Kind != store.Beat && op.Kind != admit && op.Kind != probe:
		return s.key(op.Name)
	case tag == noMark:
		return s.state(tagOf(op.Name))
	default:
		return s.state(tag)
	}
}

// params is what the operations of a batch mostly share. Each argument costs the
// server as much as half a command.
type params struct {
	kind    store.Kind
	ttl     time.Duration
	request store.Request
	since   int64 // if the request has room for it
	reason  string
}

func paramsOf(op *store.Op) params {
	p := params{kind: op.Kind, ttl: op.TTL, reason: op.Reason}
	switch op.Kind {
	case store.Acquire, store.Try, store.Seize, store.Restore:
		p.request = *op.Request
		if op.Since > maxMillis && p.request.Owner == "" && p.request.MinHold == 0 {
			p.since = op.Since
		}
	case store.Release, store.Disown:
		p.request.Trace = op.Trace
		if op.Request != nil && op.Request.Mode == store.Exclusive {
			p.request.Mode = store.Exclusive
		}
	default:
	}
	return p
}

// text is a request for a kind that adds a ticket. For a release it is 'x' if the
// holder is exclusive or else '-', and the trace. For others it is the reason.
func (p *params) text() any {
	switch {
	case p.kind == store.Release || p.kind == store.Disown:
		if p.request.Mode == store.Exclusive {
			return "x" + p.request.Trace
		}
		return "-" + p.request.Trace
	case p.request.Mode != 0:
		return encodeRequest(&p.request, p.since)
	default:
		return p.reason
	}
}

func (s *session) ownArg(op *store.Op, p *params) string {
	id := cmp.Or(op.Ticket, noTicket)
	known := op.Known
	switch op.Kind {
	case store.Beat:
		id = s.cfg.Client + noTicket[len(s.cfg.Client):]
	case store.Acquire, store.Try, store.Seize:
		known = 0
	default:
	}
	floor := op.Floor
	if floor <= known || op.Kind != store.Restore && floor <= s.passed.Load() {
		floor = 0 // the mark has been there
	}
	switch {
	case floor != 0 || op.Since != p.since || op.After != "" || op.Note != "":
		return fmt.Sprintf("%s%016d%016d%013d%s%s", id, known, floor, op.Since-p.since, cmp.Or(op.After, noTicket), op.Note)
	case known >= 1e15: // it has its 16 digits, as any from a clock since 2001 does
		var digits [19]byte
		return id + string(strconv.AppendInt(digits[:0], known, 10))
	case known != 0:
		return fmt.Sprintf("%s%016d", id, known)
	default:
		return id
	}
}
