package main

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/pprof"
	"time"
)

// childEnv marks a process as a child. It speaks gob on its standard streams:
// a job in, true out once it is ready, the window in, its report out.
const childEnv = "BATON_BENCH_CHILD"

// A job is one process's part in a run.
type job struct {
	Task      task
	Contender string
	Server    endpoint
	Proc      int
	Prefix    string // of the lock names; new for each run, since a run leaves its locks behind
	Board     string // the path of the overlap board
	Profile   string // if set, the path for a CPU profile
}

// A task is what the processes of a run do.
type task interface {
	// prepare connects and warms up, outside the window.
	prepare(j job) (runner, error)
}

// A runner returns soon after the window. It may leave callers waiting: a
// poller's crowd would take seconds to drain.
type runner func(window) (report, error)

// A window is the measured part of a run.
type window struct{ From, To time.Time }

// A report is what one process saw.
type report struct {
	Tallies []tally
	Visits  []visit
}

func init() {
	gob.Register(workload{})
	gob.Register(stampede{})
	gob.Register(traffic{})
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

func serve(stdin io.Reader, stdout io.Writer) error {
	in, out := gob.NewDecoder(stdin), gob.NewEncoder(stdout)
	var j job
	if err := in.Decode(&j); err != nil {
		return err
	}
	run, err := j.Task.prepare(j)
	if err != nil {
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
	var win window
	if err := errors.Join(out.Encode(true), in.Decode(&win)); err != nil {
		return err
	}
	r, err := run(win)
	if err != nil {
		return err
	}
	pprof.StopCPUProfile()
	return out.Encode(r)
}
