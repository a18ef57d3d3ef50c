package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/once"
)

// A stampede is callers that all miss one entry of a cache in Redis at the same moment.
type stampede struct {
	Procs   int
	Callers int           // in each process
	Delay   time.Duration // added to each round trip, the cache's too
	Fill    time.Duration // how long the entry takes to make
}

func (s stampede) part(f flags) part {
	names := f.selected(batonName, batonPlainDo)
	title := fmt.Sprintf("%d callers in %d processes behind a %s fill, +%s", s.Procs*s.Callers, s.Procs, spaced(s.Fill), spaced(s.Delay))
	return part{name: "stampede", title: title, section: stampedes, contenders: names,
		run: func(ctx context.Context, server *server, o *outcome) (err error) {
			o.Rows, err = interleave(names, f.Rounds, func(name string) (figures, error) {
				return s.measure(ctx, job{Task: s, Contender: name, Server: server.endpoint})
			})
			o.judge([]target{worst.is(atMost, millis(s.Fill+100*ms)), fills.is(atMost, 1)})
			return err
		}}
}

func (s stampede) measure(ctx context.Context, j job) (figures, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	t, err := startTeam(ctx, slices.Repeat([]job{j}, s.Procs))
	if err != nil {
		return nil, err
	}
	defer t.stop()
	if _, err := t.begin(leadIn, 0); err != nil {
		return nil, err
	}
	all, err := t.collect()
	if err != nil {
		return nil, err
	}
	// A tally's locks are the fills, so over one second their rate is their number.
	f := summarize(all.Tallies, nil, time.Second)
	return figures{p50: f[p50], worst: f[worst], fills: f[rate]}, nil
}

func (s stampede) prepare(j job) (runner, error) {
	server, err := j.Server.withDelay(s.Delay)
	if err != nil {
		return nil, err
	}
	rdb := server.redis(0)
	c, err := client.New(rdb)
	if err != nil {
		return nil, err
	}
	e := &entry{rdb: rdb, locks: c, key: j.Prefix + ":entry", fillTime: s.Fill}
	get := e.getOnce
	if j.Contender == batonPlainDo {
		get = e.getInTurn
	}
	// A service that is running has its pool of connections open.
	poolErr := inParallel(0, s.Callers, func(int) error { return rdb.Ping(context.Background()).Err() })

	return func(win window) (report, error) {
		waits := make([]time.Duration, s.Callers)
		var callers errgroup.Group
		for i := range waits {
			callers.Go(func() error {
				time.Sleep(time.Until(win.From))
				value, err := get(context.Background())
				waits[i] = time.Since(win.From)
				if err == nil && value != entryValue {
					return fmt.Errorf("a caller was served %q", value)
				}
				return err
			})
		}
		err := callers.Wait()
		return report{Tallies: []tally{{Locks: int(e.fills.Load()), Waits: waits}}}, err
	}, errors.Join(poolErr, warmUp(batonDo(c), j, 1))
}

const entryValue = "made"

// An entry is one key of the cache.
type entry struct {
	rdb      redis.UniversalClient
	locks    *client.Client
	key      string
	fillTime time.Duration
	fills    atomic.Int64
}

func (e *entry) load(ctx context.Context) (string, bool, error) {
	value, err := e.rdb.Get(ctx, e.key).Result()
	if errors.Is(err, redis.Nil) {
		return "", false, nil
	}
	return value, err == nil, err
}

func (e *entry) fill(ctx context.Context) (string, error) {
	e.fills.Add(1)
	if err := sleep(ctx, e.fillTime); err != nil {
		return "", err
	}
	return entryValue, e.rdb.Set(ctx, e.key, entryValue, time.Minute).Err()
}

func (e *entry) getOnce(ctx context.Context) (string, error) {
	return once.Do(ctx, e.locks, e.key, e.load, e.fill)
}

// getInTurn is the usual way with a plain lock: load, lock, load again, fill.
func (e *entry) getInTurn(ctx context.Context) (string, error) {
	value, found, err := e.load(ctx)
	if found || err != nil {
		return value, err
	}
	err = e.locks.Do(ctx, e.key, func(ctx context.Context) (err error) {
		value, found, err = e.load(ctx)
		if !found && err == nil {
			value, err = e.fill(ctx)
		}
		return err
	})
	return value, err
}
