package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
)

// queueScale compares the cost of a hand-over, and of a cancel, in a long queue
// and a short one. Both queues stand throughout and are sampled in turn. Each
// cost is the median of single operations, which leaves out those that met a
// heartbeat or a renewal.
type queueScale struct{ short, long, samples int }

const (
	handOverTime   metric = "hand-over µs"
	handOverScript metric = "hand-over script µs"
	cancelTime     metric = "cancel µs"
	cancelScript   metric = "cancel script µs"
)

func (s queueScale) run(ctx context.Context, server *server) (_ []check, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addrs[0]})
	defer func() { err = errors.Join(err, rdb.Close()) }()

	var queues [2]*queue
	for i, length := range []int{s.short, s.long} {
		if queues[i], err = newQueue(rdb, length); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, queues[i].client.Close()) }()
		if err := queues[i].fill(ctx); err != nil {
			return nil, err
		}
	}
	var samples [2][]figures
	for range s.samples {
		for i, q := range queues {
			sample, err := q.sample(ctx)
			if err != nil {
				return nil, err
			}
			samples[i] = append(samples[i], sample)
		}
	}

	short, long := medians(samples[0]), medians(samples[1])
	var checks []check
	for _, m := range []metric{handOverTime, handOverScript, cancelTime, cancelScript} {
		checks = append(checks,
			note(fmt.Sprintf("%s, short queue", m), short[m]),
			newCheck(fmt.Sprintf("%s, long ÷ short", m), long[m]/short[m], atMost, 1.5))
	}
	return checks, nil
}

// A queue is one held lock with a constant number of waiters, a ticket each.
type queue struct {
	rdb     *redis.Client
	client  *client.Client
	length  int
	holder  *client.Lease
	waiters []*waiter
	queued  chan struct{} // one value for each call that began to wait
	ended   chan *waiter  // each call that returned
}

type waiter struct {
	cancel context.CancelFunc
	lease  *client.Lease
	err    error
}

func newQueue(rdb *redis.Client, length int) (q *queue, err error) {
	q = &queue{rdb: rdb, length: length, queued: make(chan struct{}, length), ended: make(chan *waiter, length)}
	q.client, err = client.New(rdb, client.WithFairWindow(0),
		client.WithHooks(hooks.Hooks{OnWait: func(context.Context, hooks.Event) { q.queued <- struct{}{} }}))
	return q, err
}

// fill takes the lock if it is free, and brings the waiters up to the queue's length.
func (q *queue) fill(ctx context.Context) (err error) {
	name := fmt.Sprint("queue:", q.length)
	if q.holder == nil {
		if q.holder, err = q.client.Lock(ctx, name); err != nil {
			return err
		}
	}
	for len(q.waiters) < q.length {
		waitCtx, cancel := context.WithCancel(ctx)
		w := &waiter{cancel: cancel}
		q.waiters = append(q.waiters, w)
		go func() {
			w.lease, w.err = q.client.Lock(waitCtx, name)
			q.ended <- w
		}()
		select {
		case <-q.queued:
		case w := <-q.ended:
			return errors.Join(errors.New("a waiter left the queue by itself"), w.err)
		}
	}
	return nil
}

// sample times one hand-over, and one cancel at a random place.
func (q *queue) sample(ctx context.Context) (f figures, err error) {
	f = figures{}
	f[handOverTime], f[handOverScript], err = q.cost(ctx, func() error { return q.holder.Unlock(ctx) }, nil)
	if err != nil {
		return nil, fmt.Errorf("hand-over: %w", err)
	}
	victim := q.waiters[rand.N(len(q.waiters))]
	f[cancelTime], f[cancelScript], err = q.cost(ctx, func() error { victim.cancel(); return nil }, context.Canceled)
	if err != nil {
		return nil, fmt.Errorf("cancel: %w", err)
	}
	return f, nil
}

// cost calls act, which makes one waiter return with want, and then replaces
// that waiter. It returns the µs until that return, and the server's µs in scripts.
func (q *queue) cost(ctx context.Context, act func() error, want error) (elapsed, script float64, err error) {
	before, err := q.scriptTime(ctx)
	if err != nil {
		return 0, 0, err
	}
	start := time.Now()
	if err := act(); err != nil {
		return 0, 0, err
	}
	w := <-q.ended
	elapsed = 1000 * millis(time.Since(start))
	if !errors.Is(w.err, want) {
		return 0, 0, fmt.Errorf("a waiter returned %v, not %v", w.err, want) //nolint:errorlint // either may be nil
	}
	if w.lease != nil {
		q.holder = w.lease
	}

	// A cancelled call may return before its ticket has left the server.
	after := before
	for after == before {
		if after, err = q.scriptTime(ctx); err != nil {
			return 0, 0, err
		}
	}
	i := slices.Index(q.waiters, w)
	q.waiters = slices.Delete(q.waiters, i, i+1)
	return elapsed, after - before, q.fill(ctx)
}

func (q *queue) scriptTime(ctx context.Context) (float64, error) {
	info, err := q.rdb.Info(ctx, "commandstats").Result()
	return sumFields(info, `cmdstat_eval(?:sha)?:calls=\d+,usec=`), err
}
