package contract

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/batonlock/baton/client"
)

const period = 4 * time.Second

func TestAMinimumHoldGivesOneRunAPeriod(t *testing.T) {
	every.of(excluding...).run(t, func(t *testing.T, w *world) {
		once := client.WithMinHold(period)
		hosts := []*node{w.node(once), w.node(once), w.node(once)}
		began := time.Now()
		l := hosts[0].take(w.own)
		granted := time.Now()
		time.Sleep(10 * time.Millisecond)
		w.unlock(l)
		assert.Error(t, l.Context().Err())
		assert.True(t, w.holder(key).Kept)
		for _, host := range append(hosts[1:], hosts[0]) {
			time.Sleep(300 * time.Millisecond)
			host.busy(w.own)
		}
		w.node().hold(w.after(l, w.own))
		assert.WithinRange(t, time.Now(), began.Add(period), granted.Add(period+promptly))
	})
}

func TestAMinimumHoldCountsFromAHandOver(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		n := w.node()
		holder := n.hold(w.rival)
		next := w.node().queue(w.own, client.WithMinHold(period))
		time.Sleep(time.Second)
		released := time.Now()
		w.serve(holder, next)
		n.hold(w.rival)
		assert.GreaterOrEqual(t, time.Since(released), period)
	})
}

func TestAMinimumHoldOutlastsItsHoldersDeath(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		began := time.Now()
		holder := w.spawn(job{TTL: shortTTL, MinHold: period})
		holder.fence()
		holder.kill()
		w.node().hold(w.rival)
		assert.GreaterOrEqual(t, time.Since(began), period)
	})
}

func TestAMinimumHoldThatHasPassedKeepsNothing(t *testing.T) {
	every.run(t, func(_ *testing.T, w *world) {
		l := w.node().hold(w.own, client.WithMinHold(moment/3))
		time.Sleep(moment)
		w.live(l)
		w.unlock(l)
		w.free()
	})
}
