package sim

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/memstore"
	"github.com/batonlock/baton/internal/test/history"
	"github.com/batonlock/baton/store"
)

// began is the instant at which a world begins.
const began history.Instant = time.Second

// A world is one server and its clients. It must be made and used in one bubble.
type world struct {
	t      *testing.T
	server *memstore.Store
	epoch  time.Time
	// latency is the longest that a message takes in good weather.
	latency time.Duration
	// repeats has some requests run twice, and some notices come twice.
	repeats   bool
	noNotices bool
	bug       bug
	// messages are those under way.
	messages sync.WaitGroup

	mu           sync.Mutex // guards the rest, and the links
	random       *rand.Rand
	processes    []*process
	stalledUntil time.Time
	down         bool
	history      history.History
	log          []logLine
	requests     int // the operations that the server has run
}

// A process is a client and its link to the server.
type process struct {
	*client.Client
	*link
	// stopped is closed when it is killed or shut down.
	stopped chan struct{}
	killed  atomic.Bool
}

func newWorld(t *testing.T, seed uint64, opts memstore.Options) *world {
	w := &world{
		t:         t,
		server:    memstore.New(opts),
		epoch:     time.Now(),
		latency:   time.Millisecond,
		noNotices: opts.NoNotices,
		random:    rand.New(rand.NewPCG(seed, 0)),
	}
	t.Cleanup(w.close)
	return w
}

func (w *world) now() history.Instant { return w.instant(time.Now()) }

func (w *world) instant(t time.Time) history.Instant { return began + t.Sub(w.epoch) }

// start adds a process.
func (w *world) start(opts ...client.Option) *process {
	p := &process{link: &link{world: w, watches: map[string]bool{}}, stopped: make(chan struct{})}
	opts = append(slices.Clip(opts), client.WithHooks(hooks.Hooks{OnWait: noteWait}))
	var err error
	p.Client, err = client.NewWithStore(p.link, opts...)
	require.NoError(w.t, err)
	w.mu.Lock()
	p.number = len(w.processes)
	w.processes = append(w.processes, p)
	w.mu.Unlock()
	p.set(fine) // the server may be down
	return p
}

func (w *world) everyone() []*process {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.processes)
}

// close ends what the world started. The bubble then fails if any goroutine is left.
func (w *world) close() {
	for _, p := range w.everyone() {
		_ = p.Close()
		p.hangUp()
	}
	time.Sleep(time.Minute)
	w.messages.Wait()
}

// kill ends p with no last word. The server sees its connections close unless the
// weather is silent.
func (p *process) kill(how weather) {
	p.killed.Store(true)
	close(p.stopped)
	p.set(how)
	go p.Close()
}

func (p *process) gone() bool {
	select {
	case <-p.stopped:
		return true
	default:
		return false
	}
}

// stall has the server run nothing for d.
func (w *world) stall(d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stalledUntil = time.Now().Add(d)
}

// disturb records that a fault has an effect from now on for d.
func (w *world) disturb(effect history.Effect, process int, d time.Duration, only ...history.Name) {
	now := w.now()
	x := history.Disturbance{From: now, To: now + d, Process: process, Effect: effect}
	if len(only) > 0 {
		x.Names = map[history.Name]bool{}
	}
	for _, n := range only {
		x.Names[n] = true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.history.Disturbances = append(w.history.Disturbances, x)
}

// A logLine is formatted only if it is shown.
type logLine struct {
	at      history.Instant
	process int
	text    string
	op      *store.Op
	notice  *store.Notice
}

func (w *world) note(line logLine) {
	line.at = w.now()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.log = append(w.log, line)
}

var (
	opKinds     = strings.Fields("- Acquire Try Seize Renew Release Disown Downgrade Upgrade Evict Inspect Beat Restore Detach")
	statuses    = strings.Fields("- Held Queued Busy Gone Done Paused WrongMode")
	noticeKinds = strings.Fields("- Granted Due Evicted Disowned Watching Offered Wanted Revived")
)

// story lists the faults and, with messages, all that the server did.
func (w *world) story(messages bool) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	ticket := func(id string) string { return cmp.Or(id[min(len(id), store.ClientLen):], "-") }
	var b strings.Builder
	for _, line := range w.log {
		if line.text == "" && !messages {
			continue
		}
		fmt.Fprintf(&b, "%.6f process %d: %s", (line.at - began).Seconds(), line.process, line.text)
		if op := line.op; op != nil {
			fmt.Fprintf(&b, "%s %s %s ttl %v known %d since %d after %s: %s %d pause %v",
				opKinds[op.Kind], op.Name, ticket(op.Ticket), op.TTL, op.Known, op.Since, ticket(op.After), statuses[op.Status], op.Number, op.Pause)
		}
		if n := line.notice; n != nil {
			fmt.Fprintf(&b, "hears %s %s %s", noticeKinds[n.Kind], n.Name, ticket(n.Ticket))
		}
		b.WriteByte('\n')
	}
	return b.String()
}

// requestCount returns how many operations the server has run.
func (w *world) requestCount() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.requests
}
