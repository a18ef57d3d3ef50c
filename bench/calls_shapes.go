package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/rwlock"
	"github.com/batonlock/baton/semaphore"
	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/txn"
)

// The time of a call that acquires includes its Unlock.
var shapes = []shape{
	callers("New, Lock, Close", func(r *rig, name string) error {
		c, err := r.open()
		if err != nil {
			return err
		}
		return errors.Join(r.unlock(c.Lock(r.ctx, name)), c.Close())
	}),
	callers("Lock", func(r *rig, name string) error { return r.unlock(r.c.Lock(r.ctx, name)) }),
	callers("Lock, 1 KiB name", func(r *rig, name string) error {
		return r.unlock(r.c.Lock(r.ctx, name+strings.Repeat("n", store.MaxName-len(name))))
	}),
	callers("Lock, 8 KiB content", func(r *rig, name string) error {
		return r.unlock(r.c.Lock(r.ctx, name, client.WithContent(strings.Repeat("c", 8<<10))))
	}),
	{"Lock, tracing and hooks on", 1, "caller", traced},
	callers("TryLock, free", func(r *rig, name string) error { return r.unlock(r.c.TryLock(r.ctx, name)) }),
	holding("TryLock, busy", func(r *rig, name string, _ *client.Lease) error {
		return expect(client.ErrBusy, r.unlock(r.other.TryLock(r.ctx, name)))
	}),
	callers("Do", func(r *rig, name string) error { return r.c.Do(r.ctx, name, nothing) }),
	callers("Lock, Lease.Do", leaseDo),
	callers("Guard", func(r *rig, name string) error {
		_, err := client.Guard(r.c, strings.Clone, func(context.Context, string) (int, error) { return 0, nil })(r.ctx, name)
		return err
	}),
	holding("Renew", func(r *rig, _ string, l *client.Lease) error { return l.Renew(r.ctx) }),
	holding("re-entry", func(r *rig, name string, l *client.Lease) error {
		return r.unlock(r.c.Lock(l.Context(), name, client.WithReentry(2)))
	}),
	holding("Downgrade, Upgrade", func(r *rig, _ string, l *client.Lease) error {
		return errors.Join(l.Downgrade(r.ctx), l.Upgrade(r.ctx))
	}),
	callers("owner: Lock, Detach, Lock", func(r *rig, name string) error {
		lease, err := r.c.Lock(r.ctx, name, client.WithOwner(name))
		if err != nil {
			return err
		}
		return errors.Join(lease.Detach(), r.unlock(r.other.Lock(r.ctx, name, client.WithOwner(name))))
	}),
	{"Lock, lingering here", 1, "caller", lingeringLock},
	{"Lock, lingering in another client", 1, "caller", recall},
	callers("once.Do, hit", onceHit),
	{"once.Do, all miss", 100, "callers", onceMiss},
	{"Shutdown", 100, "holders and waiters", shutdown},
	{"refusal by WithMaxWaiters", 100, "waiters", refusal},
	{"nested waits, all served", 10, "callers", nestedWaits},
	{"semaphore, one more", 100, "holders", beside(permit)},
	{"RLock, one more", 100, "readers", beside(reader)},
	{"RLock, all at once", 1000, "readers", func(r *rig, n int) (time.Duration, error) {
		return r.repeat(func() error {
			leases, err := r.share(n, reader)
			if err != nil {
				return err
			}
			return inParallel(0, n, func(i int) error { return leases[i].Unlock(r.ctx) })
		})
	}},
	{"LockAll, free", 1000, "names", lockAll(0)},
	{"LockAll, 1 in 100 busy", 1000, "names", lockAll(100)},
	{"txn.Run", 2, "steps", transact(txn.Step{Commit: nothing})},
	{"txn.Run", 100, "steps", transact(txn.Step{Commit: nothing})},
	{"txn.Run, Held conditions", 100, "steps", transact(txn.Step{Require: txn.Held})},
	{"List", 1000, "locks", list},
	{"ForceRelease", 100, "readers", func(r *rig, n int) (time.Duration, error) {
		return r.sample(
			func() error { _, err := r.share(n, reader); return err },
			func() error { return r.c.ForceRelease(r.ctx, hotName, "bench") })
	}},
	{"Inspect", 100, "waiters", behind(func(r *rig) error { _, err := r.c.Inspect(r.ctx, hotName); return err })},
	{"Lock of another name, long hold", 1000, "waiters", behind(func(r *rig) error { return r.unlock(r.other.Lock(r.ctx, "quiet")) })},
	{"hand-over", 1000, "waiters", handOver},
	{"random arrivals that give up: time a grant", 16, "callers", impatient},
}

const hotName = "hot"

func nothing(context.Context) error { return nil }

func numbered(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	return names
}

// together times n goroutines that each make one call.
func (r *rig) together(n int, call func(i int) error) (time.Duration, error) {
	if n == 1 {
		return r.repeat(func() error { return call(0) })
	}
	return r.repeat(func() error { return inParallel(0, n, call) })
}

// callers is a shape whose size is how many make the call at once, each on its own name.
func callers(what string, call func(r *rig, name string) error) shape {
	return shape{what, 1, "caller", func(r *rig, n int) (time.Duration, error) {
		return r.together(n, func(i int) error { return call(r, strconv.Itoa(i)) })
	}}
}

// holding is callers on names that are held already.
func holding(what string, call func(r *rig, name string, held *client.Lease) error) shape {
	return shape{what, 1, "caller", func(r *rig, n int) (_ time.Duration, err error) {
		names, leases := numbered(n), make([]*client.Lease, n)
		for i, name := range names {
			if leases[i], err = r.c.Lock(r.ctx, name); err != nil {
				return 0, err
			}
		}
		return r.together(n, func(i int) error { return call(r, names[i], leases[i]) })
	}}
}

