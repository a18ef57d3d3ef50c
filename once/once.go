// Package once guards a cache against a stampede: when many callers in many
// processes miss the same entry, one of them computes it and the others wait.
//
// # How it works
//
// The caller that fills holds the exclusive lock on the entry's name. The others
// wait for a read lock on that name, so they all wake at once, and they give it
// back before they load.
//
// If the entry is still missing then, one of them must take over. They cannot all
// queue for the exclusive lock, since they would later leave that queue in single
// file. Nor can they only try it, since a try fails while any reader is passing.
// So they try a second lock, which nobody waits for, and only its holder queues.
package once

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/rwlock"
	"github.com/batonlock/baton/store"
)

// Do returns the value that load finds. If load reports a miss, one caller of all
// that use name runs fill, which must store the value where load will find it,
// and returns that value. The others sleep until it is done, and then load together.
//
// A hit costs no lock. Before fill runs, load is tried again under the exclusive
// lock on name, the one that [client.Client.Lock] takes. So load may run several
// times in one call, and fill at most once.
//
// An error of load or fill goes only to the caller whose function it was. If fill
// fails or its process dies, another caller takes over. The other errors are those
// of [client.Client.Do], and opts apply to every lock that the call takes.
func Do[T any](
	ctx context.Context,
	c *client.Client,
	name string,
	load func(context.Context) (T, bool, error),
	fill func(context.Context) (T, error),
	opts ...client.LockOption,
) (T, error) {
	var none T
	if c == nil || load == nil || fill == nil {
		return none, &client.Error{Name: name, Err: fmt.Errorf("%w: the client, load or fill is nil", client.ErrInvalid)}
	}
	value, found, err := load(ctx)
	if found || err != nil {
		return value, err
	}
	loadOrFill := func(ctx context.Context) (err error) {
		value, found, err = load(ctx)
		if !found && err == nil {
			value, err = fill(ctx)
		}
		return err
	}

	e := entry{client: c, name: name, opts: opts}
	ran, err := e.tryToFill(ctx, loadOrFill)
	for !ran && err == nil {
		if err = e.awaitFiller(ctx); err != nil {
			return none, err
		}
		value, found, err = load(ctx)
		if found || err != nil {
			break
		}
		ran, err = e.takeOver(ctx, loadOrFill)
	}
	return value, err
}

// entry is one call's use of the locks of a cache entry.
type entry struct {
	client *client.Client
	name   string
	opts   []client.LockOption
	// pauses is set once the call has failed to take over.
	pauses backoff.BackOff
}

// tryToFill runs fn under the lock, if that is free.
func (e *entry) tryToFill(ctx context.Context, fn func(context.Context) error) (ran bool, err error) {
	lease, err := e.client.TryLock(ctx, e.name, e.opts...)
	if errors.Is(err, client.ErrBusy) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, under(ctx, lease, fn)
}

// awaitFiller returns when those who held or awaited the exclusive lock are done.
func (e *entry) awaitFiller(ctx context.Context) error {
	lease, err := rwlock.New(e.client, e.name).RLock(ctx, e.opts...)
	if err != nil {
		return err
	}
	_ = lease.Unlock(ctx) // it guarded nothing, and a failed release is retried
	return nil
}

// takeOver waits for the lock and runs fn under it, unless another caller is
// already doing so.
func (e *entry) takeOver(ctx context.Context, fn func(context.Context) error) (ran bool, err error) {
	successor, err := e.client.TryLock(ctx, successorName(e.name), e.opts...)
	if errors.Is(err, client.ErrBusy) {
		return false, e.pause(ctx)
	}
	if err != nil {
		return false, err
	}
	stepDown := func() { _ = successor.Unlock(ctx) } // exclusion does not rest on it
	lease, err := e.client.Lock(ctx, e.name, e.opts...)
	if err != nil {
		stepDown()
		return false, err
	}
	return true, under(ctx, lease, func(ctx context.Context) error {
		defer stepDown() // before the others wake, who may need a successor again
		return fn(ctx)
	})
}

// pause gives the successor time to queue. It grows, so that callers do not flood
// the cache with loads while one fill after another fails at once.
func (e *entry) pause(ctx context.Context) error {
	if e.pauses == nil {
		e.pauses = backoff.NewExponentialBackOff(
			backoff.WithInitialInterval(10*time.Millisecond),
			backoff.WithMultiplier(2),
			backoff.WithMaxInterval(500*time.Millisecond),
			backoff.WithMaxElapsedTime(0))
	}
	select {
	case <-time.After(e.pauses.NextBackOff()):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// successorName names the lock whose holder takes over the filling of name. It
// starts as name does, so that it falls in the same [client.WithGroup].
func successorName(name string) string {
	digest := sha256.Sum256([]byte(name))
	suffix := fmt.Sprintf("#once-%x", digest[:12])
	return name[:min(len(name), store.MaxName-len(suffix))] + suffix
}

// under runs fn with a context that ends with ctx or the lease, and unlocks.
func under(ctx context.Context, lease *client.Lease, fn func(context.Context) error) (err error) {
	defer func() { err = errors.Join(err, lease.Unlock(ctx)) }()
	work, cancel := context.WithCancel(lease.Context())
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	return fn(work)
}
