package main

import (
	"fmt"
	"time"
)

const (
	us = time.Microsecond
	ms = time.Millisecond
)

// A workload is a number of workers that lock, work, unlock and pause, in a
// loop; or, with a Rate, callers that arrive at random and do so once.
type workload struct {
	Name    string
	Server  serverKind
	Procs   int
	Workers int     // in each process; with a Rate, only the size of a poller's pool
	Rate    float64 // calls a second, over all processes

	// Keys is the number of lock names. With as many as there are workers, each
	// has its own; otherwise every call picks at random.
	Keys      int
	Zipf      float64 // if set, the exponent of the keys' popularity
	HomeShare float64 // if set, one process makes this share of each key's calls
	Together  int     // if set, each call locks this many keys

	Delay    time.Duration // added to each round trip
	Work     time.Duration // slept inside the lock
	Pause    time.Duration // slept between locks
	Deadline time.Duration // if set, it bounds a call's wait and work, and Baton runs Client.Do

	Permits   int64   // if set, the lock is a semaphore of this size
	ReadShare float64 // if set, it is a read-write lock, and this share of calls read

	Background bool          // calls get context.Background, not one that can be cancelled
	Traced     bool          // Baton runs with the OpenTelemetry SDK recording everything
	Linger     time.Duration // Baton runs WithLinger
	NestShare  float64       // this share of Baton's calls nest in byte order, in place of LockAll

	peers   []string
	rival   string // the peer that is usually fastest, which always runs in full
	variant string // another way of using Baton, which a target compares with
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

func (w workload) ownKeys() bool {
	return w.Keys == w.Procs*w.Workers && w.Together == 0 && w.Rate == 0
}

func (w workload) String() string {
	if w.Rate > 0 {
		return fmt.Sprintf("%d processes, %s calls a second%s", w.Procs, number(w.Rate), w.details())
	}
	return fmt.Sprintf("%d × %d%s", w.Procs, w.Workers, w.details())
}

// details describes all but the callers, with a comma before each item.
func (w workload) details() string {
	var s string
	add := func(applies bool, format string, args ...any) {
		if applies {
			s += ", " + fmt.Sprintf(format, args...)
		}
	}
	keys := number(float64(w.Keys))
	add(w.Keys == 1, "one key")
	add(w.Keys > 1 && w.ownKeys(), "a key each")
	add(w.Keys > 1 && !w.ownKeys() && w.Together == 0, "%s keys", keys)
	add(w.Together > 0, "%d of %s keys", w.Together, keys)
	add(w.Zipf > 0, "Zipf %v", w.Zipf)
	add(w.HomeShare > 0, "%.0f%% from one process", 100*w.HomeShare)
	add(w.NestShare > 0, "%.0f%% of calls nest", 100*w.NestShare)
	add(w.Permits > 0, "%d permits", w.Permits)
	add(w.ReadShare > 0, "%.0f%% reads", 100*w.ReadShare)
	add(w.Delay > 0, "+%s", spaced(w.Delay))
	add(w.Work > 0, "%s of work", spaced(w.Work))
	add(w.Pause > 0, "%s between", spaced(w.Pause))
	add(w.Deadline > 0, "a %s deadline", spaced(w.Deadline))
	add(w.Background, "background context")
	add(w.Linger > 0, "WithLinger")
	add(w.Traced, "Baton traced")
	add(w.Server != redisServer, "on %s", w.Server)
	return s
}

// spaced writes a duration as prose does.
func spaced(d time.Duration) string {
	switch {
	case d < ms:
		return fmt.Sprintf("%d µs", d.Microseconds())
	case d < time.Second:
		return fmt.Sprintf("%v ms", millis(d))
	}
	return fmt.Sprintf("%v s", d.Seconds())
}
