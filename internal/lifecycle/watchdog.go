package lifecycle

import (
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
)

// StuckAfter is how long a job may go on after its context has ended.
const StuckAfter = 5 * time.Second

// Watchdog reports an attempt that goes on although its context has ended. It serves one attempt.
// The zero value is ready, and it is safe for concurrent use.
type Watchdog struct {
	mu       sync.Mutex
	timer    clockwork.Timer
	deadline time.Time
	stuck    bool
	stopped  bool
}

// Arm calls report, once and on a goroutine of its own, if Stop has not been called by the
// deadline. Of several deadlines the earliest counts. After Stop, Arm does nothing.
func (w *Watchdog) Arm(clock clockwork.Clock, deadline time.Time, report func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped || w.stuck {
		return
	}
	if w.timer != nil && (!deadline.Before(w.deadline) || !w.timer.Stop()) {
		return
	}
	w.deadline = deadline
	w.timer = clocks.At(clock, deadline, func() {
		w.mu.Lock()
		stuck := !w.stopped
		w.stuck = stuck
		w.mu.Unlock()
		if stuck {
			report()
		}
	})
}

// Stuck reports whether the attempt has passed its deadline, and still goes on.
func (w *Watchdog) Stuck() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.stuck && !w.stopped
}

// Stop says that the attempt has returned. If wasStuck, report has been called or is about to be.
func (w *Watchdog) Stop() (wasStuck bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	if w.timer != nil {
		w.timer.Stop()
	}
	return w.stuck
}
