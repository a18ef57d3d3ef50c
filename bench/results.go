package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/montanaflynn/stats"
)

// results is everything that tables and charts are made from, and what --json saves.
type results struct {
	Machine  string
	Duration time.Duration
	Rounds   int
	Outcomes []outcome
}

// An outcome is the result of one workload or scale check.
type outcome struct {
	Name, Title string
	RoundTrip   float64  `json:",omitempty"` // in ms, as measured on the idle server
	Rows        []row    `json:",omitempty"`
	Checks      []check  `json:",omitempty"`
	Timings     []timing `json:",omitempty"`
	Error       string   `json:",omitempty"`
}

// A row is one contender on one workload.
type row struct {
	Contender string
	Median    figures // but overlaps are summed
	Rounds    []figures
}

// summarize turns one run into figures. used is what the run cost the server.
func summarize(tallies []tally, used figures, duration time.Duration) figures {
	var waits []time.Duration
	var held time.Duration
	var locks, squares float64
	f := figures{}
	for _, t := range tallies {
		waits = append(waits, t.Waits...)
		held += t.Held
		locks += float64(t.Locks)
		squares += float64(t.Locks) * float64(t.Locks)
		f[overlaps] += float64(t.Overlaps)
	}
	f[rate] = locks / duration.Seconds()
	if len(waits) > 0 {
		slices.Sort(waits)
		for m, percent := range map[metric]int{p50: 50, p99: 99, worst: 100} {
			f[m] = millis(waits[(len(waits)*percent-1)/100]) // by nearest rank
		}
	}
	if locks == 0 {
		return f
	}
	f[jain] = locks * locks / (float64(len(tallies)) * squares)
	for m, total := range used {
		f[m] = total / locks
	}
	if held > 0 {
		f[hold], f[holders] = millis(held)/locks, held.Seconds()/duration.Seconds()
	}
	return f
}

// medians combines rounds metric by metric. One overlap in any round must show, so those add up.
func medians(rounds []figures) figures {
	samples := map[metric][]float64{}
	for _, round := range rounds {
		for m, value := range round {
			samples[m] = append(samples[m], value)
		}
	}
	f := figures{}
	for m, values := range samples {
		combine := stats.Median
		if m == overlaps {
			combine = stats.Sum
		}
		f[m], _ = combine(values) // fails only for no values
	}
	return f
}

// rivals returns Baton's row and the fastest peer's. A missing one has no figures.
func (o outcome) rivals() (baton, peer row) {
	for _, r := range o.Rows {
		if r.Contender == batonName {
			baton = r
		} else if r.Median[rate] > peer.Median[rate] {
			peer = r
		}
	}
	return baton, peer
}

// judge adds a check for each target that the rows can decide.
func (o *outcome) judge(targets []target) {
	baton, peer := o.rivals()
	if baton.Median == nil {
		return
	}
	for _, t := range targets {
		if c, ok := t.check(baton.Median, peer.Median); ok {
			o.Checks = append(o.Checks, c)
		}
	}
}

// faults returns the failed runs and the overlaps.
func (r results) faults() error {
	var errs []error
	for _, o := range r.Outcomes {
		if o.Error != "" {
			errs = append(errs, fmt.Errorf("%s: %s", o.Name, o.Error))
		}
		for _, row := range o.Rows {
			if n := row.Median[overlaps]; n > 0 {
				errs = append(errs, fmt.Errorf("%s: %s let holders overlap %.0f times", o.Name, row.Contender, n))
			}
		}
	}
	return errors.Join(errs...)
}
