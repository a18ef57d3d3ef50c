package semaphore_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/locktest"
	"github.com/batonlock/baton/semaphore"
)

// Fairness, faults and the other stores are tested in internal/test/contract.

func TestPermitsRunOutAndComeBack(t *testing.T) {
	sem, ctx := semaphore.New(locktest.New(t), "gpu", 3), t.Context()
	two, err := sem.Acquire(ctx, 2)
	require.NoError(t, err)
	_, err = sem.TryAcquire(ctx, 2)
	assert.ErrorIs(t, err, client.ErrBusy)
	_, err = sem.TryAcquire(ctx, 1)
	require.NoError(t, err)
	_, err = sem.Acquire(ctx, 1, client.WithMaxWait(10*time.Millisecond))
	assert.ErrorIs(t, err, client.ErrWaitTimeout)
	require.NoError(t, two.Unlock(ctx))
	_, err = sem.Acquire(ctx, 2)
	assert.NoError(t, err)
}

func TestARequestThatCanNeverBeMetIsRefused(t *testing.T) {
	c := locktest.New(t)
	for cause, bad := range map[string]struct{ n, size int }{
		"4 permits": {4, 3}, "0 permits": {0, 3}, "-1 permits": {-1, 3}, "size is 0": {1, 0}, "size is -1": {1, -1},
	} {
		_, err := semaphore.New(c, "gpu", bad.size).Acquire(t.Context(), bad.n)
		assert.ErrorIs(t, err, client.ErrInvalid)
		assert.ErrorContains(t, err, cause)
		assert.ErrorContains(t, err, "gpu")
	}
}

func TestTheLargestSizeIsCountedExactly(t *testing.T) {
	sem, ctx := semaphore.New(locktest.New(t), "bytes", math.MaxInt32), t.Context()
	_, err := sem.TryAcquire(ctx, math.MaxInt32-1)
	require.NoError(t, err)
	_, err = sem.TryAcquire(ctx, 2)
	assert.ErrorIs(t, err, client.ErrBusy)
	_, err = sem.TryAcquire(ctx, 1)
	assert.NoError(t, err)
}

func TestANestedCallTakesPermitsOfItsOwn(t *testing.T) {
	sem := semaphore.New(locktest.New(t, client.WithReentry(5)), "gpu", 4)
	outer, err := sem.Acquire(t.Context(), 2)
	require.NoError(t, err)
	_, err = sem.Acquire(outer.Context(), 3)
	assert.ErrorIs(t, err, client.ErrDeadlock)
	_, err = sem.Acquire(outer.Context(), 2)
	require.NoError(t, err)
	_, err = sem.TryAcquire(t.Context(), 2)
	assert.ErrorIs(t, err, client.ErrBusy)
}
