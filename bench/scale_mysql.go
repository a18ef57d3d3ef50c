package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// sqlQueueScale serves a long queue on MariaDB, and compares its hand-overs with a short one's.
type sqlQueueScale struct{ clients, short, long int }

func (s sqlQueueScale) run(ctx context.Context, server *server) ([]check, error) {
	short, err := s.serve(ctx, server.endpoint, s.short)
	if err != nil {
		return nil, err
	}
	long, err := s.serve(ctx, server.endpoint, s.long)
	if err != nil {
		return nil, err
	}
	return []check{
		newCheck("seconds to serve all", long.took.Seconds(), atMost, 15),
		newCheck("leases lost", float64(short.lost+long.lost), atMost, 0),
		note("hand-over ms, short queue", s.handOver(short)),
		newCheck("hand-over ms, long ÷ short", s.handOver(long)/s.handOver(short), atMost, 3),
	}, nil
}

func (s sqlQueueScale) serve(ctx context.Context, server endpoint, waiters int) (drained, error) {
	c, err := crowdSize{s.clients, 1, waiters}.gather(ctx, server)
	if err != nil {
		return drained{}, err
	}
	d, err := c.drain(ctx)
	return d, errors.Join(err, c.close())
}

// handOver is the median of the ms between grants. It looks at no more grants
// than the short queue has, so that the long queue is still long.
func (s sqlQueueScale) handOver(d drained) float64 {
	var gaps []time.Duration
	for i := 1; i < s.short; i++ {
		gaps = append(gaps, d.served[i].Sub(d.served[i-1]))
	}
	return millis(median(gaps))
}

// sqlStallScale freezes MariaDB under busy clients, and counts their connections.
type sqlStallScale struct {
	clients, workers int
	stall            time.Duration
}

func (s sqlStallScale) run(ctx context.Context, server *server) (_ []check, err error) {
	f, err := newFleet(ctx, server.endpoint, s.clients)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.close()) }()

	busy, stop := context.WithCancel(ctx)
	var workers sync.WaitGroup
	var failures atomic.Int64
	for i := range s.clients * s.workers {
		workers.Go(func() {
			// Workers of different clients share keys.
			for sleep(busy, 20*ms) == nil {
				if f.client(i).Do(ctx, fmt.Sprint("busy:", i/2), nothing) != nil {
					failures.Add(1)
				}
			}
		})
	}
	err = errors.Join(sleep(ctx, s.stall/2), stall(ctx, server.process, s.stall), sleep(ctx, s.stall/2))
	stop()
	workers.Wait()
	if err != nil {
		return nil, err
	}

	most := 0
	for _, m := range f.meters {
		most = max(most, m.peak())
	}
	// The server also counts the connections that a client has given up on.
	onServer, err := mostConnections(ctx, server.endpoint)
	if err != nil {
		return nil, err
	}
	return []check{
		newCheck("most connections of one client", float64(most), atMost, 3),
		newCheck("most connections on the server ÷ clients", onServer/float64(s.clients), atMost, 3),
		note("calls failed", float64(failures.Load())),
	}, nil
}

// mostConnections returns MariaDB's peak, less the connection that asks.
func mostConnections(ctx context.Context, server endpoint) (float64, error) {
	db, err := server.sql(1)
	if err != nil {
		return 0, err
	}
	var name string
	var most float64
	err = db.QueryRowContext(ctx, "SHOW GLOBAL STATUS LIKE 'Max_used_connections'").Scan(&name, &most)
	return most - 1, errors.Join(err, db.Close())
}
