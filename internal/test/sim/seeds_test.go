package sim

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/memstore"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/history"
	"github.com/batonlock/baton/store"
)

var (
	seeds    = flag.Uint64("sim.seeds", harness.Size[uint64](200, 1000), "how many seeds to run")
	onlySeed = flag.Uint64("sim.seed", 0, "run only this seed")
	trace    = flag.Bool("sim.trace", false, "show every message of a run that fails")
)

const (
	processes = 3
	// workFor is how long callers go on starting jobs.
	workFor = 4 * time.Second
)

func TestMain(m *testing.M) {
	_ = os.Setenv("GODEBUG", os.Getenv("GODEBUG")+",tracebacklabels=1") // it fails only for a bad name
	os.Exit(m.Run())
}

// A run is one seed's world.
type run struct {
	*world
	plan
	seed    uint64
	callers sync.WaitGroup
	leases  atomic.Int64
}

// A plan is what a seed chooses before its run begins.
type plan struct {
	store                   memstore.Options
	ttl, fairWindow, linger time.Duration
	// polling and replicas apply to every other process.
	polling, replicas bool
	resized           bool
	jobs              []job
	// These count faults.
	onProcesses, onServer int
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func newPlan(r *rand.Rand) plan {
	p := plan{
		store:       pick(r, memstore.Options{}, memstore.Options{}, memstore.Options{Groups: 3}, memstore.Options{NoNotices: true, Places: 4}),
		ttl:         pick(r, time.Second, 3*time.Second, 10*time.Second),
		fairWindow:  pick(r, 0, 10*time.Millisecond, 10*time.Millisecond, 100*time.Millisecond),
		linger:      pick(r, 0, 0, 0, 200*time.Millisecond, 5*time.Second),
		polling:     r.IntN(6) == 0,
		replicas:    r.IntN(6) == 0,
		resized:     r.IntN(2) == 0,
		onProcesses: pick(r, 0, 0, 1, 2, 3),
		onServer:    pick(r, 0, 0, 1, 1, 2),
	}
	for range pick(r, 1, 1, 2) {
		p.jobs = append(p.jobs, pick(r, themes...)...)
	}
	return p
}

// spawn starts a process, whose callers come in bursts so that some share tickets.
func (r *run) spawn() *process {
	opts := []client.Option{client.WithTTL(r.ttl), client.WithFairWindow(r.fairWindow), client.WithLinger(r.linger)}
	if odd := len(r.everyone())%2 == 1; odd && r.polling {
		opts = append(opts, client.WithPolling())
	} else if !odd && r.replicas {
		opts = append(opts, client.WithReplicas(1, time.Second))
	}
	p := r.start(opts...)
	random := rand.New(rand.NewPCG(r.seed, uint64(10+p.number)))
	r.callers.Go(func() {
		for {
			time.Sleep(time.Duration(random.Int64N(int64(pick(random, 20*time.Millisecond, 2*time.Second)))))
			if p.gone() || r.now() > began+workFor {
				return
			}
			job := pick(random, r.jobs...)
			for range pick(random, 1, 1, 2, 4) {
				c := &caller{Rand: rand.New(rand.NewPCG(random.Uint64(), 0)), run: r, process: p}
				r.callers.Go(func() {
					time.Sleep(c.upTo(3 * time.Millisecond))
					job.do(c)
				})
			}
		}
	})
	return p
}

func (r *run) record(record history.Record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history.Records = append(r.history.Records, record)
}

// inject has n faults strike, one after another.
func (r *run) inject(stream uint64, n int, faults []func(*injection), victims []*process) {
	random := rand.New(rand.NewPCG(r.seed, stream))
	for range n {
		time.Sleep(time.Duration(random.Int64N(int64(workFor) / int64(n))))
		victim := random.IntN(len(victims))
		i := &injection{run: r, Rand: random, process: victims[victim]}
		pick(random, faults...)(i)
		victims[victim] = i.process
	}
}

func (r *run) play() *history.Verdict {
	for range processes {
		r.spawn()
	}
	first := r.everyone()
	r.callers.Go(func() { r.inject(2, r.onProcesses, processFaults, first) })
	r.callers.Go(func() { r.inject(3, r.onServer, serverFaults, []*process{nil}) })
	r.callers.Wait()
	r.checkNothingIsLeft()

	rules := history.Rules{
		Names:       names,
		Joint:       map[history.Name]bool{0: true, 1: true, 2: true},
		Began:       began,
		TTL:         r.ttl,
		ShortestTTL: shortTTL,
		FairWindow:  r.fairWindow + 4*r.latency + 2*time.Millisecond, // ranks are in milliseconds
		Promptly:    150 * time.Millisecond,
	}
	if r.polling || r.noNotices {
		rules.Promptly = time.Second
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return history.Check(&r.history, rules)
}

// checkNothingIsLeft looks for tickets once nothing explains them.
func (r *run) checkNothingIsLeft() {
	calm := r.now() + r.linger
	r.mu.Lock()
	for _, d := range r.history.Disturbances {
		if d.Effect == history.Delayed {
			calm = max(calm, d.To)
		}
	}
	r.mu.Unlock()
	time.Sleep(calm - r.now() + 100*time.Millisecond)
	c := &caller{run: r, process: r.start()}
	// An idle server takes its first request for the end of a stall.
	for range 2 {
		_, _ = c.process.Inspect(context.Background(), names[hot])
		time.Sleep(store.StallGrace * 3 / 5)
	}
	for n, name := range names {
		info, err := c.process.Inspect(context.Background(), name)
		if err != nil || len(info.Holders)+len(info.Waiters) > 0 {
			c.complain(&call{names: []history.Name{history.Name(n)}}, r.now(), history.Nothing, "a ghost is left: %+v, %v", info, err)
		}
	}
}

// simulate plays a seed on a server that may have a bug. If the verdict has
// violations, story says what happened.
func simulate(t *testing.T, seed uint64, bug bug) (verdict *history.Verdict, story string) {
	// With TestMain's setting, the label puts the seed in the trace of a panic.
	pprof.Do(t.Context(), pprof.Labels("seed", fmt.Sprint(seed)), func(context.Context) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			r := &run{plan: newPlan(random), seed: seed}
			r.world = newWorld(t, seed, r.store)
			r.latency = pick(random, 200*time.Microsecond, time.Millisecond, 3*time.Millisecond)
			r.repeats = random.IntN(2) == 0
			r.bug = bug
			verdict = r.play()
			if len(verdict.Violations) > 0 {
				story = fmt.Sprintf("%+v\n%s", r.plan, r.story(*trace))
			}
		})
	})
	return verdict, story
}

