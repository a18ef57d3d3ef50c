// Quickstart is the README's program. It needs a Redis at REDIS_ADDR, or else
// at localhost:6379.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/client"
)

func main() {
	c, err := client.New(redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR")}))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	err = c.Do(context.Background(), "sku:42", func(ctx context.Context) error {
		fmt.Println("sku:42 is ours") // ctx ends if the lock is ever lost
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
}
