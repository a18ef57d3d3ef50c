package notify

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

var errSilent = errors.New("the subscription stopped delivering messages")

// serve runs one connection until it fails. It is the only writer, and read the
// only reader. go-redis's own reconnection is not relied on: it does not notice
// silence, stays on a demoted primary, and forgets a channel whose write failed.
func (s *Subscription) serve(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	pubsub := s.rdb.Subscribe(ctx)
	var reader sync.WaitGroup
	defer reader.Wait()
	defer func() {
		cancel()
		_ = pubsub.Close()
	}()

	// The inbox goes first, so its confirmation marks the connection as up.
	channels := slices.Concat([]string{s.cfg.Inbox}, s.cfg.Also, s.pending(true))
	if err := pubsub.Subscribe(ctx, channels...); err != nil {
		return err
	}
	failed := make(chan error, 1)
	var denied atomic.Bool
	reader.Go(func() { failed <- s.read(ctx, pubsub, &denied) })

	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	check := liveness{began: time.Now(), lastHeard: time.Now(), probed: make(chan error, 1)}
	for ticks := 0; ; {
		var err error
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case err = <-failed:
		case <-s.kick:
			if added := s.pending(false); len(added) > 0 && !denied.Load() {
				err = pubsub.Subscribe(ctx, added...)
			}
		case <-ticker.C:
			err = s.checkAlive(ctx, &check, denied.Load())
			if ticks++; err == nil && ticks%5 == 0 {
				// An empty list would unsubscribe from everything.
				if expired := s.expire(); len(expired) > 0 {
					err = pubsub.Unsubscribe(ctx, expired...)
				}
			}
		}
		if err != nil {
			return err
		}
	}
}

func (s *Subscription) read(ctx context.Context, pubsub *redis.PubSub, denied *atomic.Bool) error {
	for {
		received, err := pubsub.Receive(ctx)
		if ctx.Err() != nil {
			return ctx.Err() // nothing is reported after Close
		} else if err != nil && redis.HasErrorPrefix(err, "NOPERM") {
			// The connection is kept: it still shows when the server goes away.
			denied.Store(true)
			s.down.Store(false)
			s.cfg.OnLink(err)
			continue
		} else if err != nil {
			return err
		}
		switch m := received.(type) {
		case *redis.Message:
			// Confirmations prove nothing: a demoted primary sends them too.
			if s.heard.Add(1); m.Payload != "" {
				s.cfg.OnMessage(m.Channel, m.Payload)
			}
		case *redis.Subscription:
			switch {
			case m.Kind != "subscribe", slices.Contains(s.cfg.Also, m.Channel):
			case m.Channel == s.cfg.Inbox:
				s.down.Store(false)
				s.cfg.OnLink(nil)
			default:
				s.cfg.OnConfirm(m.Channel)
			}
		}
	}
}

// liveness is the state of one connection's check.
type liveness struct {
	began, lastHeard time.Time
	heard            int64
	probing          bool       // a probe was started and nothing was heard since
	probed           chan error // the probe's PUBLISH returned
	overdue          int        // ticks since then
}

// checkAlive sends a probe after a quiet spell. The probe is published through
// the command connections rather than sent as a PING, so it also fails when
// those have moved to another primary.
func (s *Subscription) checkAlive(ctx context.Context, l *liveness, denied bool) error {
	now := time.Now()
	switch heard := s.heard.Load(); {
	case denied:
		if now.Sub(l.began) > deniedRetry {
			return errors.New("the ACL denies the channels")
		}
	case heard != l.heard:
		l.heard, l.lastHeard, l.probing = heard, now, false
	case l.probing:
		// Ticks are counted, not time, so a pause of this process is not silence.
		if len(l.probed) > 0 {
			if l.overdue++; time.Duration(l.overdue)*tick >= patience {
				return errors.Join(errSilent, <-l.probed)
			}
		}
	case now.Sub(l.lastHeard) >= quiet && s.cfg.Active():
		probed := make(chan error, 1)
		l.probing, l.probed, l.overdue = true, probed, 0
		go func() { probed <- s.rdb.Publish(ctx, s.cfg.Inbox, "").Err() }()
	}
	return nil
}
