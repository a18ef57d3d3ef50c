package harness

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/batonlock/baton/internal/test/testenv"
)

var (
	// Redis returns the server that the tests of a package share. Give each test
	// a prefix of its own. The server is past its pause, so a test that happens to
	// come first sees what the others do.
	Redis = Share(startAgedRedis)
	// MySQL returns the server that the tests of a package share. Give each test
	// a database of its own. It has room for the pools of all that run at once.
	MySQL = Share(func() (*testenv.MySQL, error) { return testenv.StartMySQL("--max-connections=1000") })
)

func startAgedRedis() (*testenv.Redis, error) {
	r, err := testenv.StartRedis()
	if err != nil {
		return nil, err
	}
	if err := r.Age(); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// shared is what [Run] closes.
var shared struct {
	sync.Mutex
	closers []io.Closer
}

// Share returns a function that calls start for the first test that needs its
// result, which [Run] closes after the last test. If a server's program is not
// installed the test is skipped, or fails if CI=true.
func Share[T io.Closer](start func() (T, error)) func(testing.TB) T {
	once := sync.OnceValues(func() (T, error) {
		v, err := start()
		if err == nil {
			shared.Lock()
			defer shared.Unlock()
			shared.closers = append(shared.closers, v)
		}
		return v, err
	})
	return func(t testing.TB) T {
		t.Helper()
		v, err := once()
		if errors.Is(err, testenv.ErrNotInstalled) && os.Getenv("CI") != "true" {
			t.Skip(err)
		}
		require.NoError(t, err)
		return v
	}
}

// Size picks between the size of a test that keeps "go test ./..." quick, and the one
// for CI=true.
func Size[T any](quick, thorough T) T {
	if os.Getenv("CI") == "true" {
		return thorough
	}
	return quick
}

// Run is m.Run for tests that mostly sleep: it runs up to parallel of them at
// once, unless the command line says otherwise. Then it closes what they shared.
func Run(m *testing.M, parallel int) int {
	logging.Disable() // go-redis reports each injected fault
	_ = flag.Set("test.parallel", strconv.Itoa(parallel))
	code := m.Run()
	for _, c := range slices.Backward(shared.closers) {
		_ = c.Close()
	}
	return code
}

// RunWithoutLeaks is [Run] that also fails if the tests leave a goroutine behind.
func RunWithoutLeaks(m *testing.M, parallel int) int {
	if code := Run(m, parallel); code != 0 {
		return code
	}
	if err := Leaks(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// Leaks lists the goroutines that are still there after [Patience]. A closed
// go-redis pool may sleep for a second before it notices.
func Leaks() error {
	err := goleak.Find()
	for end := time.Now().Add(Patience); err != nil && time.Now().Before(end); {
		err = goleak.Find()
	}
	return err
}
