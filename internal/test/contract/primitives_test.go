package contract

import (
	"context"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/engine"
	"github.com/batonlock/baton/rwlock"
	"github.com/batonlock/baton/semaphore"
)

// way is one way to take a name. With try it does not wait.
type way func(ctx context.Context, c *client.Client, name string, try bool, opts ...client.LockOption) (*client.Lease, error)

// primitive is a kind of lock under test, and a rival that conflicts with it and
// with itself. The two differ only for the read lock.
type primitive struct {
	name       string
	kind       hooks.LockKind
	own, rival way
}

var (
	mutex   = &primitive{"mutex", hooks.Mutex, exclusive, exclusive}
	writer  = &primitive{"write", hooks.Write, write, write}
	reader  = &primitive{"read", hooks.Read, read, write}
	permit  = &primitive{"semaphore", hooks.Semaphore, permits(2, 2), permits(2, 2)}
	several = &primitive{"multi", hooks.Multi, pair, pair}

	primitives = []*primitive{mutex, writer, reader, permit, several}
	// excluding conflict with themselves, oneName have one name, and takingTurns both.
	excluding = []*primitive{mutex, writer, permit, several}
	oneName   = []*primitive{mutex, writer, reader, permit}
	// reentering can be re-entered. A semaphore cannot: each call takes its own permits.
	reentering  = []*primitive{mutex, writer, reader, several}
	takingTurns = []*primitive{mutex, writer, permit}
)

func either[F any](try bool, trying, waiting F) F {
	if try {
		return trying
	}
	return waiting
}

func exclusive(ctx context.Context, c *client.Client, name string, try bool, opts ...client.LockOption) (*client.Lease, error) {
	return either(try, c.TryLock, c.Lock)(ctx, name, opts...)
}

func write(ctx context.Context, c *client.Client, name string, try bool, opts ...client.LockOption) (*client.Lease, error) {
	rw := rwlock.New(c, name)
	return either(try, rw.TryLock, rw.Lock)(ctx, opts...)
}

func read(ctx context.Context, c *client.Client, name string, try bool, opts ...client.LockOption) (*client.Lease, error) {
	rw := rwlock.New(c, name)
	return either(try, rw.TryRLock, rw.RLock)(ctx, opts...)
}

func permits(n, size int) way {
	return func(ctx context.Context, c *client.Client, name string, try bool, opts ...client.LockOption) (*client.Lease, error) {
		sem := semaphore.New(c, name, size)
		return either(try, sem.TryAcquire, sem.Acquire)(ctx, n, opts...)
	}
}

// pair takes name and a second name that sorts after it.
func pair(ctx context.Context, c *client.Client, name string, try bool, opts ...client.LockOption) (*client.Lease, error) {
	return all(name+"+", name)(ctx, c, name, try, opts...)
}

// all takes names, whatever name it is given.
func all(names ...string) way {
	return func(ctx context.Context, c *client.Client, _ string, try bool, opts ...client.LockOption) (*client.Lease, error) {
		return either(try, c.TryLockAll, c.LockAll)(ctx, names, opts...)
	}
}

// claiming makes claims, whatever name it is given.
func claiming(claims ...engine.Claim) way {
	return func(ctx context.Context, c *client.Client, _ string, _ bool, opts ...client.LockOption) (*client.Lease, error) {
		l, err := engine.Acquire(ctx, (*engine.Engine)(c), claims, opts, engine.ForLease)
		return (*client.Lease)(l), err
	}
}

// at is f on another name.
func (f way) at(name string) way {
	return func(ctx context.Context, c *client.Client, _ string, try bool, opts ...client.LockOption) (*client.Lease, error) {
		return f(ctx, c, name, try, opts...)
	}
}

// under is f with another context.
func (f way) under(ctx context.Context) way {
	return func(_ context.Context, c *client.Client, name string, try bool, opts ...client.LockOption) (*client.Lease, error) {
		return f(ctx, c, name, try, opts...)
	}
}
