package notify_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/faultproxy"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/notify"
)

const (
	patience = 15 * time.Second
	poll     = 5 * time.Millisecond
	// aWhile is long enough for several probes, and for a channel to stop lingering.
	aWhile = 3500 * time.Millisecond
)

func TestMain(m *testing.M) { os.Exit(harness.RunWithoutLeaks(m, 32)) }

// rig is a subscription behind a proxy, and a log of what it reports:
// "up", "down ERROR", "confirm CHANNEL" and "message CHANNEL PAYLOAD".
type rig struct {
	*notify.Subscription
	t      *testing.T
	server *testenv.Redis
	direct *redis.Client
	proxy  *faultproxy.Proxy
	idle   atomic.Bool

	mu  sync.Mutex
	log []string
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	server := testenv.NewRedis(t)
	return &rig{t: t, server: server, direct: server.Client(), proxy: testenv.NewProxy(t)}
}

func (r *rig) config() notify.Config {
	note := func(words ...string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.log = append(r.log, strings.Join(words, " "))
	}
	return notify.Config{
		Inbox: "inbox", Also: []string{"also"},
		Backoff:   func() backoff.BackOff { return backoff.NewConstantBackOff(20 * time.Millisecond) },
		OnMessage: func(channel, payload string) { note("message", channel, payload) },
		OnConfirm: func(channel string) { note("confirm", channel) },
		OnLink: func(err error) {
			if err != nil {
				note("down", err.Error())
			} else {
				note("up")
			}
		},
		Active: func() bool { return !r.idle.Load() },
	}
}

func (r *rig) startWith(rdb redis.UniversalClient, cfg notify.Config) {
	r.Subscription = notify.New(rdb, cfg)
	r.t.Cleanup(r.Close)
}

func (r *rig) start() { r.startWith(r.server.ClientVia(r.proxy), r.config()) }

// started returns a rig on which the channel "a" is confirmed.
func started(t *testing.T) *rig {
	r := newRig(t)
	r.start()
	r.Add("a")
	r.await("confirm a", 1)
	return r
}

func (r *rig) lines(prefix string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.log), func(line string) bool { return !strings.HasPrefix(line, prefix) })
}

func (r *rig) await(prefix string, n int) {
	r.t.Helper()
	require.Eventually(r.t, func() bool { return len(r.lines(prefix)) >= n }, patience, poll, "%d of %q", n, prefix)
}

func (r *rig) do(args ...any) {
	r.t.Helper()
	require.NoError(r.t, r.direct.Do(r.t.Context(), args...).Err())
}

// delivers checks that one message, sent now, arrives.
func (r *rig) delivers(channel string) {
	r.t.Helper()
	n := len(r.lines("message " + channel))
	r.do("PUBLISH", channel, "hello")
	r.await("message "+channel, n+1)
}

func (r *rig) awaitChannels(want ...string) {
	r.t.Helper()
	require.EventuallyWithT(r.t, func(t *assert.CollectT) {
		got, err := r.direct.PubSubChannels(context.Background(), "*").Result()
		assert.NoError(t, err)
		assert.ElementsMatch(t, want, got)
	}, patience, poll)
}

func TestAConfirmedChannelDeliversEverythingInOrder(t *testing.T) {
	r := newRig(t)
	r.proxy.SetDelay(20 * time.Millisecond)
	r.start()
	const channel = "a *{b}\r\n\xff"
	r.Add(channel)
	r.await("confirm", 1)
	want := []string{"up", "confirm " + channel}
	for i := range 500 {
		to := []string{channel, "also", "inbox"}[i%3]
		r.do("PUBLISH", to, i)
		want = append(want, fmt.Sprint("message ", to, " ", i))
	}
	r.await("message", 500)
	assert.Equal(t, want, r.lines(""))
}

func TestManyChannelsShareOneConnection(t *testing.T) {
	r := started(t)
	const adders, each = 8, 250
	var wg sync.WaitGroup
	for a := range adders {
		wg.Go(func() {
			for i := range each {
				r.Add(fmt.Sprint("c", a/2, ":", i)) // two add each channel
			}
		})
	}
	wg.Wait()
	r.await("confirm c", adders/2*each)
	r.delivers("c3:249")
	assert.Len(t, r.lines("confirm c"), adders/2*each)
	assert.Equal(t, 1, r.proxy.KillSubscribers())
	r.await("confirm c", adders*each)
}

func TestARemovedChannelLingersAndThenGoes(t *testing.T) {
	r := started(t)
	r.Add("hot")
	r.await("confirm hot", 1)
	r.Remove("never added")
	r.Remove("hot")
	r.Remove("a")
	r.delivers("a")
	r.Add("hot")
	r.awaitChannels("inbox", "also", "hot")
	assert.Len(t, r.lines("confirm hot"), 1, "it was never unsubscribed")

	r.Add("a")
	r.await("confirm a", 2)
	r.delivers("a")
	assert.Len(t, r.lines("up"), 1)
}

