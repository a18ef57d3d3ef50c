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
	began := time.Now()
	shown := false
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

// obstacle says who holds lock, and who else waits.
func obstacle(lock client.LockInfo) string {
	if len(lock.Holders) == 0 {
		return "changing hands" + rivals(lock)
	}
	s := summarize(lock)
	text := "held by " + s.holder
	if s.label != "" {
		text += " (" + s.label + ")"
	}
	holder := mainHolder(lock)
	if holder.Idle {
		text += ", idle"
	} else {
		text += " for " + s.held
	}
	if holder.Kept {
		text += ", kept " + s.left + " more"
	}
	if s.waitsFor != "" {
		text += ", which waits for " + s.waitsFor
	}
	return text + rivals(lock)
}

// rivals counts the waiters ahead of this process. Where callers share places in
// the queue their order is not known, and it counts all the others.
func rivals(lock client.LockInfo) string {
	host, _ := os.Hostname()
	ahead := slices.IndexFunc(lock.Waiters, func(t client.TicketInfo) bool { return t.PID == os.Getpid() && t.Host == host })
	if ahead < 0 {
		ahead = lock.Waiting
	} else if lock.Waiting > len(lock.Waiters) {
		return fmt.Sprintf(", %d more waiting", lock.Waiting-1)
	}
	if ahead == 0 {
		return ""
	}
	return fmt.Sprintf(", %d ahead", ahead)
}

// blamesServer reports whether err is a wait limit that has a cause beside it: a
// server that was failing, silent, or paused after losing data.
func blamesServer(err error) bool {
	e, ok := errors.AsType[*client.Error](err)
	return ok && errors.Is(err, client.ErrWaitTimeout) && errors.Unwrap(e.Err) != client.ErrWaitTimeout //nolint:errorlint // the depth is the point
}

// busy reports a lock that was not to be had. A wait can also run out because the
// server is down or paused, which must not pass for busy: with -E 0 nobody would notice.
func (f *runFlags) busy(ctx context.Context, s *server, c *client.Client, name string, cause error) error {
	ctx, cancel := context.WithTimeout(ctx, s.attempt())
	defer cancel()
	lock, err := c.Inspect(ctx, name)
	switch {
	case err != nil && errors.Is(cause, client.ErrWaitTimeout):
		return err
	case len(lock.Holders) == 0 && blamesServer(cause):
		return cause
	case f.quiet:
		return exit(int(f.busyStatus), nil)
	case err != nil:
		return exit(int(f.busyStatus), cause)
	}
	return exit(int(f.busyStatus), fmt.Errorf("lock %q is busy: %s", name, obstacle(lock)))
}
