package engine

import (
	"context"
	"crypto/rand"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/batonlock/baton/internal/alarm"
	"github.com/batonlock/baton/internal/batch"
	"github.com/batonlock/baton/internal/events"
	"github.com/batonlock/baton/internal/serial"
	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/watchdog"
)

// stride is how many items a long loop handles before it lets others have the mutex.
const stride = 512

// Config describes an [Engine].
type Config struct {
	Defaults Settings
	// Store lacks Client and Listener, which [New] fills in.
	Store  store.Config
	Events events.Config
	// Group, if set, maps a name to its group in metrics.
	Group func(name string) string
}

// Engine is one client.
type Engine struct {
	// These do not change after New.
	defaults Settings
	config   store.Config
	groupOf  func(name string) string
	host     string
	pid      int
	session  store.Session
	places   int // see store.Session.Places
	events   *events.Stream
	batcher  *batch.Batcher[*message]
	watchdog *watchdog.Pool
	alarms   *alarm.Clock
	// reporter runs listeners, and pacer the backoff policy. Both are users' code.
	reporter *serial.Queue[func()]
	pacer    *serial.Queue[retry]
	attempts sync.Pool
	// background ends at Close.
	background context.Context
	stop       context.CancelFunc

	// mu guards the rest, and every line, party, ticket and attempt.
	mu      sync.Mutex
	phase   phase
	lines   map[string]*line
	tickets map[string]*ticket // by id, until they are gone
	serial  int64              // of the last ticket, note or stalled call
	batches uint32             // how many have been sent
	outbox  []*message
	// holds counts those that wait or are seated, and leaving the tickets in that state.
	holds, leaving int
	// changed wakes whoever waits for those counts, once the engine is no longer open.
	changed chan struct{}

	link      link
	heart     heart
	recovery  recovery
	clocks    map[string]*serverClock // by shard
	histories map[string]*history     // by name
	gathering *cohort
	lingering int // parties that may linger
	detector  detector
}

// New opens a session on st, without waiting for the server.
func New(st store.Store, cfg Config) (*Engine, error) {
	e := &Engine{
		defaults:  cfg.Defaults,
		config:    cfg.Store,
		groupOf:   cfg.Group,
		pid:       os.Getpid(),
		reporter:  serial.New(func(report func()) { report() }, 0, nil),
		lines:     map[string]*line{},
		tickets:   map[string]*ticket{},
		clocks:    map[string]*serverClock{},
		histories: map[string]*history{},
	}
	e.host, _ = os.Hostname() // it is only shown to people
	e.config.Client = rand.Text()[:store.ClientLen]
	e.config.Listener = (*listener)(e)
	e.pacer = serial.New(e.pace, 0, nil)
	e.attempts.New = func() any { return &attempt{wake: make(chan struct{}, 1)} }
	e.heart.groups = map[int]*group{}
	cfg.Events.Census = e.census
	e.events = events.NewStream(cfg.Events)

	// The session may call the listener before Open returns.
	e.mu.Lock()
	var err error
	e.session, err = st.Open(e.config)
	if err != nil {
		e.mu.Unlock()
		e.events.Close()
		return nil, err
	}
	defer e.mu.Unlock()
	e.places = e.session.Places()
	e.background, e.stop = context.WithCancel(context.Background())
	e.batcher = batch.New(func(m *message) (string, bool) { return e.session.Shard(m.Name), m.Urgent() }, e.send)
	e.watchdog = watchdog.New(e.renew)
	// Alarms leave their messages in the outbox, to go out together afterwards.
	e.alarms = alarm.NewClock(func() {
		e.mu.Lock()
		e.unlock()
	})
	return e, nil
}

// unlock hands the outbox to the batcher and releases the mutex.
func (e *Engine) unlock() {
	if len(e.outbox) > 0 {
		e.batcher.Add(e.outbox)
		clear(e.outbox)
		e.outbox = e.outbox[:0]
	}
	e.mu.Unlock()
}

// breathe lets others have the mutex for a moment, once in each stride of a loop
// that has handled n items. Anything may have changed afterwards.
func (e *Engine) breathe(n int) {
	if n > 0 && n%stride == 0 {
		e.unlock()
		runtime.Gosched()
		e.mu.Lock()
	}
}

// eachTicket calls visit for the tickets that are not gone. It may skip some that
// are issued meanwhile.
func (e *Engine) eachTicket(visit func(*ticket, time.Time)) {
	n := 0
	now := time.Now()
	for _, t := range e.tickets {
		visit(t, now)
		n++
		e.breathe(n)
		if n%stride == 0 {
			now = time.Now()
		}
	}
}

// interruptibly runs f, which a driver may not let go of, and returns its error,
// or that of ctx if that ends first.
func interruptibly(ctx context.Context, f func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- f() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// earlier returns the earlier of two times, of which a zero one means never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
