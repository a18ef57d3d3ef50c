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

// A target bounds one of Baton's figures, or its ratio to the best peer's.
type target struct {
	metric   metric
	bound    bound
	limit    float64
	relative bool
}

func (m metric) is(b bound, limit float64) target    { return target{m, b, limit, false} }
func (m metric) times(b bound, ratio float64) target { return target{m, b, ratio, true} }

// check reports false if there is no peer's figure to compare with.
func (t target) check(baton, peer figures) (check, bool) {
	what, value := string(t.metric), baton[t.metric]
	if t.relative {
		if peer[t.metric] == 0 {
			return check{}, false
		}
		what, value = fmt.Sprintf("%s ÷ peer's", t.metric), value/peer[t.metric]
	}
	return newCheck(what, value, t.bound, t.limit), true
}
