package watchdog_test

import (
	"context"
	"fmt"
	"time"

	"github.com/batonlock/baton/watchdog"
)

// job holds a lease, and prints what becomes of it.
type job struct {
	watchdog.Lease
	done chan struct{}
}

func (*job) Group() string { return "" }
func (*job) Renewed()      { fmt.Println("renewed") }
func (*job) LimitReached() { fmt.Println("no more renewals") }

func (j *job) Expired(atLimit bool) {
	fmt.Println("expired, at its limit:", atLimit)
	close(j.done)
}

func Example() {
	const ttl = 3 * time.Second
	safeUntil := func(asked time.Time, d time.Duration) time.Time { return asked.Add(d - watchdog.Margin(ttl, d)) }

	pool := watchdog.New(func(_ context.Context, batch []watchdog.Renewal) {
		asked := time.Now()
		// Send the whole batch to the server here, and set Err where it fails.
		for i := range batch {
			batch[i].Until = safeUntil(asked, batch[i].TTL)
		}
	})
	defer pool.Close()

	j, now := &job{done: make(chan struct{})}, time.Now()
	pool.Start(&j.Lease, j, watchdog.Terms{TTL: ttl, MaxRenewals: 1}, now, safeUntil(now, ttl))
	<-j.done
	// Output:
	// renewed
	// no more renewals
	// expired, at its limit: true
}
