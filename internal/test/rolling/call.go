//go:build unix

package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/txn"
)

// size is that of every semaphore.
const size = 3

// call is a way to take a lock.
type call struct {
	Names   []string
	Mode    client.Mode
	Permits int
	// Nested takes Names with a call for each, in their order. It is only for "work".
	Nested bool
	Try    bool
	// Force and Keep are only for "transact".
	Force bool
	Keep  time.Duration

	TTL, MinHold          time.Duration
	Owner, Content, Label string
}

func (c call) acquire(ctx context.Context, locks *client.Client) (*client.Lease, error) {
	claims := make([]client.Claim, len(c.Names))
	for i, name := range c.Names {
		claims[i] = client.Claim{Name: name, Mode: c.Mode, NoWait: c.Try}
		if c.Mode == client.Permits {
			claims[i].Permits = c.Permits
			claims[i].Size = size
		}
	}
	return locks.Acquire(ctx, claims, c.options()...)
}

// transact runs a transaction on the names, and returns the fence of the first.
func (c call) transact(ctx context.Context, locks *client.Client) (fence int64, err error) {
	steps := make([]txn.Step, len(c.Names))
	for i, name := range c.Names {
		steps[i] = txn.Step{Lock: name, Force: c.Force, Keep: c.Keep}
	}
	steps[0].Commit = func(ctx context.Context) error {
		lease, _ := client.FromContext(ctx)
		fence = lease.FenceOf(c.Names[0])
		return nil
	}
	err = txn.Run(ctx, locks, steps, c.options()...)
	return fence, err
}

func (c call) options() []client.LockOption {
	opts := []client.LockOption{client.WithContent(c.Content), client.WithLabel(c.Label)}
	if c.TTL > 0 {
		opts = append(opts, client.WithTTL(c.TTL))
	}
	if c.MinHold > 0 {
		opts = append(opts, client.WithMinHold(c.MinHold))
	}
	if c.Owner != "" {
		opts = append(opts, client.WithOwner(c.Owner))
	}
	return opts
}

// hold is one name's part in one lease. Its times are those of [now].
type hold struct {
	Name            string
	Mode            client.Mode
	Permits         int
	Fence           int64
	Asked, From, To time.Duration
}

// now reads a clock that all processes share and nobody sets.
func now() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t) // every Unix has this clock
	return time.Duration(t.Nano())
}

// work repeats each call on a goroutine of its own, and begins none after d.
func work(ctx context.Context, locks *client.Client, calls []call, d time.Duration) (all []hold, err error) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	end := now() + d
	for _, c := range calls {
		wg.Go(func() {
			for now() < end {
				holds, failure := c.pass(ctx, locks)
				mu.Lock()
				all = append(all, holds...)
				err = errors.Join(err, failure)
				mu.Unlock()
				if failure != nil {
					return
				}
			}
		})
	}
	wg.Wait()
	return all, err
}

// pass takes the lock, holds it for a moment and unlocks.
func (c call) pass(ctx context.Context, locks *client.Client) (holds []hold, err error) {
	inner := c
	inner.Names = nil
	if c.Nested {
		inner.Names = c.Names[1:]
		c.Names = c.Names[:1]
	}
	asked := now()
	lease, err := c.acquire(ctx, locks)
	if err != nil {
		return nil, err
	}
	from := now()
	if len(inner.Names) > 0 {
		holds, err = inner.pass(lease.Context(), locks)
	} else {
		time.Sleep(time.Millisecond)
	}
	to := now()
	for _, name := range c.Names {
		holds = append(holds, hold{Name: name, Mode: c.Mode, Permits: c.Permits, Fence: lease.FenceOf(name), Asked: asked, From: from, To: to})
	}
	return holds, errors.Join(err, lease.Unlock(ctx))
}
