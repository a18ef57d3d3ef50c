// Package harness is what the tests of several packages need alike: waiting for
// a condition, a client that records its events, servers that a package's tests
// share, and child processes. Package testenv starts the servers themselves.
package harness

import (
	"testing"
	"time"
)

// Patience bounds a wait for what must happen. It is long because tests share
// busy machines.
const Patience = 25 * time.Second

// Eventually waits until cond is true. After [Patience] it logs the values of
// details and fails the test. It calls cond on the caller's goroutine, so cond
// may fail the test too.
func Eventually(t testing.TB, what string, cond func() bool, details ...func() any) {
	t.Helper()
	end := time.Now().Add(Patience)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(end) {
			for _, detail := range details {
				t.Logf("%+v", detail())
			}
			t.Fatal("timed out waiting until " + what)
		}
		time.Sleep(pause)
	}
}

// Receive returns the next value from c, or the zero value if c is closed. It
// fails the test after [Patience].
func Receive[T any](t testing.TB, what string, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(Patience):
		t.Fatal("timed out waiting for " + what)
	}
	return v
}
