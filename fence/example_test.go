package fence_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/fence"
	"github.com/batonlock/baton/locktest"
)

func ExampleDo() {
	server, err := locktest.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	ctx, rdb := context.Background(), server.Client()
	c, err := client.New(rdb)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	publish := func(lease *client.Lease, text string) error {
		err := fence.Do(ctx, rdb, lease.Fence(), "SET", "report", text).Err()
		if errors.Is(err, fence.ErrStale) {
			fmt.Println("refused:", text) // a later holder has been there
			return nil
		}
		return err
	}

	// The first holder loses the lock, and writes all the same.
	first, err := c.Lock(ctx, "report")
	if err != nil {
		log.Fatal(err)
	}
	if err := c.ForceRelease(ctx, "report", "it hangs"); err != nil {
		log.Fatal(err)
	}
	second, err := c.Lock(ctx, "report")
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(publish(second, "new"), publish(first, "old"), second.Unlock(ctx)); err != nil {
		log.Fatal(err)
	}
	fmt.Println("stored:", rdb.Get(ctx, "report").Val())
	// Output:
	// refused: old
	// stored: new
}
