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

// An outcome is the result of one part of the suite.
type outcome struct {
	Name, Title string
	Section     section
	Took        time.Duration // with the start of its servers
	RoundTrip   float64       `json:",omitempty"` // in ms, as measured on the idle server
	Rows        []row         `json:",omitempty"`
	Checks      []check       `json:",omitempty"`
	Timings     []timing      `json:",omitempty"`
	Error       string        `json:",omitempty"`
}

// A row is one contender's figures.
type row struct {
	Contender string
	Median    figures   // but overlaps are summed
	Rounds    []figures `json:",omitempty"`
	// Trial marks a peer's setting that lost its one short run, and ran no more.
	Trial bool `json:",omitempty"`
}

// summarize turns one run into figures. used is what the run cost the server.
func summarize(tallies []tally, used figures, duration time.Duration) figures {
	var waits []time.Duration
	var held, useful time.Duration
	var locks, squares float64
	f := figures{}
	for _, t := range tallies {
		waits = append(waits, t.Waits...)
		held += t.Held
		useful += t.Useful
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
	if useful > 0 {
		f[goodput] = 100 * useful.Seconds() / duration.Seconds()
	}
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

// beats reports whether r kept up with a higher load than other or, at the same load, was faster.
func (r row) beats(other row) bool {
	if r.Median[offered] != other.Median[offered] {
		return r.Median[offered] > other.Median[offered]
	}
	return r.Median[rate] > other.Median[rate]
}

// row returns a contender's row, which has no figures if it did not run.
func (o outcome) row(contender string) row {
	var found row
	for _, r := range o.Rows {
		fasterPeer := contender == bestPeer && isPeer(r.Contender) && !r.Trial && r.beats(found)
		if r.Contender == contender || fasterPeer {
			found = r
		}
	}
	return found
}

// judge adds a check for each target that the rows can decide.
func (o *outcome) judge(targets []target) {
	baton := o.row(batonName).Median
	if baton == nil {
		return
	}
	for _, t := range targets {
		if c, ok := t.check(baton, o.row(t.against).Median); ok {
			o.Checks = append(o.Checks, c)
		}
	}
}

// put replaces the outcome of the same name, or adds one.
func (r *results) put(o outcome) {
	i := slices.IndexFunc(r.Outcomes, func(old outcome) bool { return old.Name == o.Name })
	if i < 0 {
		r.Outcomes = append(r.Outcomes, o)
	} else {
		r.Outcomes[i] = o
	}
}

// in returns the outcomes of those sections.
func (r results) in(sections ...section) []outcome {
	return slices.DeleteFunc(slices.Clone(r.Outcomes), func(o outcome) bool { return !slices.Contains(sections, o.Section) })
}

// failures returns the failed runs and the overlaps. A peer's overlap in a
// fault is a finding, and no failure.
func (r results) failures() error {
	var errs []error
	for _, o := range r.Outcomes {
		if o.Error != "" {
			errs = append(errs, fmt.Errorf("%s: %s", o.Name, o.Error))
		}
		for _, row := range o.Rows {
			excused := o.Section == underFaults && isPeer(row.Contender)
			if n := row.Median[overlaps]; n > 0 && !excused {
				errs = append(errs, fmt.Errorf("%s: %s let holders overlap %.0f times", o.Name, row.Contender, n))
			}
		}
	}
	return errors.Join(errs...)
}
