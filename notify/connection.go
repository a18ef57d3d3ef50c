package notify

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// sweepTicks is how many ticks pass between two looks at the removed and the
// misplaced channels.
const sweepTicks = 5

// connection is one life of a Subscription. serve is its only writer, and read
// its only reader.
type connection struct {
	*Subscription
	pubsub *redis.PubSub
	liveness

	// heard counts the messages delivered, and confirmed the channels.
	heard, confirmed atomic.Int64
	// denied says that an ACL refused a channel.
	denied atomic.Bool
	// sharded is Config.Sharded until the server refuses SSUBSCRIBE.
	sharded atomic.Bool

	misplacedMu sync.Mutex
	misplaced   []string
}

// serve runs one connection until it fails. go-redis's own reconnection is not
// relied on: it does not notice silence, stays on a demoted primary, and forgets
// a channel whose write failed.
func (s *Subscription) serve(ctx context.Context) error {
	ctx, hangUp := context.WithCancelCause(ctx)
	s.mu.Lock()
	s.hangUp = hangUp
	s.mu.Unlock()
	c := &connection{Subscription: s, pubsub: s.rdb.Subscribe(ctx), liveness: liveness{began: time.Now()}}
	c.sharded.Store(s.cfg.Sharded)
	var reader sync.WaitGroup
	defer reader.Wait()
	defer c.pubsub.Close()
	defer hangUp(nil)

	// The inbox goes first, so its confirmation marks the connection as up.
	err := c.pubsub.Subscribe(ctx, append([]string{s.cfg.Inbox}, s.cfg.Also...)...)
	if err != nil {
		return err
	}
	reader.Go(func() { hangUp(c.read(ctx)) })

	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	err = c.subscribe(ctx, s.pending(true))
	for ticks := 1; err == nil; {
		select {
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-s.kick:
			err = c.subscribe(ctx, s.pending(false))
		case <-ticker.C:
			err = c.checkAlive(ctx)
			if err == nil && ticks%sweepTicks == 0 {
				err = c.sweep(ctx)
			}
			ticks++
		}
	}
	return err
}

// subscribe sends SUBSCRIBE last, so that its confirmation settles each channel.
func (c *connection) subscribe(ctx context.Context, channels []string) error {
	if c.denied.Load() {
		return nil
	}
	return c.both(ctx, channels, c.pubsub.SSubscribe, c.pubsub.Subscribe)
}

type command func(ctx context.Context, channels ...string) error

// both sends a sharded command for each channel, since one may name only one
// slot, and the plain one for many. It sends nothing for an empty list, which
// would unsubscribe from everything.
func (c *connection) both(ctx context.Context, channels []string, sharded, plain command) error {
	for some := range slices.Chunk(channels, sweepLimit) {
		for i := 0; i < len(some) && c.sharded.Load(); i++ {
			if err := sharded(ctx, some[i]); err != nil {
				return err
			}
		}
		if err := plain(ctx, some...); err != nil {
			return err
		}
	}
	return nil
}

// sweep ends the channels that have lingered, and tries the misplaced ones again.
func (c *connection) sweep(ctx context.Context) error {
	c.misplacedMu.Lock()
	misplaced := c.misplaced
	c.misplaced = nil
	c.misplacedMu.Unlock()

	slices.Sort(misplaced)
	wanted, unwanted := c.stillWanted(slices.Compact(misplaced))
	unwanted = append(unwanted, c.expire()...)
	if err := c.both(ctx, unwanted, c.pubsub.SUnsubscribe, c.pubsub.Unsubscribe); err != nil {
		return err
	}
	return c.subscribe(ctx, wanted)
}

func (c *connection) read(ctx context.Context) error {
	// placed has the channels between their two confirmations.
	placed := map[string]bool{}
	for {
		received, err := c.pubsub.Receive(ctx)
		if ctx.Err() != nil {
			return ctx.Err() // nothing is reported after Close
		}
		if err != nil && !c.survives(err) {
			return err
		}
		switch m := received.(type) {
		case *redis.Message:
			c.heard.Add(1)
			if m.Payload != "" {
				c.cfg.OnMessage(m.Channel, m.Payload)
			}
		case *redis.Pong:
			c.heard.Add(1)
		case *redis.Subscription:
			c.confirmed.Add(1)
			c.onSubscription(m, placed)
		}
	}
}

// survives acts on an error, and reports whether the connection is still of use.
func (c *connection) survives(err error) bool {
	if _, answered := errors.AsType[redis.Error](err); !answered {
		return false
	}
	text := strings.ToLower(err.Error())
	switch {
	case strings.HasPrefix(text, "moved "), strings.HasPrefix(text, "clusterdown "):
		// The channel shows as misplaced when its plain subscription is confirmed.
	case strings.Contains(text, "ssubscribe"):
		c.sharded.Store(false)
	case strings.Contains(text, "sunsubscribe"):
	case strings.Contains(text, "'ping'"):
		c.heard.Add(1)
	case strings.HasPrefix(text, "noperm"):
		// The connection is kept: it still shows when the server goes away.
		if !c.denied.Swap(true) {
			c.down.Store(false)
			c.cfg.OnLink(err)
		}
	default:
		return false
	}
	return true
}

func (c *connection) onSubscription(m *redis.Subscription, placed map[string]bool) {
	switch {
	case m.Kind == "ssubscribe":
		placed[m.Channel] = true
	case m.Kind == "sunsubscribe": // the server sends one when the slot moves
		c.misplace(m.Channel)
	case m.Kind != "subscribe", slices.Contains(c.cfg.Also, m.Channel):
	case m.Channel == c.cfg.Inbox:
		c.down.Store(false)
		c.cfg.OnLink(nil)
	case c.sharded.Load() && !placed[m.Channel]:
		c.misplace(m.Channel)
	default:
		delete(placed, m.Channel)
		c.cfg.OnConfirm(m.Channel)
	}
}

func (c *connection) misplace(channel string) {
	c.mu.Lock()
	_, known := c.channels[channel]
	c.mu.Unlock()
	if !known {
		return
	}
	c.misplacedMu.Lock()
	c.misplaced = append(c.misplaced, channel)
	c.misplacedMu.Unlock()
	if c.cfg.OnMisplaced != nil {
		c.cfg.OnMisplaced()
	}
}
