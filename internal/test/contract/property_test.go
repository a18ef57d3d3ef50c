package contract

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
)

var (
	seed  = flag.Uint64("seed", 1, "the seed of the random histories")
	steps = flag.Int("steps", 120, "the length of a random history")

	modelNames = []string{"a", "b", "c"}
)

// random returns a stream of numbers that depends on the seed, the back end and n.
func (w *world) random(n int) *rand.Rand {
	return rand.New(rand.NewPCG(*seed, uint64(slices.Index(backends, w.backend)<<16+n)))
}

// randomRequest picks a primitive and its names.
func randomRequest(rng *rand.Rand, id string) (*request, way) {
	name := modelNames[rng.IntN(len(modelNames))]
	r := &request{id: id, names: []string{name}}
	switch rng.IntN(8) {
	case 0:
		return r, only(name)
	case 1:
		return r, way(write).at(name)
	case 2, 3, 4:
		r.mode = client.Read
		return r, way(read).at(name)
	case 5, 6:
		r.mode, r.permits = client.Permits, 1+rng.IntN(modelSize)
		return r, permits(r.permits, modelSize).at(name)
	default:
		names := []string{name, modelNames[rng.IntN(len(modelNames))], modelNames[rng.IntN(len(modelNames))]}
		r.names = slices.Compact(slices.Sorted(slices.Values(names)))
		return r, all(names...)
	}
}

// fences has, for each name and mode, the highest fence so far.
type fences map[string]map[client.Mode]int64

func newFences() fences { return fences{"a": {}, "b": {}, "c": {}} }

func (f fences) rise(t *testing.T, r *request, l *client.Lease) {
	for _, name := range r.names {
		for mode, fence := range f[name] {
			if conflict(mode, r.mode) {
				assert.Greater(t, l.FenceOf(name), fence, "request %s after a %v lease on %q", r.id, mode, name)
			}
		}
		f[name][r.mode] = max(f[name][r.mode], l.FenceOf(name))
	}
}

// history makes each step in the model and on the server, and compares the two.
type history struct {
	*world
	model
	rng     *rand.Rand
	clients []*node
	open    []*request
	callOf  map[*request]*call
	entered map[*request]bool
	fences  fences
}

func (h *history) acquire(step int) {
	id := fmt.Sprint(step)
	r, f := randomRequest(h.rng, id)
	r.rank = step
	n, mark := h.clients[h.rng.IntN(len(h.clients))], client.WithContent(id)
	// Two calls that go from name to name at once race, so only one may wait.
	try := h.rng.IntN(4) == 0 ||
		len(r.names) > 1 && slices.ContainsFunc(h.open, func(r *request) bool { return len(r.names) > 1 && !r.granted() })
	h.t.Logf("acquire %+v, try %v", *r, try)
	if try && !h.model.free(r) {
		n.busy(f, mark)
		return
	}
	h.ask(r)
	h.open = append(h.open, r)
	h.callOf[r] = n.start(func(ctx context.Context, c *client.Client, name string, _ bool, opts ...client.LockOption) (*client.Lease, error) {
		return f(ctx, c, name, try, opts...)
	}, mark)
	if len(r.names) > 1 && !r.granted() {
		h.agree()
		time.Sleep(n.rankDoubt())
	}
}

// change does something to a call that holds or waits.
func (h *history) change(r *request) {
	c, ctx, name := h.callOf[r], h.context(), r.names[0]
	switch roll := h.rng.IntN(8); {
	case !r.granted():
		h.t.Log("cancel", r.id)
		c.cancel()
		require.ErrorIs(h.t, c.result(), context.Canceled)
	case roll < 2 && r.mode == client.Read:
		h.t.Log("upgrade", r.id)
		if err := c.got.Upgrade(ctx); len(h.holders[name]) > 1 {
			require.ErrorIs(h.t, err, client.ErrBusy)
		} else {
			require.NoError(h.t, err)
			r.mode, h.entered[r] = client.Exclusive, false
		}
		return
	case roll < 2 && r.mode == client.Exclusive && len(r.names) == 1:
		h.t.Log("downgrade", r.id)
		require.NoError(h.t, c.got.Downgrade(ctx))
		r.mode = client.Read
		h.promote(name)
		return
	case roll == 2:
		h.t.Log("force out", r.id)
		require.NoError(h.t, h.operator().ForceReleaseIf(ctx, name, c.got.Fence(), "test"))
		require.ErrorIs(h.t, c.got.Unlock(ctx), client.ErrLost)
	default:
		h.t.Log("unlock", r.id)
		h.unlock(c.got)
	}
	h.leave(r)
	h.open = slices.DeleteFunc(h.open, func(other *request) bool { return other == r })
}

