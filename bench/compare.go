package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// A comparison runs contenders on one workload.
type comparison struct {
	flags
	workload workload
	server   endpoint
}

func comparePart(f flags, w workload) part {
	names := f.field(w)
	if w.Deadline > 0 {
		// Its lead-in is long, so one long run replaces the rounds.
		f.Duration *= time.Duration(f.Rounds)
		f.Rounds = 1
	}
	return part{name: w.Name, title: w.String(), server: w.Server, contenders: names,
		run: func(ctx context.Context, s *server, o *outcome) error {
			return comparison{f, w, s.endpoint}.run(ctx, names, o)
		}}
}

func (c comparison) run(ctx context.Context, names []string, o *outcome) (err error) {
	o.RoundTrip, err = c.server.roundTrip(ctx, c.workload.Delay)
	if err != nil {
		return err
	}
	beaten, err := c.trials(ctx, names)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return slices.ContainsFunc(beaten, func(r row) bool { return r.Contender == name })
	})
	o.Rows, err = interleave(names, c.Rounds, func(name string) (figures, error) { return c.measure(ctx, name, c.Duration) })
	if err != nil {
		return err
	}
	o.Rows = append(o.Rows, beaten...)
	o.judge(c.workload.targets)
	return nil
}

// trials gives each peer one short run, and returns those that need no more:
// all but the fastest and the workload's usual rival. One that let holders
// overlap runs on too, so that it cannot go unseen.
func (c comparison) trials(ctx context.Context, names []string) ([]row, error) {
	peers := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !isPeer(name) })
	if len(peers) < 2 {
		return nil, nil
	}
	rows, err := interleave(peers, 1, func(name string) (figures, error) { return c.measure(ctx, name, c.Duration*2/5) })
	if err != nil {
		return nil, err
	}
	fastest := outcome{Rows: rows}.row(bestPeer).Contender
	var beaten []row
	for _, r := range rows {
		if r.Contender != fastest && r.Contender != c.workload.rival && r.Median[overlaps] == 0 {
			beaten = append(beaten, row{Contender: r.Contender, Median: r.Median, Trial: true})
		}
	}
	return beaten, nil
}

func (c comparison) measure(ctx context.Context, name string, duration time.Duration) (figures, error) {
	j := job{Contender: name, Server: c.server}
	if name == batonName {
		j.Profile = c.Profile
	}
	return measure(ctx, c.workload, j, duration)
}

// interleave runs the contenders in turn, round after round, so that a slow
// spell of the machine hits them alike. Each round starts with the next contender.
func interleave(names []string, rounds int, run func(name string) (figures, error)) ([]row, error) {
	rows := make([]row, len(names))
	for round := range rounds {
		for i := range names {
			next := (round + i) % len(names)
			figures, err := run(names[next])
			if err != nil {
				return nil, fmt.Errorf("%s: %w", names[next], err)
			}
			rows[next].Rounds = append(rows[next].Rounds, figures)
		}
	}
	for i, name := range names {
		rows[i].Contender = name
		rows[i].Median = medians(rows[i].Rounds)
	}
	return rows, nil
}
