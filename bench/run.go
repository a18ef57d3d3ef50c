package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

const (
	// leadIn is how long the workers contend before the window opens.
	leadIn = 200 * ms
	// patience is how much longer than its window a run may take.
	patience = 30 * time.Second
)

// measure runs one contender on one workload, once, in processes of its own.
func measure(ctx context.Context, j job, duration time.Duration) (figures, error) {
	ctx, cancel := context.WithTimeout(ctx, duration+patience)
	defer cancel()
	dir, err := os.MkdirTemp("", "baton-bench")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	j.Board, j.Prefix = filepath.Join(dir, "board"), rand.Text()[:8]

	var children []*child
	for j.Proc = range j.Workload.Procs {
		c, err := startChild(ctx, j)
		if err != nil {
			return nil, err
		}
		defer c.stop()
		children = append(children, c)
		j.Profile = "" // one process is enough
	}
	for _, c := range children {
		if err := c.receive(new(bool)); err != nil {
			return nil, err
		}
	}

	from := time.Now().Add(leadIn)
	win := window{from, from.Add(duration)}
	for _, c := range children {
		if err := c.in.Encode(win); err != nil {
			return nil, err
		}
	}
	used, err := serverUse(ctx, j.Server, win)
	if err != nil {
		return nil, err
	}
	var all []tally
	for _, c := range children {
		var tallies []tally
		if err := c.receive(&tallies); err != nil {
			return nil, err
		}
		all = append(all, tallies...)
	}
	return summarize(all, used, duration), nil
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
		if totals, err = p.totals(ctx); err != nil {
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

// A child is a worker process, seen from its parent.
type child struct {
	cmd    *exec.Cmd
	in     *gob.Encoder
	out    *gob.Decoder
	stderr bytes.Buffer
}

func startChild(ctx context.Context, j job) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	c := &child{cmd: exec.CommandContext(ctx, self)}
	// In a build with the race detector, a race must fail the run.
	c.cmd.Env = append(os.Environ(), childEnv+"=1", "GORACE=halt_on_error=1")
	c.cmd.Stderr = &c.stderr
	stdin, inErr := c.cmd.StdinPipe()
	stdout, outErr := c.cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := c.cmd.Start(); err != nil {
		return nil, err
	}
	c.in, c.out = gob.NewEncoder(stdin), gob.NewDecoder(stdout)
	if err := c.in.Encode(j); err != nil {
		c.stop()
		return nil, err
	}
	return c, nil
}

func (c *child) receive(message any) error {
	if err := c.out.Decode(message); err != nil {
		c.stop()
		return fmt.Errorf("a worker process ended (%v): %s", c.cmd.ProcessState, strings.TrimSpace(c.stderr.String()))
	}
	return nil
}

func (c *child) stop() {
	_ = c.cmd.Process.Kill()
	_ = c.cmd.Wait()
}
