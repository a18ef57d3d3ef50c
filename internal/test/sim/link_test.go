package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/batonlock/baton/internal/test/history"
	"github.com/batonlock/baton/store"
)

const (
	// timeout is how long a link waits for a reply.
	timeout = 2 * time.Second
	// longDelay is the longest that a stormy link keeps a message.
	longDelay = 1500 * time.Millisecond
	// retryEvery is how often a message that is held back tries again.
	retryEvery = 20 * time.Millisecond
)

var (
	errRefused = errors.New("connection refused")
	errTimeout = fmt.Errorf("timeout: %w", store.ErrUnanswered)
)

// weather is the state of a link.
type weather uint8

const (
	fine   weather = iota
	deaf           // notices are dropped, and neither side knows
	stormy         // any message may be dropped, long delayed, or repeated much later
	held           // every message waits for the end of it
	silent         // every message is dropped, and neither side knows
	cut            // the connections are closed, and new ones are refused
)

func (w weather) String() string {
	return [...]string{"fine", "deaf", "stormy", "held", "silent", "cut"}[w]
}

// A link is the network between one client and the server. It is that client's store.
type link struct {
	world  *world
	number int
	cfg    store.Config

	// The world's mutex guards these.
	weather weather
	closed  bool
	// session is the server's side. It carries notices only while connected.
	session   store.Session
	connected bool
	watches   map[string]bool
}

// session is a link as its client uses it.
type session struct {
	// The methods that send nothing are the server's own.
	store.Session
	link *link
}

// listener is a link as the server uses it.
type listener struct {
	store.Listener
	link *link
}

func (l *link) Open(cfg store.Config) (store.Session, error) {
	l.world.mu.Lock()
	defer l.world.mu.Unlock()
	l.cfg = cfg
	l.connect()
	return session{l.session, l}, nil
}

// connect needs the world's mutex.
func (l *link) connect() {
	cfg := l.cfg
	cfg.Listener = listener{l.cfg.Listener, l}
	l.session, _ = l.world.server.Open(cfg) // it never fails
	l.connected = true
	for _, name := range slices.Sorted(maps.Keys(l.watches)) {
		l.session.Watch(name)
	}
}

// hangUp closes the connection on which notices come, and reports whether there was one.
func (l *link) hangUp() bool {
	l.world.mu.Lock()
	was, session := l.connected, l.session
	l.connected = false
	l.world.mu.Unlock()
	session.Close()
	return was
}

func (l *link) set(to weather) { l.change(func() { l.weather = to }) }

// change applies f, and then drops or makes the connection to match.
func (l *link) change(f func()) {
	l.world.mu.Lock()
	f()
	broken := l.broken()
	if !broken && !l.connected && !l.closed {
		l.connect()
	}
	l.world.mu.Unlock()
	if broken && l.hangUp() && !l.cfg.Polling && !l.world.noNotices {
		l.cfg.Listener.Link(errRefused)
	}
}

func (l *link) broken() bool { return l.weather == cut || l.world.down }

func (l *link) chance(percent int) bool {
	l.world.mu.Lock()
	defer l.world.mu.Unlock()
	return l.world.random.IntN(100) < percent
}

func (l *link) upTo(d time.Duration) time.Duration {
	l.world.mu.Lock()
	defer l.world.mu.Unlock()
	return d/10 + time.Duration(l.world.random.Int64N(int64(d-d/10)))
}

func (l *link) state() (_ weather, stalled time.Duration) {
	l.world.mu.Lock()
	defer l.world.mu.Unlock()
	if l.broken() {
		return cut, 0
	}
	return l.weather, time.Until(l.world.stalledUntil)
}

// carry takes one message across, and returns errRefused or errTimeout if it is lost.
func (l *link) carry(toServer bool) error {
	time.Sleep(l.upTo(l.world.latency))
	for delayed := false; ; {
		switch weather, stalled := l.state(); {
		case weather == cut:
			return errRefused
		case weather == silent, weather == stormy && !delayed && l.chance(15):
			return errTimeout
		case weather == stormy && !delayed && l.chance(25):
			delayed = true
			time.Sleep(l.upTo(longDelay))
		case weather == held:
			time.Sleep(retryEvery)
		case toServer && stalled > 0:
			time.Sleep(stalled + l.upTo(l.world.latency))
		default:
			return nil
		}
	}
}

