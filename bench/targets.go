package main

import "fmt"

// A metric is one figure of a run.
type metric string

const (
	rate     metric = "locks/s"
	p50      metric = "p50 ms"
	p99      metric = "p99 ms"
	worst    metric = "worst ms"
	jain     metric = "Jain"
	cpu      metric = "Redis µs/lock"
	trips    metric = "trips/lock" // the server's reads from clients
	bus      metric = "bus msgs/lock"
	holders  metric = "holders" // inside the lock, on average
	hold     metric = "hold ms" // the simulated work as it really came out
	overlaps metric = "overlaps"
	goodput  metric = "% of capacity" // the time spent on work that beat its deadline
	offered  metric = "calls/s offered"
	fills    metric = "fills"
	calls    metric = "calls"
	lost     metric = "leases lost"
	failed   metric = "calls failed"
)

// figures holds the metrics that apply to a run.
type figures map[metric]float64

type bound string

const (
	atLeast bound = "≥"
	atMost  bound = "≤"
	below   bound = "<"
)

// A check is a measured value beside its limit. With no bound it only informs.
type check struct {
	What  string
	Value float64
	Bound bound
	Limit float64
	Met   bool
}

func newCheck(what string, value float64, b bound, limit float64) check {
	met := map[bound]bool{atLeast: value >= limit, atMost: value <= limit, below: value < limit}[b]
	return check{what, value, b, limit, met}
}

func note(what string, value float64) check { return check{What: what, Value: value} }

func (c check) target() string {
	if c.Bound == "" {
		return ""
	}
	if c.Limit >= 1000 {
		return fmt.Sprintf("%s %s", c.Bound, number(c.Limit))
	}
	return fmt.Sprintf("%s %.3g", c.Bound, c.Limit)
}

func (c check) verdict() string {
	switch {
	case c.Bound == "":
		return ""
	case c.Met:
		return "met"
	}
	return "MISSED"
}

// bestPeer stands in a target for whichever peer was fastest.
const bestPeer = "peer"

// A target bounds one of Baton's figures, or its ratio to another contender's.
type target struct {
	metric  metric
	bound   bound
	limit   float64
	against string // a contender or bestPeer, for a ratio
}

func (m metric) is(b bound, limit float64) target    { return target{m, b, limit, ""} }
func (m metric) times(b bound, ratio float64) target { return target{m, b, ratio, bestPeer} }

// of makes the ratio one to a variant of Baton, in place of the best peer.
func (t target) of(variant string) target {
	t.against = variant
	return t
}

// check reports false if there is no figure to compare with.
func (t target) check(baton, other figures) (check, bool) {
	what, value := string(t.metric), baton[t.metric]
	if t.against != "" {
		if other[t.metric] == 0 {
			return check{}, false
		}
		what = fmt.Sprintf("%s ÷ %s's", t.metric, t.against)
		value /= other[t.metric]
	}
	return newCheck(what, value, t.bound, t.limit), true
}
