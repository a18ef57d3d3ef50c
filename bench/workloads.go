package main

import "time"

// Each list has the settings that can be a library's best on its kind of workload.
var (
	// With a slow link or work in the lock, a poller must come back soon.
	eagerPeers = []string{"redislock-1ms", "redislock-5ms", "redislock-20ms", "redsync-1ms", "redsync-default", "rueidislock"}
	// Where failed tries take the CPU from the holder, it must come back seldom.
	patientPeers = []string{"redislock-20ms", "redislock-100ms", "redsync-default", "rueidislock"}
	// Where nobody waits, the retry interval makes no difference.
	uncontendedPeers = []string{"redsync-1ms", "redislock-1ms", "rueidislock"}
	// redislock takes several names in one step, and the others nest them.
	severalPeers = []string{"redislock-1ms", "redislock-5ms", "redislock-20ms", "redsync-1ms", "rueidislock"}
	luaPeers     = []string{"lua-1ms", "lua-5ms", "lua-20ms"}
	sqlPeers     = []string{"insert-5ms", "insert-20ms", "insert-100ms"}
)

var oneLockWorkloads = []workload{
	{
		Name: "hot", Procs: 4, Workers: 16, Keys: 1,
		peers: patientPeers, rival: "redsync-default",
		targets: []target{rate.times(atLeast, 8), jain.is(atLeast, 0.99)},
	},
	{
		Name: "hot-delay", Procs: 4, Workers: 16, Keys: 1, Delay: ms,
		peers: eagerPeers, rival: "redislock-5ms",
		targets: []target{rate.times(atLeast, 15), p99.times(atMost, 1.0/30)},
	},
	{
		Name: "hot-work", Procs: 4, Workers: 16, Keys: 1, Delay: ms, Work: ms, Pause: 2 * ms,
		peers: eagerPeers, rival: "redislock-1ms",
		targets: []target{rate.times(atLeast, 2), p99.times(atMost, 1.0/5)},
	},
	{
		Name: "processes", Procs: 16, Workers: 1, Keys: 1, Delay: ms,
		peers: eagerPeers, rival: "redislock-1ms",
		targets: []target{rate.times(atLeast, 1), p99.times(atMost, 1.0/4), cpu.times(atMost, 1.0/2)},
	},
	{
		Name: "crowd", Procs: 8, Workers: 64, Keys: 1, Delay: ms,
		peers: patientPeers, rival: "redsync-default",
		targets: []target{rate.times(atLeast, 40)},
	},
	{
		// The peers do what they did in hot-delay, so only the best of them runs.
		Name: "traced", Procs: 4, Workers: 16, Keys: 1, Delay: ms, Traced: true,
		peers: []string{"redislock-5ms"}, rival: "redislock-5ms",
		targets: []target{rate.times(atLeast, 10)},
	},
	{
		Name: "cluster", Procs: 4, Workers: 16, Keys: 1, Delay: ms, Server: redisCluster,
		peers: eagerPeers, rival: "redislock-5ms",
		targets: []target{rate.times(atLeast, 10)},
	},
	{
		Name: "single", Procs: 1, Workers: 1, Keys: 1, Background: true,
		peers: uncontendedPeers, rival: "rueidislock",
		// One trip to lock and one to unlock; the rest allows for heartbeats and the harness's probes.
		targets: []target{rate.times(atLeast, 0.9), trips.is(atMost, 2.01)},
	},
	{
		Name: "single-cancel", Procs: 1, Workers: 1, Keys: 1,
		peers: uncontendedPeers, rival: "rueidislock",
		targets: []target{rate.times(atLeast, 0.8), trips.is(atMost, 2.01)},
	},
	{
		Name: "spread", Procs: 4, Workers: 32, Keys: 16, Delay: ms,
		peers: eagerPeers, rival: "rueidislock",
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
		targets: []target{rate.times(atLeast, 1)},
	},
}

var (
	withWork     = []target{rate.times(atLeast, 1), p99.times(atMost, 1.0/2)}
	besideNested = []target{rate.times(atLeast, 1).of(batonNested)}
)

var severalNamesWorkloads = []workload{
	{
		Name: "transfers", Procs: 4, Workers: 16, Keys: 16, Together: 2, Delay: ms,
		peers: severalPeers, rival: "redislock-1ms",
		targets: []target{rate.times(atLeast, 2), p99.times(atMost, 1.0/4)},
	},
	{
		Name: "transfers-zipf", Procs: 4, Workers: 16, Keys: 1000, Together: 2, Zipf: 1.2, Delay: ms,
		peers: severalPeers, rival: "redislock-1ms",
		targets: []target{rate.times(atLeast, 4), p99.times(atMost, 1.0/10)},
	},
	{
		Name: "transfers-work", Procs: 4, Workers: 16, Keys: 16, Together: 2, Delay: ms, Work: ms, Pause: 2 * ms,
		peers: severalPeers, rival: "redislock-1ms", targets: withWork,
	},
	{
		Name: "transfers-three", Procs: 4, Workers: 16, Keys: 100, Together: 3, Delay: ms, Work: ms,
		peers: severalPeers, rival: "redislock-1ms", targets: withWork,
	},
	{
		Name: "transfers-processes", Procs: 16, Workers: 1, Keys: 16, Together: 2, Delay: ms,
		peers: severalPeers, rival: "redislock-1ms", targets: withWork,
	},
	{
		Name: "transfers-cluster", Procs: 4, Workers: 16, Keys: 16, Together: 2, Delay: ms, Server: redisCluster,
		variant: batonNested, targets: []target{rate.times(atLeast, 2).of(batonNested)},
	},
	{
		Name: "transfers-nest-1", Procs: 4, Workers: 16, Keys: 16, Together: 2, Delay: ms, NestShare: 0.01,
		variant: batonNested, targets: besideNested,
	},
	{
		Name: "transfers-nest-50", Procs: 4, Workers: 16, Keys: 16, Together: 2, Delay: ms, NestShare: 0.5,
		variant: batonNested, targets: besideNested,
	},
}

