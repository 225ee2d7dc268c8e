package clocks

import (
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jonboulle/clockwork"
	"pgregory.net/rapid"
)

func TestAlarmsRingExactlyWhenSet(t *testing.T) {
	type step struct{ Alarm, In, Sleep uint8 }
	rapid.Check(t, func(rt *rapid.T) {
		steps := rapid.SliceOf(rapid.Make[step]()).Draw(rt, "steps")
		wrong := -1
		synctest.Test(t, func(*testing.T) {
			q := NewAlarms(clockwork.NewRealClock(), func(time.Duration) { wrong = len(steps) })
			alarms, set := make([]Alarm, 6), make([]time.Time, 6)
			for i := range alarms {
				alarms[i] = NewAlarm()
				defer q.Set(&alarms[i], time.Time{})
			}
			for n, s := range steps {
				i := int(s.Alarm) % len(alarms)
				if set[i] = time.Now().Add(time.Duration(s.In%8) * 20 * time.Second); s.In%9 == 8 {
					set[i] = time.Time{}
				}
				q.Set(&alarms[i], set[i])
				time.Sleep(time.Duration(s.Sleep%4) * 10 * time.Second)
				synctest.Wait()
				for i := range alarms {
					due := !set[i].IsZero() && !set[i].After(time.Now())
					if rang := len(alarms[i].ring) > 0; rang != due {
						wrong = n
					} else if rang {
						alarms[i].Wait(nil)
						set[i] = time.Time{}
					}
				}
			}
		})
		if wrong >= 0 {
			rt.Fatalf("wrong after step %d", wrong)
		}
	})
}

// hasty advances between the first reading of the time and the timer that is made from it.
type hasty struct {
	*clockwork.FakeClock
	by time.Duration
}

func (c *hasty) AfterFunc(d time.Duration, f func()) clockwork.Timer {
	c.Advance(c.by)
	c.by = 0
	return c.FakeClock.AfterFunc(d, f)
}

func TestAtSurvivesAnAdvanceWhileItSetsItsTimer(t *testing.T) {
	synctest.Test(t, func(*testing.T) {
		c, fired := &hasty{clockwork.NewFakeClock(), time.Second}, make(chan struct{})
		At(c, c.Now().Add(time.Minute), func() { close(fired) })
		c.Advance(59 * time.Second)
		<-fired // a late timer deadlocks the bubble
	})
}

// blocker is a sleeper whose work does not return until it is released.
type blocker struct {
	alarm   Alarm
	starts  atomic.Int32
	release chan struct{}
}

func (b *blocker) Prefetch() byte { return 0 }

func (b *blocker) StartInBurst() {
	b.starts.Add(1)
	<-b.release
}

func TestABurstStartsAndRingsEverySleeperAlthoughAllBlock(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3))
	synctest.Test(t, func(t *testing.T) {
		q := NewAlarms(clockwork.NewRealClock(), nil)
		sleepers, release := make([]blocker, 3*burstSize+2), make(chan struct{})
		defer close(release)
		for i := range sleepers {
			b := &sleepers[i]
			b.alarm, b.release = NewAlarm(), release
			b.alarm.Burst = b
			q.Set(&b.alarm, time.Now().Add(time.Second))
		}
		time.Sleep(time.Second)
		synctest.Wait()
		for i := range sleepers {
			if b := &sleepers[i]; b.starts.Load() != 1 || len(b.alarm.ring) != 1 {
				t.Fatalf("sleeper %d had %d starts and %d rings", i, b.starts.Load(), len(b.alarm.ring))
			}
		}
	})
}
