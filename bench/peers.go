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
		return nest(func(ctx context.Context, r request, work workFunc) error {
			mutex := locker.NewMutex(r.names[0], options...)
			if err := mutex.LockContext(ctx); err != nil {
				return err
			}
			return errors.Join(work(ctx), released(mutex.UnlockContext(releasing(ctx))))
		}), nil
	}
}

func openRedislock(retry time.Duration) opener {
	return func(w workload, server endpoint) (lockFunc, error) {
		locker := redislock.New(server.redis(w.Workers))
		return func(ctx context.Context, r request, work workFunc) error {
			lock, err := obtain(ctx, locker, r.names, retry)
			if err != nil {
				return err
			}
			return errors.Join(work(ctx), lock.Release(releasing(ctx)))
		}, nil
	}
}

// obtain waits until ctx ends, though redislock gives up by itself after one TTL.
func obtain(ctx context.Context, locker *redislock.Client, names []string, retry time.Duration) (*redislock.Lock, error) {
	options := &redislock.Options{RetryStrategy: redislock.LinearBackoff(retry)}
	for {
		lock, err := locker.ObtainMulti(ctx, names, defaultTTL, options)
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return lock, err
		}
	}
}

// releasing returns the context for a peer's release, which a deadline must not prevent.
func releasing(ctx context.Context) context.Context {
	if _, limited := ctx.Deadline(); limited {
		return context.WithoutCancel(ctx)
	}
	return ctx
}

// openRueidislock gives work a context that ends if the lock is lost. The
// library renews the lock by itself.
func openRueidislock(_ workload, server endpoint) (lockFunc, error) {
	options := rueidis.ClientOption{
		InitAddress: server.Addrs,
		DialCtxFn: func(ctx context.Context, addr string, _ *net.Dialer, _ *tls.Config) (net.Conn, error) {
			return server.dial(ctx, "tcp", addr)
		},
	}
	if server.Master != "" {
		options.Sentinel = rueidis.SentinelOption{MasterSet: server.Master, TopologyRefreshInterval: 5 * time.Second}
	}
	locker, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption:   options,
		KeyValidity:    defaultTTL,
		KeyMajority:    1,
		NoLoopTracking: true,
		// At the default of 20 ms, a stall on a busy machine abandons the try,
		// and a caller with no rival to wake it then waits for ever.
		TryNextAfter:   time.Second,
		ExtendInterval: renewEvery,
	})
	if err != nil {
		return nil, err
	}
	return nest(func(ctx context.Context, r request, work workFunc) error {
		held, release, err := locker.WithContext(ctx, r.names[0])
		if err != nil {
			return err
		}
		defer release()
		return work(held)
	}), nil
}
