package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A request is one call for a lock.
type request struct {
	names []string
	read  bool
}

// A workFunc is what a caller does inside the lock.
type workFunc func(ctx context.Context) error

// A lockFunc waits for the lock until ctx ends, runs work, and unlocks.
type lockFunc func(ctx context.Context, r request, work workFunc) error

// An opener sets up a contender in one worker process. Nothing is closed: the
// process ends with its run.
type opener func(w workload, server endpoint) (lockFunc, error)

// Baton, and the other ways of using it that it is compared with.
const (
	batonName     = "baton"
	batonNested   = "baton-nested"
	batonNoLinger = "baton-no-linger"
	batonPlainDo  = "baton-client-do"
)

// isPeer tells another library from Baton and its variants.
func isPeer(contender string) bool { return !strings.HasPrefix(contender, batonName) }

// library returns a contender's name without its setting.
func library(contender string) string {
	name, _, _ := strings.Cut(contender, "-")
	return name
}

var libraryTitles = map[string]string{
	batonName: "Baton", "redsync": "redsync", "redislock": "bsm/redislock", "rueidislock": "rueidislock",
}

// defaultTTL is Baton's default, and is given to every peer.
const defaultTTL = 10 * time.Second

var contenders = func() map[string]opener {
	all := map[string]opener{
		batonName: openBaton,
		batonNested: func(w workload, server endpoint) (lockFunc, error) {
			w.NestShare = 1
			return openBaton(w, server)
		},
		batonNoLinger: func(w workload, server endpoint) (lockFunc, error) {
			w.Linger = 0
			return openBaton(w, server)
		},
		"redsync-default": openRedsync(0),
		"rueidislock":     openRueidislock,
	}
	for family, open := range map[string]func(time.Duration) opener{
		"redsync":   openRedsync,
		"redislock": openRedislock,
		"lua":       openLuaBaseline,
		"insert":    openSQLBaseline,
	} {
		// The best interval is often a middle one: the shortest spends the CPU on
		// failed tries, and the longest leaves the lock idle.
		for _, retry := range []time.Duration{100 * us, ms, 5 * ms, 20 * ms, 100 * ms} {
			all[fmt.Sprintf("%s-%v", family, retry)] = open(retry)
		}
	}
	return all
}()

// nest takes several names with a lock that knows only one, each inside the
// last and in byte order.
func nest(lock lockFunc) lockFunc {
	var nested lockFunc
	nested = func(ctx context.Context, r request, work workFunc) error {
		if len(r.names) == 1 {
			return lock(ctx, r, work)
		}
		names := slices.Sorted(slices.Values(r.names))
		return lock(ctx, request{names: names[:1]}, func(ctx context.Context) error {
			return nested(ctx, request{names: names[1:]}, work)
		})
	}
	return nested
}
