package client_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/locktest"
)

// exampleClient returns a client of a new embedded server, as in the first example.
func exampleClient() (c *client.Client, stop func()) {
	srv, err := locktest.Start()
	if err != nil {
		log.Fatal(err)
	}
	if c, err = client.New(srv.Client()); err != nil {
		log.Fatal(err)
	}
	return c, func() {
		_ = c.Close()
		srv.Close()
	}
}

func Example() {
	srv, err := locktest.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer srv.Close()
	ctx, rdb := context.Background(), srv.Client() // or redis.NewClient(...)

	c, err := client.New(rdb, client.WithMaxWait(5*time.Second))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	err = c.Do(ctx, "sku:42", func(ctx context.Context) error {
		return rdb.Set(ctx, "stock:42", 7, 0).Err() // nobody else holds sku:42
	})
	fmt.Println(rdb.Get(ctx, "stock:42").Val(), err)
	// Output: 7 <nil>
}

func ExampleClient_Lock() {
	c, stop := exampleClient()
	defer stop()
	ctx := context.Background()
	build := func(ctx context.Context, fence int64) error {
		fmt.Println("building, with a fence:", fence > 0)
		return ctx.Err()
	}

	report := func() (err error) {
		lease, err := c.Lock(ctx, "report", client.WithMaxHold(time.Minute))
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, lease.Unlock(ctx)) }()
		return build(lease.Context(), lease.Fence())
	}
	fmt.Println(report())
	// Output:
	// building, with a fence: true
	// <nil>
}

func ExampleClient_TryLock() {
	c, stop := exampleClient()
	defer stop()
	ctx := context.Background()

	lease, err := c.TryLock(ctx, "import")
	if err != nil {
		log.Fatal(err)
	}
	if _, err := c.TryLock(ctx, "import"); errors.Is(err, client.ErrBusy) {
		fmt.Println("an import is running")
	}
	fmt.Println(lease.Unlock(ctx))
	// Output:
	// an import is running
	// <nil>
}

func ExampleClient_LockAll() {
	c, stop := exampleClient()
	defer stop()
	ctx := context.Background()

	lease, err := c.LockAll(ctx, client.Names("order", 3, 1, 2))
	if err != nil {
		log.Fatal(err)
	}
	_, err = c.TryLock(ctx, client.Name("order", 2))
	fmt.Println(errors.Is(err, client.ErrBusy)) // true
	fmt.Println(lease.Unlock(ctx))
	// Output:
	// true
	// <nil>
}

func ExampleLease_Context() {
	c, stop := exampleClient()
	defer stop()

	lease, err := c.Lock(context.Background(), "job", client.WithMaxHold(2*time.Second))
	if err != nil {
		log.Fatal(err)
	}
	<-lease.Context().Done() // a job that hangs
	fmt.Println(errors.Is(context.Cause(lease.Context()), client.ErrRenewLimit))
	// Output: true
}

func ExampleWithReentry() {
	c, stop := exampleClient()
	defer stop()
	ctx := context.Background()
	audit := func(context.Context) error {
		fmt.Println("entered again")
		return nil
	}

	err := c.Do(ctx, "account:7", func(ctx context.Context) error {
		return c.Do(ctx, "account:7", audit, client.WithReentry(2))
	})
	fmt.Println(err)
	// Output:
	// entered again
	// <nil>
}

func ExampleWithOwner() {
	c, stop := exampleClient()
	defer stop()
	ctx := context.Background()

	// The web request locks, and sends the token along with the job.
	token := rand.Text()
	lease, err := c.Lock(ctx, "export:7", client.WithOwner(token), client.WithTTL(time.Minute))
	if err != nil {
		log.Fatal(err)
	}
	if err := lease.Detach(); err != nil {
		log.Fatal(err)
	}

	// A worker in any process takes the hold over, and releases it.
	err = c.Do(ctx, "export:7", func(ctx context.Context) error {
		taken, _ := client.FromContext(ctx)
		fmt.Println("the same hold:", taken.Fence() == lease.Fence())
		return nil
	}, client.WithOwner(token))
	fmt.Println(err)
	// Output:
	// the same hold: true
	// <nil>
}

func ExampleWithMinHold() {
	c, stop := exampleClient()
	defer stop()
	ctx := context.Background()

	for range 2 {
		lease, err := c.TryLock(ctx, "daily-mail", client.WithMinHold(time.Hour))
		if errors.Is(err, client.ErrBusy) {
			fmt.Println("sent already")
			continue
		} else if err != nil {
			log.Fatal(err)
		}
		fmt.Println("sending")
		if err := lease.Unlock(ctx); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// sending
	// sent already
}

func ExampleGuard() {
	c, stop := exampleClient()
	defer stop()
	ctx := context.Background()
	stock := map[int]int{42: 3}

	sell := client.Guard(c,
		func(sku int) string { return client.Name("sku", sku) },
		func(_ context.Context, sku int) (left int, err error) {
			stock[sku]--
			return stock[sku], nil
		})
	left, err := sell(ctx, 42)
	fmt.Println(left, err)
	// Output: 2 <nil>
}

func ExampleClient_Inspect() {
	c, stop := exampleClient()
	defer stop()
	ctx := context.Background()
	if _, err := c.Lock(ctx, "deploy", client.WithContent("v2.4.1")); err != nil {
		log.Fatal(err)
	}

	info, err := c.Inspect(ctx, "deploy")
	if err != nil {
		log.Fatal(err)
	}
	for _, holder := range info.Holders {
		fmt.Println(holder.Mode, holder.Content, "with", info.Waiting, "waiting")
	}
	// Output: mutex v2.4.1 with 0 waiting
}

func ExampleName() {
	fmt.Println(client.Name("order", 7), client.Name("seat", "a:b", "c"), client.Names("order", 1, 2))
	// Output: order:7 seat:a%3Ab:c [order:1 order:2]
}

// The guide shows this test.
func TestImportRunsAlone(t *testing.T) {
	c := locktest.New(t) // closed, with its server, when the test ends
	_, err := c.Lock(t.Context(), "import")
	require.NoError(t, err)
	_, err = c.TryLock(t.Context(), "import")
	require.ErrorIs(t, err, client.ErrBusy)
}

func ExampleLease_Do() {
	c, stop := exampleClient()
	defer stop()
	ctx := context.Background()
	report := func(ctx context.Context) error {
		lease, err := c.TryLock(ctx, "report")
		if errors.Is(err, client.ErrBusy) {
			return nil // another process is making it
		} else if err != nil {
			return err
		}
		return lease.Do(ctx, func(context.Context) error {
			fmt.Println("making the report")
			return nil
		})
	}
	fmt.Println(report(ctx))
	// Output:
	// making the report
	// <nil>
}
