package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
)

// runSuite runs what the flags select, and shows each outcome as soon as it is
// known. A failure is noted in its outcome, and does not stop the others.
func runSuite(ctx context.Context, f flags, show func(outcome)) (results, error) {
	r := results{
		Machine:  fmt.Sprintf("%s/%s, %d CPUs, %s", runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version()),
		Duration: f.Duration,
		Rounds:   f.Rounds,
	}
	// Each outcome has a server of its own, so that none inherits another's load.
	add := func(o outcome, kind serverKind, fill func(*outcome, endpoint) error) {
		if ctx.Err() != nil {
			return
		}
		server, closer, err := kind.start()
		if err == nil {
			err = errors.Join(fill(&o, server), closer.Close())
		}
		if err != nil {
			o.Error = err.Error()
		}
		show(o)
		r.Outcomes = append(r.Outcomes, o)
	}

	for _, w := range workloads {
		if f.Delay != nil && *f.Delay != w.Delay {
			w.Delay, w.targets = *f.Delay, nil
		}
		if names := f.field(w); len(names) > 0 && f.Workloads.MatchString(w.Name) {
			add(outcome{Name: w.Name, Title: w.String()}, w.Server, func(o *outcome, server endpoint) error {
				return compare(ctx, f, w, names, server, o)
			})
		}
	}
	for _, s := range scaleChecks {
		if f.Workloads.MatchString(s.name) && f.Contenders.MatchString(batonName) {
			add(outcome{Name: s.name, Title: s.title}, redisServer, func(o *outcome, server endpoint) error {
				return s.run(ctx, server, o)
			})
		}
	}
	if len(r.Outcomes) == 0 {
		return r, errors.New("no workload and contender match; see --list")
	}
	return r, nil
}

// field names the contenders that the flags select for w.
func (f flags) field(w workload) []string {
	names := append([]string{batonName}, w.peers...)
	if f.Quick {
		names = []string{batonName, w.rival}
	}
	return slices.DeleteFunc(names, func(name string) bool { return !f.Contenders.MatchString(name) })
}

// compare runs the contenders in turn, round after round, so that a slow spell
// of the machine hits them alike. Each round starts with the next contender.
func compare(ctx context.Context, f flags, w workload, names []string, server endpoint, o *outcome) (err error) {
	if o.RoundTrip, err = server.roundTrip(ctx, w.Delay); err != nil {
		return err
	}
	rounds := map[string][]figures{}
	for round := range f.Rounds {
		for i := range names {
			j := job{Workload: w, Contender: names[(round+i)%len(names)], Server: server}
			if j.Contender == batonName {
				j.Profile = f.Profile
			}
			figures, err := measure(ctx, j, f.Duration)
			if err != nil {
				return fmt.Errorf("%s: %w", j.Contender, err)
			}
			rounds[j.Contender] = append(rounds[j.Contender], figures)
		}
	}
	for _, name := range names {
		o.Rows = append(o.Rows, row{name, medians(rounds[name]), rounds[name]})
	}
	o.judge(w.targets)
	return nil
}
