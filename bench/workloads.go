package main

import (
	"context"
	"fmt"
	"time"
)

const ms = time.Millisecond

// workloads is everything that Baton is compared on, with what it must reach.
var workloads = []workload{
	{
		Name: "hot", Procs: 4, Workers: 16, Keys: 1,
		peers: mutexPeers, rival: "redislock-100ms",
		targets: []target{rate.times(atLeast, 8), jain.is(atLeast, 0.99)},
	},
	{
		Name: "hot-delay", Procs: 4, Workers: 16, Keys: 1, Delay: ms,
		peers: mutexPeers, rival: "redislock-5ms",
		targets: []target{rate.times(atLeast, 15), p99.times(atMost, 1.0/30)},
	},
	{
		Name: "hot-work", Procs: 4, Workers: 16, Keys: 1, Delay: ms, Work: ms, Pause: 2 * ms,
		peers: mutexPeers, rival: "rueidislock",
		targets: []target{rate.times(atLeast, 2), p99.times(atMost, 1.0/5)},
	},
	{
		Name: "processes", Procs: 16, Workers: 1, Keys: 1, Delay: ms,
		peers: mutexPeers, rival: "redislock-5ms",
		targets: []target{rate.times(atLeast, 1), p99.times(atMost, 1.0/4), cpu.times(atMost, 1.0/2)},
	},
	{
		Name: "single", Procs: 1, Workers: 1, Keys: 1, Background: true,
		peers: uncontendedPeers, rival: "redsync-1ms",
		// One trip to lock and one to unlock; the rest allows for the harness's own probes.
		targets: []target{rate.times(atLeast, 0.9), trips.is(atMost, 2.01)},
	},
	{
		Name: "single-cancel", Procs: 1, Workers: 1, Keys: 1,
		peers: uncontendedPeers, rival: "redsync-1ms",
		targets: []target{rate.times(atLeast, 0.8), trips.is(atMost, 2.01)},
	},
	{
		Name: "traced", Procs: 4, Workers: 16, Keys: 1, Delay: ms, Traced: true,
		peers: mutexPeers, rival: "redislock-5ms",
		targets: []target{rate.times(atLeast, 10)},
	},
	{
		Name: "crowd", Procs: 8, Workers: 64, Keys: 1, Delay: ms,
		peers: mutexPeers, rival: "redsync-default",
		targets: []target{rate.times(atLeast, 40)},
	},
	{
		Name: "spread", Procs: 4, Workers: 32, Keys: 16, Delay: ms,
		peers: mutexPeers, rival: "rueidislock",
		targets: []target{rate.times(atLeast, 3)},
	},
	{
		Name: "own-keys", Procs: 1, Workers: 128, Keys: 128,
		peers: uncontendedPeers, rival: "rueidislock",
		targets: []target{rate.times(atLeast, 2)},
	},
	{
		Name: "own-keys-delay", Procs: 1, Workers: 128, Keys: 128, Delay: ms,
		peers: uncontendedPeers, rival: "rueidislock",
		targets: []target{rate.times(atLeast, 1.3)},
	},
	{
		Name: "semaphore", Procs: 4, Workers: 16, Keys: 1, Delay: ms, Permits: 4,
		peers: polling("lua"), rival: "lua-5ms",
		targets: []target{rate.times(atLeast, 5), p99.times(below, 1)},
	},
	{
		Name: "semaphore-work", Procs: 4, Workers: 16, Keys: 1, Delay: ms, Permits: 4, Work: ms,
		peers: polling("lua"), rival: "lua-5ms",
	},
	{
		Name: "semaphore-long", Procs: 4, Workers: 16, Keys: 1, Delay: ms, Permits: 4, Work: 20 * ms,
		peers: []string{"lua-1ms", "lua-5ms"}, rival: "lua-1ms",
		// Hand-overs take some time, so four permits in use average a little under 4.
		targets: []target{holders.is(atLeast, 3.6)},
	},
	{
		Name: "reads", Procs: 4, Workers: 16, Keys: 1, Delay: ms, ReadShare: 0.9,
		peers: polling("lua"), rival: "lua-5ms",
		targets: []target{rate.times(atLeast, 5), p99.times(below, 1)},
	},
	{
		Name: "reads-work", Procs: 4, Workers: 16, Keys: 1, Delay: ms, ReadShare: 0.9, Work: ms,
		peers: polling("lua"), rival: "lua-5ms",
	},
	{
		Name: "transfers", Procs: 4, Workers: 16, Keys: 16, Delay: ms, Pairs: true,
		peers: polling("redislock"), rival: "redislock-1ms",
		targets: []target{rate.times(atLeast, 1)},
	},
	{
		Name: "transfers-joint", Procs: 4, Workers: 16, Keys: 16, Delay: ms, Pairs: true, Joint: true,
		peers: polling("redislock"), rival: "redislock-1ms",
		targets: []target{rate.times(atLeast, 1)},
	},
	{
		Name: "cluster", Procs: 4, Workers: 16, Keys: 1, Delay: ms, Server: redisCluster,
		peers: mutexPeers, rival: "redislock-5ms",
		targets: []target{rate.times(atLeast, 10)},
	},
	{
		Name: "mysql", Procs: 4, Workers: 16, Keys: 1, Server: mariaDB,
		peers: polling("insert"), rival: "insert-100ms",
		targets: []target{rate.times(atLeast, 3)},
	},
	{
		Name: "mysql-unsynced", Procs: 4, Workers: 16, Keys: 1, Server: mariaDBUnsynced,
		peers: polling("insert"), rival: "insert-100ms",
	},
}

