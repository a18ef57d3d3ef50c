package engine

import "time"

// maxClockAge is how long a reading of a server's clock is good for ranking a call.
const maxClockAge = 10 * time.Second

// serverClock pairs a local time with a server's time that is no earlier: when a
// message was sent, and the time in its reply. Notices are read against it, since one
// may have been on its way for any length of time.
type serverClock struct {
	local  time.Time
	millis int64
}

// at is the latest that the server's clock can show at the local time t, if the two
// clocks differ in rate by 1% at most.
func (c *serverClock) at(t time.Time) int64 {
	passed := t.Sub(c.local)
	return c.millis + (passed + passed.Abs()/100).Milliseconds()
}

// readClock learns from a reply that had the server's time. It keeps the reading that
// bounds the clock best, unless the new one contradicts it.
func (e *Engine) readClock(name string, millis int64, sent, now time.Time) {
	shard := e.session.Shard(name)
	c := e.clocks[shard]
	if c == nil {
		c = new(serverClock)
		e.clocks[shard] = c
	} else if millis >= c.at(sent) && millis <= c.at(now)+1 && sent.Sub(c.local) < time.Second {
		return
	}
	c.local = sent
	c.millis = millis
}

// timeUntil converts a time of name's server to the local time since+left, which is no
// later than it by more than a millisecond. since is zero if the clock is unknown.
func (e *Engine) timeUntil(name string, millis int64) (since time.Time, left time.Duration) {
	c := e.clocks[e.session.Shard(name)]
	if c == nil {
		return since, 0
	}
	return c.local, time.Duration(millis-c.millis) * time.Millisecond
}

// serverTime converts a local time to that of name's server, erring late. It returns 0
// if the clock is unknown.
func (e *Engine) serverTime(name string, t, now time.Time) int64 {
	c := e.clocks[e.session.Shard(name)]
	if c == nil || now.Sub(c.local) > maxClockAge {
		return 0
	}
	return c.millis + 1 + t.Sub(c.local).Milliseconds()
}
