package rwlock_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/locktest"
	"github.com/batonlock/baton/rwlock"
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

	catalog := rwlock.New(c, "catalog")
	reader, err := catalog.RLock(ctx)
	if err != nil {
		log.Fatal(err)
	}
	_, err = catalog.TryLock(ctx)
	fmt.Println(errors.Is(err, client.ErrBusy)) // true: a reader keeps writers out
	fmt.Println(reader.Upgrade(ctx))            // <nil>: it is the only reader

	// Other readers can enter once it is a reader again.
	fmt.Println(reader.Downgrade(ctx))
	_, err = catalog.TryRLock(ctx)
	fmt.Println(err)
	// Output:
	// true
	// <nil>
	// <nil>
	// <nil>
}
