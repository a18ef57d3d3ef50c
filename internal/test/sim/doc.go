// Package sim runs several clients against the memory store on fake time.
//
// The seeded test has them use every primitive and option over a network that drops,
// delays, repeats and reorders their messages, while processes die and the server
// stalls or loses its data. Package history then checks what they recorded. The other
// tests assert the promises about time exactly.
//
// A seed fixes the options, the faults and each caller's choices. It does not fix how
// Go schedules the goroutines that run at one instant, so a failure may need a few
// tries to come back. To repeat one with every message, and for a long run:
//
//	go test ./internal/test/sim -run TestSeeds -count 20 -sim.seed 7 -sim.trace
//	go test ./internal/test/sim -run TestSeeds -sim.seeds 100000
//
// Fake time cannot stop one client's timers. So a paused process is one whose messages
// are all held back, and only the chaos test pauses one in earnest.
package sim
