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
	"strings"
	"time"
)

// A team is the worker processes of one run.
type team []*child

// startTeam starts a process for each job, and waits until all are ready.
func startTeam(ctx context.Context, jobs []job) (team, error) {
	var t team
	prefix := rand.Text()[:8]
	for i, j := range jobs {
		j.Proc = i
		j.Prefix = prefix
		if i > 0 {
			j.Profile = "" // one process is enough
		}
		c, err := startChild(ctx, j)
		if err != nil {
			t.stop()
			return nil, err
		}
		t = append(t, c)
	}
	for _, c := range t {
		if err := c.receive(new(bool)); err != nil {
			t.stop()
			return nil, err
		}
	}
	return t, nil
}

// begin sets the team to work, on a window that opens after lead.
func (t team) begin(lead, duration time.Duration) (window, error) {
	from := time.Now().Add(lead)
	win := window{from, from.Add(duration)}
	for _, c := range t {
		if err := c.in.Encode(win); err != nil {
			return window{}, err
		}
	}
	return win, nil
}

// collect waits for the team's reports, and joins them.
func (t team) collect() (report, error) {
	var all report
	for _, c := range t {
		var r report
		if err := c.receive(&r); err != nil {
			return report{}, err
		}
		all.Tallies = append(all.Tallies, r.Tallies...)
		all.Visits = append(all.Visits, r.Visits...)
	}
	return all, nil
}

func (t team) signal(sig os.Signal) error {
	var errs []error
	for _, c := range t {
		errs = append(errs, c.cmd.Process.Signal(sig))
	}
	return errors.Join(errs...)
}

func (t team) stop() {
	for _, c := range t {
		c.stop()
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
