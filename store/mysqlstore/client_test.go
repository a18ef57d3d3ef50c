package mysqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/store/mysqlstore"
)

// The Example needs a server, so it has no Output and runs here.
func TestExample(t *testing.T) {
	t.Parallel()
	require.NoError(t, restock(t.Context(), harness.MySQL(t).NewDatabase(t).DSN()))
}

func database(t *testing.T) *testenv.Database {
	d := harness.MySQL(t).NewDatabase(t)
	require.NoError(t, mysqlstore.New(d.Open()).Migrate(t.Context()))
	return d
}

func newClient(t *testing.T, db *sql.DB, opts ...client.Option) *client.Client {
	return harness.Open(t, mysqlstore.New(db), opts...)
}

// line is callers that wait for "a", and the order in which they got it.
type line struct {
	sync.WaitGroup
	mu     sync.Mutex
	served []int
}

// join has c wait as caller i, and returns when c has its place.
func (l *line) join(t *testing.T, c *client.Client, i int) {
	l.Go(func() {
		assert.NoError(t, c.Do(t.Context(), "a", func(context.Context) error {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.served = append(l.served, i)
			return nil
		}))
	})
	harness.Eventually(t, "the caller has queued", func() bool {
		info, err := c.Inspect(t.Context(), "a")
		return err == nil && info.Waiting == i+1
	})
}

func TestLeaseOutlivesSilentConnections(t *testing.T) {
	t.Parallel()
	const ttl = 4 * time.Second
	proxy := testenv.NewProxy(t)
	db := database(t).OpenVia(proxy)
	db.SetMaxIdleConns(16)
	c := newClient(t, db, client.WithTTL(ttl))
	require.NoError(t, c.Do(t.Context(), "a", func(ctx context.Context) error {
		proxy.Blackhole()
		time.Sleep(ttl)
		return errors.Join(context.Cause(ctx), c.Do(ctx, "b", func(context.Context) error { return nil }))
	}))
}

func TestApplicationSharesAPoolOfOne(t *testing.T) {
	t.Parallel()
	db := database(t).Open()
	db.SetMaxOpenConns(1)
	require.NoError(t, newClient(t, db).Do(t.Context(), "a", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, harness.Patience)
		defer cancel()
		return db.PingContext(ctx)
	}))
}

// It runs alone, since the other tests could stall it for longer than the store allows.
func TestHolderAndWaitersOutliveLostRows(t *testing.T) {
	d := database(t)
	lease, err := newClient(t, d.Open()).Lock(t.Context(), "a")
	require.NoError(t, err)
	var waiters line
	for i := range 3 {
		waiters.join(t, newClient(t, d.Open()), i)
	}

	_, err = d.Open().ExecContext(t.Context(), "TRUNCATE baton_locks")
	require.NoError(t, err)
	newcomer := newClient(t, d.Open())
	_, err = newcomer.TryLock(t.Context(), "a")
	require.ErrorIs(t, err, client.ErrBusy)
	info, err := newcomer.Inspect(t.Context(), "a")
	require.NoError(t, err)
	require.Equal(t, lease.Fence(), info.Holders[0].Fence)

	require.NoError(t, lease.Unlock(t.Context()))
	waiters.Wait()
	require.Equal(t, []int{0, 1, 2}, waiters.served)
}

// The bench module's mysql-queue has this at full size.
func TestLongQueueIsServedFromAShortRow(t *testing.T) {
	t.Parallel()
	const clients, each = 5, 30
	d := database(t)
	c := newClient(t, d.Open())
	lease, err := c.Lock(t.Context(), "a")
	require.NoError(t, err)
	var callers sync.WaitGroup
	for range clients {
		c := newClient(t, d.Open(), client.WithFairWindow(0))
		for range each {
			callers.Go(func() { assert.NoError(t, c.Do(t.Context(), "a", func(context.Context) error { return nil })) })
		}
	}
	var info client.LockInfo
	harness.Eventually(t, "all wait", func() bool {
		info, err = c.Inspect(t.Context(), "a")
		return err == nil && info.Waiting == clients*each
	})
	require.Less(t, len(info.Waiters), clients*each/4)
	require.NoError(t, lease.Unlock(t.Context()))
	callers.Wait()
}
