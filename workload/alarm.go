package workload

import (
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
)

// alarm is a timer that is only ever brought forward. It is guarded by the scheduler's mutex.
type alarm struct {
	clock clockwork.Clock
	ring  func() // must call clear
	at    time.Time
	timer clockwork.Timer
}

// set makes the alarm ring at t, unless it will ring sooner.
func (a *alarm) set(t time.Time) {
	if a.timer == nil || t.Before(a.at) {
		a.clear()
		a.at, a.timer = t, clocks.At(a.clock, t, a.ring)
	}
}

func (a *alarm) clear() {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
}
