// Package patterns has the code of docs/patterns.md that is in no other example.
package patterns

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/txn"
)

// Lead runs work whenever this process is the leader, until ctx ends or c is closed.
func Lead(ctx context.Context, c *client.Client, work func(context.Context) error) error {
	for {
		err := c.Do(ctx, "leader", work,
			client.WithMaxWait(client.NoLimit),
			client.WithMaxHold(client.NoLimit),
			client.WithMaxRenewals(client.NoLimit))
		if errors.Is(err, client.ErrClosed) || errors.Is(err, client.ErrInvalid) {
			return err
		}
		log.Print("not the leader: ", err)
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Hourly runs job unless it is running, or has succeeded, for the hour of due.
func Hourly(ctx context.Context, c *client.Client, due time.Time, job func(context.Context) error) error {
	err := txn.Run(ctx, c, []txn.Step{{
		Lock:   client.Name("report", due.Truncate(time.Hour).Unix()),
		NoWait: true,
		Commit: job,
		Keep:   2 * time.Hour, // only if the job succeeds
	}})
	if errors.Is(err, txn.ErrNotLocked) && errors.Is(err, client.ErrBusy) {
		return nil // it is running elsewhere, or is done
	}
	return err
}

// Message is one of a partition of a queue.
type Message struct {
	Partition int
	Handle    func(context.Context) error
}

// Consume handles each message under its partition's lock.
func Consume(ctx context.Context, c *client.Client, messages <-chan Message) error {
	for m := range messages {
		name := client.Name("partition", m.Partition)
		if err := c.Do(ctx, name, m.Handle, client.WithLinger(5*time.Second)); err != nil {
			return err
		}
	}
	return nil
}

// TakeOne takes an item from a stock that is a Redis list, with no lock.
func TakeOne(ctx context.Context, rdb redis.Cmdable) (item string, ok bool, err error) {
	item, err = rdb.LPop(ctx, "stock:42").Result()
	if errors.Is(err, redis.Nil) {
		return "", false, nil // sold out
	}
	return item, err == nil, err
}
