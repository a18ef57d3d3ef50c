//go:build unix

package main

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/test/harness"
)

// process is a worker as a test sees it.
type process struct {
	*harness.Child
	t       *testing.T
	version string
	sent    int
	replies map[int]reply
}

// pending is a request that has been sent. One that acquires also stands for its lease.
type pending struct {
	*process
	request request
}

func (p *process) send(q request) pending {
	p.t.Helper()
	p.sent++
	q.ID = p.sent
	require.NoError(p.t, p.Send(q))
	return pending{p, q}
}

func (p pending) String() string {
	return fmt.Sprintf("%s: %s %.40q", p.version, p.request.Do, p.request.Call.Names)
}

// answered reports whether the reply came before that of some later request.
func (p pending) answered() bool {
	_, ok := p.replies[p.request.ID]
	return ok
}

// reply waits for the reply.
func (p pending) reply() reply {
	p.t.Helper()
	for !p.answered() {
		var r reply
		p.Decode(p.t, &r)
		p.replies[r.ID] = r
	}
	return p.replies[p.request.ID]
}

// ok waits for the reply, which must be no error.
func (p pending) ok() reply {
	p.t.Helper()
	require.Empty(p.t, p.reply().Err, "%v", p)
	return p.reply()
}

// fails waits for the reply, which must be the error want.
func (p pending) fails(want error) {
	p.t.Helper()
	require.Contains(p.t, p.reply().Err, want.Error(), "%v", p)
}

// then asks something of the lease, once the acquire has succeeded.
func (p pending) then(do string) pending {
	p.t.Helper()
	p.ok()
	return p.send(request{Do: do, Lease: p.request.ID, Call: p.request.Call})
}

func (p *process) acquire(c call) pending {
	p.t.Helper()
	return p.send(request{Do: "acquire", Call: c})
}

// hold is acquire that waits for the lease.
func (p *process) hold(c call) pending {
	p.t.Helper()
	lease := p.acquire(c)
	lease.ok()
	return lease
}

// queue is acquire that waits until the server has it as the nth waiter for its first name.
func (p *process) queue(nth int, c call) pending {
	p.t.Helper()
	waiter := p.acquire(c)
	var info client.LockInfo
	harness.Eventually(p.t, waiter.String()+" waits", func() bool {
		info = p.inspect(c.Names[0])
		require.False(p.t, waiter.answered(), "%v did not wait: %+v", waiter, p.replies[waiter.request.ID])
		return len(info.Waiters) >= nth
	}, func() any { return info })
	return waiter
}

// busy requires that a try of c finds the lock busy.
func (p *process) busy(c call) {
	p.t.Helper()
	c.Try = true
	p.acquire(c).fails(client.ErrBusy)
}

func (p *process) inspect(name string) client.LockInfo {
	p.t.Helper()
	return p.send(request{Do: "inspect", Name: name}).ok().Info
}

func mutex(names ...string) call  { return call{Names: names} }
func nested(names ...string) call { return call{Names: names, Nested: true} }
func reader(name string) call     { return call{Names: []string{name}, Mode: client.Read} }
func writer(name string) call     { return call{Names: []string{name}, Mode: client.Write} }

func permits(name string, n int) call {
	return call{Names: []string{name}, Mode: client.Permits, Permits: n}
}
