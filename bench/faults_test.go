package main

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/testenv"
)

func TestAShortPauseHarmsOnlyABrokenLock(t *testing.T) {
	t.Parallel()
	light := traffic{
		Libraries: append([]string{"open-door"}, faultLibraries...),
		Procs:     2, Keys: 2, Rate: 20, Shortest: 50 * ms, Longest: 200 * ms, Before: time.Second, Drain: patience / 3,
	}
	rows, err := fault{strike: pauseProcess(100 * ms), after: time.Second}.measure(t.Context(), newRedis(t), light)
	require.NoError(t, err)
	o := outcome{Rows: rows}
	broken := o.row("open-door").Median
	assert.Positive(t, broken[overlaps])
	for _, library := range faultLibraries {
		assert.InDelta(t, broken[calls], o.row(library).Median[calls], 0, library)
		assert.Zero(t, o.row(library).Median[overlaps], library)
	}
	// A peer may miss a wake-up, and so fail a call.
	assert.Equal(t, figures{calls: broken[calls], overlaps: 0, lost: 0, failed: 0}, o.row("baton").Median)
}

func TestADivideLeavesAPrimaryOnEachSide(t *testing.T) {
	t.Parallel()
	set := testenv.NewSentinel(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	d, err := newDivide(ctx, set)
	require.NoError(t, err)
	defer d.close()
	far := sentinelServer(set).endpoint
	near := far
	near.Routes = d.routes
	oldSide, newSide := near.redis(1), far.redis(1)
	defer func() { assert.NoError(t, errors.Join(oldSide.Close(), newSide.Close())) }()
	require.NoError(t, oldSide.Ping(ctx).Err())

	d.link.Stall()
	require.NoError(t, runUntil(ctx, set.Sentinels()[0], []any{"info", "sentinel"}, "down"))
	for newSide.Set(ctx, "side", "new", 0).Err() != nil {
		require.NoError(t, ctx.Err())
	}
	require.NoError(t, oldSide.Set(ctx, "side", "old", 0).Err())
	assert.Equal(t, "new", newSide.Get(ctx, "side").Val())
}

func TestOverlapsAreOfHoldersThatCanAct(t *testing.T) {
	at := func(second int) time.Time { return time.Unix(int64(second), 0) }
	held := func(proc, key, from, to int) visit {
		return visit{Proc: proc, Key: key, Entered: at(from), Left: at(to)}
	}
	frozen := window{at(10), at(20)}
	for name, test := range map[string]struct {
		visits []visit
		want   float64
	}{
		"in turn":                      {[]visit{held(1, 0, 1, 2), held(2, 0, 2, 3)}, 0},
		"on other keys":                {[]visit{held(1, 0, 1, 3), held(2, 1, 2, 4)}, 0},
		"together":                     {[]visit{held(0, 0, 1, 3), held(2, 0, 2, 4)}, 1},
		"beside a frozen holder":       {[]visit{held(0, 0, 9, 19), held(2, 0, 15, 25)}, 0},
		"beside one that works on":     {[]visit{held(0, 0, 9, 22), held(2, 0, 15, 25)}, 1},
		"while another is frozen":      {[]visit{held(1, 0, 11, 13), held(2, 0, 12, 14)}, 1},
		"beside one that never got in": {[]visit{{Failed: true}, held(2, 0, 1, 2)}, 0},
	} {
		assert.InDelta(t, test.want, judgeVisits(test.visits, frozen)[overlaps], 0, name)
	}
	assert.Equal(t, figures{calls: 3, overlaps: 0, lost: 1, failed: 1},
		judgeVisits([]visit{{Lost: true, Failed: true}, {Failed: true}, {}}, window{}))
}

func TestThePeersWatchdogKeepsALockAsLongAsItMay(t *testing.T) {
	const job = 3 * defaultTTL
	down := errors.New("down")
	for name, test := range map[string]struct {
		err    error
		outage time.Duration
		want   time.Duration
	}{
		"a short outage": {down, defaultTTL / 2, job},
		"a long outage":  {down, job, defaultTTL * 99 / 100},
		"a lost lock":    {errNotHeld, job, renewEvery},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			_ = keepRenewed(t.Context(), validUntil(start), func(ctx context.Context) error { return sleep(ctx, job) },
				func(context.Context) error {
					if time.Since(start) < test.outage {
						return test.err
					}
					return nil
				})
			assert.Equal(t, test.want, time.Since(start), name)
		})
	}
}
