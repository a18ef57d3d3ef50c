package main

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/batonlock/baton/store"
)

// commandStore is a store that tells the command which prefix its client ended up
// with, and keeps to --server-timeout.
type commandStore struct {
	store.Store
	server *server
}

func (c commandStore) Open(cfg store.Config) (store.Session, error) {
	c.server.prefixInUse = cfg.Prefix
	session, err := c.Store.Open(cfg)
	if err != nil {
		return nil, err
	}
	return &impatientSession{Session: session, limit: c.server.timeout, heard: time.Now()}, nil
}

// impatientSession turns a silence of limit into a plain timeout. That fails a call
// that has no place in the queue yet, where the client would go on asking.
type impatientSession struct {
	store.Session
	limit time.Duration

	mu    sync.Mutex
	heard time.Time
}

func (s *impatientSession) Do(ctx context.Context, ops []*store.Op) {
	s.Session.Do(ctx, ops)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, op := range ops {
		if op.Err == nil {
			s.heard = time.Now()
		} else if errors.Is(op.Err, store.ErrUnanswered) && time.Since(s.heard) >= s.limit {
			op.Err = os.ErrDeadlineExceeded
		}
	}
}
