package semaphore_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/locktest"
	"github.com/batonlock/baton/semaphore"
)

func Example() {
	srv, err := locktest.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer srv.Close()
	c, err := client.New(srv.Client())
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	ctx := context.Background()

	gpus := semaphore.New(c, "gpu", 8)
	lease, err := gpus.Acquire(ctx, 6)
	if err != nil {
		log.Fatal(err)
	}
	_, err = gpus.TryAcquire(ctx, 3)
	fmt.Println(errors.Is(err, client.ErrBusy)) // true: only 2 are free

	if err := lease.Unlock(ctx); err != nil {
		log.Fatal(err)
	}
	_, err = gpus.TryAcquire(ctx, 3)
	fmt.Println(err)
	// Output:
	// true
	// <nil>
}
