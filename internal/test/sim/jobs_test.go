package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/test/history"
	"github.com/batonlock/baton/rwlock"
	"github.com/batonlock/baton/semaphore"
	"github.com/batonlock/baton/txn"
)

// The names are in byte order, so callers that nest in this order make no cycle.
var names = []string{"account:0", "account:1", "account:2", "catalog", "hot", "pool"}

const (
	accounts              = 3
	catalog  history.Name = iota + accounts - 1
	hot
	pool
)

// A job is what a caller does once.
type job struct {
	name string
	do   func(*caller)
}

// themes are the sets of jobs that meet on the same names. A run has one or two.
var themes = [][]job{
	{{"mutex", (*caller).mutex}},
	{{"mutex", (*caller).mutex}, {"limit", (*caller).limit}, {"minimum hold", (*caller).minHold}},
	{{"mutex", (*caller).mutex}, {"mutex", (*caller).mutex}, {"owner", (*caller).handOver}},
	{{"mutex", (*caller).mutex}, {"mutex", (*caller).mutex}, {"mutex", (*caller).mutex}, {"force", (*caller).force}},
	{{"read or write", (*caller).readOrWrite}},
	{{"permits", (*caller).permits}},
	{{"transfer", (*caller).transfer}},
	{{"transfer", (*caller).transfer}, {"nest", (*caller).nest}, {"transaction", (*caller).transact}},
}

// lock is a call of Lock, TryLock or Do.
func (c *caller) lock(n history.Name, try bool, opts ...client.LockOption) call {
	p, name := c.process, names[n]
	call := call{names: []history.Name{n}, shape: history.Exclusive, try: try, opts: opts}
	call.take = leased(func(ctx context.Context, opts ...client.LockOption) (*client.Lease, error) {
		if try {
			return p.TryLock(ctx, name, opts...)
		}
		return p.Lock(ctx, name, opts...)
	})
	if !try && c.chance(25) {
		call.take = func(ctx context.Context, opts []client.LockOption, body func(*client.Lease)) error {
			return p.Do(ctx, name, under(body), opts...)
		}
	}
	return call
}

// under turns body into a function for Do or a transaction.
func under(body func(*client.Lease)) func(context.Context) error {
	return func(ctx context.Context) error {
		lease, _ := client.FromContext(ctx)
		body(lease)
		return nil
	}
}

func (c *caller) mutex() {
	call := c.lock(hot, c.chance(10))
	call.work = func(h *hold) {
		if c.chance(10) {
			h.reenter()
		}
		h.sleep()
		if c.chance(5) {
			h.expect("renew", h.Renew(context.Background()))
		}
	}
	c.do(context.Background(), call)
}

// expect complains of an error under a live lease.
func (h *hold) expect(what string, err error) {
	if err != nil && !h.caller.process.killed.Load() {
		h.caller.complain(h.call, h.records[0].Called, history.Outage, "%s: %v", what, err)
	}
}

// reenter leaves the outer hold to show that the inner Unlock kept the lock.
func (h *hold) reenter() {
	inner, err := h.caller.process.TryLock(h.Context(), names[hot], client.WithReentry(2))
	if err == nil {
		if inner.Fence() != h.Fence() {
			err = errors.New("it has another fence")
		}
		err = errors.Join(err, inner.Unlock(context.Background()))
	}
	if err != nil && h.Context().Err() == nil {
		h.caller.complain(h.call, h.records[0].Called, history.Nothing, "re-entry under a live lease: %v", err)
	}
}

// limit may work on until its lease has run out.
func (c *caller) limit() {
	opt := client.WithMaxRenewals(c.IntN(2))
	if c.chance(50) {
		opt = client.WithMaxHold(10*time.Millisecond + c.upTo(shortTTL))
	}
	call := c.lock(hot, false, opt, client.WithTTL(shortTTL))
	call.limited = true
	c.do(context.Background(), call)
}

func (c *caller) minHold() {
	d := 10*time.Millisecond + c.upTo(400*time.Millisecond)
	call := c.lock(hot, c.chance(30), client.WithMinHold(d))
	call.minHold = d
	call.work = func(h *hold) {
		c.run.disturb(history.Delayed, history.Everyone, d, hot)
		h.sleep()
	}
	c.do(context.Background(), call)
}

// handOver locks with an owner token, which a caller in any process then uses: beside
// the first, or to take over after it has detached.
func (c *caller) handOver() {
	owner := c.run.leases.Add(1)
	owned := func(c *caller, opts ...client.LockOption) call {
		call := c.lock(hot, false, append(opts, client.WithOwner(fmt.Sprint(owner)))...)
		call.owner = owner
		call.traits = history.Jumps
		return call
	}
	everyone := c.run.everyone()
	next := &caller{Rand: c.Rand, run: c.run, process: everyone[c.IntN(len(everyone))]}
	join := func(first *hold, opts ...client.LockOption) *hold {
		call := owned(next, opts...)
		// It must not wait for a hold that is gone, while the first waits for it.
		ctx, cancel := context.WithTimeout(context.Background(), 3*c.run.ttl)
		defer cancel()
		h := next.do(ctx, call)
		if h != nil && h.records[0].Fence != first.records[0].Fence {
			next.complain(&call, first.records[0].Called, history.AnyFault, "a holder of the token got another fence")
		}
		return h
	}
	call := owned(c)
	call.work = func(h *hold) {
		if c.chance(50) {
			join(h, client.WithReentry(2))
			return
		}
		h.leave()
		h.detached = h.Detach() == nil
		if h.detached && join(h) == nil {
			c.run.disturb(history.Delayed, history.Everyone, c.run.ttl, hot)
		}
	}
	c.do(context.Background(), call)
}

