package main

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	mathrand "math/rand/v2"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
)

// The baselines stand in where no peer has the primitive. They are what a
// careful user would write by hand: one round trip a try, and one to release.

var (
	//go:embed lua/acquire.lua
	acquireLua string
	//go:embed lua/release.lua
	releaseLua string

	errNotHeld = errors.New("the lock was no longer held")
)

func openLuaBaseline(retry time.Duration) opener {
	return func(w workload, server endpoint) (lockFunc, error) {
		rdb := server.redis(w.Workers)
		acquire, release := redis.NewScript(acquireLua), redis.NewScript(releaseLua)
		return func(ctx context.Context, r request, work workFunc) error {
			keys := []string{r.names[0] + ":shared", r.names[0] + ":writer"}
			token := rand.Text()
			mode := "write"
			if w.Permits > 0 {
				mode = "permit"
			} else if r.read {
				mode = "read"
			}
			err := poll(retry, func() (bool, error) {
				return acquire.Run(ctx, rdb, keys, token, defaultTTL.Milliseconds(), mode, w.Permits).Bool()
			})
			if err != nil {
				return err
			}
			return errors.Join(work(ctx), released(release.Run(ctx, rdb, keys, token).Bool()))
		}, nil
	}
}

// openSQLBaseline is spared the cost of expiry: its lock outlives a dead holder.
func openSQLBaseline(retry time.Duration) opener {
	return func(w workload, server endpoint) (lockFunc, error) {
		db, err := server.sql(w.Workers)
		if err != nil {
			return nil, err
		}
		_, err = db.Exec(`CREATE TABLE IF NOT EXISTS plain_locks
			(name VARBINARY(255) PRIMARY KEY, token VARBINARY(32) NOT NULL) ENGINE = InnoDB`)
		if err != nil {
			return nil, err
		}
		// change reports whether the statement changed a row, and repeats it after a deadlock.
		change := func(ctx context.Context, statement, name, token string) (bool, error) {
			for {
				result, err := db.ExecContext(ctx, statement, name, token)
				if errors.Is(err, &mysql.MySQLError{Number: 1213}) {
					continue
				}
				if err != nil {
					return false, err
				}
				rows, err := result.RowsAffected()
				return rows == 1, err
			}
		}
		return func(ctx context.Context, r request, work workFunc) error {
			token := rand.Text()
			err := poll(retry, func() (bool, error) {
				return change(ctx, "INSERT IGNORE INTO plain_locks VALUES (?, ?)", r.names[0], token)
			})
			if err != nil {
				return err
			}
			const release = "DELETE FROM plain_locks WHERE name = ? AND token = ?"
			return errors.Join(work(ctx), released(change(ctx, release, r.names[0], token)))
		}, nil
	}
}

// released turns the results of a release into one error.
func released(held bool, err error) error {
	if err == nil && !held {
		return errNotHeld
	}
	return err
}

// poll repeats try until it succeeds or fails. The pauses average retry, with
// jitter so that the pollers do not arrive in step.
func poll(retry time.Duration, try func() (bool, error)) error {
	for {
		if ok, err := try(); ok || err != nil {
			return err
		}
		time.Sleep(retry/2 + mathrand.N(retry))
	}
}
