package contract

import (
	"flag"
	"hash/crc32"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/test/harness"
)

var full = flag.Bool("full", false, "run every test on every back end and primitive that it applies to")

func TestMain(m *testing.M) {
	harness.RunIfChild(runChild)
	os.Exit(harness.RunWithoutLeaks(m, 5000)) // admit sets the real limit
}

var (
	door    sync.Mutex
	running atomic.Int32
)

// admit holds a test back while the process is short of CPU. Most tests sleep,
// so a fixed limit would either waste time or starve the others' renewals.
func admit(t *testing.T) {
	const least, probe = 6, 4 * time.Millisecond
	most := harness.Size[int32](128, 64)
	door.Lock()
	defer door.Unlock()
	for calm := 0; calm < 3 && running.Load() >= least; {
		began := time.Now()
		time.Sleep(probe)
		runtime.Gosched() // to the back of the run queue
		calm = either(time.Since(began) < 3*probe && running.Load() < most, calm+1, 0)
	}
	running.Add(1)
	t.Cleanup(func() { running.Add(-1) })
}

// table is the back ends and primitives that a test applies to.
type table struct {
	backends   []*backend
	primitives []*primitive
	// serial runs one pair at a time.
	serial bool
}

var (
	every = table{backends: backends, primitives: primitives}
	// stores is for a test that picks its own primitives.
	stores = every.of(mutex)
)

func (tb table) on(backends ...*backend) table {
	tb.backends = backends
	return tb
}

func (tb table) of(primitives ...*primitive) table {
	tb.primitives = primitives
	return tb
}

func (tb table) serially() table {
	tb.serial = true
	return tb
}

// run runs test on the table, alongside other tests.
func (tb table) run(t *testing.T, test func(*testing.T, *world)) {
	t.Parallel()
	tb.runAlone(t, test)
}

// runAlone runs test on the table while no other test runs.
func (tb table) runAlone(t *testing.T, test func(*testing.T, *world)) {
	// Without -full, each test has a sample of its own, so that together they cover every pair.
	const sample = 2
	shift := int(crc32.ChecksumIEEE([]byte(t.Name())) % 1000)
	nb, np := len(tb.backends), len(tb.primitives)
	for n := range nb * np {
		b, p := tb.backends[n/np], tb.primitives[n%np]
		if !*full {
			if n >= min(max(nb, np), sample) {
				break
			}
			b, p = tb.backends[(n+shift)%nb], tb.primitives[(n+shift/nb)%np]
		}
		name := b.name
		if np > 1 {
			name += "/" + p.name
		}
		t.Run(name, func(t *testing.T) {
			b.server(t) // a server's start is heavy, so it comes before the parallel tests
			if !tb.serial {
				t.Parallel()
			}
			test(t, newWorld(t, b, p))
		})
	}
}