func (s session) Do(_ context.Context, ops []*store.Op) {
	l := s.link
	// The request may outlive this call, and with it the ops.
	request := make([]store.Op, len(ops))
	for i, op := range ops {
		request[i] = *op
		if op.Request != nil {
			request[i].Request = new(*op.Request)
		}
	}
	weather, _ := l.state()
	late := weather == stormy && l.chance(20)
	if late {
		l.world.messages.Go(func() {
			time.Sleep(l.upTo(longDelay))
			_, _ = l.exchange(request)
		})
	}
	twice := l.world.repeats && l.chance(10)

	var replies []*store.Op
	done := make(chan error, 1)
	l.world.messages.Go(func() {
		if twice {
			_, _ = l.exchange(request)
		}
		var err error
		replies, err = l.exchange(request)
		if !errors.Is(err, errTimeout) {
			done <- err
		}
	})
	err := errTimeout
	select {
	case err = <-done:
	case <-time.After(timeout):
	}
	for i, op := range ops {
		op.Reply = store.Reply{}
		op.Err = err
		if err == nil {
			op.Reply = replies[i].Reply
			op.Resent = twice || late
		}
	}
}

// exchange takes a request to the server, and its replies back.
func (l *link) exchange(request []store.Op) ([]*store.Op, error) {
	if err := l.carry(true); err != nil {
		return nil, err
	}
	w := l.world
	ops := make([]*store.Op, len(request))
	for i := range request {
		ops[i] = new(request[i])
	}
	w.mu.Lock()
	w.requests += len(ops)
	session := l.session
	w.mu.Unlock()
	w.bug.run(ops, func() { session.Do(context.Background(), ops) })
	for _, op := range ops {
		w.note(logLine{process: l.number, op: op})
		evicts := op.Kind == store.Evict || op.Kind == store.Seize || op.Kind == store.Disown
		if n := slices.Index(names, op.Name); n >= 0 && evicts && (op.Status == store.Done || op.Status == store.Held) {
			w.disturb(history.Forced, history.Everyone, 0, history.Name(n))
			w.disturb(history.Delayed, history.Everyone, store.TurnWindow, history.Name(n))
		}
	}
	return ops, l.carry(false)
}

func (s session) Watch(name string) { s.link.watch(name, true) }

func (s session) Unwatch(name string) { s.link.watch(name, false) }

// watch has the server learn, a message later, what the client wants by then.
func (l *link) watch(name string, on bool) {
	w := l.world
	w.mu.Lock()
	defer w.mu.Unlock()
	if on {
		l.watches[name] = true
	} else {
		delete(l.watches, name)
	}
	w.messages.Go(func() {
		// A subscription is a stream, so what it loses it sends again.
		for errors.Is(l.carry(true), errTimeout) && !l.isClosed() {
			time.Sleep(10 * retryEvery)
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		if l.watches[name] {
			l.session.Watch(name)
		} else {
			l.session.Unwatch(name)
		}
	})
}

func (l *link) isClosed() bool {
	l.world.mu.Lock()
	defer l.world.mu.Unlock()
	return l.closed
}

func (s session) Close() {
	l := s.link
	l.world.mu.Lock()
	l.closed = true
	unseen := l.weather == silent
	l.world.mu.Unlock()
	if !unseen {
		l.hangUp()
	}
}

func (s listener) Notice(n store.Notice) {
	l := s.link
	if l.world.bug.swallows != nil && l.world.bug.swallows(n) {
		return
	}
	deliver := func() {
		if weather, _ := l.state(); weather != deaf && l.carry(false) == nil && !l.isClosed() {
			l.world.note(logLine{process: l.number, notice: &n})
			s.Listener.Notice(n)
		}
	}
	l.world.messages.Go(deliver)
	if l.world.repeats && l.chance(10) {
		l.world.messages.Go(deliver)
	}
}
