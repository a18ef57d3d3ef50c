package redisstore

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/notify"
	"github.com/batonlock/baton/store"
)

// feedIdle is how long after its last use a cluster's node is still probed.
const feedIdle = 2 * time.Second

// notices is a session's subscriptions: one for each primary in use.
type notices struct {
	// inUse says which tags have an inbox, where slots are enforced.
	inUse [tags]atomic.Bool

	mu      sync.Mutex
	started bool
	feeds   map[*node]*feed
	groups  map[int]*channels

	// linkMu keeps the calls of Link in order. It is never taken under mu.
	linkMu sync.Mutex
	down   map[*feed]bool
}

// channels are those of one tag, which follow it from node to node.
type channels struct {
	names map[string]struct{}
	feed  *feed
}

// feed is the subscription to one node.
type feed struct {
	*notify.Subscription
	session *session
	node    *node
	client  *redis.Client
	sharded bool
	// pings says that a publication would cross a cluster's bus.
	pings bool
	// tag is one that the node serves. canPublish says that a probe was published.
	tag        atomic.Int32
	canPublish atomic.Bool
	broken     atomic.Bool
	closed     atomic.Bool

	// Only the subscription's goroutine uses these.
	uses     int64
	lastUsed time.Time
}

func (s *session) Watch(name string) {
	s.addChannel(tagOf(name), s.lane(name, s.cfg.Client))
}

func (s *session) Unwatch(name string) {
	lane := s.lane(name, s.cfg.Client)
	s.notices.mu.Lock()
	defer s.notices.mu.Unlock()
	if g := s.groups[tagOf(name)]; g != nil {
		delete(g.names, lane)
		if g.feed != nil {
			g.feed.Remove(lane)
		}
	}
}

// listenOn subscribes to the notices for this client's holders in a slot.
func (s *session) listenOn(tag int) {
	if !s.inUse[tag].Load() && !s.inUse[tag].Swap(true) {
		s.addChannel(tag, s.tagInbox(tag, s.cfg.Client))
	}
}

func (s *session) addChannel(tag int, channel string) {
	if s.cfg.Polling {
		return
	}
	s.notices.mu.Lock()
	defer s.notices.mu.Unlock()
	if s.groups == nil {
		s.groups = map[int]*channels{}
	}
	g := s.groups[tag]
	if g == nil {
		g = &channels{names: map[string]struct{}{}}
		s.groups[tag] = g
	}
	g.names[channel] = struct{}{}
	if g.feed != nil {
		g.feed.Add(channel)
	} else {
		s.home(tag, g)
	}
}

// home moves a tag's channels to the subscription of the node that serves it.
func (s *session) home(tag int, g *channels) {
	f := s.feedFor(tag)
	if f == g.feed {
		return
	}
	for channel := range g.names {
		if g.feed != nil {
			g.feed.Remove(channel)
		}
		if f != nil {
			f.Add(channel)
		}
	}
	g.feed = f
}

func (s *session) feedFor(tag int) *feed {
	n := s.primaries[tag].Load()
	if n == nil || !s.started || s.life.Err() != nil {
		return nil
	}
	if s.feeds[n] == nil {
		s.feeds[n] = s.newFeed(n)
	}
	f := s.feeds[n]
	if f.pings {
		f.tag.Store(int32(tag))
	}
	return f
}

func (s *session) startNotices() {
	if s.cfg.Polling {
		return
	}
	if s.slotted() && s.driver.plain != nil {
		s.listenOn(0) // for the probe
	}
	s.notices.mu.Lock()
	s.started = true
	s.feeds = map[*node]*feed{}
	s.notices.mu.Unlock()
	s.rehome()
}

// rehome follows a change of the slot map.
func (s *session) rehome() {
	s.notices.mu.Lock()
	defer s.notices.mu.Unlock()
	needed := map[*feed]bool{}
	if !s.slotted() {
		needed[s.feedFor(0)] = true // for the inbox
	}
	for tag, g := range s.groups {
		s.home(tag, g)
		needed[g.feed] = true
	}
	for n, f := range s.feeds {
		if !needed[f] {
			delete(s.feeds, n)
			go f.close()
		}
	}
}

func (s *session) stopNotices() {
	s.notices.mu.Lock()
	feeds := s.feeds
	s.feeds = nil
	s.started = false
	s.notices.mu.Unlock()
	var closing sync.WaitGroup
	for _, f := range feeds {
		closing.Go(f.close)
	}
	closing.Wait()
}

func (s *session) restartNotices() {
	s.stopNotices()
	s.startNotices()
}

