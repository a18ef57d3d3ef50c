package main

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
)

// leaseScale holds many leases for three TTLs, and reports what they cost.
type leaseScale struct {
	leases int
	ttl    time.Duration
}

func (s leaseScale) run(ctx context.Context, server *server) (_ []check, err error) {
	metered := server.metered()
	sent := &metered.meter.trips
	rdb := metered.redis(0)
	var renewals atomic.Int64
	c, err := client.New(rdb, client.WithTTL(s.ttl),
		client.WithHooks(hooks.Hooks{OnRenew: func(_ context.Context, e hooks.Event) { renewals.Add(1 + int64(e.Dropped)) }}))
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.Close(), rdb.Close()) }()

	leases := make([]*client.Lease, s.leases)
	lock := func(i int) (err error) {
		leases[i], err = c.Lock(ctx, "lease:"+strconv.Itoa(i))
		if err == nil {
			leases[i].Context().Done() // as a holder would; this may allocate
		}
		return err
	}
	emptyHeap, few := liveHeap(), s.leases/100
	if err := inParallel(0, few, lock); err != nil {
		return nil, err
	}
	withFew, err := watchGoroutines(ctx, s.ttl/10)
	if err != nil {
		return nil, err
	}
	if err := inParallel(few, s.leases, lock); err != nil {
		return nil, err
	}

	sent.Store(0)
	renewals.Store(0)
	withAll, err := watchGoroutines(ctx, 3*s.ttl)
	if err != nil {
		return nil, err
	}
	if renewals.Load() == 0 {
		return nil, errors.New("no lease was renewed")
	}
	tripsPer100 := 100 * float64(sent.Load()) / float64(renewals.Load())
	// Readings apart in time, since one may fall in a burst of renewals.
	var heaps []float64
	for range 3 {
		heaps = append(heaps, liveHeap())
		if err := sleep(ctx, s.ttl/10); err != nil {
			return nil, err
		}
	}
	slices.Sort(heaps)
	heapPerLease := (heaps[1] - emptyHeap) / float64(s.leases)

	// The server has the last word: a lease is kept only if its unlock succeeds.
	var lost atomic.Int64
	err = inParallel(0, s.leases, func(i int) error {
		if leases[i].Context().Err() != nil || leases[i].Unlock(ctx) != nil {
			lost.Add(1)
		}
		return ctx.Err()
	})
	return []check{
		newCheck("leases lost", float64(lost.Load()), atMost, 0),
		note("peak goroutines with a hundredth of the leases", withFew),
		// Flat allows for a fixed pool that is busy at one size and idle at the other.
		newCheck("peak goroutines with all", withAll, atMost, withFew+32),
		newCheck("heap bytes a lease", heapPerLease, atMost, 2048),
		newCheck("round trips per 100 renewals", tripsPer100, atMost, 1),
	}, err
}

// inParallel calls f for each number in [from, to).
func inParallel(from, to int, f func(int) error) error {
	var group errgroup.Group
	group.SetLimit(256)
	for i := from; i < to; i++ {
		group.Go(func() error { return f(i) })
	}
	return group.Wait()
}

// watchGoroutines returns the most goroutines seen during d.
func watchGoroutines(ctx context.Context, d time.Duration) (peak float64, err error) {
	for end := time.Now().Add(d); err == nil && time.Now().Before(end); {
		err = sleep(ctx, 20*ms)
		peak = max(peak, float64(runtime.NumGoroutine()))
	}
	return peak, err
}

func liveHeap() float64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}
