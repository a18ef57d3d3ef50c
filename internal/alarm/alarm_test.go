package alarm_test

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/batonlock/baton/internal/alarm"
)

type ringer func(now time.Time)

func (r ringer) Ring(now time.Time) { r(now) }

func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestRandomSettingsRingOnceEachAndOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, r := alarm.NewClock(func() {}), rand.New(rand.NewPCG(1, 2))
		defer c.Stop()
		var alarms [50]alarm.Alarm
		var mu sync.Mutex
		due, rung := map[int]time.Time{}, 0
		for range 5000 {
			mu.Lock()
			if i := r.IntN(len(alarms)); r.IntN(4) == 0 {
				c.Clear(&alarms[i])
				delete(due, i)
			} else {
				due[i] = time.Now().Add(time.Duration(1+r.IntN(100)) * time.Millisecond)
				c.Set(&alarms[i], ringer(func(now time.Time) {
					mu.Lock()
					defer mu.Unlock()
					assert.Equal(t, due[i], now)
					delete(due, i)
					rung++
				}), due[i])
			}
			mu.Unlock()
			sleep(time.Duration(r.IntN(3)) * time.Millisecond)
		}
		sleep(time.Second)
		assert.Empty(t, due)
		assert.Greater(t, rung, 1000)
	})
}

func TestAlarmsThatAreDueTogetherShareOneRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs []int
		rung, most := 0, 0
		c := alarm.NewClock(func() { runs = append(runs, rung) })
		defer c.Stop()
		alarms, began, before := make([]alarm.Alarm, 10_000), time.Now(), runtime.NumGoroutine()
		for i := range alarms {
			at := began.Add(time.Second + time.Duration(i)*time.Microsecond)
			c.Set(&alarms[i], ringer(func(time.Time) { rung, most = rung+1, max(most, runtime.NumGoroutine()) }), c.Floor(at, time.Second))
		}
		sleep(time.Second)
		assert.Equal(t, []int{len(alarms)}, runs)
		assert.Less(t, most, before+5)
	})
}

func TestAnAlarmInThePastRingsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := alarm.NewClock(func() {})
		defer c.Stop()
		var rung atomic.Int32
		for _, at := range []time.Time{time.Now(), time.Now().Add(-time.Hour)} {
			c.Set(new(alarm.Alarm), ringer(func(time.Time) { rung.Add(1) }), at)
		}
		sleep(1)
		assert.EqualValues(t, 2, rung.Load())
	})
}

func TestARingerMaySetAndClear(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, began := alarm.NewClock(func() {}), time.Now()
		defer c.Stop()
		var a, victim alarm.Alarm
		var times []time.Duration
		var again ringer
		again = func(now time.Time) {
			c.Clear(&victim)
			if times = append(times, now.Sub(began)); len(times) < 3 {
				c.Set(&a, again, now.Add(time.Second))
			}
		}
		c.Set(&a, again, began.Add(time.Second))
		c.Set(&victim, ringer(func(time.Time) { t.Error("a cleared alarm rang") }), began.Add(time.Second+1))
		sleep(time.Minute)
		assert.Equal(t, []time.Duration{time.Second, 2 * time.Second, 3 * time.Second}, times)
	})
}

func TestAnAlarmSetAtTheEndOfARunIsNotMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c *alarm.Clock
		var a alarm.Alarm
		rung := 0
		count := ringer(func(time.Time) { rung++ })
		c = alarm.NewClock(func() {
			if rung == 1 {
				c.Set(&a, count, time.Now())
			}
		})
		defer c.Stop()
		c.Set(&a, count, time.Now())
		sleep(time.Second)
		assert.Equal(t, 2, rung)
	})
}

func TestNothingRingsAfterStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := alarm.NewClock(func() {})
		never := ringer(func(time.Time) { t.Error("rang after Stop") })
		var before, after alarm.Alarm
		c.Set(&before, never, time.Now().Add(time.Second))
		c.Stop()
		c.Set(&after, never, time.Now())
		c.Clear(&after)
		sleep(time.Minute)
	})
}

func TestAnAlarmInTheDistantPastRingsAtOnceAndStopsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := alarm.NewClock(func() {})
		defer c.Stop()
		var rung atomic.Int32
		count := ringer(func(time.Time) { rung.Add(1) })
		sleep(time.Second)
		c.Set(new(alarm.Alarm), count, time.Time{})
		c.Set(new(alarm.Alarm), count, time.Now().Add(time.Second))
		sleep(0)
		assert.EqualValues(t, 1, rung.Load())
		sleep(time.Second)
		assert.EqualValues(t, 2, rung.Load())
	})
}
