package lifecycle

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jonboulle/clockwork"
)

func newLife() *Life {
	nothing := func() {}
	return New(Hooks{Halt: nothing, Cancel: nothing, Done: nothing, Busy: func() []string { return nil }})
}

func TestACallbackWaitsForAnotherEngine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newLife(), newLife()
		b.Enter()
		go func() {
			defer b.Leave()
			_ = b.Callback(func() { time.Sleep(time.Minute) })
		}()
		synctest.Wait()
		_ = a.Callback(func() {
			if err := b.Drain(context.Background()); err != nil || b.Phase() != Stopped {
				t.Errorf("Drain returned %v in phase %v", err, b.Phase())
			}
		})
		time.Sleep(time.Hour)
	})
}

func TestNestedCallbacksKnowTheirEngines(t *testing.T) {
	for range 40 {
		outer, inner, other := newLife(), newLife(), newLife()
		other.callbacks.Add(1)
		_ = outer.Callback(func() {
			_ = inner.Callback(func() {
				if !outer.inCallback() || !inner.inCallback() || other.inCallback() {
					t.Errorf("wrong answer among IDs %d to %d", outer.id, other.id)
				}
			})
		})
	}
}

func TestWatchdogKeepsTheEarliestDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stuck, returned Watchdog
		var reports atomic.Int32
		for _, after := range []time.Duration{time.Hour, time.Second, time.Minute} {
			stuck.Arm(clockwork.NewRealClock(), time.Now().Add(after), func() { reports.Add(1) })
			returned.Arm(clockwork.NewRealClock(), time.Now().Add(after), func() { t.Error("reported after Stop") })
			returned.Stop()
		}
		time.Sleep(2 * time.Second)
		if !stuck.Stuck() {
			t.Error("not stuck after the earliest deadline")
		}
		time.Sleep(2 * time.Hour)
		if !stuck.Stop() || stuck.Stuck() || reports.Load() != 1 {
			t.Errorf("got %d reports, want 1 and a clean stop", reports.Load())
		}
	})
}
