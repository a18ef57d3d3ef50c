package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/txn"
)

var errFunds = errors.New("insufficient funds")

// bank keeps each balance in a key of its own. On a cluster those are in
// different slots, where no MULTI or script can change two together.
type bank struct {
	locks *client.Client
	data  redis.Cmdable
	key   func(account string) string
	// fault runs before and after each commit's write, and may make it fail.
	fault func() error
}

func (b *bank) transfer(ctx context.Context, from, to string, amount int) error {
	if from == to {
		return errors.New("a transfer needs two accounts")
	}
	steps := []txn.Step{b.add(from, -amount), b.add(to, amount)}
	return txn.Run(ctx, b.locks, steps, client.WithLabel(fmt.Sprintf("%d from %s to %s", amount, from, to)))
}

func (b *bank) add(account string, amount int) txn.Step {
	var before int
	return txn.Step{
		Lock: client.Name("account", account),
		Prepare: func(ctx context.Context) (err error) {
			if before, err = b.data.Get(ctx, b.key(account)).Int(); err == nil && before+amount < 0 {
				return errFunds
			}
			return err
		},
		Commit: func(ctx context.Context) error {
			if err := b.fault(); err != nil {
				return err
			}
			if err := b.data.Set(ctx, b.key(account), before+amount, 0).Err(); err != nil {
				return err
			}
			return b.fault()
		},
		// Writing the old balance back is right whether or not the commit's write ran.
		Rollback: func(ctx context.Context) error { return b.data.Set(ctx, b.key(account), before, 0).Err() },
	}
}
