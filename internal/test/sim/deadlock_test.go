package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
)

func claim(ctx context.Context, p *process, claims ...client.Claim) (*client.Lease, error) {
	return p.Acquire(ctx, claims)
}

func TestACycleEndsInExactlyOneErrDeadlockWithin3s(t *testing.T) {
	exclusive := client.Claim{}
	permits := client.Claim{Mode: client.Permits, Permits: 2, Size: 3}
	for name, c := range map[string]struct {
		callers, processes int
		holds, wants       client.Claim
		// several has each caller want a free name too.
		several bool
	}{
		"two processes":  {2, 2, exclusive, exclusive, false},
		"one process":    {2, 1, exclusive, exclusive, false},
		"five callers":   {5, 3, exclusive, exclusive, false},
		"readers hold":   {3, 3, client.Claim{Mode: client.Read}, exclusive, false},
		"readers wait":   {3, 3, exclusive, client.Claim{Mode: client.Read}, false},
		"permits":        {2, 2, permits, permits, false},
		"several wanted": {3, 3, exclusive, exclusive, true},
	} {
		// The callers close the cycle together, or one by one.
		for _, apart := range []time.Duration{0, 7 * time.Second} {
			t.Run(fmt.Sprint(name, " ", apart), func(t *testing.T) {
				onEachStore(t, func(t *testing.T, s *scene) {
					for range c.processes {
						s.process()
					}
					var calls sync.WaitGroup
					failed := make(chan time.Time, c.callers)
					closed := time.Now().Add(time.Second + time.Duration(c.callers-1)*apart)
					for i := range c.callers {
						p, holds, wants := s.everyone()[i%c.processes], c.holds, []client.Claim{c.wants}
						holds.Name = fmt.Sprint("k", i)
						wants[0].Name = fmt.Sprint("k", (i+1)%c.callers)
						if c.several {
							wants = append(wants, client.Claim{Name: fmt.Sprint("free", i)})
						}
						calls.Go(func() {
							outer, err := claim(t.Context(), p, holds)
							if !assert.NoError(t, err) {
								return
							}
							time.Sleep(time.Second + time.Duration(i)*apart)
							ctx, cancel := context.WithTimeout(outer.Context(), 2*time.Minute)
							defer cancel()
							inner, err := claim(ctx, p, wants...)
							if errors.Is(err, client.ErrDeadlock) {
								failed <- time.Now()
								time.Sleep(5 * time.Second) // in which no other may fail
							} else if assert.NoError(t, err) {
								assert.NoError(t, inner.Unlock(ctx))
							}
							assert.NoError(t, outer.Unlock(ctx))
						})
					}
					calls.Wait()
					require.Len(t, failed, 1)
					assert.WithinRange(t, <-failed, closed, closed.Add(3*time.Second))
				})
			})
		}
	}
}

// The callers nest in an order of the names that differs with the seed, so they make
// no cycle, and hold for long enough that most waits are searched many times.
func TestALongWaitThatIsNoCycleNeverFails(t *testing.T) {
	t.Parallel()
	var longWaits atomic.Int64
	for seed := range *seeds / 100 {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			onEachStore(t, func(t *testing.T, s *scene) {
				random := rand.New(rand.NewPCG(seed, 0))
				s.repeats = true
				s.latency = pick(random, time.Millisecond, 100*time.Millisecond)
				order := random.Perm(4)
				everyone := []*process{s.process(), s.process(), s.process()}
				var calls sync.WaitGroup
				for range 8 {
					p := pick(random, everyone...)
					random := rand.New(rand.NewPCG(random.Uint64(), 0))
					var nest func(ctx context.Context, rest []int)
					nest = func(ctx context.Context, rest []int) {
						time.Sleep(time.Duration(random.Int64N(int64(1500 * time.Millisecond))))
						if len(rest) == 0 {
							return
						}
						c := client.Claim{Name: fmt.Sprint(rest[0]), Mode: pick(random, client.Exclusive, client.Read)}
						if rest[0] == 0 {
							c = client.Claim{Name: "0", Mode: client.Permits, Permits: 1 + random.IntN(2), Size: 2}
						}
						called := time.Now()
						lease, err := claim(ctx, p, c)
						if !assert.NoError(t, err) {
							return
						}
						if _, nested := client.FromContext(ctx); nested && time.Since(called) > 2*time.Second {
							longWaits.Add(1)
						}
						nest(lease.Context(), rest[1:])
						assert.NoError(t, lease.Unlock(ctx))
					}
					calls.Go(func() {
						nest(t.Context(), slices.DeleteFunc(slices.Clone(order), func(int) bool { return random.IntN(3) == 0 }))
					})
				}
				calls.Wait()
			})
		})
	}
	assert.GreaterOrEqual(t, longWaits.Load(), int64(*seeds/100), "too few nested waits were long")
}
