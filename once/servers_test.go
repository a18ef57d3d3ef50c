package once_test

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/once"
	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/store/mysqlstore"
	"github.com/batonlock/baton/store/redisstore"
)

var errBoom = errors.New("boom")

func TestMain(m *testing.M) { os.Exit(harness.Run(m, 8)) }

func TestCallersLoadTogetherAfterAFailedFillOnRealServers(t *testing.T) {
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		stampede(t, redisstore.New(harness.Redis(t).Client()), 900)
	})
	t.Run("mysql", func(t *testing.T) {
		t.Parallel()
		st := mysqlstore.New(harness.MySQL(t).NewDatabase(t).Open())
		require.NoError(t, st.Migrate(t.Context()))
		stampede(t, st, 90)
	})
}

// stampede has the first fill fail. No load that finds the entry returns until
// most of the others are running too, which callers in single file never get to.
func stampede(t *testing.T, st store.Store, callers int) {
	name := strings.Repeat("\xff{}*", store.MaxName/4)
	prefix := client.WithPrefix(rand.Text())
	var events harness.Recorder
	clients := make([]*client.Client, 3)
	for i := range clients {
		clients[i] = harness.Open(t, st, prefix, events.Option())
	}
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()

	var filled atomic.Bool
	var fills, loading, failures atomic.Int32
	mayFail, together := make(chan struct{}), make(chan struct{})
	load := func(ctx context.Context) (string, bool, error) {
		if !filled.Load() {
			return "", false, nil
		}
		if _, locked := client.FromContext(ctx); locked {
			return "tea", true, nil // a caller whose miss was out of date
		}
		if int(loading.Add(1)) == callers/2 {
			close(together)
		}
		select {
		case <-together:
			return "tea", true, nil
		case <-ctx.Done():
			return "", false, ctx.Err()
		}
	}
	fill := func(ctx context.Context) (string, error) {
		if fills.Add(1) > 1 {
			filled.Store(true)
			return "tea", nil
		}
		select {
		case <-mayFail:
		case <-ctx.Done():
		}
		return "", errBoom
	}

	var wg sync.WaitGroup
	defer wg.Wait()
	for i := range callers {
		wg.Go(func() {
			value, err := once.Do(ctx, clients[i%len(clients)], name, load, fill)
			if errors.Is(err, errBoom) {
				failures.Add(1)
			} else if assert.NoError(t, err) {
				assert.Equal(t, "tea", value)
			}
		})
	}
	events.Await(t, callers-1, hooks.Wait)
	close(mayFail)
	wg.Wait()
	assert.EqualValues(t, 2, fills.Load())
	assert.EqualValues(t, 1, failures.Load())
}
