package main

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"

	"github.com/batonlock/baton/client"
)

const (
	// renewEvery is how often Baton renews a lease, and so how often the peers do.
	renewEvery = defaultTTL / 3
	// faultRetry is the pollers' interval. A shorter one would only load the server.
	faultRetry = 50 * ms
)

var faultLibraries = []string{batonName, "redsync", "redislock", "rueidislock"}

// renewing opens each library as a careful user would for long work: the lock
// is renewed, and the work's context ends when it may be lost.
var renewing = map[string]func(endpoint) (lockFunc, error){
	batonName: func(server endpoint) (lockFunc, error) {
		c, err := client.New(server.redis(0))
		return batonDo(c), err
	},
	"redsync":     renewingRedsync,
	"redislock":   renewingRedislock,
	"rueidislock": func(server endpoint) (lockFunc, error) { return openRueidislock(workload{}, server) },
}

func renewingRedsync(server endpoint) (lockFunc, error) {
	locker := redsync.New(goredis.NewPool(server.redis(0)))
	// explain marks the errors by which redsync says that the lock is gone.
	explain := func(held bool, err error) error {
		_, taken := errors.AsType[*redsync.ErrTaken](err)
		if taken || errors.Is(err, redsync.ErrLockAlreadyExpired) {
			return errNotHeld
		}
		return released(held, err)
	}
	return func(ctx context.Context, r request, work workFunc) error {
		mutex := locker.NewMutex(r.names[0], redsync.WithExpiry(defaultTTL), redsync.WithTries(math.MaxInt),
			redsync.WithRetryDelay(faultRetry), redsync.WithSetNXOnExtend())
		if err := mutex.LockContext(ctx); err != nil {
			return err
		}
		err := keepRenewed(ctx, mutex.Until(), work, func(ctx context.Context) error { return explain(mutex.ExtendContext(ctx)) })
		return errors.Join(err, explain(mutex.UnlockContext(ctx)))
	}, nil
}

func renewingRedislock(server endpoint) (lockFunc, error) {
	locker := redislock.New(server.redis(0))
	explain := func(err error) error {
		if errors.Is(err, redislock.ErrNotObtained) || errors.Is(err, redislock.ErrLockNotHeld) {
			return errNotHeld
		}
		return err
	}
	return func(ctx context.Context, r request, work workFunc) error {
		// redislock does not say when its last try was sent, so the tries are made here.
		var lock *redislock.Lock
		var sent time.Time
		err := poll(faultRetry, func() (_ bool, err error) {
			sent = time.Now()
			lock, err = locker.Obtain(ctx, r.names[0], defaultTTL, nil)
			if errors.Is(err, redislock.ErrNotObtained) {
				return false, nil
			}
			return true, err
		})
		if err != nil {
			return err
		}
		err = keepRenewed(ctx, validUntil(sent), work, func(ctx context.Context) error { return explain(lock.Refresh(ctx, defaultTTL, nil)) })
		return errors.Join(err, explain(lock.Release(ctx)))
	}, nil
}

// validUntil leaves redsync's margin of 1% for the drift of clocks.
func validUntil(sent time.Time) time.Time { return sent.Add(defaultTTL - defaultTTL/100) }

// keepRenewed is the watchdog that redsync and redislock leave to their user. It
// retries a renewal that fails, and ends work's context when renew says
// errNotHeld or, by a local timer, when the lock may have expired.
func keepRenewed(ctx context.Context, until time.Time, work workFunc, renew func(context.Context) error) error {
	held, lose := context.WithCancel(ctx)
	expiry := time.AfterFunc(time.Until(until), lose)
	defer expiry.Stop()
	if time.Now().After(until) {
		lose()
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for pause := renewEvery; sleep(held, pause) == nil; {
			sent := time.Now()
			switch err := renew(held); {
			case err == nil:
				expiry.Reset(time.Until(validUntil(sent)))
				pause = renewEvery
			case errors.Is(err, errNotHeld):
				lose()
			default:
				pause = faultRetry
			}
		}
	}()
	err := work(held)
	lose()
	// A renewal that came after the unlock would make redsync take the lock again.
	<-stopped
	return err
}
