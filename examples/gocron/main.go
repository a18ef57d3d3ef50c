// Gocron schedules one job on three hosts with go-co-op/gocron, and runs it once a
// period. The hosts start the 10 ms job 300 ms apart, so a plain lock would be
// free again for each of them; a minimum hold keeps the later ones out.
package main

import (
	"context"
	"errors"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/google/uuid"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/examples/internal/demo"
)

const (
	hosts, periods = 3, 3
	period, skew   = 2 * time.Second, 300 * time.Millisecond
	minHold        = 1300 * time.Millisecond
)

func main() { demo.Main(withMinHold(minHold)) }

func withMinHold(minHold time.Duration) demo.Program {
	return func(ctx context.Context, env *demo.Env) error {
		clients, err := env.Clients(hosts)
		if err != nil {
			return err
		}
		start := time.Now().Add(skew)
		return demo.Parallel(hosts, func(i int) error {
			return host(ctx, env, i+1, locker{clients[i], minHold}, start.Add(time.Duration(i)*skew))
		})
	}
}

// host runs a scheduler from start, until the job has come due in each period.
func host(ctx context.Context, env *demo.Env, id int, l locker, start time.Time) (err error) {
	scheduler, err := gocron.NewScheduler(gocron.WithDistributedLocker(l))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, scheduler.Shutdown()) }()

	results := make(chan error, 2*periods)
	_, err = scheduler.NewJob(
		gocron.DurationJob(period),
		gocron.NewTask(func() {
			time.Sleep(10 * time.Millisecond)
			results <- nil
		}),
		gocron.WithName("report"),
		gocron.WithStartAt(gocron.WithStartDateTimePast(start)),
		gocron.WithEventListeners(gocron.AfterLockError(func(_ uuid.UUID, _ string, err error) { results <- err })),
	)
	if err != nil {
		return err
	}
	scheduler.Start()
	for n := 1; n <= periods; n++ {
		select {
		case err = <-results:
		case <-ctx.Done():
			err = ctx.Err()
		}
		switch {
		case err == nil:
			env.Printf("period %d: host %d runs the job\n", n, id)
		case errors.Is(err, client.ErrBusy):
			env.Printf("period %d: host %d skips it\n", n, id)
		default:
			return err
		}
	}
	return nil
}
