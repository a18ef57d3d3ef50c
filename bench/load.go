package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
)

const (
	// waitLimit is the p99 wait, in ms, under which a library keeps up with a load.
	waitLimit = 10
	farMiss   = 3 * waitLimit
	// The search doubles the calls a second from firstLoad, to lastLoad at most,
	// and then halves the gap between kept and missed several times.
	firstLoad = 500
	lastLoad  = 64_000
	halvings  = 3
)

// loadPart finds the highest rate of random arrivals that each contender keeps
// up with. A row's Rounds are the loads tried, and its Median is the highest kept.
func loadPart(f flags, w workload) part {
	names := f.field(w)
	title := fmt.Sprintf("%d processes, random arrivals%s", w.Procs, w.details())
	return part{name: w.Name, title: title, server: w.Server, contenders: names,
		run: func(ctx context.Context, s *server, o *outcome) (err error) {
			o.RoundTrip, err = s.roundTrip(ctx, w.Delay)
			if err != nil {
				return err
			}
			for _, name := range names {
				tried, err := searchLoad(func(load float64) (figures, error) {
					c := comparison{f, w, s.endpoint}
					c.workload.Rate = load
					return c.measure(ctx, name, f.Duration*3/2)
				})
				if err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
				o.Rows = append(o.Rows, row{Contender: name, Median: highestKept(tried), Rounds: tried})
			}
			if f.Delay == nil {
				o.judge([]target{offered.times(atLeast, 5)})
			}
			return nil
		}}
}

// searchLoad returns the figures of each load that it tried, lowest first.
func searchLoad(run func(load float64) (figures, error)) ([]figures, error) {
	var tried []figures
	var kept, missed float64
	try := func(load float64) error {
		f, err := runForgiving(run, load)
		if err != nil {
			return err
		}
		tried = append(tried, f)
		if keptUp(f) {
			kept = load
		} else {
			missed = load
		}
		return nil
	}
	for load := float64(firstLoad); missed == 0 && load <= lastLoad; load *= 2 {
		if err := try(load); err != nil {
			return nil, err
		}
	}
	// A narrow miss does not show in the chart how steeply the waits grow from there.
	if last := tried[len(tried)-1]; missed > 0 && last[p99] < farMiss {
		beyond, err := run(2 * missed)
		if err != nil {
			return nil, err
		}
		tried = append(tried, beyond)
	}
	for i := 0; missed > 0 && i < halvings; i++ {
		if err := try((kept + missed) / 2); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(tried, func(a, b figures) int { return cmp.Compare(a[offered], b[offered]) })
	return tried, nil
}

// runForgiving repeats a narrow miss and keeps the better run, since one hiccup
// of the machine would otherwise end a search.
func runForgiving(run func(load float64) (figures, error), load float64) (figures, error) {
	first, err := run(load)
	if err != nil || keptUp(first) || first[p99] > farMiss {
		return first, err
	}
	second, err := run(load)
	if err != nil {
		return nil, err
	}
	better := first
	if second[p99] < first[p99] {
		better = second
	}
	better[overlaps] = first[overlaps] + second[overlaps]
	return better, nil
}

func keptUp(f figures) bool { return f[rate] > 0 && f[p99] < waitLimit }

// highestKept returns the figures of the highest load that was kept up with,
// and the overlaps of all.
func highestKept(tried []figures) figures {
	best := figures{offered: 0}
	var overlapped float64
	for _, f := range tried {
		overlapped += f[overlaps]
		if keptUp(f) {
			best = f
		}
	}
	best = maps.Clone(best)
	best[overlaps] = overlapped
	return best
}

// bestSettings returns the row of each library's best setting, in the order of their first rows.
func (o outcome) bestSettings() []row {
	var best []row
	for _, r := range o.Rows {
		i := slices.IndexFunc(best, func(b row) bool { return library(b.Contender) == library(r.Contender) })
		if i < 0 {
			best = append(best, r)
		} else if r.beats(best[i]) {
			best[i] = r
		}
	}
	return best
}
