package contract

import (
	"fmt"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/faultproxy"
	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/store/redisstore"
)

func TestAHandOverNeedsNoRequestFromTheWaiter(t *testing.T) {
	every.on(pushing...).of(oneName...).run(t, func(_ *testing.T, w *world) {
		holder, n := w.node().hold(w.rival), w.node()
		next := n.queue(w.own)
		n.subscribed()
		n.gate.Lock()
		defer n.gate.Unlock()
		w.unlock(holder)
		next.lease()
	})
}

func TestAReleaseWakesNoHerd(t *testing.T) {
	every.on(pushing...).of(takingTurns...).run(t, func(t *testing.T, w *world) {
		holder := w.node().hold(w.own)
		var nodes []*node
		var calls []*call
		for range 5 {
			n := w.node()
			nodes, calls = append(nodes, n), append(calls, n.queue(w.own))
			n.subscribed()
		}
		w.unlock(holder)
		calls[0].lease()
		w.stillWaiting(calls[1:]...)
		w.eventually("the first hears of its grant", func() bool { return nodes[0].heard(store.Granted) > 0 }) // twice on a cluster
		assert.Zero(t, nodes[1].heard(store.Granted))                                                          // it may be told of the new holder's expiry
		for _, n := range nodes[2:] {
			assert.Zero(t, n.heard(store.Granted, store.Due))
		}
	})
}

func TestWaitersBehindALongHoldSendAHandfulOfRequests(t *testing.T) {
	every.on(single, cluster, sentinel).run(t, func(t *testing.T, w *world) {
		holder, n := w.node().hold(w.rival), w.node(strict)
		calls := n.queueMany(50, w.own)
		n.subscribed()
		time.Sleep(time.Second)
		began, before := time.Now(), n.requests()
		time.Sleep(3 * time.Second)
		// A beat may go out in a few batches, but not in one for each waiter.
		sent, beats := n.requests()-before, int(time.Since(began)/store.Heartbeat)+1
		assert.LessOrEqual(t, sent, 4*beats)
		assert.Zero(t, count(calls, (*call).returned))
		w.live(holder)
	})
}

func TestAReleaseBeforeTheSubscriptionIsNotMissed(t *testing.T) {
	t.Parallel()
	for name, kill := range map[string]bool{"late subscription": false, "killed subscription": true} {
		t.Run(name, func(t *testing.T) {
			every.on(pushing...).run(t, func(t *testing.T, w *world) {
				holder, n := w.node().hold(w.rival), w.faulty()
				trap := n.proxy.HoldRequest(faultproxy.Contains("subscribe", key))
				next := n.queue(w.after(holder, w.own))
				receive(w, "the subscription", trap.Sprung())
				if kill {
					require.Positive(t, n.proxy.KillSubscribers())
				}
				w.unlock(holder)
				released := time.Now()
				trap.Release()
				next.lease()
				assert.Less(t, next.at.Sub(released), promptly)
			})
		})
	}
}

func TestWaitersGetThroughBrokenPubSubAndOneEventSaysSo(t *testing.T) {
	every.on(mini, single, cluster).run(t, func(t *testing.T, w *world) {
		holder, n := w.node().hold(w.rival), w.faulty(strict)
		first := n.queue(w.own)
		n.subscribed()
		n.proxy.SilenceSubscribers()
		second, third := n.queue(w.rival), n.queue(w.own)
		assert.Error(t, n.await(1, hooks.Fallback)[0].Err)
		time.Sleep(2 * time.Second) // for it to reconnect, and fail again
		w.serve(holder, first, second, third)
		assert.Len(t, n.saw(hooks.Fallback), 1)
	})
}

func TestWaitersGetThroughDeniedPubSubAndOneEventSaysSo(t *testing.T) {
	every.on(single).run(t, func(t *testing.T, w *world) {
		ctx, user := w.context(), t.Name()
		require.NoError(t, w.server.rdb.Do(ctx, "acl", "setuser", user, "on", ">secret", "~*", "+@all", "resetchannels").Err())
		rdb := redis.NewClient(&redis.Options{Addr: w.server.Addrs[0], Username: user, Password: "secret"})
		defer rdb.Close()
		conn := connection{Store: redisstore.New(rdb)}
		a, b := w.open(&node{conn: conn}, nil), w.open(&node{conn: conn}, []client.Option{strict})

		holder := a.hold(w.rival)
		first, second := b.queue(w.own), b.queue(w.rival)
		assert.ErrorContains(t, b.await(1, hooks.Fallback)[0].Err, "NOPERM")
		w.serve(holder, first, second)
		assert.Len(t, b.saw(hooks.Fallback), 1)
	})
}

// MySQL's replies suggest a pause of their own.
func TestPollingIsPacedByTheBackoffPolicy(t *testing.T) {
	every.on(polling).run(t, func(t *testing.T, w *world) {
		const pause = 400 * time.Millisecond
		holder := w.node().hold(w.rival)
		n := w.node(client.WithBackoff(func() backoff.BackOff { return backoff.NewConstantBackOff(pause) }))
		began := time.Now()
		next := n.queue(w.own)
		time.Sleep(4 * pause)
		polls, spent := n.sent(store.Renew), time.Since(began)
		assert.Positive(t, polls)
		assert.LessOrEqual(t, polls, int(spent/pause+spent/store.Heartbeat)+1)
		assert.Empty(t, n.saw(hooks.Fallback), "polling by design is no fault")
		w.serve(holder, next)
	})
}

func TestABackoffPolicyThatStopsStrandsNobody(t *testing.T) {
	every.on(polling, sqlDB).run(t, func(_ *testing.T, w *world) {
		holder := w.node().hold(w.rival)
		next := w.node(client.WithBackoff(func() backoff.BackOff { return &backoff.StopBackOff{} })).queue(w.own)
		w.serve(holder, next)
	})
}

// The second waiter saw only a holder with a minute left.
func TestAHandOverThatBringsTheExpiryForwardTellsTheWaiterBehind(t *testing.T) {
	every.on(single, cluster).of(mutex, permit).run(t, func(_ *testing.T, w *world) {
		a, b := w.node(), w.node()
		holder := a.hold(w.own)
		hung := a.queue(w.own, short, client.WithMaxRenewals(0))
		next := b.queue(w.own)
		b.subscribed()
		w.unlock(holder)
		hung.lease()
		w.eventually("it is told", func() bool { return b.heard(store.Due) > 0 })
		next.lease()
	})
}

func TestNothingIsPublishedWhenNobodyWaits(t *testing.T) {
	every.on(mini, single, sentinel).of(oneName...).run(t, func(t *testing.T, w *world) {
		ctx := w.context()
		sub := w.server.rdb.PSubscribe(ctx, w.prefix+"*")
		defer sub.Close()
		_, err := sub.Receive(ctx)
		require.NoError(t, err)

		a := w.node()
		for i := range 3 {
			l := a.hold(w.own.at(fmt.Sprint("quiet:", i)))
			a.busy(w.rival.at(fmt.Sprint("quiet:", i)))
			require.NoError(t, l.Renew(ctx))
			w.unlock(l)
		}
		// A hand-over shows that the listener works.
		holder := a.hold(w.rival)
		w.serve(holder, w.node().queue(w.own))
		for {
			m, err := sub.ReceiveMessage(ctx)
			require.NoError(t, err)
			if m.Payload != "" { // an empty one is a client's check of its connection
				assert.Contains(t, m.Channel, key)
				return
			}
		}
	})
}
