package redisstore

import (
	"context"
	"fmt"
	"maps"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/notify"
	"github.com/batonlock/baton/store"
)

const (
	// Each sentinel publishes on helloChannel of the primary every 2 s.
	helloChannel = "__sentinel__:hello"
	helloSilence = 2500 * time.Millisecond

	watchTick = 250 * time.Millisecond
	// While the sentinels are heard, the replicas are counted every calmTicks. Without
	// INFO, the sentinels are asked every blindTicks. Either leaves a holder half of a
	// new primary's pause in which to be put back.
	calmTicks  = 2
	blindTicks = 4
	// askLimit is how long the sentinels may take to name the primary.
	askLimit = time.Second
)

var errJudging = fmt.Errorf("%w: the primary has lost a replica, and its sentinels have not been heard yet", store.ErrUnanswered)

// sentinelWatch follows a primary that sentinels may replace while it goes on
// accepting writes. It moves the connections as soon as they name another, and
// stops all operations while the primary is cut off from them.
type sentinelWatch struct {
	session *session
	// admitted is closed once the primary has been judged for the first time.
	admitted chan struct{}
	cutOff   atomic.Pointer[error]

	mu    sync.Mutex
	heard map[string]time.Time // by sentinel
	// named is the address that the hellos of the highest epoch give the primary.
	named string
	epoch int64
	// deaf says that an ACL denies the channel.
	deaf bool
	// peer is where the latest connection led, and followed when that last changed.
	peer     string
	followed time.Time
	// askUntil is how long a sentinel may lag behind the hello that was heard.
	askUntil time.Time
	asking   bool
	// unansweredSince, unless zero, is when the sentinels were first asked in vain.
	unansweredSince time.Time
	hellos          *notify.Subscription
}

func newSentinelWatch(s *session) *sentinelWatch {
	return &sentinelWatch{session: s, admitted: make(chan struct{}), heard: map[string]time.Time{}}
}

func (w *sentinelWatch) run() {
	census := &census{watch: w}
	for w.session.life.Err() == nil {
		w.follow(w.session.primaries[0].Load(), census)
	}
}

// admit returns nil if operations may go to the primary.
func (w *sentinelWatch) admit(ctx context.Context) error {
	select {
	case <-w.admitted:
	default:
		select {
		case <-w.admitted:
		case <-w.session.life.Done():
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(takeLimit):
			return errJudging
		}
	}
	if err := w.cutOff.Load(); err != nil {
		return *err
	}
	return nil
}

// follow watches n for as long as it is the primary's node.
func (w *sentinelWatch) follow(n *node, census *census) {
	s := w.session
	subscriber := n.subscriber()
	defer subscriber.Close()
	hellos := notify.New(subscriber, notify.Config{
		Inbox: helloChannel, Ping: true,
		Backoff: func() backoff.BackOff {
			return backoff.NewExponentialBackOff(backoff.WithInitialInterval(watchTick/8), backoff.WithMaxInterval(watchTick))
		},
		Probe: func(ctx context.Context) (int64, error) {
			_, err := n.run(ctx, request{cmds: []redis.Cmder{redis.NewCmd(ctx, "ping")}, urgent: true})
			return 1, err
		},
		OnMessage: func(_, hello string) { w.onHello(n, hello) },
		OnLink:    w.onLink,
		Active:    func() bool { return true },
	})
	defer hellos.Close()
	w.mu.Lock()
	w.hellos = hellos
	w.mu.Unlock()

	for ticks := 0; s.primaries[0].Load() == n; ticks++ {
		census.look(n, ticks)
		select {
		case <-s.life.Done():
			return
		case <-time.After(watchTick): // a ticker would let a slow look be followed at once
		}
	}
}

func (w *sentinelWatch) onLink(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil || answered(err) {
		w.deaf = redis.IsPermissionError(err)
		w.named = ""
		w.epoch = 0
	}
}

// onHello reads "ip,port,id,epoch,primary's name,its ip,its port,its epoch".
func (w *sentinelWatch) onHello(n *node, hello string) {
	fields := strings.Split(hello, ",")
	if len(fields) != 8 {
		return
	}
	epoch, err := strconv.ParseInt(fields[7], 10, 64)
	if err != nil {
		return
	}
	if w.note(fields[2], net.JoinHostPort(fields[5], fields[6]), epoch) {
		w.leave(n)
		w.session.refresh(nil)
	}
}

// note records a hello, and reports whether it names a new primary.
func (w *sentinelWatch) note(sentinel, primary string, epoch int64) (replaced bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	w.heard[sentinel] = now
	if w.named != "" && epoch <= w.epoch {
		return false
	}
	replaced = w.named != "" && w.named != primary
	w.named = primary
	w.epoch = epoch
	if replaced {
		w.peer = ""
	}
	if primary != w.peer {
		w.askUntil = now.Add(3 * watchTick)
	}
	return replaced
}

// dialed notes where a new connection led. The dialer of a failover client asks the
// sentinels, so another address means another primary. A dialer that gives every
// connection another address is believed only now and then.
func (w *sentinelWatch) dialed(n *node, peer string) {
	w.mu.Lock()
	moved := w.peer != "" && w.peer != peer && time.Since(w.followed) > askLimit
	if moved || w.peer == "" {
		w.peer = peer
	}
	if moved {
		w.followed = time.Now()
	}
	w.mu.Unlock()
	if moved && w.session.driver.plain != nil {
		w.leave(n)
	}
}

func (w *sentinelWatch) leave(n *node) {
	n.leave()
	w.mu.Lock()
	hellos := w.hellos
	w.mu.Unlock()
	if hellos != nil {
		hellos.Reconnect()
	}
	w.session.raiseDoubt()
}

// hearing is what the watch knows of the sentinels at one moment.
type hearing struct {
	heard int
	deaf  bool
	// elsewhere says that the hellos name an address other than the connections'.
	// fresh says that they have only just begun to.
	elsewhere, fresh bool
	// unanswered says that the sentinels were asked, and have not named a primary.
	unanswered bool
}

func (w *sentinelWatch) hearing(now time.Time) hearing {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.heard, func(_ string, at time.Time) bool { return now.Sub(at) > helloSilence })
	return hearing{
		heard:      len(w.heard),
		deaf:       w.deaf,
		elsewhere:  w.named != "" && w.named != w.peer,
		fresh:      now.Before(w.askUntil),
		unanswered: !w.unansweredSince.IsZero() && now.Sub(w.unansweredSince) > askLimit,
	}
}

// ask has the sentinels name the primary, without waiting. Only the user's
// client knows them, so this is done through its dialer or its slot map.
func (w *sentinelWatch) ask(n *node) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.asking {
		return
	}
	w.asking = true
	if w.unansweredSince.IsZero() {
		w.unansweredSince = time.Now()
	}
	go func() {
		err := w.locate(n)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.asking = false
		if err == nil {
			w.unansweredSince = time.Time{}
		}
	}()
}

// forgetQuestion keeps an old failure from counting against the next question.
func (w *sentinelWatch) forgetQuestion() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unansweredSince = time.Time{}
}

func (w *sentinelWatch) locate(n *node) error {
	if l := w.session.refresh(nil); l != nil {
		<-l.done
		return l.err
	}
	ctx, cancel := context.WithTimeout(w.session.life, maxPatience)
	defer cancel()
	socket, err := n.dialSocket(ctx)
	if err != nil {
		return err
	}
	_ = socket.Close()
	return nil
}