var lingerWorkloads = []workload{
	{
		Name: "linger-single", Procs: 1, Workers: 1, Keys: 1, Delay: ms, Work: 100 * us, Linger: time.Second,
		peers: uncontendedPeers, rival: "rueidislock",
		targets: []target{rate.times(atLeast, 15)},
	},
	{
		Name: "linger-own-keys", Procs: 1, Workers: 128, Keys: 128, Delay: ms, Linger: time.Second,
		peers: uncontendedPeers, rival: "rueidislock",
		targets: []target{rate.times(atLeast, 5)},
	},
	{
		Name: "linger-home", Procs: 4, Workers: 16, Keys: 1000, HomeShare: 0.95, Delay: ms, Linger: time.Second,
		peers: uncontendedPeers, rival: "rueidislock",
		targets: []target{rate.times(atLeast, 4)},
	},
	{
		Name: "linger-hot", Procs: 4, Workers: 16, Keys: 1, Delay: ms, Linger: time.Second,
		variant: batonNoLinger, targets: []target{rate.times(atLeast, 0.9).of(batonNoLinger)},
	},
}

var primitiveWorkloads = []workload{
	{
		Name: "semaphore", Procs: 4, Workers: 16, Keys: 1, Delay: ms, Permits: 4,
		peers: luaPeers, rival: "lua-5ms",
		targets: []target{rate.times(atLeast, 5), p99.times(below, 1)},
	},
	{
		Name: "semaphore-work", Procs: 4, Workers: 16, Keys: 1, Delay: ms, Permits: 4, Work: ms,
		peers: luaPeers, rival: "lua-5ms",
	},
	{
		Name: "semaphore-long", Procs: 4, Workers: 16, Keys: 1, Delay: ms, Permits: 4, Work: 20 * ms,
		peers: []string{"lua-1ms", "lua-5ms"}, rival: "lua-5ms",
		// Hand-overs take some time, so four permits in use average a little under 4.
		targets: []target{holders.is(atLeast, 3.6)},
	},
	{
		Name: "reads", Procs: 4, Workers: 16, Keys: 1, Delay: ms, ReadShare: 0.9,
		peers: luaPeers, rival: "lua-5ms",
		targets: []target{rate.times(atLeast, 5), p99.times(below, 1)},
	},
	{
		Name: "reads-work", Procs: 4, Workers: 16, Keys: 1, Delay: ms, ReadShare: 0.9, Work: ms,
		peers: luaPeers, rival: "lua-5ms",
	},
	{
		Name: "mysql", Procs: 4, Workers: 16, Keys: 1, Server: mariaDB,
		peers: sqlPeers, rival: "insert-100ms",
		targets: []target{rate.times(atLeast, 3)},
	},
	{
		Name: "mysql-unsynced", Procs: 4, Workers: 16, Keys: 1, Server: mariaDBUnsynced,
		peers: sqlPeers, rival: "insert-100ms",
	},
}

// overloadWorkloads offer 3 and 10 times the 50 calls a second that the lock can serve.
var overloadWorkloads = []workload{
	{
		Name: "overload-3", Procs: 3, Workers: 32, Rate: 150, Keys: 1, Work: 20 * ms, Deadline: 500 * ms,
		peers: []string{"redislock-5ms"}, rival: "redislock-5ms",
		targets: []target{goodput.is(atLeast, 85)},
	},
	{
		Name: "overload-10", Procs: 3, Workers: 32, Rate: 500, Keys: 1, Work: 20 * ms, Deadline: 500 * ms,
		peers: []string{"redislock-20ms"}, rival: "redislock-20ms",
		targets: []target{goodput.is(atLeast, 85)},
	},
}

// loadWorkloads get their Rate from a search. A short wait needs a short retry interval.
var loadWorkloads = []workload{
	{
		Name: "load", Procs: 4, Workers: 64, Keys: 1000, Zipf: 1.2, Delay: ms, Work: 200 * us,
		peers: []string{"redislock-100µs", "redsync-100µs", "rueidislock"}, rival: "rueidislock",
	},
	{
		Name: "load-replica", Procs: 4, Workers: 64, Keys: 1000, Zipf: 1.2, Delay: ms, Work: 200 * us, Server: redisWithReplica,
		peers: []string{"rueidislock"}, rival: "rueidislock",
	},
}
