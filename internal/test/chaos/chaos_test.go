//go:build unix

package chaos

import (
	"context"
	"flag"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/history"
	"github.com/batonlock/baton/internal/test/testenv"
)

var (
	duration     = flag.Duration("chaos.duration", harness.Size(stormBegins+2*time.Second, stormEnds), "how long to inject faults")
	seed         = flag.Uint64("chaos.seed", 1, "the seed of the faults and the workers")
	wantGrants   = flag.Int("chaos.grants", 0, "go on past the duration until there are this many grants")
	topologyName = flag.String("chaos.topology", harness.Size("single", "cluster"), "cluster, sentinel or single")
)

const (
	// Harsh faults come in a storm in each round. For the rest of it there are mild
	// ones only, under which every promise must hold without exception.
	stormBegins = 5 * time.Second
	stormEnds   = 16 * time.Second
	round       = 24 * time.Second

	// promptly is what "at once" may take on a busy machine. It is under the TTL and the
	// time between a waiter's checks, so that a ghost and a lost wake-up both exceed it.
	promptly = 500 * time.Millisecond
	// patience bounds a wait for something that must happen.
	patience = 30 * time.Second
)

// lasting matches the keys that outlive all locks.
var lasting = regexp.MustCompile(`}(fence|state|sentinels)$`)

func keyOf(n name) string {
	return fmt.Sprintf("baton:v1:{%03x}:%v", crc32.ChecksumIEEE([]byte(names[n]))%1024, names[n])
}

type run struct {
	t        *testing.T
	dir      string
	servers  topology
	resource *testenv.Redis
	began    history.Instant

	// A fault takes a process from idle while it lasts.
	children [processes]*child
	idle     chan int

	mu       sync.Mutex // guards the rest
	journals []string
	injected map[string]int
	log      []string
	history  history.History
}

func TestChaos(t *testing.T) {
	require.Contains(t, topologies, *topologyName)
	r := &run{
		t: t, dir: t.TempDir(), servers: topologies[*topologyName](t), resource: testenv.NewRedis(t),
		idle: make(chan int, processes), injected: map[string]int{},
	}
	ctx, resource := t.Context(), r.resource.Client()
	require.NoError(t, resource.Set(ctx, counterKey, 0, 0).Err())
	t.Cleanup(r.killAll)
	for process := range processes {
		require.NoError(t, r.start(process, *seed<<8|uint64(process)))
		r.idle <- process
	}

	r.began = now()
	// A server that has just started may pause.
	r.history.Disturbances = []history.Disturbance{{From: r.began, To: r.began + recovery, Process: history.Everyone, Effect: history.Delayed}}
	watching, stopWatching := context.WithCancel(ctx)
	var watchers, injectors sync.WaitGroup
	for _, node := range r.servers.nodes {
		watchers.Go(func() { r.watchForSlowness(watching, node) })
	}
	injectors.Go(func() { r.inject(1, mildFaults, false, true, 100*time.Millisecond) })
	injectors.Go(func() { r.inject(2, processFaults, true, true, 200*time.Millisecond) })
	injectors.Go(func() { r.inject(3, r.servers.faults, true, false, time.Second) })
	injectors.Wait()
	t.Logf("%s, seed %d, %v", *topologyName, *seed, (now() - r.began).Round(time.Second))
	if !t.Failed() {
		r.windDown()
	}
	r.killAll()
	stopWatching()
	watchers.Wait()

	for _, path := range r.journals {
		require.NoError(t, readJournal(&r.history, path))
	}
	var err error
	r.history.Counter, err = resource.Get(ctx, counterKey).Int64()
	require.NoError(t, err)
	joint := map[name]bool{}
	for n := account; n < private; n++ {
		joint[n] = true
	}
	r.report(history.Check(&r.history, history.Rules{
		Names: names, Joint: joint, Began: r.began, TTL: ttl, FairWindow: fairWindow, Promptly: promptly,
	}))
}

func (r *run) start(process int, seed uint64) (err error) {
	r.mu.Lock()
	path := filepath.Join(r.dir, fmt.Sprint(len(r.journals)))
	r.journals = append(r.journals, path)
	r.mu.Unlock()
	r.children[process], err = startChild(brief{seed, uint8(process), path, r.resource.Addr(), r.servers.endpoint})
	return err
}

func (r *run) killAll() {
	for _, c := range r.children {
		if c != nil {
			c.Kill()
		}
	}
}

// watchForSlowness records when a server did not answer, as on a busy machine. Past
// half the TTL that may cost leases, as a pause by signal does.
func (r *run) watchForSlowness(ctx context.Context, node *redis.Client) {
	const tick = 10 * time.Millisecond
	for ; ctx.Err() == nil; time.Sleep(tick) {
		d := history.Disturbance{From: now(), Process: history.Everyone, Effect: history.Delayed}
		_ = node.Ping(ctx) // it may be down
		d.To = now()
		took := d.To - d.From
		if took+tick > ttl/2 {
			d.Effect = history.Unreachable
			d.To += recovery
		}
		if took > timeToStop/2 {
			r.mu.Lock()
			r.history.Disturbances = append(r.history.Disturbances, d)
			r.mu.Unlock()
		}
	}
}

