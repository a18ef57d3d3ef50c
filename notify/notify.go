// Package notify keeps one Redis subscription alive for any number of
// channels. It knows nothing of locks.
//
// Pub/sub loses whatever is sent while a channel is not subscribed, so the
// package reports each confirmation: after one, its user must look at the state
// that a lost message would have told it of.
package notify

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/redis/go-redis/v9"
)

const (
	// linger keeps a channel subscribed after its last use, so a hot one does not churn.
	linger = 2 * time.Second
	// After quiet without a message, a probe must come back within patience.
	quiet    = time.Second
	patience = 500 * time.Millisecond
	// tick is how often those three are checked.
	tick = 100 * time.Millisecond
	// deniedRetry is how long to wait before trying channels that an ACL denied.
	deniedRetry = 30 * time.Second
	// sweepLimit is the most channels that are looked at under one hold of the mutex.
	sweepLimit = 1000
)

// ErrRefused is in the error of a [Config.Probe] that the server would not publish.
var ErrRefused = errors.New("the server refuses to publish")

// Config describes a Subscription. Its functions must not block, and may call
// Add and Remove.
type Config struct {
	// Inbox is a channel that only this subscriber uses. The liveness probe is an
	// empty message to it.
	Inbox string
	// Also lists other channels that are always subscribed.
	Also []string
	// Backoff paces reconnection, which never gives up.
	Backoff func() backoff.BackOff
	// Sharded subscribes to the added channels with SSUBSCRIBE too, where the
	// server allows it. The client must then be that of one node.
	Sharded bool
	// Probe, if set, replaces the PUBLISH to Inbox, and may block. It has the server
	// send an empty message on any of the channels, and returns how many got it.
	Probe func(context.Context) (listeners int64, err error)
	// Ping sends a PING on the subscription with each probe, and takes its answer
	// for the message. Probe then only has to show that the server answers.
	Ping bool

	OnMessage func(channel, payload string)
	// OnConfirm reports that an added channel is subscribed, for the first time or again.
	OnConfirm func(channel string)
	// OnLink reports each new connection (nil), and the failure of each. Attempts
	// that never get that far are reported once, not each time.
	OnLink func(err error)
	// OnMisplaced, if set, reports that the node does not serve the slot of an added
	// channel. The channel is tried again until it is removed.
	OnMisplaced func()
	// Active reports whether anything depends on the subscription. While nothing
	// does, it neither probes nor reconnects.
	Active func() bool
}

// Subscription is one connection, replaced whenever it fails.
type Subscription struct {
	rdb  redis.UniversalClient
	cfg  Config
	stop context.CancelFunc
	done chan struct{}
	// kick wakes the goroutine when added has grown.
	kick chan struct{}
	// suspect asks for a probe at the next tick.
	suspect atomic.Bool
	// down says that a failure was reported, and no connection has worked since.
	down atomic.Bool

	mu       sync.Mutex
	channels map[string]usage
	added    []string // not yet sent on this connection
	// lingering lists the channels that were removed, and may have been added again.
	lingering []string
	// hangUp ends the present connection.
	hangUp context.CancelCauseFunc
}

// usage is the state of an added channel.
type usage struct {
	removed time.Time // zero while it is wanted
	listed  bool      // in lingering
}

// New starts a subscription without waiting for the server.
func New(rdb redis.UniversalClient, cfg Config) *Subscription {
	ctx, stop := context.WithCancel(context.Background())
	s := &Subscription{
		rdb: rdb, cfg: cfg, stop: stop, done: make(chan struct{}), kick: make(chan struct{}, 1),
		channels: map[string]usage{},
	}
	if cfg.Probe == nil {
		s.cfg.Probe = func(ctx context.Context) (int64, error) { return rdb.Publish(ctx, cfg.Inbox, "").Result() }
	}
	go s.run(ctx)
	return s
}

// Add subscribes to channel without blocking. OnConfirm follows, unless the
// channel is subscribed already.
func (s *Subscription) Add(channel string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	u, known := s.channels[channel]
	if !known {
		s.added = append(s.added, channel)
		select {
		case s.kick <- struct{}{}:
		default:
		}
	}
	s.channels[channel] = usage{listed: u.listed}
}

// Remove unsubscribes from channel unless it is added again soon.
func (s *Subscription) Remove(channel string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	u, known := s.channels[channel]
	if !known {
		return
	}
	if !u.listed {
		s.lingering = append(s.lingering, channel)
	}
	s.channels[channel] = usage{removed: time.Now(), listed: true}
}

// Check has the connection probed at once, without blocking. A server that does
// not answer the probe may only be stalled, so the connection is then kept.
func (s *Subscription) Check() { s.suspect.Store(true) }

// Reconnect replaces the connection, without blocking. It counts as a failure.
func (s *Subscription) Reconnect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hangUp != nil {
		s.hangUp(errors.New("the subscription's server was replaced"))
	}
}

// Close ends the subscription. It waits for that only briefly, since go-redis
// cannot be interrupted while it greets a stalled server.
func (s *Subscription) Close() {
	s.stop()
	select {
	case <-s.done:
	case <-time.After(patience):
	}
}

func (s *Subscription) run(ctx context.Context) {
	defer close(s.done)
	retry := s.cfg.Backoff()
	for {
		began := time.Now()
		err := s.serve(ctx)
		if ctx.Err() != nil {
			return
		}
		if !s.down.Swap(true) {
			s.cfg.OnLink(err)
		}
		if time.Since(began) > quiet {
			retry.Reset()
		}
		pause := retry.NextBackOff()
		if pause == backoff.Stop {
			pause = quiet
		}
		if !s.rest(ctx, pause) {
			return
		}
	}
}

// rest waits for pause, and then until the subscription is needed or closed.
func (s *Subscription) rest(ctx context.Context, pause time.Duration) (needed bool) {
	for {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(pause):
		}
		s.expire()
		if s.cfg.Active() {
			return true
		}
		pause = tick
	}
}

// pending returns the channels to subscribe to: the new ones, or all.
func (s *Subscription) pending(all bool) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	added := s.added
	s.added = nil
	if all {
		return slices.AppendSeq(added[:0], maps.Keys(s.channels))
	}
	return added
}

// stillWanted returns those of channels that are wanted. It forgets the others,
// which are not subscribed and so have no reason to linger.
func (s *Subscription) stillWanted(channels []string) (wanted, forgotten []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, channel := range channels {
		if u, known := s.channels[channel]; known && u.removed.IsZero() {
			wanted = append(wanted, channel)
		} else if known {
			delete(s.channels, channel)
			forgotten = append(forgotten, channel)
		}
	}
	return wanted, forgotten
}

// expire forgets the channels that have lingered long enough, and returns them.
// It looks only at removed channels, and at few under each hold of the mutex.
func (s *Subscription) expire() (expired []string) {
	s.mu.Lock()
	removed := s.lingering
	s.lingering = nil
	s.mu.Unlock()

	now := time.Now()
	for some := range slices.Chunk(removed, sweepLimit) {
		s.mu.Lock()
		for _, channel := range some {
			switch u, known := s.channels[channel]; {
			case !known:
			case u.removed.IsZero():
				s.channels[channel] = usage{}
			case now.Sub(u.removed) > linger:
				delete(s.channels, channel)
				expired = append(expired, channel)
			default:
				s.lingering = append(s.lingering, channel)
			}
		}
		s.mu.Unlock()
	}
	return expired
}
