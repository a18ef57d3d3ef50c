package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/rwlock"
)

// readerScale takes one key through the life of many readers, and finds Redis's
// slowest script at each step. One reader in 5 has an owner, and one in 125 a
// minimum hold.
type readerScale struct {
	readers int
	hold    time.Duration // long enough for a renewal
}

const minHoldEvery = 125

func (s readerScale) options(i int) []client.LockOption {
	switch {
	case i%minHoldEvery == 0:
		// It outlasts the reader's unlock.
		return []client.LockOption{client.WithMinHold(s.hold * 3 / 2)}
	case i%5 == 1:
		return []client.LockOption{client.WithOwner(rand.Text())}
	}
	return nil
}

func (s readerScale) run(ctx context.Context, server *server) (_ []check, err error) {
	l := newLobby()
	f, err := newFleet(ctx, server.endpoint, 10, l.options()...)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.close()) }()
	l.waiting.Store(0)
	writer, err := f.client(0).Lock(ctx, hotName)
	if err != nil {
		return nil, err
	}

	leases := make([]*client.Lease, s.readers)
	granted := make(chan error, s.readers)
	read := func(i int) (err error) {
		leases[i], err = rwlock.New(f.client(i), hotName).RLock(ctx, s.options(i)...)
		granted <- err
		return err
	}
	unlock := func(withMinHold bool) error {
		return inParallel(0, s.readers, func(i int) error {
			if (i%minHoldEvery == 0) != withMinHold {
				return nil
			}
			return leases[i].Unlock(ctx)
		})
	}
	return slowestScripts(ctx, server.node.Client(), []step{
		{"readers queue behind a writer", func() error { return l.admit(ctx, 0, s.readers, read) }},
		{"the writer unlocks", func() error {
			err := writer.Unlock(ctx)
			for range s.readers {
				err = errors.Join(err, <-granted)
			}
			return err
		}},
		{"the readers are renewed", func() error { return sleep(ctx, s.hold) }},
		{"those with a minimum hold unlock", func() error { return unlock(true) }},
		{"Inspect", func() error {
			_, err := f.client(0).Inspect(ctx, hotName)
			return err
		}},
		{"the rest unlock, and a writer enters", func() error {
			return errors.Join(unlock(false), f.client(0).Do(ctx, hotName, nothing))
		}},
	})
}

type step struct {
	what string
	run  func() error
}

// slowestScripts runs the steps, and reads each one's slowest command from
// Redis's slow log. That gives 0 if none took half a millisecond.
func slowestScripts(ctx context.Context, rdb *redis.Client, steps []step) ([]check, error) {
	err := errors.Join(
		rdb.ConfigSet(ctx, "slowlog-log-slower-than", "500").Err(),
		rdb.ConfigSet(ctx, "slowlog-max-len", "1000000").Err())
	if err != nil {
		return nil, err
	}
	var checks []check
	for _, s := range steps {
		if err := rdb.Do(ctx, "slowlog", "reset").Err(); err != nil {
			return checks, err
		}
		if err := s.run(); err != nil {
			return checks, fmt.Errorf("%s: %w", s.what, err)
		}
		entries, err := rdb.SlowLogGet(ctx, 1_000_000).Result()
		if err != nil {
			return checks, err
		}
		var slowest time.Duration
		for _, entry := range entries {
			if entry.Args[0] != "slowlog" {
				slowest = max(slowest, entry.Duration)
			}
		}
		checks = append(checks, newCheck("slowest script ms: "+s.what, millis(slowest), atMost, 20))
	}
	return checks, nil
}
