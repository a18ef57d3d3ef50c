// Inventory is a flash sale: 60 buyers on three servers want 25 items. A guarded
// function reads the stock and writes it back, and nothing is oversold.
package main

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/examples/internal/demo"
)

const stock, buyers = 25, 60

var errSoldOut = errors.New("sold out")

type shop struct{ *demo.Env }

// sell is not safe without the lock: two buyers could both read the last item.
func (s shop) sell(ctx context.Context, sku int) (left int, err error) {
	key := s.Key(lockOf(sku))
	if left, err = s.Redis.Get(ctx, key).Int(); err != nil {
		return 0, err
	}
	if left == 0 {
		return 0, errSoldOut
	}
	return left - 1, s.Redis.Set(ctx, key, left-1, 0).Err()
}

func lockOf(sku int) string { return client.Name("sku", sku) }

func main() { demo.Main(run) }

func run(ctx context.Context, env *demo.Env) error {
	servers, err := env.Clients(3)
	if err != nil {
		return err
	}
	const sku = 42
	if err := env.Redis.Set(ctx, env.Key(lockOf(sku)), stock, 0).Err(); err != nil {
		return err
	}
	var sold, refused atomic.Int32
	err = demo.Parallel(buyers, func(i int) error {
		buy := client.Guard(servers[i%len(servers)], lockOf, shop{env}.sell)
		switch _, err := buy(ctx, sku); {
		case err == nil:
			sold.Add(1)
		case errors.Is(err, errSoldOut):
			refused.Add(1)
		default:
			return err
		}
		return nil
	})
	if err != nil {
		return err
	}
	left, err := env.Redis.Get(ctx, env.Key(lockOf(sku))).Int()
	if err != nil {
		return err
	}
	env.Printf("%d buyers for %d items: %d sold, %d turned away, %d left\n", buyers, stock, sold.Load(), refused.Load(), left)
	return nil
}
