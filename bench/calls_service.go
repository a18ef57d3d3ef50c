package main

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/once"
)

func leaseDo(r *rig, name string) error {
	lease, err := r.c.Lock(r.ctx, name)
	if err != nil {
		return err
	}
	return lease.Do(r.ctx, nothing)
}

// lingeringLock times Lock of n names that the client has kept.
func lingeringLock(r *rig, n int) (time.Duration, error) {
	c, err := r.client(client.WithLinger(time.Minute))
	if err != nil {
		return 0, err
	}
	lock := func(i int) error { return r.unlock(c.Lock(r.ctx, strconv.Itoa(i))) }
	if err := inParallel(0, n, lock); err != nil {
		return 0, err
	}
	return r.together(n, lock)
}

// recall times Lock of n names that another client has kept. The names are new
// each time, since one that is often recalled stops lingering.
func recall(r *rig, n int) (time.Duration, error) {
	keeper, err := r.client(client.WithLinger(time.Minute))
	if err != nil {
		return 0, err
	}
	first := 0
	lockAll := func(c *client.Client) error {
		return inParallel(first, first+n, func(i int) error { return r.unlock(c.Lock(r.ctx, strconv.Itoa(i))) })
	}
	return r.sample(func() error {
		first += n
		return lockAll(keeper)
	}, func() error { return lockAll(r.c) })
}

// onceMiss times n callers in two clients that all miss, behind a fill that takes no time.
func onceMiss(r *rig, n int) (time.Duration, error) {
	clients := []*client.Client{r.c, r.other}
	return r.repeat(func() error {
		var filled atomic.Bool
		load := func(context.Context) (int, bool, error) { return 0, filled.Load(), nil }
		fill := func(context.Context) (int, error) {
			filled.Store(true)
			return 0, nil
		}
		// No caller goes on until all have missed.
		var missing sync.WaitGroup
		missing.Add(n)
		var callers errgroup.Group
		for i := range n {
			miss := sync.OnceFunc(func() {
				missing.Done()
				missing.Wait()
			})
			callers.Go(func() error {
				_, err := once.Do(r.ctx, clients[i%2], hotName, func(ctx context.Context) (int, bool, error) {
					defer miss()
					return load(ctx)
				}, fill)
				return err
			})
		}
		return callers.Wait()
	})
}

func onceHit(r *rig, name string) error {
	_, err := once.Do(r.ctx, r.c, name,
		func(context.Context) (int, bool, error) { return 0, true, nil },
		func(context.Context) (int, error) { return 0, errors.New("it filled on a hit") })
	return err
}

// shutdown times Shutdown of a client with n waiters, and n holders that unlock meanwhile.
func shutdown(r *rig, n int) (time.Duration, error) {
	if _, err := r.other.Lock(r.ctx, hotName); err != nil {
		return 0, err
	}
	var c *client.Client
	leases := make([]*client.Lease, n)
	return r.sample(func() (err error) {
		l := newLobby()
		c, err = r.client(l.options()...)
		if err != nil {
			return err
		}
		leaving := c
		err = l.admit(r.ctx, 0, n, func(int) error { return r.unlock(leaving.Lock(r.ctx, hotName)) })
		if err != nil {
			return err
		}
		return inParallel(0, n, func(i int) (err error) {
			leases[i], err = c.Lock(r.ctx, strconv.Itoa(i))
			return err
		})
	}, func() error {
		var holders errgroup.Group
		for _, lease := range leases {
			holders.Go(func() error { return lease.Unlock(r.ctx) })
		}
		return errors.Join(c.Shutdown(r.ctx), holders.Wait())
	})
}

// refusal times a call that WithMaxWaiters turns away, as n wait already.
func refusal(r *rig, n int) (time.Duration, error) {
	if _, err := r.other.Lock(r.ctx, hotName); err != nil {
		return 0, err
	}
	l := newLobby()
	c, err := r.client(append(l.options(), client.WithMaxWaiters(n))...)
	if err != nil {
		return 0, err
	}
	lock := func(int) error { return r.unlock(c.Lock(r.ctx, hotName)) }
	if err := l.admit(r.ctx, 0, n, lock); err != nil {
		return 0, err
	}
	return r.repeat(func() error { return expect(client.ErrQueueFull, lock(0)) })
}

// nestedWaits times n callers that each hold a name of their own and wait
// inside it for one that is busy, from their first call until all are served.
func nestedWaits(r *rig, n int) (time.Duration, error) {
	l := newLobby()
	c, err := r.client(l.options()...)
	if err != nil {
		return 0, err
	}
	var holder *client.Lease
	return r.sample(func() (err error) {
		holder, err = r.other.Lock(r.ctx, hotName)
		return err
	}, func() error {
		results := make(chan error, n)
		err := l.admit(r.ctx, 0, n, func(i int) error {
			err := c.Do(r.ctx, strconv.Itoa(i), func(ctx context.Context) error { return c.Do(ctx, hotName, nothing) })
			results <- err
			return err
		})
		if err := errors.Join(err, holder.Unlock(r.ctx)); err != nil {
			return err
		}
		for range n {
			err = errors.Join(err, <-results)
		}
		return err
	})
}
