package belfry

import (
	"runtime/pprof"
	"time"

	"github.com/belfry-go/belfry/internal/lifecycle"
)

// serve is the schedule's goroutine, from its launch until it is removed or the scheduler stops.
//
// Whatever changes the schedule only rings its alarm. The wait then ends early, the claim is refused
// because its time has not come or its plan is out of date, and the loop plans again.
func (l *loop) serve() {
	defer l.restartAfterGoexit()
	pprof.SetGoroutineLabels(l.ctx)

	// The plan that launch made is always followed up, since a burst may have started its run already.
	for l.hasFirstPlan || !l.isOver() {
		r := l.planNext()           // which run is next? nil if there is only waiting to do
		l.wait(r)                   // until its time, or until something changes
		if r != nil && l.claim(r) { // is it still right, and is it ours?
			l.execute(r) // call the job, with retries
			l.record(r)  // report and store the outcome
		}
	}
	l.exit()
}

// planNext returns the next run, and sets the alarm unless that run can start now.
func (l *loop) planNext() *run {
	if l.hasFirstPlan {
		l.hasFirstPlan = false
		return l.planned
	}
	var wake time.Time
	l.planned, wake = l.chooseRun()
	if l.planned == nil || !l.planned.step.Ready {
		l.freeSlot()
		l.offerToBurst(l.planned)
		l.s.alarms.Set(&l.alarm, wake)
	}
	return l.planned
}

// wait sleeps until the alarm rings, unless the run can start now. If hundreds of schedules are due
// at once, another goroutine may meanwhile claim the run and make its first attempt: see burst.go.
func (l *loop) wait(r *run) {
	if r == nil || !r.step.Ready {
		l.alarm.Wait(nil)
		l.withdrawFromBurst()
	}
}

// claim takes a place under the group's limit, and then takes the run's occurrence from the cursor:
// in memory or, if the schedule is exclusive, in the guard, where another instance may have won it.
// It reports whether the run is now in flight.
func (l *loop) claim(r *run) bool {
	if l.inFlight == r { // a burst has started it
		return true
	}
	now := l.s.now()
	if now.wall.Before(r.wake) || !l.takeSlot(r.def) || !r.store.claim(r, now) {
		return false
	}
	if !l.begin(r) {
		r.store.giveBack()
		return false
	}
	return true
}

// execute calls the job, and again for as long as it is to be retried. It does not call it for a
// run that is too late.
func (l *loop) execute(r *run) {
	r.reportPassedOver()
	for r.attemptIsDue || l.awaitRetry(r) {
		l.attempt(r)
	}
	r.cancel(nil) // whatever the job left running ends before the claim does
}

// record reports the run's outcome, stores it with the cursor, and so ends the claim.
func (l *loop) record(r *run) {
	l.freeSlot()
	l.report(r)
	r.store.release(r)
	l.finishRun(r)
}

// isOver reports whether the loop may start nothing more.
func (l *loop) isOver() bool { return l.removed.Load() || l.s.life.Phase() > lifecycle.Running }

// exit closes the store, marks a removed schedule as such, and tells the scheduler that the loop is done.
func (l *loop) exit() {
	l.freeSlot()
	l.closeFormerStores()
	l.mu.Lock()
	store, leaving, removedAt := l.store, l.leaving, l.removedAt
	l.mu.Unlock()

	store.close()
	if leaving {
		store.markRemoved(removedAt)
		l.s.registry.admitSuccessor(l.name)
	}
	l.s.alarms.Set(&l.alarm, time.Time{})
	l.exited = true
	l.s.life.Leave()
}

// restartAfterGoexit carries on with a new goroutine if a job, a trigger or a callback has ended
// this one with runtime.Goexit, as t.Fatal does. The steps of a run skip what they have done.
func (l *loop) restartAfterGoexit() {
	if !l.exited {
		go l.resume()
	}
}

// resume finishes the run in flight, if there is one, and then serves again.
func (l *loop) resume() {
	r := l.inFlight
	if r == nil {
		l.serve()
		return
	}
	defer l.restartAfterGoexit() // which goes on to serve, or back here if it happens again
	l.execute(r)
	l.record(r)
}
