package redisstore

import (
	"cmp"
	"fmt"
	"time"

	"github.com/batonlock/baton/store"
)

// args builds the command for c, as main.lua describes it.
func (s *session) args(c *call) []any {
	args := append(make([]any, 0, 7+2*len(c.ops)), "evalsha", hashArg, len(c.ops)+1)
	if c.withSource {
		args[0], args[1] = "eval", sourceArg
	}
	switch c.tag {
	case noMark:
		args[2] = 1
	case 0:
		args = append(args, s.firstMark)
	default:
		args = append(args, s.mark(c.tag))
	}
	for _, op := range c.ops {
		args = append(args, s.key(op.Name))
	}
	var last params
	for _, op := range c.ops {
		if p := paramsOf(op); p != last {
			args, last = p.appendTo(args), p
		}
		args = append(args, cmp.Or(op.Ticket, noTicket))
	}
	return args
}

// params is all of an operation but its name and ticket. The operations of a
// batch mostly share them, and each argument costs the server as much as half a command.
type params struct {
	kind          store.Kind
	ttl           time.Duration
	known         int64
	request       store.Request
	after, reason string
}

func paramsOf(op *store.Op) params {
	p := params{kind: op.Kind, ttl: op.TTL, after: op.After, reason: op.Reason}
	switch op.Kind {
	case store.Acquire, store.Try, store.Seize:
		p.request = *op.Request
	case store.Renew:
		p.known = min(op.Known, 1) // only whether it is a waiter's matters
	case store.Downgrade, store.Upgrade, store.Evict:
		p.known = op.Known
	default:
	}
	return p
}

func (p *params) appendTo(args []any) []any {
	kind, last := kindArgs[p.kind], any(nil)
	switch {
	case p.after != "":
		kind, last = "follow", p.after+string(encodeRequest(&p.request))
	case p.request.Mode != 0:
		last = encodeRequest(&p.request)
	case p.kind == store.Evict:
		last = fmt.Sprint(p.known, " ", p.reason)
	default:
		last = p.known
	}
	return append(args, kind, millis(p.ttl), last)
}
