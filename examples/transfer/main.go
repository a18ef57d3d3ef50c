// Transfer moves money among accounts in transactions, while some writes fail on
// purpose. Each transfer commits, is refused or is rolled back, and the total stays.
package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/examples/internal/demo"
	"github.com/batonlock/baton/txn"
)

const opening, transfersEach = 100, 25

var (
	accounts    = []string{"ada", "bo", "cy", "dee", "eli"}
	errInjected = errors.New("injected failure")
)

// ledger is what the tellers were told.
type ledger struct {
	mu                             sync.Mutex
	balances                       map[string]int
	committed, refused, rolledBack int
}

func main() { demo.Main(run) }

func run(ctx context.Context, env *demo.Env) error {
	tellers, err := env.Clients(4)
	if err != nil {
		return err
	}
	l, err := trade(ctx, tellers, env.Redis, env.Key)
	if err != nil {
		return err
	}
	env.Printf("%d transfers committed, %d refused, %d rolled back\n", l.committed, l.refused, l.rolledBack)
	total := 0
	for _, account := range accounts {
		balance, err := env.Redis.Get(ctx, env.Key(account)).Int()
		if err != nil {
			return err
		}
		total += balance
		env.Printf("  %-4s %4d (expected %d)\n", account, balance, l.balances[account])
	}
	env.Printf("The total was %d and is %d\n", opening*len(accounts), total)
	return nil
}

// trade opens the accounts, and has each teller make random transfers.
func trade(ctx context.Context, tellers []*client.Client, data redis.Cmdable, key func(string) string) (*ledger, error) {
	l := &ledger{balances: map[string]int{}}
	for _, account := range accounts {
		l.balances[account] = opening
		if err := data.Set(ctx, key(account), opening, 0).Err(); err != nil {
			return nil, err
		}
	}
	var chances atomic.Int32
	fault := func() error {
		if chances.Add(1)%13 == 0 {
			return errInjected
		}
		return nil
	}
	return l, demo.Parallel(len(tellers), func(i int) error {
		b := &bank{locks: tellers[i], data: data, key: key, fault: fault}
		random := rand.New(rand.NewPCG(uint64(i), 0))
		for range transfersEach {
			pick := random.Perm(len(accounts))
			from, to, amount := accounts[pick[0]], accounts[pick[1]], 1+random.IntN(opening)
			if err := l.record(from, to, amount, b.transfer(ctx, from, to, amount)); err != nil {
				return err
			}
		}
		return nil
	})
}

// record books a transfer's result, and returns an error that was not planned.
func (l *ledger) record(from, to string, amount int, err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err == nil:
		l.committed++
		l.balances[from] -= amount
		l.balances[to] += amount
	case errors.Is(err, errFunds):
		l.refused++
	case errors.Is(err, txn.ErrRolledBack) && errors.Is(err, errInjected):
		l.rolledBack++
	default:
		return err
	}
	return nil
}
