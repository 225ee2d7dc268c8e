package belfry

import (
	"time"

	"github.com/belfry-go/belfry/internal/lifecycle"
)

// A sleeping loop should be small and a waking one quick, and it cannot be both. So it gives up its
// goroutine for a long sleep, and gets a new one a little early. In the short sleep that follows, the
// run is ready to go.
const (
	longSleep = 10 * time.Second
	warmUp    = 3 * time.Second
)

// launch plans the first run on the caller's goroutine, and starts the loop's own.
func (l *loop) launch(now instant) {
	if !l.s.life.Enter() {
		return
	}
	defer l.rest()
	def, book := l.current()
	book.open(def, now)
	if def.Exclusive || !l.think() {
		l.alarm.Ring()
	}
}

// rest leaves the loop to a new goroutine, now or when the alarm rings.
func (l *loop) rest() {
	if l.dozing {
		l.alarm.Doze()
	} else {
		go l.Resume()
	}
}

// Resume is the schedule's goroutine.
func (l *loop) Resume() {
	over, working := false, false
	defer func() {
		if over {
			l.s.life.Leave()
			return
		}
		if working { // user code called runtime.Goexit
			l.alarm.Ring()
		}
		l.rest()
	}()
	for {
		l.alarm.Wait(nil)
		working = true
		over = l.work()
		if working = false; over || l.dozing {
			return
		}
	}
}

// work does what is due, until the loop can sleep or is over. It can be called at any time: a loop
// that wakes for no reason comes to the same plan.
func (l *loop) work() (over bool) {
	l.withdraw()
	for {
		switch {
		case l.inFlight != nil:
			l.conclude(l.inFlight)
		case l.over():
			l.freeSlot()
			_, book := l.current()
			book.close()
			l.s.alarms.Set(&l.alarm, time.Time{})
			return true
		case l.next != nil:
			r := l.next
			l.next = nil
			l.start(r)
		case l.think():
			return false
		}
	}
}

// think plans the next run, and prepares it if it is near. It sets the alarm, unless the run is
// due now.
func (l *loop) think() (asleep bool) {
	def, book := l.current()
	l.dozing = false
	wake, ok := book.refresh(def)
	if ok {
		now := l.s.now()
		st := book.read(now)
		p := l.plan(def, &st)
		wake = st.local(p.wake)
		l.dozing = !p.now && (wake.IsZero() || wake.Sub(now.wall) >= longSleep)
		if planned := !p.run.due.IsZero(); planned && l.dozing {
			wake = wake.Add(-warmUp)
		} else if planned {
			l.next = l.prepare(def, book, &st, &p)
		}
		if p.now {
			return false
		}
	}
	l.freeSlot()
	l.offer()
	l.s.alarms.Set(&l.alarm, wake)
	return true
}

// start claims r and makes its first attempt, if its time has come and its plan still holds.
func (l *loop) start(r *run) {
	now := l.s.now()
	if now.wall.Before(r.wake) || !l.takeSlot(r.def) || !r.book.claim(r, now) {
		return
	}
	if !l.begin(r) {
		r.book.giveBack(r)
	} else if r.outcome != Missed {
		l.attempt(r)
	}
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

// takeSlot takes a place under the group's limit, and reports whether it could at once. If not,
// it waits for one or for the alarm, after which any plan is out of date.
func (l *loop) takeSlot(def *definition) bool {
	if l.slot == def.slots {
		return true
	}
	if l.freeSlot(); def.slots == nil {
		return true
	}
	select {
	case def.slots <- struct{}{}:
		l.slot = def.slots
		return true
	default:
	}
	if l.alarm.Acquire(def.slots) {
		l.slot = def.slots
	}
	return false
}

func (l *loop) freeSlot() {
	if l.slot != nil {
		<-l.slot
		l.slot = nil
	}
}
