// Worker-pool shares four GPUs among the jobs of three hosts with a semaphore.
// Most jobs need one and some need all four; the small ones do not starve the large.
package main

import (
	"context"
	"sync"
	"time"

	"github.com/batonlock/baton/examples/internal/demo"
	"github.com/batonlock/baton/semaphore"
)

const gpus, jobs = 4, 18

func main() { demo.Main(run) }

func run(ctx context.Context, env *demo.Env) error {
	hosts, err := env.Clients(3)
	if err != nil {
		return err
	}
	var used meter
	err = demo.Parallel(jobs, func(job int) error {
		host, need := job%len(hosts), 1
		if job%8 == 7 {
			need = gpus
		}
		lease, err := semaphore.New(hosts[host], "gpus", gpus).Acquire(ctx, need)
		if err != nil {
			return err
		}
		env.Printf("job %2d on host %d takes %d: %d of %d in use\n", job+1, host+1, need, used.add(need), gpus)
		select {
		case <-time.After(30 * time.Millisecond): // the work
		case <-lease.Context().Done(): // the permits are lost, and Unlock says why
		}
		used.add(-need)
		return lease.Unlock(ctx)
	})
	if err != nil {
		return err
	}
	env.Printf("%d jobs ran, on at most %d GPUs at once\n", jobs, used.peak)
	return nil
}

// meter counts the GPUs in use, apart from the semaphore.
type meter struct {
	mu        sync.Mutex
	now, peak int
}

func (m *meter) add(n int) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.now += n
	m.peak = max(m.peak, m.now)
	return m.now
}
