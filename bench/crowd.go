package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/batonlock/baton/client"
)

// A crowdSize spreads waiters evenly over clients and keys.
type crowdSize struct{ clients, keys, waiters int }

// A crowd is a holder on each key, and waiters behind them who unlock as soon
// as they are served.
type crowd struct {
	crowdSize
	*fleet
	holders []*client.Lease
	over    chan struct{} // closed when every waiter has returned

	mu        sync.Mutex
	latest    []int       // for each key, the last to arrive of the waiters served so far
	served    []time.Time // in order
	overtaken int         // waiters that were served after a later arrival
	lost      int
	returned  int
	failure   error // the first
}

// gather returns once all the waiters have their places.
func (s crowdSize) gather(ctx context.Context, server endpoint) (*crowd, error) {
	l := newLobby()
	f, err := newFleet(ctx, server, s.clients, l.options()...)
	if err != nil {
		return nil, err
	}
	// A server that has just started makes the fleet's first calls wait.
	l.waiting.Store(0)
	c := &crowd{crowdSize: s, fleet: f, over: make(chan struct{})}
	c.holders = make([]*client.Lease, s.keys)
	c.latest = make([]int, s.keys)
	err = inParallel(0, s.keys, func(key int) (err error) {
		c.holders[key], err = c.client(key).Lock(ctx, c.name(key))
		return err
	})
	// A wave has one waiter for each key, so that the order on each key is known.
	// A lone key takes one from each client at a time, in no known order.
	wave := s.keys
	if s.keys == 1 {
		wave = s.clients
	}
	for from := 0; err == nil && from < s.waiters; from += wave {
		err = l.admit(ctx, from, min(from+wave, s.waiters), func(i int) error { return c.wait(ctx, i) })
	}
	if err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

func (c *crowd) name(key int) string { return fmt.Sprint("crowd:", c.waiters, ":", key) }

// wait is the call of the waiter that arrives i-th. Its client is not that of the waiter ahead.
func (c *crowd) wait(ctx context.Context, i int) error {
	key, place := i%c.keys, i/c.keys
	lease, err := c.client(key+place+1).Lock(ctx, c.name(key))
	if err == nil {
		c.enter(key, i)
		c.unlock(ctx, lease)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		c.failure = cmp.Or(c.failure, err)
	}
	c.returned++
	if c.returned == c.waiters {
		close(c.over)
	}
	return err
}

func (c *crowd) enter(key, i int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.served = append(c.served, time.Now())
	if i < c.latest[key] {
		c.overtaken++
	}
	c.latest[key] = max(c.latest[key], i)
}

// unlock counts the lease as kept only if the server agrees.
func (c *crowd) unlock(ctx context.Context, lease *client.Lease) {
	if lease.Context().Err() == nil && lease.Unlock(ctx) == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lost++
}

// A drained is what came of a crowd.
type drained struct {
	took            time.Duration
	served          []time.Time
	overtaken, lost int
}

// drain has the holders unlock, and waits until every waiter has been served.
func (c *crowd) drain(ctx context.Context) (drained, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	start := time.Now()
	var holders sync.WaitGroup
	for _, lease := range c.holders {
		holders.Go(func() { c.unlock(ctx, lease) })
	}
	holders.Wait()
	select {
	case <-c.over:
	case <-ctx.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.served) < c.waiters {
		return drained{}, fmt.Errorf("%d of %d waiters were served in %v, and %d leases lost: %w",
			len(c.served), c.waiters, time.Since(start).Round(ms), c.lost, cmp.Or(c.failure, ctx.Err()))
	}
	return drained{c.served[c.waiters-1].Sub(start), c.served, c.overtaken, c.lost}, nil
}

// orderly checks that nobody lost a lease or a place.
func (d drained) orderly() []check {
	return []check{
		newCheck("leases lost", float64(d.lost), atMost, 0),
		newCheck("waiters overtaken", float64(d.overtaken), atMost, 0),
	}
}
