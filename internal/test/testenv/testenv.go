// Package testenv starts real Redis and MySQL servers on loopback.
//
// The Start functions return errors and leave Close to the caller. The New
// functions wrap them for tests: they close the servers with the test, and
// skip it when the server is not installed, or fail it if CI=true.
//
// Clients handed out by a server are closed with it. Each Client method has a
// Via twin whose connections, to discovered nodes too, run through one
// [faultproxy.Proxy].
//
// BATON_TEST_REDIS_SERVER and BATON_TEST_MYSQL_SERVER name the server programs.
// On Linux a server dies with the process that started it.
package testenv

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/test/faultproxy"
)

// ErrNotInstalled means that no server program was found.
var ErrNotInstalled = errors.New("server not installed")

// patience bounds every wait for a server. It is long because tests share busy machines.
const patience = time.Minute

// NewProxy returns a fault proxy that is closed with the test.
func NewProxy(t testing.TB) *faultproxy.Proxy {
	p := faultproxy.New()
	t.Cleanup(p.Close)
	return p
}

// forTest ties the result of a Start function to the test.
func forTest[T io.Closer](t testing.TB, start func() (T, error)) T {
	t.Helper()
	v, err := start()
	if errors.Is(err, ErrNotInstalled) && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := v.Close(); err != nil {
			t.Error(err)
		}
	})
	return v
}

// findProgram returns the program that the variable names, or else the first
// candidate found. A wrong variable is a mistake, not a reason to skip.
func findProgram(variable string, candidates ...string) (string, error) {
	if name := os.Getenv(variable); name != "" {
		path, err := exec.LookPath(name)
		if err != nil {
			return "", fmt.Errorf("%s: %w", variable, err)
		}
		return path, nil
	}
	for _, name := range candidates {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%w: put %s on the PATH or set %s", ErrNotInstalled, candidates[0], variable)
}

// waitFor polls until check returns nil, and otherwise reports its last error.
func waitFor(what string, check func() error) error {
	deadline := time.Now().Add(patience)
	for {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// owner closes what was handed to it, newest first.
type owner struct {
	mu    sync.Mutex
	owned []io.Closer
}

func own[T io.Closer](o *owner, v T) T {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.owned = append(o.owned, v)
	return v
}

// closeAll ignores errors: a test may well have closed its client already.
func (o *owner) closeAll() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for i := len(o.owned) - 1; i >= 0; i-- {
		_ = o.owned[i].Close()
	}
	o.owned = nil
}
