package main

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/examples/internal/demo"
)

const (
	stuckSKU     = "sku:13"
	stuckBuyers  = 120
	healthySKUs  = 4
	healthyLoops = 8
)

// runShop makes traffic and trouble until ctx ends. It ignores the errors of its
// calls, since they are what the metrics are there to show.
func runShop(ctx context.Context, env *demo.Env, pods []*client.Client) {
	var loops sync.WaitGroup
	every := func(pause time.Duration, step func()) {
		loops.Go(func() {
			for ctx.Err() == nil {
				step()
				_ = sleep(ctx, pause)
			}
		})
	}
	for i := range healthyLoops {
		every(50*time.Millisecond, func() { sell(ctx, pods[i%2], client.Name("sku", rand.IntN(healthySKUs))) })
	}
	every(time.Minute, func() { hang(ctx, pods) })
	every(3*time.Second, func() { deadlock(ctx, pods) })
	every(3*time.Second, func() { overrun(ctx, pods[0]) })
	if env.Embedded { // a real server has other people's data
		every(time.Minute, func() { flush(ctx, env) })
	}
	loops.Wait()
}

func sell(ctx context.Context, c *client.Client, sku string) {
	_ = c.Do(ctx, sku, func(ctx context.Context) error { return sleep(ctx, rand.N(20*time.Millisecond)) })
}

// hang holds one SKU for five minutes while buyers queue for it.
func hang(ctx context.Context, pods []*client.Client) {
	var buyers sync.WaitGroup
	_ = pods[0].Do(ctx, stuckSKU, func(held context.Context) error {
		for i := range stuckBuyers {
			buyers.Go(func() { sell(ctx, pods[i%2], stuckSKU) })
		}
		return sleep(held, 5*time.Minute)
	})
	buyers.Wait()
}

// deadlock has two transfers lock the same accounts in opposite orders.
func deadlock(ctx context.Context, pods []*client.Client) {
	accounts := []string{"account:ann", "account:bob"}
	_ = demo.Parallel(2, func(i int) error {
		return pods[i].Do(ctx, accounts[i], func(ctx context.Context) error {
			_ = sleep(ctx, 200*time.Millisecond)
			return pods[i].Do(ctx, accounts[1-i], func(context.Context) error { return nil })
		})
	})
}

// overrun runs a job past its hold limit, which costs it the lease.
func overrun(ctx context.Context, c *client.Client) {
	_ = c.Do(ctx, "job:report", func(ctx context.Context) error { return sleep(ctx, time.Minute) }, client.WithMaxHold(time.Second))
}

// flush makes the server lose its data, as a restart would.
func flush(ctx context.Context, env *demo.Env) {
	if sleep(ctx, 8*time.Second) == nil {
		env.Redis.FlushAll(ctx)
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
