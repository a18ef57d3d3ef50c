package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
)

// traffic is clients that keep taking a few locks, and checks that none has two
// live holders or a fence that falls.
type traffic struct {
	t       *testing.T
	stop    func()
	ctx     context.Context
	workers sync.WaitGroup

	mu      sync.Mutex
	holders map[string]*client.Lease
	lost    int
}

func newTraffic(t *testing.T) *traffic {
	ctx, cancel := context.WithCancel(t.Context())
	tr := &traffic{t: t, ctx: ctx, holders: map[string]*client.Lease{}}
	tr.stop = func() {
		cancel()
		tr.workers.Wait()
	}
	t.Cleanup(tr.stop)
	return tr
}

// add puts u to work, and returns the count of its grants.
func (tr *traffic) add(u *user) *atomic.Int64 {
	var grants atomic.Int64
	for range 4 {
		tr.workers.Go(func() {
			for tr.ctx.Err() == nil {
				name := fmt.Sprint("traffic:", rand.N(16))
				lease, err := u.Lock(tr.ctx, name, client.WithTTL(20*time.Second))
				if err != nil {
					time.Sleep(100 * time.Millisecond)
					continue
				}
				tr.enter(name, lease)
				grants.Add(1)
				time.Sleep(50*time.Millisecond + rand.N(400*time.Millisecond))
				tr.leave(lease)
			}
		})
	}
	return &grants
}

func (tr *traffic) enter(name string, lease *client.Lease) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if last := tr.holders[name]; last != nil {
		assert.Error(tr.t, last.Context().Err(), "%s has two holders", name)
		assert.Greater(tr.t, lease.Fence(), last.Fence())
	}
	tr.holders[name] = lease
}

func (tr *traffic) leave(lease *client.Lease) {
	tr.mu.Lock()
	if lease.Context().Err() != nil && tr.ctx.Err() == nil {
		tr.lost++
	}
	tr.mu.Unlock()
	_ = lease.Unlock(context.Background()) // the next grant shows that it worked
}

// awaitProgress waits until each of the clients has had some more grants.
func awaitProgress(t *testing.T, grants ...*atomic.Int64) {
	t.Helper()
	for _, count := range grants {
		more := count.Load() + 5
		harness.Eventually(t, "a client is granted locks", func() bool { return count.Load() >= more })
	}
}

// restricted returns the options of a user who has these rules on top of all rights.
func restricted(t *testing.T, set *testenv.Sentinel, name string, rules ...string) *redis.FailoverOptions {
	for _, node := range set.Nodes() {
		all := []string{"on", ">" + password, "~*", "+@all", "resetchannels", "&baton:*"}
		require.NoError(t, node.Client().ACLSetUser(t.Context(), name, slices.Concat(all, rules)...).Err())
	}
	o := set.Options()
	o.Username = name
	o.Password = password
	return o
}

func failoverClient(t *testing.T, o *redis.FailoverOptions) redis.UniversalClient {
	rdb := redis.NewFailoverClient(o)
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// everyKind returns a user for each way of learning what the sentinels think.
func everyKind(t *testing.T, set *testenv.Sentinel, change func(*redis.FailoverOptions)) []*user {
	with := func(o *redis.FailoverOptions) *redis.FailoverOptions {
		change(o)
		return o
	}
	return []*user{
		newUser(t, failoverClient(t, with(set.Options()))),
		newUser(t, clusterTypeClient(t, with(set.Options()))),
		newUser(t, failoverClient(t, with(set.Options())), client.WithPolling()),
		newUser(t, failoverClient(t, with(restricted(t, set, "deaf")))),
	}
}

func asIs(*redis.FailoverOptions) {}

// holdOneEach has each user take a lock of its own.
func holdOneEach(t *testing.T, users []*user) (leases []*client.Lease) {
	for i, u := range users {
		leases = append(leases, u.lock(t, fmt.Sprint("held:", i)))
	}
	return leases
}

func TestPlannedSentinelFailoverCostsNoLease(t *testing.T) {
	t.Parallel()
	for _, replicas := range []int{1, 2} {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) {
			t.Parallel()
			set := testenv.NewSentinelOf(t, testenv.SentinelShape{Replicas: replicas})
			users := append(everyKind(t, set, asIs), newUser(t, failoverClient(t, restricted(t, set, "blind", "-info"))))
			if replicas == 1 { // the old primary then gets no hello for 2 s
				users = append(users, newUser(t, failoverClient(t, restricted(t, set, "listening", "-info", "allchannels"))))
				misled := set.Options()
				misled.Dialer = laggingDialer(set)
				users = append(users, newUser(t, failoverClient(t, misled)))
			}
			held, tr := holdOneEach(t, users), newTraffic(t)
			var grants []*atomic.Int64
			for _, u := range users {
				grants = append(grants, tr.add(u))
			}
			awaitProgress(t, grants...)

			require.NoError(t, set.Failover())
			newcomer := newUser(t, set.Client())
			awaitProgress(t, append(grants, tr.add(newcomer))...)
			tr.stop()
			assert.Zero(t, tr.lost)
			for i, lease := range held {
				_, err := newcomer.TryLock(t.Context(), fmt.Sprint("held:", i))
				assert.ErrorIs(t, err, client.ErrBusy)
				assert.NoError(t, lease.Unlock(t.Context()))
			}
		})
	}
}

