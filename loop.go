package belfry

import (
	"time"

	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/safe"
)

// longSleep is worth a fresh goroutine: the runtime does not give back the stack that a run grew.
const longSleep = 10 * time.Second

// launch plans the first run on the caller's goroutine, and starts the loop's own.
func (l *loop) launch(now instant) {
	if !l.s.life.Enter() {
		return
	}
	defer func() { go l.run() }()
	def, book := l.current()
	book.open(def, now)
	if !def.Exclusive {
		st := book.read(now)
		if p := l.plan(def, &st); p.run.due.IsZero() {
			l.s.alarms.Set(&l.alarm, p.wake)
			return
		}
	}
	l.alarm.Ring()
}

// run is the schedule's goroutine.
func (l *loop) run() {
	over := false
	defer func() {
		if over {
			l.s.life.Leave()
		} else { // before a long sleep, or because user code called runtime.Goexit
			go l.run()
		}
	}()
	for sleep := time.Duration(0); sleep < longSleep && !over; {
		l.alarm.Wait(nil)
		sleep, over = l.work()
	}
}

// work does what is due, and sets the alarm for what is not.
func (l *loop) work() (sleep time.Duration, over bool) {
	returned := false
	defer func() {
		if l.freeSlot(); !returned {
			l.alarm.Ring() // the next goroutine goes on from here
		}
	}()
	if l.inFlight != nil {
		l.conclude(l.inFlight)
	}
	for !l.over() {
		if wake, asleep := l.step(); asleep {
			l.s.alarms.Set(&l.alarm, wake)
			returned = true
			return wake.Sub(l.lastLook), false
		}
	}
	_, book := l.current()
	book.close()
	l.s.alarms.Set(&l.alarm, time.Time{})
	returned = true
	return 0, true
}

// step runs one occurrence, or says how long to sleep. It can be called at any time: a loop that
// wakes for no reason comes to the same plan.
func (l *loop) step() (wake time.Time, asleep bool) {
	def, book := l.current()
	if retryAt, ok := book.refresh(def); !ok {
		return retryAt, true
	}
	now := l.s.now()
	l.lastLook = now.wall
	st := book.read(now)
	p := l.plan(def, &st)
	if p.run.due.IsZero() {
		return st.local(p.wake), true
	}

	if waited := l.takeSlot(def); waited {
		return wake, false
	}
	g, ok := book.claim(def, &st, p.run)
	if !ok {
		return wake, false
	}
	r := l.begin(book, &g, now)
	if r == nil {
		book.giveBack(&g)
		return wake, false
	}
	if r.outcome != Missed {
		l.attempt(r)
	}
	l.conclude(r)
	return wake, false
}

// conclude takes a run from the end of its first attempt to its release. After a runtime.Goexit
// it is called again, and skips what is done.
func (l *loop) conclude(r *run) {
	for l.awaitRetry(r) {
		l.attempt(r)
	}
	r.cancel(nil) // whatever the job left running ends before the claim does
	l.report(r)
	r.book.release(r)
	l.end(r)
}

// over reports whether the loop may start nothing more.
func (l *loop) over() bool { return l.removed.Load() || l.s.life.Phase() > lifecycle.Running }

// plan asks the definition what to do, and keeps the answer for snapshots.
func (l *loop) plan(def *definition, st *standing) (p plan) {
	promised, parked := l.beforePlan(def, st)
	if !def.foreign {
		p, _ = def.plan(st, time.Time{}) // only a foreign trigger can fail
		return l.afterPlan(def, st, p)
	}
	if !parked {
		safe.Do(func() (err error) {
			p, err = def.plan(st, promised)
			return err
		}, func(err error) { parked = l.park(err) })
	}
	if parked {
		unscheduled := *def // RunNow still works
		unscheduled.Trigger, unscheduled.foreign = invalid{}, false
		p, _ = unscheduled.plan(st, time.Time{})
	}
	return l.afterPlan(def, st, p)
}

// takeSlot takes a place under the group's limit. If it had to wait, it may have been woken
// without one, and either way the plan is out of date.
func (l *loop) takeSlot(def *definition) (waited bool) {
	if l.slot == def.slots {
		return false
	}
	if l.freeSlot(); def.slots == nil {
		return false
	}
	select {
	case def.slots <- struct{}{}:
		l.slot = def.slots
		return false
	default:
	}
	if l.alarm.Acquire(def.slots) {
		l.slot = def.slots
	}
	return true
}

func (l *loop) freeSlot() {
	if l.slot != nil {
		<-l.slot
		l.slot = nil
	}
}