func traced(r *rig, n int) (time.Duration, error) {
	hear := func(context.Context, hooks.Event) {}
	c, err := r.client(append(telemetry(), client.WithHooks(hooks.Hooks{OnSuccess: hear, OnRelease: hear}))...)
	if err != nil {
		return 0, err
	}
	return r.together(n, func(i int) error { return r.unlock(c.Lock(r.ctx, strconv.Itoa(i))) })
}

// A sharer takes a share of hotName with a ticket of its own, as a process would.
type sharer func(context.Context, *client.Client) (*client.Lease, error)

func reader(ctx context.Context, c *client.Client) (*client.Lease, error) {
	return rwlock.New(c, hotName).RLock(ctx, client.WithFairWindow(0))
}

func permit(ctx context.Context, c *client.Client) (*client.Lease, error) {
	return semaphore.New(c, hotName, 10_000).Acquire(ctx, 1, client.WithFairWindow(0))
}

func (r *rig) share(n int, take sharer) ([]*client.Lease, error) {
	leases := make([]*client.Lease, n)
	return leases, inParallel(0, n, func(i int) (err error) {
		leases[i], err = take(r.ctx, r.other)
		return err
	})
}

// beside times take while n others have their shares.
func beside(take sharer) timer {
	return func(r *rig, n int) (time.Duration, error) {
		if _, err := r.share(n, take); err != nil {
			return 0, err
		}
		return r.repeat(func() error { return r.unlock(take(r.ctx, r.c)) })
	}
}

// lockAll times LockAll. If every is positive, one name in so many is busy at
// first, and they come free in order, a millisecond apart.
func lockAll(every int) timer {
	return func(r *rig, n int) (time.Duration, error) {
		names := numbered(n)
		slices.Sort(names)
		var busy []*client.Lease
		return r.sample(func() error {
			busy = nil
			for i := 0; every > 0 && i < n; i += every {
				lease, err := r.other.Lock(r.ctx, names[i])
				if err != nil {
					return err
				}
				busy = append(busy, lease)
			}
			return nil
		}, func() (err error) {
			var caller errgroup.Group
			caller.Go(func() error { return r.unlock(r.c.LockAll(r.ctx, names)) })
			for _, lease := range busy {
				err = errors.Join(err, sleep(r.ctx, ms), lease.Unlock(r.ctx))
			}
			return errors.Join(err, caller.Wait())
		})
	}
}

// transact times a transaction of n steps like step, each on its own name.
func transact(step txn.Step) timer {
	return func(r *rig, n int) (time.Duration, error) {
		names := numbered(n)
		if step.Require == txn.Held {
			if _, err := r.other.LockAll(r.ctx, names); err != nil {
				return 0, err
			}
		}
		steps := slices.Repeat([]txn.Step{step}, n)
		for i := range steps {
			steps[i].Lock = names[i]
		}
		return r.repeat(func() error { return txn.Run(r.ctx, r.c, steps) })
	}
}

func list(r *rig, n int) (time.Duration, error) {
	lease, err := r.other.LockAll(r.ctx, numbered(n))
	if err != nil {
		return 0, err
	}
	took, err := r.repeat(func() error {
		found := 0
		for _, err := range r.c.List(r.ctx, nil) {
			if err != nil {
				return err
			}
			found++
		}
		if found != n {
			return fmt.Errorf("it found %d locks", found)
		}
		return nil
	})
	return took, errors.Join(err, lease.Unlock(r.ctx))
}

// behind times call while n tickets wait for hotName.
func behind(call func(*rig) error) timer {
	return func(r *rig, n int) (time.Duration, error) {
		if _, _, err := r.crowd(hotName, n); err != nil {
			return 0, err
		}
		return r.repeat(func() error { return call(r) })
	}
}

// handOver times from an Unlock to the next waiter's entry. It serves a tenth of
// the queue at most, so that the length stays near n.
func handOver(r *rig, n int) (time.Duration, error) {
	holder, granted, err := r.crowd(hotName, n)
	if err != nil {
		return 0, err
	}
	var times []time.Duration
	for range min(21, 1+n/10) {
		start := time.Now()
		if err := holder.Unlock(r.ctx); err != nil {
			return 0, err
		}
		select {
		case holder = <-granted:
		case <-r.ctx.Done():
			return 0, r.ctx.Err()
		}
		times = append(times, time.Since(start))
	}
	return median(times), nil
}

// impatient has n callers in two clients come at random and wait for up to 40 ms,
// for a lock that each holds for 1 ms. It returns the time between grants.
func impatient(r *rig, n int) (time.Duration, error) {
	clients, grants, start := []*client.Client{r.c, r.other}, make([]int, n), time.Now()
	err := inParallel(0, n, func(i int) error {
		for time.Since(start) < 5*r.each {
			time.Sleep(time.Duration(rand.ExpFloat64() * float64(10*ms)))
			err := clients[i%2].Do(r.ctx, hotName, func(ctx context.Context) error {
				grants[i]++
				return sleep(ctx, ms)
			}, client.WithMaxWait(ms+rand.N(39*ms)))
			if err != nil && !errors.Is(err, client.ErrWaitTimeout) {
				return err
			}
		}
		return nil
	})
	total := 0
	for _, granted := range grants {
		total += granted
	}
	return time.Since(start) / time.Duration(max(total, 1)), err
}
