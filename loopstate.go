package belfry

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/safe"
)

// loop is one schedule. This file has what other goroutines share with the schedule's own.
type loop struct {
	s       *Scheduler
	name    string
	alarm   clocks.Alarm
	onOffer atomic.Pointer[run]
	removed atomic.Bool

	// For the loop's goroutine alone, or its errand.
	slot     chan struct{} // the group limit under which it holds a place
	next     *run          // prepared, and not yet claimed
	offered  bool          // and put on offer
	dozing   bool          // the sleep ahead is long
	sequence uint64

	mu       sync.Mutex // never held across user code or a call to the guard
	def      *definition
	book     ledger
	inFlight *run      // from claim to release; only the loop's goroutine sets it
	behind   bool      // a removed schedule of the same name has a run in flight
	owedAt   time.Time // when the oldest run that has not started should have
	promise  *promise
	parked   error
	tally    tally
}

// promise is a foreign trigger's answer for one history.
type promise struct {
	history History
	due     time.Time
}

func newLoop(s *Scheduler, def *definition) *loop {
	l := &loop{s: s, name: def.Name, alarm: clocks.NewAlarm(), def: def}
	l.alarm.Sleeper = l
	if def.Exclusive {
		l.book = newSharedLedger(l, nil)
	} else {
		l.book = &localLedger{s: s}
	}
	return l
}

func (l *loop) current() (*definition, ledger) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.def, l.book
}

// running returns the run whose outcome is still open, or nil.
func (l *loop) running() *run {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.inFlight == nil || l.inFlight.reported {
		return nil
	}
	return l.inFlight
}

// redefine swaps the definition, with the scheduler's mutex held. If it is not edited, only the
// job is new, and the loop sleeps on.
func (l *loop) redefine(def *definition, edited bool, now instant) {
	if !edited {
		l.mu.Lock()
		l.def = def
		l.mu.Unlock()
		return
	}
	l.mu.Lock()
	if def.Exclusive != l.def.Exclusive {
		if carried := l.book.read(now).agenda; def.Exclusive {
			l.book = newSharedLedger(l, &carried)
		} else {
			carried.clamp(now.wall, l.def.countsElapsed())
			l.book = &localLedger{s: l.s, agenda: carried, back: now.back}
		}
		if l.s.base != nil {
			l.book.open(l.def, now)
		}
	}
	if def.text != l.def.text {
		l.book.retrigger(def, now)
	}
	l.def = def
	l.mu.Unlock()
	l.replan(true)
}

// replan wakes the loop after a change. A fresh start also forgets what the trigger has said.
func (l *loop) replan(fresh bool) {
	if fresh {
		l.mu.Lock()
		l.promise, l.parked, l.owedAt = nil, nil, time.Time{}
		l.mu.Unlock()
	}
	l.alarm.Ring()
}

// retire marks the loop as over, and reports whether a run is in flight. If not, none will start.
func (l *loop) retire() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.removed.Store(true)
	return l.inFlight != nil
}

// dismiss wakes a loop that is over, with no lock held. One that dozes needs no goroutine to end,
// unless it may have a claim to give back.
func (l *loop) dismiss() {
	if def, _ := l.current(); def.Exclusive {
		l.alarm.Ring()
	} else {
		l.alarm.RingHere()
	}
}

// plan asks the definition what to do, and keeps the answer for snapshots.
func (l *loop) plan(def *definition, st *standing) (p plan) {
	if def.foreign {
		p = l.planForeign(def, st)
	} else {
		p, _ = def.plan(st, time.Time{}) // only a foreign trigger can fail
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if def.foreign && def.text == l.def.text {
		l.promise = &promise{st.History, p.next.due}
	}
	// A late occurrence gives way to a later one, but the schedule has been waiting since the first.
	if start := st.local(p.next.start); !p.next.ready(st.now) || l.owedAt.IsZero() || start.Before(l.owedAt) {
		l.owedAt = start
	}
	if l.behind {
		return plan{}
	}
	return p
}

func (l *loop) planForeign(def *definition, st *standing) (p plan) {
	var promised time.Time
	l.mu.Lock()
	if l.promise != nil && l.promise.history == st.History {
		promised = l.promise.due
	}
	parked := l.parked != nil
	l.mu.Unlock()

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
	return p
}

// park stops asking the trigger if it has failed, and reports whether it has.
func (l *loop) park(err error) bool {
	if err == nil {
		return false
	}
	l.mu.Lock()
	l.parked = err
	l.mu.Unlock()
	l.s.emit(Event{Kind: EventParked, Schedule: l.name, Err: err})
	return true
}

// pass records an occurrence that did not run here.
func (l *loop) pass(outcome Outcome, due time.Time, err error) {
	now := l.s.now().wall
	l.mu.Lock()
	l.tally.add(RunRecord{DueAt: due, CompletedAt: now, Outcome: outcome, Err: err})
	if outcome == Skipped {
		l.owedAt = time.Time{}
	}
	def := l.def
	l.mu.Unlock()
	def.series.skipped(outcome)
}
