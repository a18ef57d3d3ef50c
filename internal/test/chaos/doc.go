// Package chaos holds one seeded test. Several processes use every primitive
// while it kills and pauses them, breaks their networks and fails their servers
// over; it then checks what they recorded with package history.
//
// The seed fixes the order of the faults and each worker's choices, but not how
// they interleave. A long run:
//
//	go test ./internal/test/chaos -v -timeout 1h -chaos.duration 10m -chaos.grants 1000000 -chaos.seed 7 -chaos.topology sentinel
//
// The topologies are cluster (the default), sentinel and single.
package chaos
