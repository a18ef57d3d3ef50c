package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"time"

	"github.com/batonlock/baton/bench/internal/delay"
	"github.com/batonlock/baton/bench/internal/overlap"
)

// A crew is one process's share of a workload.
type crew struct {
	workload
	proc        int
	lock        lockFunc
	names       []string // of the keys
	board       *overlap.Board
	work, pause *delay.Line
	window      window
	failure     chan error // takes the first
}

func (w workload) prepare(j job) (runner, error) {
	c := &crew{workload: w, proc: j.Proc, failure: make(chan error, 1)}
	for key := range w.Keys {
		c.names = append(c.names, fmt.Sprint(j.Prefix, ":", key))
	}
	server, linkErr := j.Server.withDelay(w.Delay)
	var workErr, pauseErr, boardErr error
	c.work, workErr = delay.NewLine(w.Work)
	c.pause, pauseErr = delay.NewLine(w.Pause)
	c.board, boardErr = overlap.Open(j.Board, w.Keys, w.capacity())
	if err := errors.Join(linkErr, workErr, pauseErr, boardErr); err != nil {
		return nil, err
	}
	lock, err := contenders[j.Contender](w, server)
	if err != nil {
		return nil, err
	}
	c.lock = lock
	return c.run, warmUp(lock, j, w.Workers)
}

// warmUp takes n locks at once that nobody else wants, to open connections and
// load scripts. It also sits out the pause of a server that has just started.
func warmUp(lock lockFunc, j job, n int) error {
	return inParallel(0, n, func(i int) error {
		name := fmt.Sprint(j.Prefix, ":warm:", j.Proc, ":", i)
		return lock(context.Background(), request{names: []string{name}}, nothing)
	})
}

func (c *crew) run(win window) (report, error) {
	c.window = win
	start := c.startLoops
	if c.Rate > 0 {
		start = c.startArrivals
	}
	workers, err := start()
	if err != nil {
		return report{}, err
	}
	select {
	case err := <-c.failure:
		return report{}, err
	case <-time.After(time.Until(win.To) + c.Work): // lets the last holds be counted
	}
	var r report
	for _, w := range workers {
		r.Tallies = append(r.Tallies, w.finish())
	}
	return r, nil
}

// startLoops starts workers that call again as soon as they are done.
func (c *crew) startLoops() ([]*worker, error) {
	workers := make([]*worker, c.Workers)
	for i := range workers {
		w := &worker{crew: c}
		workers[i] = w
		go func() { c.fail(w.loop(newChooser(c, i))) }()
	}
	return workers, nil
}

// startArrivals starts a worker for each call, at its planned time, however many
// are still waiting. It returns at the end of the window.
func (c *crew) startArrivals() ([]*worker, error) {
	var workers []*worker
	choices := newChooser(c, 0)
	plan := arrivals(choices.random, c.Rate/float64(c.Procs), time.Now(), c.window.To)
	err := delay.Pace(plan, func(planned time.Time) {
		// The wait counts from the plan, so that a process that falls behind cannot hide it.
		w := &worker{crew: c, waiting: planned}
		workers = append(workers, w)
		choice := choices.next()
		go func() { c.fail(w.visit(choice, planned)) }()
	})
	return workers, err
}

// arrivals yields independent random times between from and to, perSecond on average.
func arrivals(random *rand.Rand, perSecond float64, from, to time.Time) iter.Seq[time.Time] {
	gap := func() time.Duration { return time.Duration(random.ExpFloat64() / perSecond * float64(time.Second)) }
	return func(yield func(time.Time) bool) {
		for at := from.Add(gap()); at.Before(to); at = at.Add(gap()) {
			if !yield(at) {
				return
			}
		}
	}
}

func (c *crew) fail(err error) {
	if err != nil {
		offer(c.failure, err)
	}
}
