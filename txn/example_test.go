package txn_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/locktest"
	"github.com/batonlock/baton/txn"
)

func ExampleRun() {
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

	balances := map[string]int{"ada": 100, "bo": 0}
	add := func(account string, amount int) txn.Step {
		var before int
		return txn.Step{
			Lock: client.Name("account", account),
			Prepare: func(context.Context) error {
				if before = balances[account]; before+amount < 0 {
					return errors.New("insufficient funds")
				}
				return nil
			},
			Commit:   func(context.Context) error { balances[account] = before + amount; return nil },
			Rollback: func(context.Context) error { balances[account] = before; return nil },
		}
	}
	err = txn.Run(ctx, c, []txn.Step{add("ada", -70), add("bo", 70)}, client.WithLabel("rent"))
	fmt.Println(balances, err)

	err = txn.Run(ctx, c, []txn.Step{add("ada", -70), add("bo", 70)}, client.WithLabel("rent"))
	fmt.Println(balances, err)

	ship := txn.Step{Lock: "parcel:1", Commit: func(context.Context) error { return errors.New("no courier") }}
	err = txn.Run(ctx, c, []txn.Step{add("ada", -10), ship})
	fmt.Println(balances, err)
	// Output:
	// map[ada:30 bo:70] <nil>
	// map[ada:30 bo:70] baton: transaction "rent": refused: step "account:ada": insufficient funds
	// map[ada:30 bo:70] baton: transaction: rolled back: step "parcel:1": no courier
}

// A reward can be claimed once a day, by a player who is not banned.
func ExampleRun_cooldown() {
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
	grant := func(context.Context) error {
		fmt.Println("granted")
		return nil
	}

	for range 2 {
		err := txn.Run(ctx, c, []txn.Step{
			{Lock: "ban:7", Require: txn.NotHeld},
			{Lock: "reward:7", NoWait: true, Keep: 24 * time.Hour},
			{Lock: "wallet:7", Commit: grant},
		})
		switch {
		case errors.Is(err, txn.ErrCondition):
			fmt.Println("banned")
		case errors.Is(err, client.ErrBusy):
			fmt.Println("come back tomorrow")
		case err != nil:
			log.Fatal(err)
		}
	}
	// Output:
	// granted
	// come back tomorrow
}
