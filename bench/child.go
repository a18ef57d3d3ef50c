package main

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/pprof"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/batonlock/baton/bench/internal/delay"
	"github.com/batonlock/baton/bench/internal/overlap"
)

// childEnv marks a process as a child. It speaks gob on its standard streams:
// a job in, true out once it is ready, the window in, its tallies out.
const childEnv = "BATON_BENCH_CHILD"

// A job is one process's part in a run.
type job struct {
	Workload  workload
	Contender string
	Server    endpoint
	Proc      int
	Prefix    string // of the lock names; new for each run, since a run leaves its locks behind
	Board     string // the path of the overlap board
	Profile   string // if set, the path for a CPU profile
}

// runIfChild does the job and exits, if this process is a child.
func runIfChild() {
	if os.Getenv(childEnv) == "" {
		return
	}
	if err := serve(os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// serve leaves its workers running: a poller's crowd would take seconds to drain.
func serve(stdin io.Reader, stdout io.Writer) error {
	in, out := gob.NewDecoder(stdin), gob.NewEncoder(stdout)
	var j job
	if err := in.Decode(&j); err != nil {
		return err
	}
	c, err := newCrew(j)
	if err != nil {
		return err
	}
	workers := make([]*worker, c.Workers)
	var warming errgroup.Group
	for i := range workers {
		workers[i] = &worker{crew: c, id: j.Proc*c.Workers + i}
		warming.Go(func() error { return workers[i].warmUp(context.Background()) })
	}
	if err := warming.Wait(); err != nil {
		return fmt.Errorf("warm up: %w", err)
	}
	if j.Profile != "" {
		file, err := os.Create(j.Profile)
		if err != nil {
			return err
		}
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
	}
	if err := errors.Join(out.Encode(true), in.Decode(&c.window)); err != nil {
		return err
	}

	failed := make(chan error, len(workers))
	for _, w := range workers {
		go func() {
			if err := w.loop(); err != nil {
				failed <- err
			}
		}()
	}
	select {
	case err := <-failed:
		return err
	case <-time.After(time.Until(c.window.To) + c.Work): // lets the last holds be counted
	}
	pprof.StopCPUProfile()
	var tallies []tally
	for _, w := range workers {
		tallies = append(tallies, w.finish())
	}
	return out.Encode(tallies)
}

func newCrew(j job) (*crew, error) {
	c := &crew{workload: j.Workload}
	for key := range c.Keys {
		c.names = append(c.names, fmt.Sprint(j.Prefix, ":", key))
	}
	server, err := j.Server.withDelay(c.Delay)
	if err != nil {
		return nil, err
	}
	if c.work, err = delay.NewLine(c.Work); err != nil {
		return nil, err
	}
	if c.pause, err = delay.NewLine(c.Pause); err != nil {
		return nil, err
	}
	if c.board, err = overlap.Open(j.Board, c.Keys, c.capacity()); err != nil {
		return nil, err
	}
	c.lock, err = contenders[j.Contender](c.workload, server)
	return c, err
}
