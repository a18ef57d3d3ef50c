// Cache guards a read-mostly price list with a read-write lock. Readers share it,
// and a writer that replaces it entry by entry is never seen half way.
package main

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/batonlock/baton/examples/internal/demo"
	"github.com/batonlock/baton/rwlock"
)

const readers, readsEach, refreshes = 8, 15, 5

var items = []string{"tea", "coffee", "cocoa"}

// cache stores with each item only the version of the list that it belongs to.
type cache struct {
	*demo.Env
	rw *rwlock.RWLock
}

func (c cache) read(ctx context.Context) (versions []int, err error) {
	lease, err := c.rw.RLock(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, lease.Unlock(ctx)) }()
	versions = make([]int, len(items))
	for i, item := range items {
		if versions[i], err = c.Redis.Get(lease.Context(), c.Key(item)).Int(); err != nil {
			return nil, err
		}
	}
	return versions, nil
}

func (c cache) refresh(ctx context.Context, version int) (err error) {
	lease, err := c.rw.Lock(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lease.Unlock(ctx)) }()
	for _, item := range items {
		if err := c.Redis.Set(lease.Context(), c.Key(item), version, 0).Err(); err != nil {
			return err
		}
	}
	return nil
}

func main() { demo.Main(run) }

func run(ctx context.Context, env *demo.Env) error {
	hosts, err := env.Clients(3)
	if err != nil {
		return err
	}
	writer := cache{env, rwlock.New(hosts[0], "prices")}
	if err := writer.refresh(ctx, 0); err != nil {
		return err
	}
	var whole, torn atomic.Int32
	err = demo.Parallel(1+readers, func(i int) (err error) {
		if i == 0 {
			for version := 1; version <= refreshes && err == nil; version++ {
				err = writer.refresh(ctx, version)
			}
			return err
		}
		reader := cache{env, rwlock.New(hosts[1+i%2], "prices")}
		for range readsEach {
			versions, err := reader.read(ctx)
			if err != nil {
				return err
			}
			if slices.Min(versions) == slices.Max(versions) {
				whole.Add(1)
			} else {
				torn.Add(1)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	env.Printf("During %d refreshes, %d reads saw a whole list and %d a mixed one\n", refreshes, whole.Load(), torn.Load())
	return nil
}
