package belfry

import (
	"runtime/pprof"
	"sync"
	"sync/atomic"

	"github.com/belfry-go/belfry/internal/prefetch"
)

// burstOffer lets another goroutine start a sleeping loop's run. When hundreds of schedules are due
// at one instant, their alarms make the first attempts on goroutines that are already awake, and
// wake the loops afterwards to do the rest. That starts the last of them three times sooner.
type burstOffer struct {
	run     atomic.Pointer[run]        // until a burst or the loop takes it
	def     atomic.Pointer[definition] // that it was planned under
	done    sync.WaitGroup             // for the burst that took it
	offered bool                       // for the loop's goroutine alone
}

// offerToBurst offers a run that needs no guard and no place in a group, and passes over nothing.
func (l *loop) offerToBurst(r *run) {
	if r != nil && !r.def.Exclusive && r.def.slots == nil && r.info.PassedOver == 0 {
		l.burst.offered = true
		l.burst.done.Add(1)
		l.burst.def.Store(r.def)
		l.burst.run.Store(r)
	}
}

// Prefetch implements [clocks.BurstStarter].
func (l *loop) Prefetch() (junk byte) {
	r := l.burst.run.Load()
	if r == nil {
		return 0
	}
	return prefetch.Value(l) + prefetch.Value(r) + prefetch.Value(l.burst.def.Load()) + r.store.prefetch()
}

// StartInBurst claims the run on offer, if there is one, and makes its first attempt.
func (l *loop) StartInBurst() {
	r := l.burst.run.Swap(nil)
	if r == nil {
		return
	}
	defer l.burst.done.Done()
	if l.claim(r) && r.attemptIsDue {
		pprof.SetGoroutineLabels(l.ctx)
		l.attempt(r)
	}
}

// withdrawFromBurst takes the offer back or, if a burst has taken it, waits for that attempt.
func (l *loop) withdrawFromBurst() {
	if !l.burst.offered {
		return
	}
	l.burst.offered = false
	if l.burst.run.Swap(nil) != nil {
		l.burst.done.Done()
	} else {
		l.burst.done.Wait()
	}
}