// agree waits until the server and the callers are where the model is.
func (h *history) agree() {
	describe := func(holders, waiters []string) string {
		return fmt.Sprint(slices.Sorted(slices.Values(holders)), waiters)
	}
	for _, name := range modelNames {
		want := describe(each(h.holders[name], modelTicket), each(h.waiters[name], modelTicket))
		h.eventually(name+" has "+want, func() bool {
			info := h.inspect(name)
			return describe(each(info.Holders, serverTicket), each(info.Waiters, serverTicket)) == want
		}, func() any { return h.inspect(name) })
	}
	for _, r := range h.open {
		if c := h.callOf[r]; !r.granted() {
			require.False(h.t, c.returned(), "request %s should wait", r.id)
		} else if h.live(c.lease()); !h.entered[r] {
			h.entered[r] = true
			h.fences.rise(h.t, r, c.got)
		}
	}
}

func modelTicket(r *request) string { return fmt.Sprintf("%s:%v:%d", r.id, r.mode, r.permits) }
func serverTicket(t client.TicketInfo) string {
	return fmt.Sprintf("%s:%v:%d", t.Content, t.Mode, t.Permits)
}

func each[T any](list []T, f func(T) string) (texts []string) {
	for _, item := range list {
		texts = append(texts, f(item))
	}
	return texts
}

func TestRandomHistoriesMatchAPlainModel(t *testing.T) {
	stores.runAlone(t, func(_ *testing.T, w *world) {
		h := &history{
			world: w, model: model{map[string][]*request{}, map[string][]*request{}}, rng: w.random(0),
			clients: []*node{w.node(strict), w.node(strict), w.node(strict)},
			callOf:  map[*request]*call{}, entered: map[*request]bool{}, fences: newFences(),
		}
		for step := range *steps / either(w.backend.slow, 2, 1) {
			if h.rng.IntN(16) >= len(h.open) {
				h.acquire(step)
			} else {
				h.change(h.open[h.rng.IntN(len(h.open))])
			}
			h.agree()
		}
	})
}

// Here calls overlap and take turns, so the model judges only whom each grant
// finds inside.
func TestConcurrentRandomHistoriesGrantOnlyWhatFitsTheModel(t *testing.T) {
	stores.runAlone(t, func(t *testing.T, w *world) {
		var mu sync.Mutex
		m, seen, grants := model{holders: map[string][]*request{}, waiters: map[string][]*request{}}, newFences(), 0
		inside := func(r *request, l *client.Lease, d time.Duration) {
			mu.Lock()
			grants++
			assert.True(t, m.free(r), "%+v entered beside %v", *r, m.holders)
			seen.rise(t, r, l)
			m.ask(r)
			mu.Unlock()
			time.Sleep(d)
			mu.Lock()
			defer mu.Unlock()
			m.leave(r)
		}
		nodes, ctx := []*node{w.node(), w.node()}, w.context()
		workers, rounds := either(w.backend.slow, 6, 12), *steps/either(w.backend.slow, 12, 6)
		var wg sync.WaitGroup
		for i := range workers {
			rng := w.random(1 + i)
			wg.Go(func() {
				for round := range rounds {
					r, f := randomRequest(rng, fmt.Sprint(i, ".", round))
					try, limit, hold := rng.IntN(8) == 0, either(rng.IntN(6) == 0, time.Duration(1+rng.IntN(5e6)), time.Hour), time.Duration(rng.IntN(2e6))
					l, err := f(ctx, nodes[i%2].Client, "", try, client.WithMaxWait(limit))
					if errors.Is(err, client.ErrWaitTimeout) || try && errors.Is(err, client.ErrBusy) || !assert.NoError(t, err) {
						continue
					}
					inside(r, l, hold)
					assert.NoError(t, l.Unlock(ctx))
				}
			})
		}
		wg.Wait()
		assert.Greater(t, grants, workers*rounds/2)
		for _, name := range modelNames {
			w.awaitTickets(name, 0, 0)
		}
	})
}
