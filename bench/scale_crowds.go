package main

import (
	"context"
	"errors"
	"time"

	"github.com/batonlock/baton/client"
)

// sleepScale measures what waiters cost Redis while nothing moves.
type sleepScale struct {
	crowdSize
	watch time.Duration
}

func (s sleepScale) run(ctx context.Context, server *server) (_ []check, err error) {
	c, err := s.gather(ctx, server.endpoint)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.close()) }()
	from := time.Now().Add(s.watch / 4) // lets what follows the arrivals pass
	used, err := serverUse(ctx, server.endpoint, window{from, from.Add(s.watch)})
	if err != nil {
		return nil, err
	}
	percent := 100 * used[cpu] / float64(s.watch.Microseconds())
	return []check{newCheck("% of a Redis core", percent, atMost, 5)}, nil
}

// drainScale measures how soon a crowd is served.
type drainScale struct{ crowdSize }

func (s drainScale) run(ctx context.Context, server *server) (_ []check, err error) {
	c, err := s.gather(ctx, server.endpoint)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.close()) }()
	d, err := c.drain(ctx)
	if err != nil {
		return nil, err
	}
	return append(d.orderly(), newCheck("seconds to serve all", d.took.Seconds(), atMost, 5)), nil
}

// stallScale freezes Redis under a crowd, and watches what follows.
type stallScale struct {
	crowdSize
	stall, watch time.Duration
}

func (s stallScale) run(ctx context.Context, server *server) (_ []check, err error) {
	c, err := s.gather(ctx, server.endpoint)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.close()) }()
	if err := stall(ctx, server.process, s.stall); err != nil {
		return nil, err
	}
	slow, err := lastSlowLock(ctx, c.client(0), s.watch)
	if err != nil {
		return nil, err
	}
	d, err := c.drain(ctx)
	if err != nil {
		return nil, err
	}
	return append(d.orderly(), newCheck("seconds until a free lock always takes under 50 ms", slow.Seconds(), atMost, 1)), nil
}

// lastSlowLock takes a free lock again and again for watch. It returns how long
// after its start the last call ended that failed or took over 50 ms.
func lastSlowLock(ctx context.Context, c *client.Client, watch time.Duration) (time.Duration, error) {
	var last time.Duration
	for start := time.Now(); time.Since(start) < watch; {
		asked := time.Now()
		err := c.Do(ctx, "bystander", nothing)
		if err != nil || time.Since(asked) > 50*ms {
			last = time.Since(start)
		}
		if err := sleep(ctx, 10*ms); err != nil {
			return 0, err
		}
	}
	return last, nil
}

// connectionScale freezes Redis under many clients, and counts its connections.
type connectionScale struct {
	clients int
	stall   time.Duration
	settle  time.Duration // how long the connections have to return
}

func (s connectionScale) run(ctx context.Context, server *server) (_ []check, err error) {
	c, err := crowdSize{s.clients, s.clients, s.clients}.gather(ctx, server.endpoint)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.close()) }()
	p := newProbe(server.endpoint)
	defer p.close()

	// A client opens some connections only for its first heartbeat or renewal.
	if err := sleep(ctx, s.settle*2/5); err != nil {
		return nil, err
	}
	before, err := p.connections(ctx)
	if err != nil {
		return nil, err
	}
	if err := stall(ctx, server.process, s.stall); err != nil {
		return nil, err
	}
	// Connections that were opened in the stall may be accepted only later, so
	// a low count is believed only after a while.
	var most, after float64
	for start := time.Now(); time.Since(start) < s.settle/3 || after > before && time.Since(start) < s.settle; {
		after, err = p.connections(ctx)
		if err := errors.Join(err, sleep(ctx, 100*ms)); err != nil {
			return nil, err
		}
		most = max(most, after)
	}
	d, err := c.drain(ctx)
	if err != nil {
		return nil, err
	}
	return []check{
		note("connections before", before),
		note("most connections after the stall", most),
		newCheck("connections in the end", after, atMost, before),
		newCheck("leases lost", float64(d.lost), atMost, 0),
	}, nil
}
