package redisstore

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/notify"
	"github.com/batonlock/baton/store"
)

// notices is a session's subscriptions.
type notices struct {
	sub *notify.Subscription // nil when polling

	mu        sync.Mutex
	shortcuts []*shortcut
}

// A shortcut is a second subscription to the lanes of one cluster primary, on
// that primary. The cluster bus takes every message to sub's node too, but now
// and then holds one back for 40 ms, which on a hot key costs half the rate.
// Only speed rests on a shortcut, so nobody hears of its failures.
type shortcut struct {
	*notify.Subscription
	// tag is in its inbox's name, by which go-redis picks the node to connect to.
	tag  int
	used atomic.Pointer[time.Time]
}

// shortcutIdle is how long after its last Watch a shortcut is still kept in repair.
const shortcutIdle = 2 * time.Second

func (s *session) subscribe() {
	s.sub = notify.New(s.rdb, notify.Config{
		Inbox: s.inbox(s.cfg.Client), Also: []string{s.doubt()}, Backoff: s.cfg.Backoff,
		OnMessage: s.onMessage, OnConfirm: s.onConfirm, OnLink: s.cfg.Listener.Link, Active: s.cfg.Listener.Active,
	})
}

func (s *session) unsubscribe() {
	if s.sub == nil {
		return
	}
	s.mu.Lock()
	shortcuts := s.shortcuts
	s.mu.Unlock()
	var closing sync.WaitGroup
	for _, cut := range shortcuts {
		closing.Go(cut.Close)
	}
	s.sub.Close()
	closing.Wait()
}

func (s *session) Watch(name string) {
	if s.sub == nil {
		return
	}
	lane := s.lane(name, s.cfg.Client)
	if s.sub.Add(lane); s.cluster != nil {
		s.shortcutTo(tagOf(name)).Add(lane)
	}
}

func (s *session) Unwatch(name string) {
	if s.sub == nil {
		return
	}
	lane := s.lane(name, s.cfg.Client)
	s.sub.Remove(lane)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, cut := range s.shortcuts {
		cut.Remove(lane)
	}
}

func (s *session) shortcutTo(tag int) *shortcut {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for _, cut := range s.shortcuts {
		if s.shardOf(cut.tag) == s.shardOf(tag) {
			cut.used.Store(&now)
			return cut
		}
	}
	cut := &shortcut{tag: tag}
	cut.used.Store(&now)
	cut.Subscription = notify.New(s.rdb, notify.Config{
		Inbox: s.inbox(s.cfg.Client) + tagText[tag], Backoff: s.cfg.Backoff,
		OnMessage: s.onMessage, OnConfirm: func(string) {}, OnLink: func(error) {},
		Active: func() bool { return time.Since(*cut.used.Load()) < shortcutIdle },
	})
	s.shortcuts = append(s.shortcuts, cut)
	return cut
}

func (s *session) onMessage(channel, payload string) {
	if channel == s.doubt() {
		s.cfg.Listener.Notice(store.Notice{Kind: store.Doubt, Name: s.name(payload)})
	} else if notice, ok := decodeNotice(payload); ok {
		s.cfg.Listener.Notice(notice)
	}
}

func (s *session) onConfirm(lane string) {
	s.cfg.Listener.Notice(store.Notice{Kind: store.Watching, Name: s.name(strings.TrimSuffix(lane, ":"+s.cfg.Client))})
}
