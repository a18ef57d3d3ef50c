// Stampede has 300 requests on three servers miss the same cache entry at once.
// With once.Do the database gets one query, and the other requests read its result.
package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/examples/internal/demo"
	"github.com/batonlock/baton/once"
)

const requests = 300

type site struct {
	rdb     *redis.Client
	key     string
	queries atomic.Int32
}

func (s *site) frontPage(ctx context.Context, c *client.Client) (string, error) {
	load := func(ctx context.Context) (string, bool, error) {
		page, err := s.rdb.Get(ctx, s.key).Result()
		if errors.Is(err, redis.Nil) {
			return "", false, nil
		}
		return page, err == nil, err
	}
	fill := func(ctx context.Context) (string, error) {
		page := s.render()
		return page, s.rdb.Set(ctx, s.key, page, time.Minute).Err()
	}
	return once.Do(ctx, c, "page:front", load, fill)
}

// render stands for a slow query.
func (s *site) render() string {
	s.queries.Add(1)
	time.Sleep(200 * time.Millisecond)
	return "Today's offers"
}

func main() { demo.Main(run) }

func run(ctx context.Context, env *demo.Env) error {
	servers, err := env.Clients(3)
	if err != nil {
		return err
	}
	s := &site{rdb: env.Redis, key: env.Key("front page")}
	var served atomic.Int32
	err = demo.Parallel(requests, func(i int) error {
		page, err := s.frontPage(ctx, servers[i%len(servers)])
		if page != "" {
			served.Add(1)
		}
		return err
	})
	if err != nil {
		return err
	}
	env.Printf("Requests served: %d. Queries to the database: %d.\n", served.Load(), s.queries.Load())
	return nil
}