// enoughGrants judges by the size of the journals, of whose records over three in four are grants.
func (r *run) enoughGrants() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	records := 0
	for _, path := range r.journals {
		if info, err := os.Stat(path + ".records"); err == nil {
			records += int(info.Size() / history.RecordSize)
		}
	}
	return records*3/4 >= *wantGrants
}

// inject deals faults like a deck of cards, so that a short run sees most kinds.
func (r *run) inject(stream uint64, faults []fault, harsh, onProcess bool, pause time.Duration) {
	random := rand.New(rand.NewPCG(*seed, stream))
	for deck := []int(nil); !r.t.Failed(); time.Sleep(pause) {
		elapsed := now() - r.began
		if elapsed >= *duration && r.enoughGrants() {
			return
		}
		if into := elapsed % round; harsh && (into < stormBegins || into >= stormEnds) {
			continue
		}
		if len(deck) == 0 {
			deck = random.Perm(len(faults))
		}
		f := faults[deck[0]]
		deck = deck[1:]
		i := &injection{run: r, Rand: random, process: history.Everyone}
		if onProcess {
			i.process = <-r.idle
		}
		i.began = now()
		assert.NoError(r.t, f.inject(i), f.name)
		if onProcess {
			r.idle <- i.process
		}
		r.mu.Lock()
		if !i.missed {
			r.injected[f.name]++
		}
		if harsh {
			r.log = append(r.log, fmt.Sprintf("%.3f to %.3f: %s, process %d", (i.began-r.began).Seconds(), (now()-r.began).Seconds(), f.name, i.process))
		}
		r.mu.Unlock()
	}
}

// windDown checks that every call returns, and that nothing is left behind.
func (r *run) windDown() {
	tellAll := func(do string) {
		var told sync.WaitGroup
		for _, c := range r.children {
			told.Go(func() {
				_, err := c.tell(command{Do: do})
				assert.NoError(r.t, err)
			})
		}
		told.Wait()
	}
	if tellAll("finish"); r.t.Failed() {
		return
	}
	tellAll("reset") // or the servers would keep the subscriptions that were silenced
	r.awaitNone("lock keys", func(ctx context.Context, node *redis.Client) ([]string, error) {
		keys, err := node.Keys(ctx, "*").Result()
		return slices.DeleteFunc(keys, lasting.MatchString), err
	})
	channels := func(pattern string) func(context.Context, *redis.Client) ([]string, error) {
		return func(ctx context.Context, node *redis.Client) ([]string, error) {
			plain, err := node.PubSubChannels(ctx, pattern).Result()
			return append(plain, node.PubSubShardChannels(ctx, pattern).Val()...), err // Redis 6 has no shard channels
		}
	}
	r.awaitNone("subscriptions to locks", channels("baton:v1:{???}:*"))
	tellAll("close")
	r.awaitNone("subscriptions after Close", channels("baton:*"))
	tellAll("exit")
}

func (r *run) awaitNone(what string, list func(context.Context, *redis.Client) ([]string, error)) {
	assert.EventuallyWithT(r.t, func(t *assert.CollectT) {
		for _, node := range r.servers.nodes {
			left, err := list(r.t.Context(), node)
			assert.NoError(t, err)
			assert.Empty(t, left)
		}
	}, patience, 50*time.Millisecond, what)
}

func (r *run) report(v *history.Verdict) {
	total, kinds := 0, ""
	for _, kind := range slices.Sorted(maps.Keys(r.injected)) {
		total += r.injected[kind]
		kinds += fmt.Sprintf(", %d %s", r.injected[kind], kind)
	}
	r.t.Logf("%d faults injected%s", total, kinds)
	r.t.Logf("%d grants; %d of them exempt from exclusion by a forced claim or by two faults at once", v.Grants, v.Exempt)
	r.t.Logf("%d waits checked for order; %d of them overtaken under a fault that allows it", v.Waits, v.Overtaken)
	r.t.Logf("%d increments, %d refused by the fence; %d errors under faults that allow them", v.Increments, v.Stale, v.Excused)
	if len(v.Violations) > 0 {
		r.t.Error(v)
	}
	for n, text := range names {
		assert.True(r.t, slices.ContainsFunc(r.history.Records, func(r history.Record) bool { return r.Name == name(n) }), "nobody used %s", text)
	}
	assert.GreaterOrEqual(r.t, v.Grants, *wantGrants)
	assert.Positive(r.t, v.Waits)
	assert.Positive(r.t, v.Increments)
	if r.t.Failed() {
		r.t.Logf("the harsh faults, in seconds:\n%s", strings.Join(r.log, "\n"))
	}
}
