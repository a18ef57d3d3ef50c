// Package client is Baton's entry point: fair, fenced, self-renewing
// distributed locks that stay fast when many workers want the same key.
//
// # What is not promised
//
// A lease is a lock with a time limit. Its context ends, on a local timer,
// before the server can give the lock to anyone else, whatever the network does.
// But no lock can stop code that does not look: a holder that was paused, whose
// lock was released by force, or whose server lost its data or jumped its clock
// ahead can still act after its successor has begun. Where that would do harm,
// have the resource check Lease.Fence. docs/guarantees.md has the details.
//
// # Errors
//
// This package's errors come wrapped in an Error with the lock's name; match
// them with errors.Is. A context's error and a server's error come through as
// themselves, so an outage never looks like a busy or a free lock.
package client

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/events"
	"github.com/batonlock/baton/internal/queue"
	"github.com/batonlock/baton/internal/serial"
	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/store/redisstore"
)

// closeLimit bounds each of Close's two waits: for the server, and for hooks.
const closeLimit = time.Second

// Client takes locks on one server or cluster. It is safe for concurrent use,
// and a process should share one: that is how its goroutines take turns on a
// hot key without going to the server.
type Client struct {
	defaults settings
	group    func(name string) string
	host     string
	pid      int
	engine   *queue.Engine
	events   *events.Stream
	// losses finishes lost leases, away from the timers that found them lost.
	losses *serial.Queue[*Lease]
}

// New returns a client over any go-redis client but a Ring. It does not wait for
// the server, and fails only with ErrInvalid.
func New(rdb redis.UniversalClient, opts ...Option) (*Client, error) {
	return NewWithStore(redisstore.New(rdb), opts...)
}

// NewWithStore is New for any store, such as mysqlstore.
func NewWithStore(st store.Store, opts ...Option) (*Client, error) {
	cfg, err := newConfig(opts)
	if err == nil && st == nil {
		err = invalid("the store is nil")
	}
	if err != nil {
		return nil, fmt.Errorf("baton: %w", err)
	}
	c := &Client{defaults: cfg.settings, group: cfg.group, pid: os.Getpid(), events: events.NewStream(cfg.events)}
	c.host, _ = os.Hostname() // it is only shown to people
	c.losses = serial.New((*Lease).finishLoss, 0, nil)
	cfg.store.Warnings = cfg.events.Logger != nil || len(cfg.events.Hooks) > 0
	c.engine, err = queue.New(st, queue.Config{
		Store:      cfg.store,
		OnFallback: func(err error) { c.events.Notify(hooks.Fallback, err) },
		OnWarning:  func(err error) { c.events.Notify(hooks.Warning, err) },
	})
	if err != nil {
		return nil, fmt.Errorf("baton: %w: %w", ErrInvalid, err)
	}
	return c, nil
}

// Close fails the waiters and ends the leases' contexts, both with ErrClosed,
// and stops renewal. A held lock is not released, since work may still run under
// it: it stays until its Unlock, which still works, or its expiry.
//
// Close waits up to a second for the server and as long for hooks. It leaves the
// Redis client or database open, and may be called more than once.
func (c *Client) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeLimit)
	defer cancel()
	c.engine.Close(ctx)
	ctx, cancel = context.WithTimeout(context.Background(), closeLimit)
	defer cancel()
	c.losses.Wait(ctx)
	c.events.Flush(ctx)
	c.events.Close()
	return nil
}

// Lock waits its turn for the exclusive lock on name, until ctx ends or the wait
// limit passes (ErrWaitTimeout). After an error it holds nothing and has left
// the queue.
//
// A server's error ends the call only until it has a place in the queue; from
// then on it waits an outage out. If ctx comes from a live lease on name, the
// call re-enters or fails with ErrReentry: see WithReentry.
func (c *Client) Lock(ctx context.Context, name string, opts ...LockOption) (*Lease, error) {
	return c.acquire(ctx, []Claim{{Name: name}}, opts, false)
}

// TryLock is Lock that fails with ErrBusy if anyone holds or awaits the lock.
func (c *Client) TryLock(ctx context.Context, name string, opts ...LockOption) (*Lease, error) {
	return c.acquire(ctx, []Claim{{Name: name, NoWait: true}}, opts, false)
}

// LockAll is Lock for several names, all or none, under one lease that is lost
// if any of them is. Repeats count once. Calls cannot deadlock each other,
// whatever the order of their names.
//
// It holds some names while it waits for the next in sorted order, so a caller that
// holds one of them and asks for an earlier one can deadlock with it.
func (c *Client) LockAll(ctx context.Context, names []string, opts ...LockOption) (*Lease, error) {
	return c.acquire(ctx, claimsOf(names, false), opts, false)
}

// TryLockAll is LockAll that fails with ErrBusy instead of waiting.
func (c *Client) TryLockAll(ctx context.Context, names []string, opts ...LockOption) (*Lease, error) {
	return c.acquire(ctx, claimsOf(names, true), opts, false)
}

// Acquire is the general form of LockAll, on which the semaphore, rwlock and txn
// packages are built: each name is claimed in a way of its own.
func (c *Client) Acquire(ctx context.Context, claims []Claim, opts ...LockOption) (*Lease, error) {
	if len(claims) > 1 {
		claims = append([]Claim(nil), claims...) // it gets sorted
	}
	return c.acquire(ctx, claims, opts, false)
}

// interruptibly runs f, which a driver may not let go of, and returns its error,
// or that of ctx if that ends first.
func interruptibly(ctx context.Context, f func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- f() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
