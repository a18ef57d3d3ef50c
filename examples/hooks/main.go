// Hooks prints every event in the life of three locks: one that is waited for,
// one whose holder hangs, and one that an operator takes away. A second set of
// hooks, slow like a call to a pager, runs beside the first and delays nothing.
package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/examples/internal/demo"
	"github.com/batonlock/baton/hooks"
)

const ttl = 900 * time.Millisecond

func main() { demo.Main(run) }

func run(ctx context.Context, env *demo.Env) error {
	began := time.Now()
	show := func(_ context.Context, e hooks.Event) {
		env.Printf("%6.2fs  %-8s %-9s %-14s %s\n", e.Time.Sub(began).Seconds(), e.Name, e.Label, e.Kind, detail(e))
	}
	pages := make(chan string, 2)
	c, err := env.Client(
		client.WithTTL(ttl),
		client.WithHooks(hooks.Hooks{
			OnWait: show, OnSuccess: show, OnFailure: show,
			OnRenew: show, OnRenewExpired: show, OnLost: show, OnRelease: show,
		}),
		client.WithHooks(hooks.Hooks{OnLost: func(_ context.Context, e hooks.Event) {
			time.Sleep(200 * time.Millisecond)
			pages <- e.Err.Error()
		}}))
	if err != nil {
		return err
	}

	env.Printf("%7s  %-8s %-9s %s\n", "TIME", "LOCK", "FOR", "EVENT")
	for _, scene := range []func(context.Context, *client.Client) error{contend, hang, takeAway} {
		if err := scene(ctx, c); err != nil {
			return err
		}
	}
	if err := c.Close(); err != nil { // waits for the hooks to catch up
		return err
	}
	env.Printf("\nThe slow hook paged:\n")
	for range len(pages) {
		env.Printf("  %s\n", <-pages)
	}
	return nil
}

func detail(e hooks.Event) string {
	switch e.Kind {
	case hooks.Wait:
		return "in the queue"
	case hooks.Success:
		return fmt.Sprintf("after %v, fence %d", e.Waited.Round(time.Millisecond), e.Fence)
	case hooks.Failure:
		return string(e.Outcome)
	case hooks.Renew:
		return fmt.Sprint("number ", e.Renewals)
	case hooks.RenewExpired:
		return "the lease will run out"
	default:
		return fmt.Sprintf("held for %v: %s", e.Held.Round(time.Millisecond), e.Outcome)
	}
}

// contend has one caller hold a lock while a second is refused and a third waits.
func contend(ctx context.Context, c *client.Client) error {
	lease, err := c.Lock(ctx, "sku:42", client.WithLabel("checkout"))
	if err != nil {
		return err
	}
	if _, err := c.TryLock(ctx, "sku:42", client.WithLabel("preview")); !errors.Is(err, client.ErrBusy) {
		return errors.Join(errors.New("the lock should have been busy"), err)
	}
	unlocked := make(chan error, 1)
	time.AfterFunc(ttl/2, func() { unlocked <- lease.Unlock(ctx) })
	err = c.Do(ctx, "sku:42", func(context.Context) error {
		time.Sleep(20 * time.Millisecond)
		return nil
	}, client.WithLabel("restock"))
	return errors.Join(err, <-unlocked)
}

// hang never finishes its work, so the renewal limit ends its lease.
func hang(ctx context.Context, c *client.Client) error {
	lease, err := c.Lock(ctx, "report", client.WithLabel("nightly"), client.WithMaxRenewals(2))
	if err != nil {
		return err
	}
	<-lease.Context().Done()
	return nil
}

// takeAway releases a lock by force, as an operator would.
func takeAway(ctx context.Context, c *client.Client) error {
	lease, err := c.Lock(ctx, "import", client.WithLabel("catalog"))
	if err != nil {
		return err
	}
	if err := c.ForceRelease(ctx, "import", "wrong file"); err != nil {
		return err
	}
	<-lease.Context().Done()
	return nil
}
