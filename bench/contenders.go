package main

import (
	"context"
	"fmt"
	"time"
)

// A request is one call for a lock.
type request struct {
	names []string // more than one only in a workload of pairs
	read  bool
}

// A lockFunc waits until it has the lock, however long that takes.
type lockFunc func(ctx context.Context, r request) (unlockFunc, error)

type unlockFunc func(ctx context.Context) error

// An opener sets up a contender in one worker process. Nothing is closed: the
// process ends with its run.
type opener func(w workload, server endpoint) (lockFunc, error)

const batonName = "baton"

// defaultTTL is Baton's default, and is given to every peer.
const defaultTTL = 10 * time.Second

// retries are the intervals at which a poller is run. The best is often a middle
// one: the shortest spends the CPU on failed tries, the longest leaves the lock idle.
var retries = []time.Duration{ms, 5 * ms, 20 * ms, 100 * ms}

var contenders = func() map[string]opener {
	all := map[string]opener{
		batonName:         openBaton,
		"redsync-1ms":     openRedsync(ms),
		"redsync-default": openRedsync(0),
		"rueidislock":     openRueidislock,
	}
	for family, open := range map[string]func(time.Duration) opener{
		"redislock": openRedislock,
		"lua":       openLuaBaseline,
		"insert":    openSQLBaseline,
	} {
		for i, name := range polling(family) {
			all[name] = open(retries[i])
		}
	}
	return all
}()

// polling names a family of pollers at each retry interval.
func polling(family string) []string {
	var names []string
	for _, retry := range retries {
		names = append(names, fmt.Sprintf("%s-%v", family, retry))
	}
	return names
}
