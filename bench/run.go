package main

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	// leadIn is how long the workers contend before the window opens.
	leadIn = 200 * ms
	// patience is how much longer than its window a run may take.
	patience = 30 * time.Second
)

// measure runs one contender on one workload, once, in processes of its own.
func measure(ctx context.Context, w workload, j job, duration time.Duration) (figures, error) {
	ctx, cancel := context.WithTimeout(ctx, duration+patience)
	defer cancel()
	dir, err := os.MkdirTemp("", "baton-bench")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	j.Task = w
	j.Board = filepath.Join(dir, "board")

	t, err := startTeam(ctx, slices.Repeat([]job{j}, w.Procs))
	if err != nil {
		return nil, err
	}
	defer t.stop()
	// Under overload the queue is steady only once its first callers have given up.
	win, err := t.begin(leadIn+2*w.Deadline, duration)
	if err != nil {
		return nil, err
	}
	used, err := serverUse(ctx, j.Server, win)
	if err != nil {
		return nil, err
	}
	all, err := t.collect()
	if err != nil {
		return nil, err
	}
	f := summarize(all.Tallies, used, duration)
	if w.Rate > 0 {
		f[offered] = w.Rate
		delete(f, jain) // each caller comes only once
	}
	return f, nil
}

// serverUse returns how far the server's counters rose during the window.
func serverUse(ctx context.Context, server endpoint, win window) (figures, error) {
	p := newProbe(server)
	defer p.close()
	var previous, totals figures
	// The first reading only opens the connections.
	for _, at := range []time.Time{time.Now(), win.From, win.To} {
		err := sleep(ctx, time.Until(at))
		if err != nil {
			return nil, err
		}
		previous = totals
		totals, err = p.totals(ctx)
		if err != nil {
			return nil, err
		}
	}
	for m := range totals {
		totals[m] -= previous[m]
	}
	return totals, nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
