package rwlock_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/locktest"
	"github.com/batonlock/baton/rwlock"
)

// Fairness, faults and the other stores are tested in internal/test/contract.

func TestOnlyReadersShare(t *testing.T) {
	type acquire func(*rwlock.RWLock, context.Context, ...client.LockOption) (*client.Lease, error)
	for name, c := range map[string]struct {
		first, second acquire
		want          error
	}{
		"read, read":       {(*rwlock.RWLock).TryRLock, (*rwlock.RWLock).RLock, nil},
		"read, try read":   {(*rwlock.RWLock).RLock, (*rwlock.RWLock).TryRLock, nil},
		"read, write":      {(*rwlock.RWLock).RLock, (*rwlock.RWLock).Lock, client.ErrWaitTimeout},
		"read, try write":  {(*rwlock.RWLock).RLock, (*rwlock.RWLock).TryLock, client.ErrBusy},
		"write, read":      {(*rwlock.RWLock).TryLock, (*rwlock.RWLock).RLock, client.ErrWaitTimeout},
		"write, try read":  {(*rwlock.RWLock).Lock, (*rwlock.RWLock).TryRLock, client.ErrBusy},
		"write, try write": {(*rwlock.RWLock).Lock, (*rwlock.RWLock).TryLock, client.ErrBusy},
	} {
		t.Run(name, func(t *testing.T) {
			rw, limit := rwlock.New(locktest.New(t), "catalog"), time.Minute
			if errors.Is(c.want, client.ErrWaitTimeout) {
				limit = 50 * time.Millisecond
			}
			_, err := c.first(rw, t.Context())
			require.NoError(t, err)
			_, err = c.second(rw, t.Context(), client.WithMaxWait(limit))
			assert.ErrorIs(t, err, c.want)
		})
	}
}

func TestOnlyALiveLeaseThatIsNotReenteredChangesSides(t *testing.T) {
	rw, ctx := rwlock.New(locktest.New(t, client.WithReentry(2)), "catalog"), t.Context()
	outer, err := rw.RLock(ctx)
	require.NoError(t, err)
	assert.ErrorIs(t, outer.Downgrade(ctx), client.ErrInvalid)

	inner, err := rw.RLock(outer.Context())
	require.NoError(t, err)
	assert.ErrorIs(t, inner.Upgrade(ctx), client.ErrReentry)
	require.NoError(t, inner.Unlock(ctx))

	require.NoError(t, outer.Upgrade(ctx))
	require.NoError(t, outer.Unlock(ctx))
	assert.ErrorIs(t, outer.Downgrade(ctx), client.ErrNotHeld)
}
