// Package notify keeps one Redis subscription alive for any number of
// channels. It knows nothing of locks.
//
// Pub/sub loses whatever is sent while a channel is not subscribed, so the
// package reports each confirmation: after one, its user must look at the state
// that a lost message would have told it of.
package notify

import (
	"context"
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
)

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

	OnMessage func(channel, payload string)
	// OnConfirm reports that an added channel is subscribed, for the first time or again.
	OnConfirm func(channel string)
	// OnLink reports each new connection (nil), and the failure of each. Attempts
	// that never get that far are reported once, not each time.
	OnLink func(err error)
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
	// heard counts the messages delivered.
	heard atomic.Int64
	// down says that a failure was reported, and no connection has worked since.
	down atomic.Bool

	mu sync.Mutex
	// channels maps each channel to when it was removed; zero while it is wanted.
	channels map[string]time.Time
	added    []string // not yet sent on this connection
}

// New starts a subscription without waiting for the server.
func New(rdb redis.UniversalClient, cfg Config) *Subscription {
	ctx, stop := context.WithCancel(context.Background())
	s := &Subscription{
		rdb: rdb, cfg: cfg, stop: stop, done: make(chan struct{}), kick: make(chan struct{}, 1),
		channels: map[string]time.Time{},
	}
	go s.run(ctx)
	return s
}

// Add subscribes to channel without blocking. OnConfirm follows, unless the
// channel is subscribed already.
func (s *Subscription) Add(channel string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, known := s.channels[channel]; !known {
		s.added = append(s.added, channel)
		select {
		case s.kick <- struct{}{}:
		default:
		}
	}
	s.channels[channel] = time.Time{}
}

// Remove unsubscribes from channel unless it is added again soon.
func (s *Subscription) Remove(channel string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, known := s.channels[channel]; known {
		s.channels[channel] = time.Now()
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
		for idle := true; idle; idle, pause = !s.cfg.Active(), tick {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
				s.expire()
			}
		}
	}
}

// pending returns the channels to subscribe to: the new ones, or all.
func (s *Subscription) pending(all bool) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	added := s.added
	if s.added = nil; all {
		added = added[:0]
		for channel := range s.channels {
			added = append(added, channel)
		}
	}
	return added
}

// expire forgets the channels that have lingered long enough, and returns them.
func (s *Subscription) expire() (expired []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for channel, removed := range s.channels {
		if !removed.IsZero() && now.Sub(removed) > linger {
			delete(s.channels, channel)
			expired = append(expired, channel)
		}
	}
	return expired
}
