package main

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"
)

// faults are what the libraries are put through, side by side, under ordinary traffic.
var faults = []fault{
	{
		name: "faults-pause", title: "One process is paused for 4 s",
		after: 3 * time.Second, strike: pauseProcess(4 * time.Second),
	},
	{
		name: "faults-long-pause", title: "One process is paused for 12 s, past its TTL",
		after: 3 * time.Second, strike: pauseProcess(12 * time.Second),
	},
	{
		name: "faults-restart", title: "Redis crashes and restarts empty",
		after: 6 * time.Second, strike: func(_ context.Context, s *stage) error { return s.node.RestartEmpty() },
	},
	{
		name: "faults-crash-failover", title: "The primary crashes, and Sentinel replaces it", server: redisSentinel,
		after: 6 * time.Second, strike: func(_ context.Context, s *stage) error {
			_, err := s.sentinel.KillPrimary()
			return err
		},
	},
	{
		// The old primary takes writes for about 10 s more.
		name: "faults-failover", title: "`SENTINEL FAILOVER` of a healthy primary", server: redisSentinel,
		after: 12 * time.Second, strike: func(_ context.Context, s *stage) error { return s.sentinel.Failover() },
	},
	{
		name: "faults-partition", title: "The primary and half the clients are cut off for 18 s", server: redisSentinel,
		split: true, after: 6 * time.Second, strike: func(ctx context.Context, s *stage) error {
			return s.divide.cut(ctx, 18*time.Second)
		},
	},
}

// ordinaryTraffic has about 100 holders of each library at any time.
var ordinaryTraffic = traffic{
	Procs: 8, Keys: 200, Rate: 100, Shortest: 50 * ms, Longest: 5 * time.Second,
	Before: 3 * time.Second, Drain: 5 * time.Second,
}

// A fault is one thing that goes wrong.
type fault struct {
	name, title string
	server      serverKind
	split       bool // the stage needs a divide
	// strike returns when the fault is over, and the traffic then goes on for after.
	strike func(context.Context, *stage) error
	after  time.Duration
}

// A stage is what a fault can strike.
type stage struct {
	*server
	team   team
	divide *divide
	frozen window // when the first process was paused, if ever
}

func (f fault) part(flags flags) part {
	t := ordinaryTraffic
	t.Libraries = flags.selected(faultLibraries...)
	return part{name: f.name, title: f.title, section: underFaults, server: f.server, contenders: t.Libraries,
		run: func(ctx context.Context, s *server, o *outcome) (err error) {
			o.Rows, err = f.measure(ctx, s, t)
			o.judge([]target{overlaps.is(atMost, 0)})
			return err
		}}
}

func (f fault) measure(ctx context.Context, server *server, t traffic) (_ []row, err error) {
	ctx, cancel := context.WithTimeout(ctx, 3*patience)
	defer cancel()
	s := &stage{server: server}
	jobs := slices.Repeat([]job{{Task: t, Server: server.endpoint}}, t.Procs)
	if f.split {
		s.divide, err = newDivide(ctx, server.sentinel)
		if err != nil {
			return nil, err
		}
		defer s.divide.close()
		for i := range t.Procs / 2 {
			jobs[i].Server.Routes = s.divide.routes
		}
	}
	s.team, err = startTeam(ctx, jobs)
	if err != nil {
		return nil, err
	}
	defer s.team.stop()

	if _, err := s.team.begin(0, 0); err != nil {
		return nil, err
	}
	if err := sleep(ctx, t.Before); err != nil {
		return nil, err
	}
	if err := f.strike(ctx, s); err != nil {
		return nil, err
	}
	if err := errors.Join(sleep(ctx, f.after), s.team.signal(endTraffic)); err != nil {
		return nil, err
	}
	all, err := s.team.collect()
	if err != nil {
		return nil, err
	}
	var rows []row
	for _, library := range t.Libraries {
		visits := slices.DeleteFunc(slices.Clone(all.Visits), func(v visit) bool { return v.Library != library })
		rows = append(rows, row{Contender: library, Median: judgeVisits(visits, s.frozen)})
	}
	return rows, nil
}

// wakeTime is how long a process that was paused has to notice what it has lost.
const wakeTime = 100 * ms

func pauseProcess(d time.Duration) func(context.Context, *stage) error {
	return func(ctx context.Context, s *stage) error {
		victim := s.team[:1]
		s.frozen.From = time.Now()
		if err := victim.signal(syscall.SIGSTOP); err != nil {
			return err
		}
		err := errors.Join(sleep(ctx, d), victim.signal(syscall.SIGCONT))
		s.frozen.To = time.Now().Add(wakeTime)
		return err
	}
}

// judgeVisits counts what went wrong for one library. An overlap is a caller
// that entered while another was at work with its context live. The first
// process is not at work while it is frozen: no lock can tell it anything then.
func judgeVisits(visits []visit, frozen window) figures {
	f := figures{calls: float64(len(visits)), overlaps: 0, lost: 0, failed: 0}
	for _, v := range visits {
		if v.Lost {
			f[lost]++
		} else if v.Failed {
			f[failed]++
		}
		joins := func(earlier visit) bool {
			if earlier.Key != v.Key || !earlier.Entered.Before(v.Entered) || !v.Entered.Before(earlier.Left) {
				return false
			}
			withinPause := v.Entered.After(frozen.From) && (v.Left.Before(frozen.To) || earlier.Left.Before(frozen.To))
			return !withinPause || v.Proc != 0 && earlier.Proc != 0
		}
		if slices.ContainsFunc(visits, joins) {
			f[overlaps]++
		}
	}
	return f
}
