package locktest_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/batonlock/baton/locktest"
)

func ExampleStart() {
	srv, err := locktest.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer srv.Close()

	ctx, rdb := context.Background(), srv.Client()
	fmt.Println(rdb.Set(ctx, "greeting", "hello", 10*time.Millisecond).Val())
	time.Sleep(20 * time.Millisecond)
	fmt.Println(rdb.Exists(ctx, "greeting").Val())
	// Output:
	// OK
	// 0
}
