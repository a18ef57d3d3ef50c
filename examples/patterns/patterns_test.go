package patterns

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/examples/internal/demo"
	"github.com/batonlock/baton/locktest"
)

var errDown = errors.New("down")

func TestStandbysThatStartDuringAnOutageElectOneLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mem := locktest.NewMemory(t)
		var leaders, terms atomic.Int32
		work := func(ctx context.Context) error {
			terms.Add(1)
			leaders.Add(1)
			defer leaders.Add(-1)
			<-ctx.Done()
			return nil
		}
		mem.Fail(errDown)
		ended := make(chan error)
		var nodes []*client.Client
		for range 3 {
			c := mem.Client(client.WithMaxHold(time.Second), client.WithMaxWait(time.Second), client.WithMaxRenewals(1))
			nodes = append(nodes, c)
			go func() { ended <- Lead(t.Context(), c, work) }()
		}
		time.Sleep(3 * time.Second)
		assert.Zero(t, terms.Load())

		mem.Fail(nil)
		time.Sleep(time.Minute)
		assert.EqualValues(t, 1, leaders.Load())
		assert.EqualValues(t, 1, terms.Load(), "a limit of the client's deposed the leader")

		mem.Lose("leader")
		time.Sleep(time.Minute)
		assert.EqualValues(t, 1, leaders.Load())
		assert.EqualValues(t, 2, terms.Load())

		for _, c := range nodes {
			require.NoError(t, c.Close())
			assert.ErrorIs(t, <-ended, client.ErrClosed)
		}
	})
}

func TestAnHourlyJobIsRetriedUntilItSucceedsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mem := locktest.NewMemory(t)
		hosts := []*client.Client{mem.Client(), mem.Client()}
		runs := 0
		job := func(context.Context) error {
			runs++
			if runs == 1 {
				return errDown
			}
			return nil
		}
		assert.ErrorIs(t, Hourly(t.Context(), hosts[0], time.Now(), job), errDown)
		for i := range 5 {
			time.Sleep(10 * time.Minute)
			assert.NoError(t, Hourly(t.Context(), hosts[i%2], time.Now(), job))
			assert.Equal(t, 2, runs)
		}
		time.Sleep(10 * time.Minute)
		assert.NoError(t, Hourly(t.Context(), hosts[1], time.Now(), job))
		assert.Equal(t, 3, runs)
	})
}

func TestAConsumerKeepsItsPartitionUntilAnotherAsks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mem := locktest.NewMemory(t)
		consume := func(c *client.Client) (fence int64) {
			messages := make(chan Message, 1)
			messages <- Message{Partition: 7, Handle: func(ctx context.Context) error {
				lease, _ := client.FromContext(ctx)
				fence = lease.Fence()
				return nil
			}}
			close(messages)
			require.NoError(t, Consume(t.Context(), c, messages))
			return fence
		}
		first, second := mem.Client(), mem.Client()
		synctest.Wait() // a lock lingers only once its client can hear a recall
		fence := consume(first)
		info, err := second.Inspect(t.Context(), "partition:7")
		require.NoError(t, err)
		assert.Len(t, info.Holders, 1)

		asked := time.Now()
		assert.Greater(t, consume(second), fence)
		assert.Less(t, time.Since(asked), time.Second)
	})
}

func TestEachItemIsTakenOnce(t *testing.T) {
	rdb := locktest.Redis(t)
	require.NoError(t, rdb.RPush(t.Context(), "stock:42", "a", "b", "c").Err())
	taken := make(chan string, 10)
	require.NoError(t, demo.Parallel(cap(taken), func(int) error {
		item, ok, err := TakeOne(t.Context(), rdb)
		if ok {
			taken <- item
		}
		return err
	}))
	require.Len(t, taken, 3)
	assert.ElementsMatch(t, []string{"a", "b", "c"}, []string{<-taken, <-taken, <-taken})
}
