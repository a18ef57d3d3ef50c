package serial_test

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/batonlock/baton/internal/serial"
)

// A synctest bubble fails if a goroutine outlives it, so each test also shows
// that an empty queue has none.

func TestItemsOfEachPusherAreHandledInOrderOneAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pushers, items = 8, 2000
		var next [pushers]int // unguarded, for the race detector to judge
		total := 0
		q := serial.New(func(item [2]int) {
			assert.Equal(t, next[item[0]], item[1])
			next[item[0]]++
			total++
		}, 0, nil)
		var wg sync.WaitGroup
		for p := range pushers {
			wg.Go(func() {
				for i := range items {
					assert.True(t, q.Push([2]int{p, i}))
					if i%100 == 0 {
						time.Sleep(time.Millisecond) // the consumer ends, and must start again
					}
				}
			})
		}
		wg.Wait()
		q.Wait(t.Context())
		assert.Equal(t, pushers*items, total)
	})
}

func TestItemsPastTheLimitAreDroppedAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var handled, reports []int
		q := serial.New(func(i int) {
			time.Sleep(time.Second)
			handled = append(handled, i)
		}, 3, func(dropped int) { reports = append(reports, dropped) })
		q.Push(0)
		synctest.Wait() // it is in the handler, and out of the backlog
		for i := 1; i <= 10; i++ {
			assert.Equal(t, i <= 3, q.Push(i), "item %d", i)
		}
		q.Wait(t.Context())
		assert.True(t, q.Push(11))
		q.Wait(t.Context())
		assert.Equal(t, []int{0, 1, 2, 3, 11}, handled)
		assert.Equal(t, []int{7}, reports)
	})
}

func TestDropsAreReportedWhileTheQueueStaysFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reported := make(chan int, 1000)
		q := serial.New(func(int) { time.Sleep(10 * time.Millisecond) }, 4, func(dropped int) { reported <- dropped })
		dropped := 0
		for i := range 1000 {
			if !q.Push(i) {
				dropped++
			}
			time.Sleep(time.Millisecond)
		}
		assert.Greater(t, len(reported), 10)
		q.Wait(t.Context())
		close(reported)
		for n := range reported {
			dropped -= n
		}
		assert.Zero(t, dropped)
	})
}

func TestAHandlerMayPushAndMayExit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var handled []int
		var q *serial.Queue[int]
		q = serial.New(func(i int) {
			if handled = append(handled, i); i == 0 {
				q.Push(1)
				q.Push(2)
				q.Push(3)
			}
			runtime.Goexit()
		}, 0, nil)
		q.Push(0)
		q.Wait(t.Context())
		assert.Equal(t, []int{0, 1, 2, 3}, handled)
	})
}

func TestWaitEndsWithTheWorkOrTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, began := serial.New(time.Sleep, 0, nil), time.Now()
		q.Wait(t.Context())
		q.Push(time.Minute)
		assert.Zero(t, time.Since(began))

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		q.Wait(ctx)
		assert.Equal(t, time.Second, time.Since(began))
		q.Wait(t.Context())
		assert.Equal(t, time.Minute, time.Since(began))
	})
}