// force takes the lock from its holder, by a claim or by a release.
func (c *caller) force() {
	ctx, p, since := context.Background(), c.process, c.run.now()
	call := call{names: []history.Name{hot}, shape: history.Exclusive, traits: history.Jumps, try: true}
	var err error
	switch c.IntN(3) {
	case 0:
		call.take = func(ctx context.Context, opts []client.LockOption, body func(*client.Lease)) error {
			return txn.Run(ctx, p.Client, []txn.Step{{Lock: names[hot], Force: true, Commit: under(body)}}, opts...)
		}
		c.do(ctx, call)
	case 1:
		err = p.ForceRelease(ctx, names[hot], "stuck")
	default:
		var info client.LockInfo
		info, err = p.Inspect(ctx, names[hot])
		if len(info.Holders) > 0 {
			err = p.ForceReleaseIf(ctx, names[hot], info.Holders[0].Fence, "stuck")
		}
	}
	if err != nil && !errors.Is(err, client.ErrNotHeld) && !p.gone() {
		c.complain(&call, since, history.Outage, "forced release: %v", err)
	}
}

func (c *caller) readOrWrite() {
	rw := rwlock.New(c.process.Client, names[catalog])
	call := call{names: []history.Name{catalog}, shape: history.Shared, try: c.chance(10)}
	lock, try := rw.RLock, rw.TryRLock
	if c.chance(35) {
		call.shape = history.Exclusive
		lock, try = rw.Lock, rw.TryLock
	}
	if call.try {
		lock = try
	}
	call.take = leased(lock)
	call.work = func(h *hold) {
		h.sleep()
		if h.last().Shape == history.Shared && c.chance(30) {
			called := c.run.now()
			if err := h.Upgrade(context.Background()); err == nil {
				h.convert(history.Exclusive, called)
				h.sleep()
			} else if !errors.Is(err, client.ErrBusy) {
				h.expect("upgrade", err)
			}
		}
		if h.last().Shape == history.Exclusive && c.chance(40) {
			h.convert(history.Shared, h.records[0].Called)
			h.expect("downgrade", h.Downgrade(context.Background()))
			h.sleep()
		}
	}
	c.do(context.Background(), call)
}

// permits uses a semaphore that may be part way through a change of size.
func (c *caller) permits() {
	size, n := 2, 1
	if c.run.resized && c.process.number%2 == 1 {
		size = 4
	}
	if c.chance(25) {
		n = 1 + c.IntN(size)
	}
	sem := semaphore.New(c.process.Client, names[pool], size)
	call := call{names: []history.Name{pool}, shape: history.Permits(n, size), try: c.chance(10)}
	call.take = leased(func(ctx context.Context, opts ...client.LockOption) (*client.Lease, error) {
		if call.try {
			return sem.TryAcquire(ctx, n, opts...)
		}
		return sem.Acquire(ctx, n, opts...)
	})
	c.do(context.Background(), call)
}

// someAccounts returns one or more accounts, in any order.
func (c *caller) someAccounts() (picked []history.Name, texts []string) {
	for _, i := range c.Perm(accounts)[:1+c.IntN(accounts)] {
		picked = append(picked, history.Name(i))
		texts = append(texts, names[i])
	}
	return picked, texts
}

func (c *caller) transfer() {
	picked, texts := c.someAccounts()
	call := call{names: picked, shape: history.Exclusive, try: c.chance(10)}
	call.take = leased(func(ctx context.Context, opts ...client.LockOption) (*client.Lease, error) {
		if call.try {
			return c.process.TryLockAll(ctx, texts, opts...)
		}
		return c.process.LockAll(ctx, texts, opts...)
	})
	c.do(context.Background(), call)
}

// nest takes accounts one under another, in byte order.
func (c *caller) nest() {
	picked, _ := c.someAccounts()
	slices.Sort(picked)
	var take func(ctx context.Context, rest []history.Name)
	take = func(ctx context.Context, rest []history.Name) {
		call := c.lock(rest[0], false)
		call.under = picked[:len(picked)-len(rest)]
		if len(rest) > 1 {
			call.work = func(h *hold) { take(h.Context(), rest[1:]) }
		}
		c.do(ctx, call)
	}
	take(context.Background(), picked)
}

// transact writes or reads accounts, or requires that nobody holds them.
func (c *caller) transact() {
	picked, texts := c.someAccounts()
	call := call{names: picked, shape: []history.Shape{history.Exclusive, history.Shared, history.Vacant}[c.IntN(3)]}
	call.try = call.shape == history.Vacant
	call.take = func(ctx context.Context, opts []client.LockOption, body func(*client.Lease)) error {
		var steps []txn.Step
		for _, name := range texts {
			step := txn.Step{Lock: name, Shared: call.shape == history.Shared}
			if call.shape == history.Vacant {
				step.Require = txn.NotHeld
			}
			steps = append(steps, step)
		}
		steps[0].Commit = under(body)
		err := txn.Run(ctx, c.process.Client, steps, opts...)
		if errors.Is(err, txn.ErrCondition) {
			return client.ErrBusy
		}
		return err
	}
	c.do(context.Background(), call)
}