// laggingDialer acts as if the sentinel that a client asks heard of a new primary late.
func laggingDialer(set *testenv.Sentinel) func(context.Context, string, string) (net.Conn, error) {
	const lag = 400 * time.Millisecond
	old, next := set.Nodes()[0].Addr(), set.Nodes()[1].Addr()
	caughtUp := sync.OnceValue(func() time.Time { return time.Now().Add(lag) })
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		if addr == next && time.Now().Before(caughtUp()) {
			addr = old
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
}

// giveUpAfter sets how long the sentinels wait for a silent primary.
func giveUpAfter(t *testing.T, set *testenv.Sentinel, d time.Duration) {
	for _, sentinel := range set.Sentinels() {
		change := sentinel.Client().Do(t.Context(), "sentinel", "set", testenv.MasterName, "down-after-milliseconds", d.Milliseconds())
		require.NoError(t, change.Err())
	}
}

// awaitCensus waits until a client has saved the number of replicas and sentinels.
func awaitCensus(t *testing.T, primary *testenv.Redis, replicas int) {
	rdb := primary.Client()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.Regexp(c, fmt.Sprintf(" %d 3$", replicas), rdb.Get(t.Context(), "baton:v1:{000}sentinels").Val())
	}, patience, tick)
}

func (u *user) canLock(t *testing.T, name string) bool {
	return u.Do(t.Context(), name, func(context.Context) error { return nil }, client.WithMaxWait(patience)) == nil
}

func TestAPrimaryCutOffFromItsSentinelsStops(t *testing.T) {
	t.Parallel()
	for _, replicas := range []int{1, 2} {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) {
			t.Parallel()
			// The partition stalls both proxies: the way to the primary for the majority,
			// and the way to all else for the clients beside the primary.
			toPrimary, toMajority := testenv.NewProxy(t), testenv.NewProxy(t)
			set := testenv.NewSentinelOf(t, testenv.SentinelShape{Replicas: replicas, Front: toPrimary})
			giveUpAfter(t, set, 5*time.Second) // the least that the manual allows
			primary := set.Nodes()[0]
			front, err := toPrimary.Listen(primary.Addr())
			require.NoError(t, err)
			beside := everyKind(t, set, func(o *redis.FailoverOptions) {
				o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
					if addr == front {
						return new(net.Dialer).DialContext(ctx, network, primary.Addr())
					}
					return toMajority.Dial(ctx, network, addr)
				}
			})
			held, tr, majority := holdOneEach(t, beside), newTraffic(t), newUser(t, set.Client())
			for _, u := range beside {
				tr.add(u)
			}
			grants := tr.add(majority)
			kept := majority.lock(t, "kept")
			awaitProgress(t, grants)
			awaitCensus(t, primary, replicas)

			toPrimary.Stall()
			toMajority.Stall()
			// The election may take longer than a new call waits for a silent server.
			harness.Eventually(t, "the new primary grants", func() bool { return majority.canLock(t, "first on the new primary") })
			for i, lease := range held {
				assert.ErrorContains(t, context.Cause(lease.Context()), "cut off", "client %d", i)
				_, err := beside[i].TryLock(t.Context(), "free")
				require.ErrorContains(t, err, "cut off", "client %d", i)
			}
			assert.NoError(t, kept.Renew(t.Context()))

			// A sentinel that is cut off too would send a new client to the old primary.
			newcomer := redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
				return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: primary.Addr()}}}}, nil
			}})
			defer newcomer.Close()
			_, err = newUser(t, newcomer).Lock(t.Context(), "free", client.WithMaxWait(patience))
			require.ErrorContains(t, err, "cut off")

			toPrimary.Cut()
			toMajority.Restore()
			for _, u := range beside {
				harness.Eventually(t, "a client that was cut off locks again", func() bool { return u.canLock(t, "free") })
			}
		})
	}
}

func TestOneMissingPartOfASentinelSetStopsNothing(t *testing.T) {
	t.Parallel()
	for name, missing := range map[string]func(*testenv.Sentinel) []*testenv.Redis{
		"replica":   func(set *testenv.Sentinel) []*testenv.Redis { return set.Nodes()[1:] },
		"sentinels": (*testenv.Sentinel).Sentinels,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			set := testenv.NewSentinelOf(t, testenv.SentinelShape{Replicas: 1})
			users := everyKind(t, set, asIs)
			held := holdOneEach(t, users)
			awaitCensus(t, set.Nodes()[0], 1)
			for _, server := range missing(set) {
				server.Kill()
			}
			time.Sleep(5 * time.Second) // longer than it takes to find a primary cut off
			if name == "replica" {
				users = append(users, newUser(t, set.Client()))
			}
			for _, u := range users {
				require.NoError(t, u.lock(t, "free").Unlock(t.Context()))
			}
			for _, lease := range held {
				assert.NoError(t, lease.Unlock(t.Context()))
			}
		})
	}
}

func TestAStalledPrimaryIsNotTakenForCutOff(t *testing.T) {
	t.Parallel()
	set := testenv.NewSentinelOf(t, testenv.SentinelShape{Replicas: 1})
	giveUpAfter(t, set, 30*time.Second)
	primary, held := set.Nodes()[0], holdOneEach(t, everyKind(t, set, asIs))
	awaitCensus(t, primary, 1)
	require.NoError(t, primary.Pause())
	time.Sleep(4 * time.Second)
	require.NoError(t, primary.Resume())
	time.Sleep(2 * time.Second)
	for _, lease := range held {
		assert.NoError(t, lease.Unlock(t.Context()))
	}
}
