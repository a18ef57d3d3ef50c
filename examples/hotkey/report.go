package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/batonlock/baton/examples/internal/demo"
)

// report prints the figures from each worker's waits. It fails if the counter
// is not the number of locks taken.
func report(env *demo.Env, waits [][]time.Duration, perClient int, elapsed time.Duration, counter int64) error {
	all := slices.Concat(waits...)
	slices.Sort(all)
	locks := float64(len(all))
	if counter != int64(len(all)) {
		return fmt.Errorf("the counter is %d after %d locks: two workers held the lock at once", counter, len(all))
	}
	percentile := func(p int) float64 { return all[(len(all)-1)*p/100].Seconds() * 1000 }
	var squares float64
	for _, w := range waits {
		squares += float64(len(w)) * float64(len(w))
	}
	env.Printf("Locks a second  %.0f\n", locks/elapsed.Seconds())
	env.Printf("Wait            p50 %.2f ms   p90 %.2f ms   p99 %.2f ms   worst %.2f ms\n", percentile(50), percentile(90), percentile(99), percentile(100))
	env.Printf("Fairness        %.3f (Jain's index: 1 is equal shares)\n", locks*locks/(float64(len(waits))*squares))
	env.Printf("Counter         %d after %d locks: no update was lost\n", counter, len(all))

	env.Printf("\nEach worker's share of the locks, in %% (an equal share is %.2f)\n", 100/float64(len(waits)))
	for first := 0; first < len(waits); first += perClient {
		label := fmt.Sprint("client ", first/perClient+1)
		for row := range slices.Chunk(waits[first:first+perClient], 8) {
			env.Printf("  %-12s", label)
			for _, w := range row {
				env.Printf("%6.2f", 100*float64(len(w))/locks)
			}
			env.Printf("\n")
			label = ""
		}
	}
	return nil
}
