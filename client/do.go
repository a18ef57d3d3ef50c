package client

import (
	"context"
	"errors"
)

// Do runs fn under the lock on name, and unlocks when fn returns or panics. It
// never runs fn without the lock.
//
// The context of fn ends with ctx or with the lease, whichever is first, but the
// lock is kept until fn returns. Do returns the error of fn, joined with that of
// the unlock if there is one: so a lease that was lost meanwhile is reported
// even if fn returned nil.
func (c *Client) Do(ctx context.Context, name string, fn func(context.Context) error, opts ...LockOption) (err error) {
	if fn == nil {
		return named(name, "", invalid("the function is nil"))
	}
	l, err := c.acquire(ctx, []Claim{{Name: name}}, opts, true)
	if err != nil {
		return err
	}
	defer func() {
		if ended := l.finish(ctx); err == nil {
			err = ended
		} else if ended != nil {
			err = errors.Join(err, ended)
		}
	}()
	if l.notHeld() != nil {
		return nil // the unlock reports it
	}
	return fn(l.work)
}

// finish unlocks after Do's function, which may have done so itself.
func (l *Lease) finish(ctx context.Context) error {
	l.mu.Lock()
	state, cause := l.state, l.cause
	l.mu.Unlock()
	if state == unlocked {
		return cause
	}
	if err := l.Unlock(ctx); err != nil {
		return err
	}
	return cause // ErrClosed, under which Unlock succeeds
}

// Guard turns fn into a function that runs it with Do, under the lock that name
// picks for its argument, and returns its value. The value comes with the error
// when fn ran, so that one made under a lost lease can be cleaned up.
func Guard[A, R any](c *Client, name func(A) string, fn func(context.Context, A) (R, error), opts ...LockOption) func(context.Context, A) (R, error) {
	return func(ctx context.Context, arg A) (result R, err error) {
		err = c.Do(ctx, name(arg), func(ctx context.Context) (err error) {
			result, err = fn(ctx, arg)
			return err
		}, opts...)
		return result, err
	}
}
