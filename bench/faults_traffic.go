package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/batonlock/baton/client"
)

// endTraffic tells a process to stop its traffic and report. The window cannot,
// as nobody knows ahead how long a failover will take.
const endTraffic = syscall.SIGUSR1

// traffic is callers that arrive at random and hold a random key for a while.
// Each call is made to every library at once, on names of the library's own.
type traffic struct {
	Libraries []string
	Procs     int
	Keys      int
	Rate      float64 // calls a second, over all processes
	// Holds are spread evenly over the logarithms between these.
	Shortest, Longest time.Duration
	Before            time.Duration // how long the traffic runs before the fault
	// Drain is how long waiters have to be served once the traffic has ended and
	// all holders leave at once.
	Drain time.Duration
}

// A visit is one call.
type visit struct {
	Library   string
	Proc, Key int
	// The caller worked between these, and left as soon as its context ended.
	// They are zero if it never entered.
	Entered, Left time.Time
	Lost          bool // its context ended during the work, or its unlock found the lock gone
	Failed        bool // it returned an error, or was never served
}

func (t traffic) prepare(j job) (runner, error) {
	locks := map[string]lockFunc{}
	for _, library := range t.Libraries {
		lock, err := renewing[library](j.Server)
		if err != nil {
			return nil, err
		}
		if err := warmUp(lock, j, 1); err != nil {
			return nil, err
		}
		locks[library] = lock
	}
	running, _ := signal.NotifyContext(context.Background(), endTraffic) // for the life of the process

	return func(win window) (report, error) {
		book := &guestBook{running: running}
		// A fixed seed gives every run the same calls.
		random := rand.New(rand.NewPCG(1, uint64(j.Proc)))
		for at := range arrivals(random, t.Rate/float64(t.Procs), win.From, win.From.Add(time.Hour)) {
			if sleep(running, time.Until(at)) != nil {
				break
			}
			key := random.IntN(t.Keys)
			hold := time.Duration(float64(t.Shortest) * math.Pow(float64(t.Longest)/float64(t.Shortest), random.Float64()))
			for library, lock := range locks {
				name := fmt.Sprint(j.Prefix, ":", library, ":", key)
				book.start(lock, name, hold, &visit{Library: library, Proc: j.Proc, Key: key})
			}
		}
		return report{Visits: book.close(t.Drain)}, nil
	}, nil
}

// A guestBook makes one process's calls, and records them.
type guestBook struct {
	running context.Context // ends with the traffic
	callers sync.WaitGroup

	mu     sync.Mutex // guards the visits' fields too
	visits []*visit
}

func (b *guestBook) write(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
}

func (b *guestBook) start(lock lockFunc, name string, hold time.Duration, v *visit) {
	v.Failed = true // until it is served
	b.write(func() { b.visits = append(b.visits, v) })
	b.callers.Go(func() {
		err := lock(context.Background(), request{names: []string{name}}, func(held context.Context) error {
			b.work(held, hold, v)
			return nil
		})
		gone := errors.Is(err, errNotHeld) || errors.Is(err, client.ErrNotHeld) || errors.Is(err, client.ErrLost)
		b.write(func() {
			v.Lost = v.Lost || gone
			v.Failed = err != nil
		})
	})
}

func (b *guestBook) work(held context.Context, hold time.Duration, v *visit) {
	entered := time.Now()
	left := entered
	if held.Err() == nil {
		select {
		case <-held.Done():
		case <-b.running.Done():
		case <-time.After(hold):
		}
		left = time.Now()
	}
	b.write(func() {
		v.Entered, v.Left = entered, left
		v.Lost = held.Err() != nil
		v.Failed = false
	})
}

// close waits up to drain for the calls to return.
func (b *guestBook) close(drain time.Duration) []visit {
	done := make(chan struct{})
	go func() {
		b.callers.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(drain):
	}
	var visits []visit
	b.write(func() {
		for _, v := range b.visits {
			visits = append(visits, *v)
		}
	})
	return visits
}
