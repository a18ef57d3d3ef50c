package batch_test

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/batch"
)

type item struct {
	shard string
	id    int
}

func items(shard string, from, n int) (list []item) {
	for i := range n {
		list = append(list, item{shard, from + i})
	}
	return list
}

// link is a Batcher whose batches take as long as delay says.
type link struct {
	*batch.Batcher[item]
	mu             sync.Mutex
	batches        [][]item
	inFlight, most int
}

// newLink needs a synctest bubble, which fails if a sender outlives it.
func newLink(t *testing.T, delay func(first item) time.Duration) *link {
	l := &link{}
	l.Batcher = batch.New(func(i item) (string, bool) { return i.shard, i.id < 0 }, func(sent []item) {
		if !assert.NotEmpty(t, sent) {
			return
		}
		before := slices.Clone(sent)
		assert.False(t, slices.ContainsFunc(sent, func(i item) bool { return i.shard != sent[0].shard }), "shards are mixed")
		l.mu.Lock()
		l.batches = append(l.batches, before)
		l.inFlight++
		l.most = max(l.most, l.inFlight)
		l.mu.Unlock()
		time.Sleep(delay(sent[0]))
		assert.True(t, slices.Equal(before, sent), "a batch changed while it was sent")
		l.mu.Lock()
		l.inFlight--
		l.mu.Unlock()
	})
	return l
}

func takes(d time.Duration) func(item) time.Duration { return func(item) time.Duration { return d } }

// trickle adds items one by one, and lets the senders act on each.
func (l *link) trickle(all []item, gap time.Duration) {
	for _, one := range all {
		l.Add([]item{one})
		time.Sleep(gap)
		synctest.Wait()
	}
}

func (l *link) sent() [][]item {
	synctest.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.batches)
}

func (l *link) finish() {
	l.Close()
	time.Sleep(1000 * time.Hour)
}

func (l *link) assertSentOnce(t *testing.T, want []item) {
	t.Helper()
	got := slices.Concat(l.sent()...)
	slices.SortFunc(got, func(a, b item) int { return a.id - b.id })
	assert.Equal(t, want, got)
}

func TestALoneItemGoesOutAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLink(t, takes(time.Second))
		defer l.finish()
		began := time.Now()
		l.Add(items("", 0, 1))
		assert.Len(t, l.sent(), 1)
		assert.Zero(t, time.Since(began), "Add must not block")
	})
}

func TestItemsThatArriveTogetherGoOutTogetherByShard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLink(t, takes(time.Second))
		defer l.finish()
		l.Add([]item{{"a", 0}, {"b", 1}, {"a", 2}, {"b", 3}, {"a", 4}})
		assert.ElementsMatch(t, [][]item{{{"a", 0}, {"a", 2}, {"a", 4}}, {{"b", 1}, {"b", 3}}}, l.sent())
	})
}

func TestSendersAreFewAndWhatWaitsForThemIsOneBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLink(t, takes(time.Second))
		defer l.finish()
		all := items("", 0, 500)
		l.trickle(all, time.Millisecond)
		first := len(l.sent())
		assert.Greater(t, first, 1, "a slow link needs several batches in flight")
		assert.LessOrEqual(t, first, 32)
		time.Sleep(time.Minute)
		assert.Len(t, l.sent(), first+1)
		l.assertSentOnce(t, all)
	})
}

func TestAnItemWaitsOnlyAMomentForBusySenders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLink(t, takes(time.Hour))
		defer l.finish()
		all := items("", 0, 6)
		l.trickle(all, 0)
		assert.Len(t, l.sent(), 4)
		time.Sleep(time.Millisecond)
		assert.Equal(t, [][]item{all[4:]}, l.sent()[4:])
	})
}

func TestAnUrgentItemDoesNotWaitBehindAFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLink(t, takes(time.Second))
		defer l.finish()
		l.Add(items("", 0, 100_000))
		time.Sleep(500 * time.Millisecond) // for it to take every sender that it may
		before := len(l.sent())
		urgent := []item{{"", -1}}
		l.Add(urgent)
		time.Sleep(time.Millisecond)
		assert.Equal(t, [][]item{urgent}, l.sent()[before:])
	})
}

func TestAFloodIsSplitIntoBoundedBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLink(t, takes(time.Second))
		defer l.finish()
		all := items("", 0, 30_000)
		for part := range slices.Chunk(all, 7000) {
			l.Add(part)
			time.Sleep(700 * time.Millisecond)
		}
		time.Sleep(time.Hour)
		l.assertSentOnce(t, all)
		for _, sent := range l.sent() {
			require.LessOrEqual(t, len(sent), 4096)
		}
	})
}

func TestAStalledShardDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLink(t, takes(time.Hour))
		defer l.finish()
		l.trickle(items("stalled", 0, 100), 0)
		l.Add(items("well", 0, 1))
		assert.Contains(t, l.sent(), items("well", 0, 1))
	})
}

func TestAStalledBatchDelaysNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLink(t, func(first item) time.Duration { return time.Duration(1-first.id) * time.Hour })
		defer l.finish()
		l.Add(items("", 0, 1))
		synctest.Wait()
		l.Add([]item{{id: 1}})
		synctest.Wait()
		l.assertSentOnce(t, items("", 0, 2))
	})
}

func TestEveryItemIsSentOnceEvenAcrossClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const callers, each = 32, 200
		l := newLink(t, func(first item) time.Duration { return time.Duration(first.id%3) * time.Millisecond })
		all := items("", 0, callers*each)
		var wg sync.WaitGroup
		for mine := range slices.Chunk(all, each) {
			wg.Go(func() {
				for i, it := range mine {
					if it.id == each/2 {
						l.Close()
					}
					l.Add(mine[i : i+1])
					time.Sleep(time.Duration(it.id%7) * 100 * time.Microsecond)
				}
			})
		}
		wg.Wait()
		time.Sleep(time.Minute)
		l.assertSentOnce(t, all)
		assert.LessOrEqual(t, l.most, 32)
		assert.Less(t, len(l.sent()), len(all), "nothing was batched")
	})
}
