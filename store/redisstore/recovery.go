package redisstore

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/store"
)

func (s *session) Do(ctx context.Context, ops []*store.Op) { s.exchange(ctx, ops) }

// greet runs on each new connection for commands, before any operation uses it.
// An error discards the connection.
func (s *session) greet(context.Context, *redis.Conn) error { return nil }
