package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/store/mysqlstore"
)

// A fleet is clients in this process that stand for as many processes: each has
// its own pool of connections.
type fleet struct {
	clients []*client.Client
	meters  []*meter
	pools   []io.Closer
}

// newFleet returns once every client has taken a lock, and so is connected.
func newFleet(ctx context.Context, server endpoint, n int, opts ...client.Option) (*fleet, error) {
	f := &fleet{}
	for range n {
		if err := f.add(ctx, server.metered(), opts); err != nil {
			return nil, errors.Join(err, f.close())
		}
	}
	err := inParallel(0, n, func(i int) error { return f.clients[i].Do(ctx, fmt.Sprint("warm:", i), nothing) })
	if err != nil {
		return nil, errors.Join(err, f.close())
	}
	return f, nil
}

func (f *fleet) add(ctx context.Context, server endpoint, opts []client.Option) error {
	c, err := f.open(ctx, server, opts)
	if err != nil {
		return err
	}
	f.clients = append(f.clients, c)
	f.meters = append(f.meters, server.meter)
	return nil
}

func (f *fleet) open(ctx context.Context, server endpoint, opts []client.Option) (*client.Client, error) {
	if server.DSN == "" {
		rdb := server.redis(0)
		f.pools = append(f.pools, rdb)
		return client.New(rdb, opts...)
	}
	db, err := server.sql(16)
	if err != nil {
		return nil, err
	}
	f.pools = append(f.pools, db)
	store := mysqlstore.New(db)
	if err := store.Migrate(ctx); err != nil {
		return nil, err
	}
	return client.NewWithStore(store, opts...)
}

// client returns the clients in turn as i rises.
func (f *fleet) client(i int) *client.Client { return f.clients[i%len(f.clients)] }

func (f *fleet) close() error {
	err := inParallel(0, len(f.clients), func(i int) error { return f.clients[i].Close() })
	for _, pool := range f.pools {
		err = errors.Join(err, pool.Close())
	}
	return err
}

// A lobby starts calls that must wait, and knows when they have their places.
type lobby struct {
	started int64
	waiting atomic.Int64
	changed chan struct{}
	failure chan error // takes the first
}

func newLobby() *lobby { return &lobby{changed: make(chan struct{}, 1), failure: make(chan error, 1)} }

// options are for the clients that make the calls. Each call gets a place of its
// own in the queue, as it would if the callers came spread over time.
func (l *lobby) options() []client.Option {
	onWait := func(context.Context, hooks.Event) {
		l.waiting.Add(1)
		offer(l.changed, struct{}{})
	}
	return []client.Option{client.WithFairWindow(0), client.WithHooks(hooks.Hooks{OnWait: onWait})}
}

// admit starts a goroutine for each number in [from, to), and returns when all of them wait.
func (l *lobby) admit(ctx context.Context, from, to int, call func(i int) error) error {
	const wave = 1000
	for i := from; i < to; i++ {
		l.started++
		go func() {
			if err := call(i); err != nil {
				offer(l.failure, err)
			}
		}()
		for (l.started%wave == 0 || i == to-1) && l.waiting.Load() < l.started {
			select {
			case <-l.changed:
			case err := <-l.failure:
				return fmt.Errorf("a waiter failed: %w", err)
			case <-ctx.Done():
				return fmt.Errorf("%d of %d callers began to wait: %w", l.waiting.Load(), l.started, ctx.Err())
			}
		}
	}
	return nil
}

// offer sends value if there is room for it.
func offer[T any](c chan<- T, value T) {
	select {
	case c <- value:
	default:
	}
}
