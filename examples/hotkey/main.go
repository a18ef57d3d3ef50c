// Hotkey has many workers, spread over several clients, take turns on one lock.
// It prints how fast and how fairly they got it, and checks that no two ever held
// it at once.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/examples/internal/demo"
)

type load struct {
	clients, workers int
	duration, work   time.Duration
}

func main() {
	var l load
	flag.IntVar(&l.clients, "clients", 4, "clients, each with connections of its own, as a process has")
	flag.IntVar(&l.workers, "workers", 16, "workers for each client")
	flag.DurationVar(&l.duration, "duration", 2*time.Second, "how long to run")
	flag.DurationVar(&l.work, "work", 0, "how long each worker holds the lock")
	demo.Main(l.run)
}

func (l *load) run(ctx context.Context, env *demo.Env) error {
	if l.clients < 1 || l.clients > 1000 || l.workers < 1 || l.workers > 10_000 || l.duration <= 0 || l.work < 0 {
		return errors.New("-clients takes 1 to 1000, -workers 1 to 10000, and -duration and -work a positive time")
	}
	clients, err := env.Clients(l.clients)
	if err != nil {
		return err
	}
	server := "Redis at " + env.Redis.Options().Addr
	if env.Embedded {
		server = "an embedded server"
	}
	env.Printf("%d clients × %d workers take turns on one lock for %v, on %s.\n\n", l.clients, l.workers, l.duration, server)

	var counter atomic.Int64
	waits := make([][]time.Duration, l.clients*l.workers)
	start := time.Now()
	err = demo.Parallel(len(waits), func(i int) (err error) {
		waits[i], err = l.contend(ctx, clients[i/l.workers], &counter, start.Add(l.duration))
		return err
	})
	if err != nil {
		return err
	}
	if err := report(env, waits, l.workers, time.Since(start), counter.Load()); err != nil {
		return err
	}
	if env.Embedded {
		env.Printf("\nThe embedded server is slow. For real figures, add -redis redis://localhost:6379\n")
	}
	return nil
}

// contend takes the lock at least once and until end, and returns each wait.
func (l *load) contend(ctx context.Context, c *client.Client, counter *atomic.Int64, end time.Time) (waits []time.Duration, err error) {
	for asked := time.Now(); waits == nil || asked.Before(end); asked = time.Now() {
		err := c.Do(ctx, "hot", func(context.Context) error {
			waits = append(waits, time.Since(asked))
			// Without the lock, another worker would get in between the read and the
			// write, and an increment would be lost.
			n := counter.Load()
			runtime.Gosched()
			time.Sleep(l.work)
			counter.Store(n + 1)
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("a worker failed: %w", err)
		}
	}
	return waits, nil
}
