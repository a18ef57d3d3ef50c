// Leader elects one of three nodes: whoever holds the lock leads, for as long as
// its context lasts. The first leader resigns, the second dies without unlocking,
// and the third is deposed by an operator.
package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/examples/internal/demo"
)

const office = "leader"

// A dead leader is replaced after this long.
const ttl = 2 * time.Second

type term struct {
	node  *client.Client
	lease *client.Lease
	err   error
}

func main() { demo.Main(run) }

func run(ctx context.Context, env *demo.Env) error {
	nodes, err := env.Clients(3, client.WithTTL(ttl))
	if err != nil {
		return err
	}
	operator, err := env.Client()
	if err != nil {
		return err
	}
	elected := make(chan term, len(nodes))
	for i, node := range nodes {
		go func() {
			lease, err := node.Lock(ctx, office, client.WithContent(fmt.Sprint("node ", i+1)))
			elected <- term{node, lease, err}
		}()
	}

	for _, fate := range []struct {
		name   string
		befall func(term) error
	}{
		{"resigns", func(t term) error { return t.lease.Unlock(ctx) }},
		{"dies", func(t term) error { return t.node.Close() }}, // renewal stops, and the lock stays
		{"is deposed", func(term) error { return operator.ForceRelease(ctx, office, "maintenance") }},
	} {
		t := <-elected
		if t.err != nil {
			return t.err
		}
		// Anyone can ask who leads. The fence rises with each term, so followers can
		// refuse the orders of an old leader.
		info, err := operator.Inspect(ctx, office)
		if err != nil {
			return err
		}
		if len(info.Holders) == 0 {
			return errors.New("the leader lost its lease")
		}
		leader := info.Holders[0].Content
		env.Printf("%s leads, with fence %d\n", leader, t.lease.Fence())
		if err := fate.befall(t); err != nil {
			return err
		}
		<-t.lease.Context().Done() // a leader does its work until this
		env.Printf("%s %s (%v)\n", leader, fate.name, context.Cause(t.lease.Context()))
	}
	return nil
}
