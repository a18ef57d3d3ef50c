// Package contract holds the tests of what Baton promises. Each is written once,
// and runs by a table over the primitives (mutex, write lock, read lock,
// semaphore, several names) and the back ends (miniredis, Redis, Redis without
// pub/sub, a cluster, a Sentinel set, MySQL).
//
// To stay quick, a slow test runs on a sample of the table that still has every
// primitive and every back end in it. This runs the whole table:
//
//	go test ./internal/test/contract -full
//
// Tests share one server for each back end, each under a prefix that no other is using. Each
// must leave no lock, key or subscription behind, and the suite no goroutine.
// Tests that measure time or count goroutines, or that are heavy, do not call
// t.Parallel, and so have the process to themselves.
package contract