func TestABrokenConnectionIsReplacedAndConfirmedAgain(t *testing.T) {
	for name, strike := range map[string]func(*rig){
		"killed":    func(r *rig) { r.proxy.KillSubscribers() },
		"silent":    func(r *rig) { r.proxy.BlackholeSubscribers() },
		"restarted": func(r *rig) { require.NoError(r.t, r.server.RestartEmpty()) },
	} {
		t.Run(name, func(t *testing.T) {
			r := started(t)
			strike(r)
			r.Add("b")
			r.await("down", 1)
			r.await("confirm a", 2)
			r.await("confirm b", 1)
			for _, channel := range []string{"a", "b", "also"} {
				r.delivers(channel)
			}
			assert.Len(t, r.lines("up"), 2)
			assert.Equal(t, 1, strings.Count(r.direct.ClientList(t.Context()).Val(), " sub=4 "), "one connection has them all")
		})
	}
}

func TestItStartsDuringAnOutageAndNeverGivesUp(t *testing.T) {
	r := newRig(t)
	r.proxy.Cut()
	cfg := r.config()
	cfg.Backoff = func() backoff.BackOff { return &backoff.StopBackOff{} }
	var attempts atomic.Int32
	cfg.Active = func() bool { return attempts.Add(1) > 0 } // asked before each new attempt
	r.startWith(r.server.ClientVia(r.proxy), cfg)
	r.Add("a")
	require.Eventually(t, func() bool { return attempts.Load() >= 3 }, patience, poll)
	assert.Len(t, r.lines("down"), 1, "one outage is reported once")
	assert.Empty(t, r.lines("up"))
	r.proxy.Restore()
	r.await("confirm a", 1)
	r.delivers("a")
}

func TestASubscriptionThatIsNeverConfirmedIsAFailure(t *testing.T) {
	r := newRig(t)
	r.proxy.SilenceSubscribers()
	r.start()
	r.Add("a")
	r.await("down", 1)
	assert.Empty(t, r.lines("up"))
	r.proxy.Restore()
	r.await("confirm a", 1)
}

// moved is a client after a failover: it publishes on the new primary, while its
// subscription is still on the old one.
type moved struct {
	redis.UniversalClient
	primary *redis.Client
}

func (m moved) Publish(ctx context.Context, channel string, message any) *redis.IntCmd {
	return m.primary.Publish(ctx, channel, message)
}

func TestASubscriptionLeftOnAnOldPrimaryIsAFailure(t *testing.T) {
	for name, busy := range map[string]bool{"quiet": false, "while channels are added": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.startWith(moved{r.server.Client(), testenv.NewRedis(t).Client()}, r.config())
			added := 0
			require.Eventually(t, func() bool {
				if added++; busy {
					r.Add(fmt.Sprint(added)) // the old primary still confirms it
				}
				return len(r.lines("down")) > 0
			}, patience, 50*time.Millisecond)
		})
	}
}

func TestAQuietConnectionIsKept(t *testing.T) {
	t.Parallel()
	for name, delay := range map[string]time.Duration{"near": 0, "far": 300 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			r := started(t)
			r.proxy.SetDelay(delay)
			before := r.proxy.Stats().Requests
			time.Sleep(aWhile)
			assert.Equal(t, []string{"up", "confirm a"}, r.lines(""), "probes are not messages")
			assert.Less(t, r.proxy.Stats().Requests-before, 12)
		})
	}
}

func TestAnIdleSubscriptionNeitherProbesNorReconnects(t *testing.T) {
	r := newRig(t)
	r.idle.Store(true) // from the start, or a probe could still be on its way
	r.start()
	r.Add("a")
	r.await("confirm a", 1)
	r.delivers("a")
	before := r.proxy.Stats().Requests
	time.Sleep(aWhile / 2)
	assert.Equal(t, before, r.proxy.Stats().Requests)

	r.proxy.KillSubscribers()
	r.await("down", 1)
	time.Sleep(aWhile / 4)
	assert.Len(t, r.lines("up"), 1)
	r.idle.Store(false)
	r.await("confirm a", 2)
}

func TestDeniedChannelsAreReportedOnceAndNotHammered(t *testing.T) {
	r := newRig(t)
	r.do("ACL", "SETUSER", "default", "resetchannels")
	r.idle.Store(true) // or a probe could set out before a slow refusal, and be counted
	r.start()
	r.await("down NOPERM", 1)
	r.idle.Store(false)
	before := r.proxy.Stats().Requests
	for i := range 20 {
		r.Add(fmt.Sprint(i))
		time.Sleep(aWhile / 20)
	}
	assert.Len(t, r.lines(""), 1)
	assert.Equal(t, before, r.proxy.Stats().Requests)

	r.do("ACL", "SETUSER", "default", "allchannels")
	r.proxy.KillSubscribers()
	r.await("confirm", 20)
}