func (s *session) feedOn(n *node) *feed {
	s.notices.mu.Lock()
	defer s.notices.mu.Unlock()
	return s.feeds[n]
}

func (s *session) checkSubscription(n *node) {
	if f := s.feedOn(n); f != nil {
		f.Check()
	}
}

func (s *session) resubscribe(n *node) {
	if f := s.feedOn(n); f != nil {
		f.Reconnect()
	}
}

func (s *session) newFeed(n *node) *feed {
	f := &feed{session: s, node: n, client: n.subscriber(), sharded: s.slotted()}
	f.pings = f.sharded && s.driver.cluster != nil
	f.Subscription = notify.New(f.client, notify.Config{
		Inbox: s.inbox(s.cfg.Client), Backoff: s.cfg.Backoff, Sharded: f.sharded, Ping: f.pings,
		Probe: f.probe, Active: f.active,
		OnMessage: s.onMessage, OnConfirm: s.onConfirm, OnLink: f.onLink,
		OnMisplaced: func() { s.refresh(nil) },
	})
	return f
}

func (f *feed) close() {
	f.closed.Store(true)
	f.Close()
	_ = f.client.Close()
	f.onLink(nil)
}

// onLink tells the listener of the first subscription that fails, and of each
// new one once none is down.
func (f *feed) onLink(err error) {
	s := f.session
	s.linkMu.Lock()
	defer s.linkMu.Unlock()
	if s.life.Err() != nil || f.closed.Load() && !s.down[f] {
		return
	}
	f.broken.Store(err != nil)
	if err == nil {
		delete(s.down, f)
		if len(s.down) == 0 {
			s.cfg.Listener.Link(nil)
		}
		return
	}
	s.refresh(f.node)
	if len(s.down) == 0 {
		s.down = map[*feed]bool{}
		s.cfg.Listener.Link(err)
	}
	s.down[f] = true
}

// active spares a cluster's node the probes of clients that have no use for it.
func (f *feed) active() bool {
	if uses := f.node.uses.Load(); uses != f.uses || !f.pings || f.broken.Load() {
		f.uses = uses
		f.lastUsed = time.Now()
	}
	return time.Since(f.lastUsed) < feedIdle && f.session.cfg.Listener.Active()
}

// probeScript publishes as the locks' script does, since a server may refuse
// that only in scripts. A refusal comes back as text.
const probeScript = `local n = KEYS[1] and redis.pcall('SPUBLISH', ARGV[1], '')
if type(n) ~= 'number' then n = redis.pcall('PUBLISH', ARGV[1], '') end
return type(n) == 'table' and n.err or n`

func (f *feed) probe(ctx context.Context) (listeners int64, err error) {
	s := f.session
	cmd := redis.NewCmd(ctx, "eval", probeScript, 0, s.inbox(s.cfg.Client))
	if f.pings && f.canPublish.Load() {
		cmd = redis.NewCmd(ctx, "ping")
	} else if f.sharded {
		tag := int(f.tag.Load())
		channel := s.tagInbox(tag, s.cfg.Client)
		cmd = redis.NewCmd(ctx, "eval", probeScript, 1, channel, channel)
	}
	if err := f.node.ask(ctx, true, cmd); err != nil {
		s.refresh(f.node)
		return 0, err
	}
	if refusal, ok := cmd.Val().(string); ok && cmd.Name() == "eval" {
		return 0, fmt.Errorf("%w in scripts: %s", notify.ErrRefused, refusal)
	}
	f.canPublish.Store(true)
	if f.pings {
		return 1, nil // both connections lead to one address
	}
	return cmd.Int64()
}

// laneName returns the lock whose lane channel is, if it is one.
func (s *session) laneName(channel string) (name string, ok bool) {
	rest := strings.TrimPrefix(channel, s.root)
	if !strings.HasPrefix(rest, "{") || !strings.HasPrefix(rest[min(len(rest), len("{000}")):], ":") {
		return "", false
	}
	return s.name(strings.TrimSuffix(channel, ":"+s.cfg.Client)), true
}

func (s *session) onMessage(channel, payload string) {
	notice, ok := decodeNotice(payload)
	if !ok {
		return
	}
	if name, isLane := s.laneName(channel); isLane {
		notice.Name = name
	}
	s.noteGrant(notice.Number)
	s.cfg.Listener.Notice(notice)
}

func (s *session) onConfirm(channel string) {
	if name, isLane := s.laneName(channel); isLane {
		s.cfg.Listener.Notice(store.Notice{Kind: store.Watching, Name: name})
	}
}
