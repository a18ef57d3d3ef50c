// Package client is Baton's entry point: fair, fenced, self-renewing
// distributed locks that stay fast when many workers want the same key.
// Most programs need [New], [Client.Do] and [Client.Close].
//
// # What is not promised
//
// A lease is a lock with a time limit. Its context ends, on a local timer,
// before the server can give the lock to anyone else, whatever the network does.
// But no lock can stop code that does not look: a holder that was paused, whose
// lock was released by force, or whose server jumped its clock ahead can still act
// after its successor has begun. Where that would do harm, have the resource check
// [Lease.Fence]. docs/guarantees.md has the details.
//
// # Errors
//
// This package's errors come wrapped in an [Error] with the lock's name; match
// them with [errors.Is]. A context's error and a server's error come through as
// themselves, so an outage never looks like a busy or a free lock.
package client

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/internal/engine"
	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/store/redisstore"
)

// Client takes locks on one server or cluster. It is safe for concurrent use,
// and a process should share one: that is how its goroutines take turns on a
// hot key without going to the server.
type Client engine.Engine

func (c *Client) engine() *engine.Engine { return (*engine.Engine)(c) }

// New returns a client of the server that rdb leads to. It opens a few connections of
// its own there, with the settings of rdb. It does not wait for the server, and fails
// only with [ErrInvalid], as it does for a go-redis client that could give a lock two
// holders, such as a Ring.
func New(rdb redis.UniversalClient, opts ...Option) (*Client, error) {
	return NewWithStore(redisstore.New(rdb), opts...)
}

// NewWithStore is [New] for any store, such as that of package mysqlstore.
func NewWithStore(st store.Store, opts ...Option) (*Client, error) {
	cfg, err := newConfig(opts)
	if err == nil && st == nil {
		err = engine.Invalid("the store is nil")
	}
	if err != nil {
		return nil, fmt.Errorf("baton: %w", err)
	}
	e, err := engine.New(st, *cfg)
	if err != nil {
		return nil, fmt.Errorf("baton: %w: %w", ErrInvalid, err)
	}
	return (*Client)(e), nil
}

// Close fails the waiters and ends the leases' contexts, both with [ErrClosed],
// and stops renewal. A held lock is not released, since work may still run under
// it: it stays until its Unlock, which still works, or its expiry. To let that work
// finish, use [Client.Shutdown].
//
// Close waits up to a second for the server and as long for hooks. It leaves the
// go-redis client or database open, and may be called more than once.
func (c *Client) Close() error {
	c.engine().Close()
	return nil
}

// Shutdown fails the waiters and new calls with [ErrClosed], and closes the client when
// the last lease has been unlocked. Until then it renews the leases, and calls made with
// their contexts still work. If ctx ends first, it closes the client as [Client.Close]
// does and returns the error of ctx.
func (c *Client) Shutdown(ctx context.Context) error { return c.engine().Shutdown(ctx) }
