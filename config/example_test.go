package config_test

import (
	"context"
	"fmt"
	"log"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/config"
	"github.com/batonlock/baton/locktest"
)

func ExampleParse() {
	_, err := config.Parse([]byte("prefix: shop\nttl: 30\n"))
	fmt.Println(err)
	// Output: config: line 2: ttl: 30 has no unit; write 30s or 30ms
}

func ExampleLoad() {
	srv, err := locktest.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer srv.Close()
	rdb := srv.Client()

	opts, err := config.Load("testdata/baton.yaml")
	if err != nil {
		log.Fatal(err)
	}
	c, err := client.New(rdb, opts...)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	err = c.Do(context.Background(), "cart:7", func(ctx context.Context) error {
		fmt.Println(rdb.Keys(ctx, "checkout:*:cart:7").Val()) // under the file's prefix
		return nil
	})
	fmt.Println(err)
	// Output:
	// [checkout:v1:{147}:cart:7]
	// <nil>
}
