package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/batonlock/baton/client"
)

// acquire waits for the lock. If a signal comes first it returns that, and has
// left the queue.
func (f *runFlags) acquire(ctx context.Context, c *client.Client, name, program string, signals <-chan os.Signal) (lease *client.Lease, sig os.Signal, err error) {
	waiting, stop := context.WithCancel(ctx)
	var watchers sync.WaitGroup
	watchers.Go(func() {
		select {
		case sig = <-signals:
			stop()
		case <-waiting.Done():
		}
	})
	if !f.quiet && isTerminal(os.Stderr) {
		watchers.Go(func() { showWait(waiting, c, name) })
	}
	claim, opts := f.request(name, program)
	lease, err = c.Acquire(waiting, []client.Claim{claim}, opts...)
	stop()
	watchers.Wait()
	if sig != nil && err == nil {
		err = lease.Unlock(ctx)
	}
	return lease, sig, err
}

// showWait keeps one line on the terminal that says who is in the way, from a
// second into the wait until ctx ends.
func showWait(ctx context.Context, c *client.Client, name string) {
	began, shown := time.Now(), false
	for tick := time.Tick(time.Second); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			if shown && inForeground(os.Stderr) {
				fmt.Fprint(os.Stderr, "\r", clearLine)
			}
			return
		}
		if !inForeground(os.Stderr) {
			continue
		}
		asking, cancel := context.WithTimeout(ctx, time.Second)
		lock, err := c.Inspect(asking, name)
		cancel()
		why := "the server does not answer"
		if err == nil {
			why = obstacle(lock)
		}
		if ctx.Err() == nil {
			width, _ := screenSize(os.Stderr)
			line := fmt.Sprintf("baton: waiting %v for %s: %s", time.Since(began).Round(time.Second), clip(show(name), width/4), why)
			enableEscapes(os.Stderr)
			fmt.Fprint(os.Stderr, "\r", clip(line, width-1), clearLine)
			shown = true
		}
	}
}

// obstacle says who holds lock, and how many waiters are ahead of this process.
func obstacle(lock client.LockInfo) string {
	text := "changing hands"
	if len(lock.Holders) > 0 {
		first := lock.Holders[0]
		text = "held by " + holders(lock.Holders)
		if first.Label != "" {
			text += " (" + clip(show(first.Label), 24) + ")"
		}
		if text += " for " + brief(first.Age); first.Kept {
			text += ", kept " + brief(first.TimeLeft) + " more"
		}
	}
	host, _ := os.Hostname()
	ahead := slices.IndexFunc(lock.Waiters, func(t client.TicketInfo) bool { return t.PID == os.Getpid() && t.Host == host })
	if ahead < 0 {
		ahead = len(lock.Waiters)
	}
	if ahead > 0 {
		text += fmt.Sprintf(", %d ahead", ahead)
	}
	return text
}

// busy reports a lock that was not to be had. A wait can also run out because the
// server is down, which must not pass for busy: with -E 0 nobody would notice.
func (f *runFlags) busy(ctx context.Context, s *server, c *client.Client, name string, cause error) error {
	ctx, cancel := context.WithTimeout(ctx, s.attempt())
	defer cancel()
	lock, err := c.Inspect(ctx, name)
	switch {
	case err != nil && errors.Is(cause, client.ErrWaitTimeout):
		return err
	case f.quiet:
		return exit(int(f.busyStatus), nil)
	case err != nil:
		return exit(int(f.busyStatus), cause)
	}
	return exit(int(f.busyStatus), fmt.Errorf("lock %q is busy: %s", name, obstacle(lock)))
}
