package clocks

import (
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

// dozer sees each number that is written before a ring.
type dozer struct {
	alarm   Alarm
	written atomic.Int64
	seen    chan int64
}

func (d *dozer) RunErrand() {}

func (d *dozer) Resume() {
	d.alarm.Wait(nil)
	d.seen <- d.written.Load()
	d.alarm.Doze()
}

func TestNoRingIsLostAsTheSleeperDozesOff(t *testing.T) {
	synctest.Test(t, func(*testing.T) { // which reports a lost ring as a deadlock
		d := &dozer{alarm: NewAlarm(), seen: make(chan int64)}
		d.alarm.Sleeper = d
		d.alarm.Doze()
		for range 20_000 {
			n := d.written.Add(1)
			d.alarm.Ring()
			if got := <-d.seen; got != n {
				t.Errorf("saw %d after ring %d", got, n)
			}
		}
	})
}

// leaver notes that it has resumed, and returns.
type leaver struct {
	alarm   Alarm
	resumed int
}

func (l *leaver) RunErrand() {}

func (l *leaver) Resume() {
	l.alarm.Wait(nil)
	l.resumed++
}

func TestRingHereResumesOnlyASleeperThatDozes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &leaver{alarm: NewAlarm()}
		l.alarm.Sleeper = l
		l.alarm.Doze()
		if l.alarm.RingHere(); l.resumed != 1 {
			t.Fatalf("a sleeper that dozed had resumed %d times on return", l.resumed)
		}

		go l.Resume()
		synctest.Wait()
		l.alarm.RingHere()
		if synctest.Wait(); l.resumed != 2 {
			t.Fatalf("a sleeper that waited resumed %d times", l.resumed-1)
		}
	})
}