func TestAChannelThatIsDeniedLaterIsReported(t *testing.T) {
	r := newRig(t)
	r.do("ACL", "SETUSER", "default", "resetchannels", "&inbox", "&also")
	r.start()
	r.await("up", 1)
	r.Add("a")
	r.await("down NOPERM", 1)
	assert.Empty(t, r.lines("confirm"))
}

func TestCallbacksMayAddAndRemove(t *testing.T) {
	r := newRig(t)
	cfg := r.config()
	ready := make(chan struct{})
	cfg.OnMessage = func(channel, payload string) {
		<-ready
		r.Remove(channel)
		r.Add(payload)
	}
	r.startWith(r.server.Client(), cfg)
	close(ready)
	r.Add("a")
	r.await("confirm a", 1)
	r.do("PUBLISH", "a", "b")
	r.await("confirm b", 1)
}

func TestCloseUnsubscribesAndReportsNothingMore(t *testing.T) {
	r := started(t)
	r.Close()
	r.Close()
	r.Add("b")
	r.Remove("a")
	r.awaitChannels()
	assert.Equal(t, []string{"up", "confirm a"}, r.lines(""))
}

func TestCloseDoesNotWaitForAStalledServer(t *testing.T) {
	r := newRig(t)
	r.proxy.Stall()
	r.start()
	require.Eventually(t, func() bool { return r.proxy.Stats().Requests > 0 }, patience, poll)
	began := time.Now()
	r.Close()
	assert.Less(t, time.Since(began), 3*time.Second, "go-redis would wait 5 s")
	r.proxy.Restore()
	require.Eventually(t, func() bool { return r.proxy.Stats().Open == 0 }, patience, poll)
	assert.Empty(t, r.lines(""))
}

func TestAStalledServerKeepsItsSubscription(t *testing.T) {
	r := newRig(t)
	o := r.server.Options()
	o.ReadTimeout = 200 * time.Millisecond // so that probes fail
	o.MaxRetries = -1
	rdb := redis.NewClient(o)
	t.Cleanup(func() { _ = rdb.Close() })
	prober := r.config()
	prober.Probe = func(ctx context.Context) (int64, error) { return rdb.Publish(ctx, "inbox", "").Result() }
	r.startWith(r.server.Client(), prober)
	r.Add("a")
	r.await("confirm a", 1)

	require.NoError(t, r.server.Pause())
	r.Check()
	time.Sleep(aWhile)
	require.NoError(t, r.server.Resume())
	r.delivers("a")
	assert.Empty(t, r.lines("down"))
}

func TestARefusedProbeIsReportedOnce(t *testing.T) {
	r := newRig(t)
	r.do("ACL", "SETUSER", "default", "-publish")
	r.start()
	r.await("down NOPERM", 1)
	time.Sleep(aWhile)
	assert.Len(t, r.lines(""), 2)
}

func TestReconnectReplacesTheConnection(t *testing.T) {
	r := started(t)
	r.Reconnect()
	r.await("confirm a", 2)
	r.delivers("a")
	assert.Len(t, r.lines("down"), 1)
}

func TestAShardedChannelIsConfirmedOnlyWhileItsSlotIsServed(t *testing.T) {
	t.Parallel()
	server := testenv.NewOneNodeCluster(t, "--cluster-require-full-coverage", "no")
	r := &rig{t: t, server: server, direct: server.Client()}
	slot := r.direct.ClusterKeySlot(t.Context(), "a").Val()
	hasSharded := r.direct.PubSubShardNumSub(t.Context(), "a").Err() == nil
	var misplaced atomic.Int32
	cfg := r.config()
	cfg.Sharded = true
	cfg.OnMisplaced = func() { misplaced.Add(1) }
	r.startWith(server.Client(), cfg)
	r.Add("a")
	r.await("confirm a", 1)
	r.delivers("a")
	if !hasSharded {
		return // the plain subscription is all there is
	}

	r.do("CLUSTER", "DELSLOTS", slot)
	r.Reconnect()
	require.Eventually(t, func() bool { return misplaced.Load() > 1 }, patience, poll)
	assert.Len(t, r.lines("confirm a"), 1)
	r.do("CLUSTER", "ADDSLOTS", slot)
	r.await("confirm a", 2)
	r.do("SPUBLISH", "a", "sharded")
	r.await("message a sharded", 1)
}
