package notify

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

var errSilent = errors.New("the subscription stopped delivering messages")

// liveness is the state of one connection's check.
type liveness struct {
	began time.Time
	// nextProbe is when a probe is due, if nothing is heard until then.
	nextProbe time.Time
	// refused says that the last probe was not published.
	refused bool

	// The connection's counts at the last tick.
	lastHeard, lastConfirmed int64
	probe                    *probe
}

// probe is one test of the connection.
type probe struct {
	done chan struct{}
	// These are set before done is closed.
	listeners int64
	err       error

	heard   bool
	overdue int // ticks since done
}

// checkAlive sends a probe after a quiet spell. The probe goes through a command
// connection, so it tells a dead subscription from a stalled server, and also
// fails when the commands have moved to another primary.
func (c *connection) checkAlive(ctx context.Context) error {
	now := time.Now()
	if c.denied.Load() {
		if now.Sub(c.began) > deniedRetry {
			return errors.New("the ACL denies the channels")
		}
		return nil
	}
	heard, confirmed := c.heard.Load(), c.confirmed.Load()
	news, busy := heard != c.lastHeard, confirmed != c.lastConfirmed
	c.lastHeard, c.lastConfirmed = heard, confirmed
	if news && !c.refused {
		c.nextProbe = now.Add(quiet)
	}
	if c.probe != nil {
		c.probe.heard = c.probe.heard || news
		return c.judge(now, busy)
	}
	suspect := c.suspect.Swap(false) && !c.refused
	if !suspect && now.Before(c.nextProbe) || !c.cfg.Active() {
		return nil
	}
	p := &probe{done: make(chan struct{})}
	c.probe = p
	go func() {
		defer close(p.done)
		p.listeners, p.err = c.cfg.Probe(ctx)
	}()
	if c.cfg.Ping {
		return c.pubsub.Ping(ctx)
	}
	return nil
}

// judge looks at the probe in flight. busy says that channels were just confirmed.
func (c *connection) judge(now time.Time, busy bool) error {
	p := c.probe
	select {
	case <-p.done:
	default:
		return nil
	}
	switch {
	case errors.Is(p.err, ErrRefused), redis.IsPermissionError(p.err):
		c.nextProbe = now.Add(deniedRetry)
		if !c.refused {
			c.refused = true
			c.cfg.OnLink(p.err)
		}
	case p.err != nil:
		c.nextProbe = now.Add(quiet / 4)
	case p.heard:
		c.nextProbe = now.Add(quiet)
		if c.refused {
			c.refused = false
			c.cfg.OnLink(nil)
		}
	case busy && p.listeners > 0:
		// The message is behind the confirmations. Alone they prove nothing: a
		// demoted primary sends them too.
		return nil
	default:
		// Ticks are counted, not time, so a pause of this process is not silence.
		p.overdue++
		if time.Duration(p.overdue)*tick >= patience {
			return errSilent
		}
		return nil
	}
	c.probe = nil
	return nil
}
