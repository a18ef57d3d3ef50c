package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"
)

// A section is the table in which a part is shown.
type section string

const (
	oneLock      section = "one-lock"
	severalNames section = "several-names"
	lingering    section = "linger"
	primitives   section = "primitives"
	underLoad    section = "load"
	overloaded   section = "overload"
	stampedes    section = "stampede"
	underFaults  section = "faults"
	atScale      section = "scale"
	everyCall    section = "calls"
)

// A part is one thing that the command measures, on a server of its own, so
// that none inherits another's load.
type part struct {
	name, title string
	section     section
	server      serverKind
	contenders  []string // those that the flags select
	run         func(context.Context, *server, *outcome) error
}

// parts lists all that the command measures, in order.
func parts(f flags) []part {
	var all []part
	add := func(s section, workloads []workload, newPart func(flags, workload) part) {
		for _, w := range workloads {
			if f.Delay != nil && *f.Delay != w.Delay {
				w.Delay = *f.Delay
				w.targets = nil
			}
			p := newPart(f, w)
			p.section = s
			all = append(all, p)
		}
	}
	add(oneLock, oneLockWorkloads, comparePart)
	add(severalNames, severalNamesWorkloads, comparePart)
	add(lingering, lingerWorkloads, comparePart)
	add(primitives, primitiveWorkloads, comparePart)
	add(underLoad, loadWorkloads, loadPart)
	add(overloaded, overloadWorkloads, comparePart)
	all = append(all, stampede{Procs: 3, Callers: 300, Delay: ms, Fill: 200 * ms}.part(f))
	for _, fault := range faults {
		all = append(all, fault.part(f))
	}
	for _, p := range scaleParts {
		p.contenders = f.selected(batonName)
		all = append(all, p)
	}
	return all
}

// scaleParts measure Baton alone, once, in this process and with no added delay.
var scaleParts = []part{
	scalePart("leases", "100,000 leases held for three TTLs", redisServer,
		leaseScale{leases: 100_000, ttl: defaultTTL}.run),
	scalePart("queue", "10,000 waiters on one key against 100, WithFairWindow(0)", redisServer,
		queueScale{short: 100, long: 10_000, samples: 300}.run),
	scalePart("asleep", "50,000 waiters of 10 clients asleep on 1,000 keys, WithFairWindow(0)", redisServer,
		sleepScale{crowdSize{clients: 10, keys: 1000, waiters: 50_000}, 2 * renewEvery}.run),
	scalePart("drain", "100,000 waiters of 10 clients on 1,000 keys, WithFairWindow(0); the holders unlock", redisServer,
		drainScale{crowdSize{clients: 10, keys: 1000, waiters: 100_000}}.run),
	scalePart("stall", "20,000 waiters of 200 clients on 1,000 keys, WithFairWindow(0); Redis stalls for 5 s", redisServer,
		stallScale{crowdSize{clients: 200, keys: 1000, waiters: 20_000}, 5 * time.Second, 3 * time.Second}.run),
	scalePart("connections", "2,000 clients that each hold and wait; Redis stalls for 3 s", redisServer,
		connectionScale{clients: 2000, stall: 3 * time.Second, settle: 10 * time.Second}.run),
	scalePart("readers", "25,000 readers of one key, some with an owner or a minimum hold, WithFairWindow(0)", redisServer,
		readerScale{readers: 25_000, hold: renewEvery + time.Second}.run),
	scalePart("mysql-queue", "MariaDB, 5,000 waiters of 40 clients on one key against 100, WithFairWindow(0)", mariaDB,
		sqlQueueScale{clients: 40, short: 100, long: 5000}.run),
	scalePart("mysql-stall", "MariaDB stalls for 2 s under 16 clients of 16 busy workers", mariaDB,
		sqlStallScale{clients: 16, workers: 16, stall: 2 * time.Second}.run),
	{name: "calls", title: "every call at its usual size and ten times that", section: everyCall, run: callScale{shapes, 100 * ms}.run},
}

func scalePart(name, title string, kind serverKind, run func(context.Context, *server) ([]check, error)) part {
	return part{name: name, title: title, section: atScale, server: kind, run: func(ctx context.Context, s *server, o *outcome) error {
		ctx, cancel := context.WithTimeout(ctx, 90*time.Second)
		defer cancel()
		checks, err := run(ctx, s)
		o.Checks = checks
		return err
	}}
}

// runSuite runs what the flags select, and shows each outcome as soon as it is
// known. A failure is noted in its outcome, and does not stop the others.
func runSuite(ctx context.Context, f flags, show func(outcome)) (results, error) {
	r := results{
		Machine:  fmt.Sprintf("%s/%s, %d CPUs, %s", runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version()),
		Duration: f.Duration,
		Rounds:   f.Rounds,
	}
	var servers starter
	for _, p := range parts(f) {
		if ctx.Err() != nil || len(p.contenders) == 0 || !f.Workloads.MatchString(p.name) {
			continue
		}
		o := outcome{Name: p.name, Title: p.title, Section: p.section}
		start := time.Now()
		server, err := servers.start(p.server)
		if err == nil {
			err = errors.Join(p.run(ctx, server, &o), server.Close())
		}
		if err != nil {
			o.Error = err.Error()
		}
		o.Took = time.Since(start)
		show(o)
		r.Outcomes = append(r.Outcomes, o)
		runtime.GC() // or the next part would pay for this one's garbage
	}
	if len(r.Outcomes) == 0 {
		return r, errors.New("no workload and contender match; see --list")
	}
	return r, servers.close()
}

// selected returns those of the contenders that the flags select.
func (f flags) selected(names ...string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == "" || !f.Contenders.MatchString(name) })
}

// field names the contenders that the flags select for w.
func (f flags) field(w workload) []string {
	if f.Quick {
		return f.selected(batonName, w.variant, w.rival)
	}
	return f.selected(append([]string{batonName, w.variant}, w.peers...)...)
}
