package main

import (
	"context"
	"crypto/tls"
	"errors"
	"math"
	"net"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
)

// openRedsync keeps redsync's own random delay of 50 to 250 ms if retry is 0.
func openRedsync(retry time.Duration) opener {
	return func(w workload, server endpoint) (lockFunc, error) {
		locker := redsync.New(goredis.NewPool(server.redis(w.Workers)))
		options := []redsync.Option{redsync.WithExpiry(defaultTTL), redsync.WithTries(math.MaxInt)}
		if retry > 0 {
			options = append(options, redsync.WithRetryDelay(retry))
		}
		return func(ctx context.Context, r request) (unlockFunc, error) {
			mutex := locker.NewMutex(r.names[0], options...)
			return func(ctx context.Context) error {
				_, err := mutex.UnlockContext(ctx)
				return err
			}, mutex.LockContext(ctx)
		}, nil
	}
}

func openRedislock(retry time.Duration) opener {
	return func(w workload, server endpoint) (lockFunc, error) {
		locker := redislock.New(server.redis(w.Workers))
		options := &redislock.Options{RetryStrategy: redislock.LinearBackoff(retry)}
		return func(ctx context.Context, r request) (unlockFunc, error) {
			for {
				lock, err := locker.ObtainMulti(ctx, r.names, defaultTTL, options)
				// The library gives up by itself after one TTL.
				if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
					return lock.Release, err
				}
			}
		}, nil
	}
}

func openRueidislock(_ workload, server endpoint) (lockFunc, error) {
	locker, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: rueidis.ClientOption{
			InitAddress: server.Addrs,
			DialCtxFn: func(ctx context.Context, addr string, _ *net.Dialer, _ *tls.Config) (net.Conn, error) {
				return server.link.Dial(ctx, "tcp", addr)
			},
		},
		KeyValidity:    defaultTTL,
		KeyMajority:    1,
		NoLoopTracking: true,
		// At the default of 20 ms, a stall on a busy machine abandons the try,
		// and a caller with no rival to wake it then waits for ever.
		TryNextAfter: time.Second,
	})
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, r request) (unlockFunc, error) {
		_, release, err := locker.WithContext(ctx, r.names[0])
		return func(context.Context) error {
			release()
			return nil
		}, err
	}, nil
}