// scaleChecks measure Baton alone, once, in this process and with no added delay.
var scaleChecks = []struct {
	name, title string
	run         func(context.Context, endpoint, *outcome) error
}{
	{"leases", "100,000 leases held for three TTLs", checked(leaseScale{leases: 100_000, ttl: defaultTTL}.run)},
	{"queue", "10,000 queued tickets against 100", checked(queueScale{short: 100, long: 10_000, samples: 300}.run)},
	{"calls", "every call at its usual size and ten times that", callScale{shapes, 150 * ms}.run},
}

// checked adapts a scale check whose whole result is its checks.
func checked(run func(context.Context, endpoint) ([]check, error)) func(context.Context, endpoint, *outcome) error {
	return func(ctx context.Context, server endpoint, o *outcome) (err error) {
		o.Checks, err = run(ctx, server)
		return err
	}
}

var (
	mutexPeers = append(polling("redislock"), "redsync-1ms", "redsync-default", "rueidislock")
	// Where nobody waits, the retry interval makes no difference.
	uncontendedPeers = []string{"redsync-1ms", "redislock-1ms", "rueidislock"}
)

// A workload is a number of workers that lock, work, unlock and pause, in a loop.
type workload struct {
	Name    string
	Server  serverKind
	Procs   int
	Workers int // in each process
	// Keys is the number of lock names. With as many as there are workers, each
	// has its own; otherwise every call picks at random.
	Keys int

	Delay time.Duration // added to each round trip
	Work  time.Duration // slept inside the lock
	Pause time.Duration // slept between locks

	Permits   int64   // if set, the lock is a semaphore of this size
	ReadShare float64 // if set, it is a read-write lock, and this share of calls read
	Pairs     bool    // each call locks two keys

	Background bool // calls get context.Background, not one that can be cancelled
	Joint      bool // Baton runs WithJointQueue
	Traced     bool // Baton runs with the OpenTelemetry SDK recording everything

	peers   []string
	rival   string // the peer that is usually fastest, for --quick
	targets []target
}

// capacity is the weight that one key admits at a time.
func (w workload) capacity() int64 {
	switch {
	case w.Permits > 0:
		return w.Permits
	case w.ReadShare > 0:
		return int64(w.Procs * w.Workers)
	}
	return 1
}

func (w workload) ownKeys() bool { return w.Keys == w.Procs*w.Workers }

func (w workload) String() string {
	s := fmt.Sprintf("%d × %d", w.Procs, w.Workers)
	add := func(applies bool, format string, args ...any) {
		if applies {
			s += ", " + fmt.Sprintf(format, args...)
		}
	}
	add(w.Keys == 1, "one key")
	add(w.Keys > 1 && w.ownKeys(), "a key each")
	add(w.Keys > 1 && !w.ownKeys(), "%d keys", w.Keys)
	add(w.Pairs, "two at a time")
	add(w.Permits > 0, "%d permits", w.Permits)
	add(w.ReadShare > 0, "%.0f%% reads", 100*w.ReadShare)
	add(w.Delay > 0, "+%v a round trip", w.Delay)
	add(w.Work > 0, "%v of work", w.Work)
	add(w.Pause > 0, "%v between", w.Pause)
	add(w.Background, "background context")
	add(w.Joint, "WithJointQueue")
	add(w.Traced, "Baton traced")
	add(w.Server != redisServer, "on %s", w.Server)
	return s
}
