//go:build unix

package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/store/redisstore"
)

func TestMain(m *testing.M) {
	harness.RunIfChild(func(s settings) {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			log.Fatal("the test has gone")
		}()
		if err := serve(s); err != nil {
			log.Fatal(err)
		}
	})
	os.Exit(harness.Run(m, 4))
}

// usual has no limit that a busy machine could reach.
var usual = settings{Listen: "127.0.0.1:0", Stock: 1_000_000, MaxWaiters: 100, Payment: time.Millisecond, Deadline: harness.Patience}

// pod is the service in a process of its own.
type pod struct {
	*harness.Child
	addr string
}

func startPod(t *testing.T, s settings) *pod {
	s.Redis = "redis://" + harness.Redis(t).Addr()
	p := &pod{Child: harness.Spawn(t, harness.Self(s))}
	p.addr = strings.TrimPrefix(p.Line(t), "listening on ")
	return p
}

// answer has the status 0 if the connection failed.
type answer struct {
	status, left int
	at           time.Time
}

func (p *pod) buy(sku int) answer {
	response, err := http.Post(fmt.Sprintf("http://%s/buy/%d", p.addr, sku), "", nil)
	if err != nil {
		return answer{}
	}
	defer response.Body.Close()
	a := answer{status: response.StatusCode, at: time.Now()}
	body, _ := io.ReadAll(response.Body)
	_, _ = fmt.Sscan(string(body), &a.left) // only a sale has a number
	return a
}

// rush sends n requests at once, to the pods in turn.
func rush(n, sku int, pods ...*pod) <-chan answer {
	answers := make(chan answer, n)
	for i := range n {
		go func() { answers <- pods[i%len(pods)].buy(sku) }()
	}
	return answers
}

// statuses counts the next n answers by status.
func statuses(t *testing.T, n int, answers <-chan answer) map[int]int {
	counts := map[int]int{}
	for range n {
		counts[harness.Receive(t, "an answer", answers).status]++
	}
	return counts
}

// operator returns a client of the pods' locks, and empties an item's count of sales.
func operator(t *testing.T, sku int) *client.Client {
	rdb := harness.Redis(t).Client()
	require.NoError(t, rdb.Del(t.Context(), soldKey(sku)).Err())
	return harness.Open(t, redisstore.New(rdb), client.WithPrefix(prefix))
}

func TestThreePodsDoNotOversell(t *testing.T) {
	t.Parallel()
	const sku = 1
	operator(t, sku)
	s := usual
	s.Stock = 25
	answers := rush(60, sku, startPod(t, s), startPod(t, s), startPod(t, s))
	assert.Equal(t, map[int]int{http.StatusOK: 25, http.StatusConflict: 35}, statuses(t, 60, answers))
}

func TestRequestsPastTheLimitsAreTurnedAway(t *testing.T) {
	t.Parallel()
	const sku = 2
	lease, err := operator(t, sku).Lock(t.Context(), lockOf(sku))
	require.NoError(t, err)

	hurried := usual
	hurried.Deadline = 50 * time.Millisecond
	assert.Equal(t, http.StatusServiceUnavailable, startPod(t, hurried).buy(sku).status)

	small := usual
	small.MaxWaiters = 4
	p := startPod(t, small)
	answers := rush(20, sku, p)
	// One more may be let in before the pod knows that the lock is held.
	assert.Equal(t, map[int]int{http.StatusServiceUnavailable: 15}, statuses(t, 15, answers))
	require.NoError(t, lease.Unlock(t.Context()))
	rest := statuses(t, 5, answers)
	assert.GreaterOrEqual(t, rest[http.StatusOK], 4)
	assert.Equal(t, 5, rest[http.StatusOK]+rest[http.StatusServiceUnavailable])
}

// balancer keeps its pods under load, and records their answers.
type balancer struct {
	mu      sync.Mutex
	pods    []*pod
	sales   []answer
	refused map[int]int // by status
}

func (b *balancer) load(ctx context.Context, slot, sku int) {
	for ctx.Err() == nil {
		b.mu.Lock()
		p := b.pods[slot]
		b.mu.Unlock()
		a := p.buy(sku)
		b.mu.Lock()
		if a.status == http.StatusOK {
			b.sales = append(b.sales, a)
		} else {
			b.refused[a.status]++
		}
		b.mu.Unlock()
		if a.status != http.StatusOK {
			time.Sleep(20 * time.Millisecond)
		}
	}
}

func (b *balancer) replace(slot int, p *pod) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pods[slot] = p
}

func TestARollingRestartAbortsNoSaleAndStallsNoPod(t *testing.T) {
	t.Parallel()
	const sku, buyersEach = 3, 4
	locks := operator(t, sku)
	inspect := func() client.LockInfo {
		info, err := locks.Inspect(t.Context(), lockOf(sku))
		require.NoError(t, err)
		return info
	}
	awaitHolder := func(p *pod) {
		harness.Eventually(t, "the pod holds the lock", func() bool {
			holders := inspect().Holders
			return len(holders) == 1 && holders[0].PID == p.PID()
		})
	}

	s := usual
	s.Payment = 40 * time.Millisecond
	old := []*pod{startPod(t, s), startPod(t, s), startPod(t, s)}
	b := &balancer{pods: slices.Clone(old), refused: map[int]int{}}
	loading, stopLoad := context.WithCancel(t.Context())
	defer stopLoad()
	var buyers sync.WaitGroup
	for i := range buyersEach * len(old) {
		buyers.Go(func() { b.load(loading, i%len(old), sku) })
	}

	for slot, p := range old {
		awaitHolder(p)
		require.NoError(t, p.Signal(syscall.SIGTERM))
		require.NoError(t, p.Wait())
		info := inspect()
		for _, ticket := range slices.Concat(info.Holders, info.Waiters) {
			assert.NotEqual(t, p.PID(), ticket.PID, "the other pods must wait for this to expire")
		}
		successor := startPod(t, s)
		b.replace(slot, successor)
		awaitHolder(successor)
	}
	stopLoad()
	buyers.Wait()

	assert.Positive(t, b.refused[http.StatusServiceUnavailable], "no request was waiting at a restart")
	assert.Zero(t, b.refused[http.StatusInternalServerError])
	sold, err := harness.Redis(t).Client().Get(t.Context(), soldKey(sku)).Int()
	require.NoError(t, err)
	require.Len(t, b.sales, sold, "each sale must reach its buyer, and be counted once")

	slices.SortFunc(b.sales, func(x, y answer) int { return x.at.Compare(y.at) })
	var longest time.Duration
	for i := 1; i < len(b.sales); i++ {
		longest = max(longest, b.sales[i].at.Sub(b.sales[i-1].at))
	}
	t.Logf("%d sales, at most %v apart; refusals by status: %v", sold, longest, b.refused)
	assert.Less(t, longest, 5*time.Second, "half a TTL passed with no sale")
}