// In about one run of eight, this seed has a joint call yield a turn that it never waited
// for, while it holds a name that an ordered call needs.
func TestAJointCallThatHasYieldedStillLosesItsPatience(t *testing.T) {
	t.Parallel()
	for range 50 {
		if v, story := simulate(t, 855, bug{}); len(v.Violations) > 0 {
			t.Fatalf("%v%s", v, story)
		}
	}
}

func TestSeeds(t *testing.T) {
	t.Parallel()
	first, last := uint64(1), *seeds
	if *onlySeed != 0 {
		first, last = *onlySeed, *onlySeed
	}
	var mu sync.Mutex
	var total history.Verdict
	var next atomic.Uint64
	next.Store(first - 1)
	t.Run("worker", func(t *testing.T) {
		for range runtime.GOMAXPROCS(0) {
			t.Run("", func(t *testing.T) {
				t.Parallel()
				for seed := next.Add(1); seed <= last; seed = next.Add(1) {
					v, story := simulate(t, seed, bug{})
					if len(v.Violations) > 0 {
						t.Errorf("-sim.seed %d\n%v%s", seed, v, story)
					}
					mu.Lock()
					total.Grants += v.Grants
					total.Exempt += v.Exempt
					total.Waits += v.Waits
					total.Overtaken += v.Overtaken
					total.Excused += v.Excused
					mu.Unlock()
				}
			})
		}
	})
	t.Logf("%d grants, %d of them exempt from exclusion; %d waits, %d of them overtaken and %d errors under faults that allow it",
		total.Grants, total.Exempt, total.Waits, total.Overtaken, total.Excused)
	if last-first >= 100 {
		assert.Less(t, total.Exempt, total.Grants/4, "the faults excuse too much")
		assert.Greater(t, total.Waits, total.Grants/4, "the callers hardly meet")
	}
}
