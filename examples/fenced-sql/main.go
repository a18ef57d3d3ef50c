// Fenced-sql shows a fence protecting a row in MySQL or MariaDB from a lock holder
// that was paused past its lease.
//
//	go run ./examples/fenced-sql -dsn 'user:password@tcp(localhost:3306)/test'
//
// It makes a table with a random name, and drops it at the end.
package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"time"

	_ "github.com/go-sql-driver/mysql"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/examples/internal/demo"
	"github.com/batonlock/baton/fence"
)

func main() {
	dsn := flag.String("dsn", "", "`DSN` of a MySQL or MariaDB database (required)")
	demo.Main(func(ctx context.Context, env *demo.Env) error { return run(ctx, env, *dsn) })
}

// accounts is a table in which each row has the highest fence that has touched it.
type accounts struct {
	db    *sql.DB
	table string
}

func createAccounts(ctx context.Context, db *sql.DB) (*accounts, error) {
	a := &accounts{db: db, table: "baton_example_" + rand.Text()[:8]}
	_, err := db.ExecContext(ctx, "CREATE TABLE "+a.table+` (
		id      INT PRIMARY KEY,
		balance BIGINT NOT NULL,
		fence   BIGINT NOT NULL DEFAULT 0,
		touches BIGINT NOT NULL DEFAULT 0)`)
	return a, err
}

// fenced runs an UPDATE of one row that matches only if the fence is not stale.
// MySQL counts only rows that changed, so each such UPDATE also raises touches.
func (a *accounts) fenced(ctx context.Context, id int, f int64, balance *int64) error {
	result, err := a.db.ExecContext(ctx, "UPDATE "+a.table+`
		SET balance = COALESCE(?, balance), fence = ?, touches = touches + 1
		WHERE id = ? AND fence <= ?`, balance, f, id, f)
	if err != nil {
		return err
	}
	if n, err := result.RowsAffected(); err != nil || n == 1 {
		return err
	}
	if _, err := a.peek(ctx, id); err != nil {
		return err
	}
	return fence.ErrStale
}

func (a *accounts) peek(ctx context.Context, id int) (balance int64, err error) {
	err = a.db.QueryRowContext(ctx, "SELECT balance FROM "+a.table+" WHERE id = ?", id).Scan(&balance)
	return balance, err
}

// read raises the row's fence first. Otherwise an earlier holder's write could
// land between this read and the write that is based on it.
func (a *accounts) read(ctx context.Context, id int, f int64) (int64, error) {
	if err := a.fenced(ctx, id, f, nil); err != nil {
		return 0, err
	}
	return a.peek(ctx, id)
}

func (a *accounts) write(ctx context.Context, id int, f, balance int64) error {
	return a.fenced(ctx, id, f, &balance)
}

func run(ctx context.Context, env *demo.Env, dsn string) error {
	db, err := sql.Open("mysql", dsn)
	if err != nil || dsn == "" {
		// The parser's error may quote the password.
		return errors.New("-dsn takes a DSN like user:password@tcp(host:3306)/database")
	}
	defer db.Close()
	a, err := createAccounts(ctx, db)
	if err != nil {
		return err
	}
	defer func() { _, _ = db.Exec("DROP TABLE " + a.table) }()
	if _, err := db.ExecContext(ctx, "INSERT INTO "+a.table+" (id, balance) VALUES (1, 100)"); err != nil {
		return err
	}
	return pauseAndResume(ctx, env, a)
}

func pauseAndResume(ctx context.Context, env *demo.Env, a *accounts) error {
	clients, err := env.Clients(2)
	if err != nil {
		return err
	}
	// Without renewal, A's lease runs out just as if its process had been paused.
	paused, err := clients[0].Lock(ctx, "account:1", client.WithTTL(time.Second), client.WithMaxRenewals(0))
	if err != nil {
		return err
	}
	seen, err := a.read(ctx, 1, paused.Fence())
	if err != nil {
		return err
	}
	fmt.Fprintf(env, "A reads %d with fence %d, and is paused\n", seen, paused.Fence())

	err = clients[1].Do(ctx, "account:1", func(ctx context.Context) error {
		lease, _ := client.FromContext(ctx)
		balance, err := a.read(ctx, 1, lease.Fence())
		if err != nil {
			return err
		}
		fmt.Fprintf(env, "B reads %d with fence %d, and adds 50\n", balance, lease.Fence())
		return a.write(ctx, 1, lease.Fence(), balance+50)
	})
	if err != nil {
		return err
	}

	if err := a.write(ctx, 1, paused.Fence(), seen-30); !errors.Is(err, fence.ErrStale) {
		return errors.Join(errors.New("the paused holder's write was not refused as stale"), err)
	}
	fmt.Fprintf(env, "A wakes and writes %d: refused\n", seen-30)
	balance, err := a.peek(ctx, 1)
	if err == nil {
		fmt.Fprintf(env, "the balance is %d\n", balance)
	}
	return err
}
