package once_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/locktest"
	"github.com/batonlock/baton/once"
)

func ExampleDo() {
	srv, err := locktest.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer srv.Close()
	rdb := srv.Client() // or redis.NewClient(...)
	c, err := client.New(rdb)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	load := func(ctx context.Context) (string, bool, error) {
		menu, err := rdb.Get(ctx, "cache:menu").Result()
		if errors.Is(err, redis.Nil) {
			return "", false, nil
		}
		return menu, err == nil, err
	}
	fill := func(ctx context.Context) (string, error) {
		fmt.Println("asking the database")
		return "tea", rdb.Set(ctx, "cache:menu", "tea", time.Minute).Err()
	}
	for range 2 {
		fmt.Println(once.Do(context.Background(), c, "menu", load, fill))
	}
	// Output:
	// asking the database
	// tea <nil>
	// tea <nil>
}
