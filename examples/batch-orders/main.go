// Batch-orders ships overlapping batches of orders, each all or nothing, while a
// customer cancels a single order. Batches list their orders in any order and do
// not deadlock, and no order is both shipped and cancelled, or shipped twice.
package main

import (
	"context"
	"errors"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/examples/internal/demo"
)

// Each request settles all its orders, or none if one is settled already.
var requests = []struct {
	verb   string
	orders []int
}{
	{"ship", []int{1, 2, 3}},
	{"ship", []int{3, 2, 1}},
	{"ship", []int{4, 5, 6}},
	{"cancel", []int{5}},
	{"ship", []int{7, 8}},
}

func main() { demo.Main(run) }

func run(ctx context.Context, env *demo.Env) error {
	servers, err := env.Clients(len(requests))
	if err != nil {
		return err
	}
	return demo.Parallel(len(requests), func(i int) error {
		return settle(ctx, env, servers[i], requests[i].verb, requests[i].orders)
	})
}

func settle(ctx context.Context, env *demo.Env, c *client.Client, verb string, orders []int) (err error) {
	// A batch takes each order's own lock, so it conflicts with any call on one of them.
	names := client.Names("order", orders...)
	lease, err := c.LockAll(ctx, names)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lease.Unlock(ctx)) }()

	var states []string
	for _, name := range names {
		settled, err := env.Redis.Exists(lease.Context(), env.Key(name)).Result()
		if err != nil {
			return err
		}
		if settled > 0 {
			env.Printf("%s %v: refused, %s is settled\n", verb, orders, name)
			return nil
		}
		states = append(states, env.Key(name), verb)
	}
	if err := env.Redis.MSet(lease.Context(), states).Err(); err != nil {
		return err
	}
	env.Printf("%s %v: done\n", verb, orders)
	return nil
}
