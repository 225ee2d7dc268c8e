package belfry

import (
	"context"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/plan"
)

// loop is one schedule in one scheduler. loop.go has what its goroutine does, and this file its
// state and what other goroutines do to it.
type loop struct {
	s       *Scheduler
	name    string
	ctx     context.Context // the parent of its runs' contexts, with its label for pprof
	alarm   clocks.Alarm
	burst   burstOffer
	removed atomic.Bool
	index   int // in the scheduler's list, and guarded by its mutex

	// For the loop's goroutine alone, or for a burst while the loop waits.
	planned      *run
	hasFirstPlan bool          // launch has made the plan
	slot         chan struct{} // the group limit under which it holds a place
	sequence     uint64
	exited       bool

	mu           sync.Mutex // never held across a job, a callback or a call to the guard
	def          *definition
	store        cursorStore
	formerStores []cursorStore // from before Exclusive was changed, and still to be closed
	inFlight     *run          // from claim to release; only the loop's goroutine, or a burst, sets it
	memo         *plan.Memo    // replaced, never changed
	parked       error         // why the trigger is no longer asked
	stats        runStats
	launchedAt   time.Time // zero until then

	// A schedule that is added under the name of one that has been removed waits until that has left.
	awaitsPredecessor bool
	leaving           bool
	removedAt         instant
}

// noMemo is the memo of a trigger that has not been asked, or needs none.
var noMemo = new(plan.Memo)

func newLoop(s *Scheduler, def *definition) *loop {
	l := &loop{s: s, name: def.Name, alarm: clocks.NewAlarm(), def: def, memo: noMemo}
	l.alarm.Burst = l
	l.store = l.newStore(def)
	return l
}

func (l *loop) newStore(def *definition) cursorStore {
	if def.Exclusive {
		return newGuardStore(l, def)
	}
	return &localStore{s: l.s, rules: &def.rules}
}

// launch begins the schedule, and starts its goroutine.
func (l *loop) launch(now instant) {
	if !l.s.life.Enter() {
		return
	}
	l.ctx = pprof.WithLabels(l.s.base, pprof.Labels("belfry.schedule", l.name))
	l.mu.Lock()
	l.launchedAt = now.wall
	l.store.open(now)
	isLocal := !l.def.Exclusive && len(l.formerStores) == 0
	l.mu.Unlock()

	// Where it needs no I/O the first plan is made here, so that a fake clock can be advanced as soon
	// as Start or Add returns. It also spares an idle schedule's goroutine a larger stack.
	defer func() { go l.serve() }()
	if isLocal {
		l.planNext()
		l.hasFirstPlan = true
	}
}

func (l *loop) current() (*definition, cursorStore) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.def, l.store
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

// redefine swaps the definition, with the registry's lock held. If it is not edited, only the job
// is new, and the loop sleeps on.
func (l *loop) redefine(def *definition, edited bool, now instant) {
	l.mu.Lock()
	defer l.mu.Unlock()
	old := l.def
	cursor := l.store.read(now).Cursor
	def.rules.Inherit(&old.rules, &cursor)
	l.def = def

	if def.Exclusive != old.Exclusive {
		l.changeStoreLocked(old, now)
	}
	l.store.redefine(def, edited, now)
	if edited {
		l.forgetAnswersLocked()
	}
	if edited || def.rules.Trigger.Calendars > 0 { // a trigger's text does not show its calendar
		l.alarm.Ring()
	}
}

// changeStoreLocked moves the cursor into the guard or out of it.
func (l *loop) changeStoreLocked(old *definition, now instant) {
	// The new store begins under the old rules, so that it sees any other change as an edit.
	moved := *old
	moved.Exclusive = l.def.Exclusive
	cursor := l.store.handOver(now)
	l.formerStores = append(l.formerStores, l.store)
	l.store = l.newStore(&moved)
	l.store.inherit(cursor, now)
	if !l.launchedAt.IsZero() {
		l.store.open(now)
	}
}

// closeFormerStores finishes a change of Exclusive, which may need the guard.
func (l *loop) closeFormerStores() {
	l.mu.Lock()
	former, def, store := l.formerStores, l.def, l.store
	l.formerStores = nil
	l.mu.Unlock()
	for _, old := range former {
		old.close()
		if !def.Exclusive {
			old.withdrawTo(store)
		}
	}
}

// replan wakes the loop after a change to its cursor.
func (l *loop) replan(forgetAnswers bool) {
	if forgetAnswers {
		l.mu.Lock()
		l.forgetAnswersLocked()
		l.mu.Unlock()
	}
	l.alarm.Ring()
}

// remove marks the loop as over, so that it starts no more runs. It reports whether the loop still
// has work to do, which a successor must wait for.
func (l *loop) remove(now instant) (leaving bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.removed.Store(true)
	hasWork := l.inFlight != nil || l.def.Exclusive || len(l.formerStores) > 0
	l.leaving, l.removedAt = hasWork && !l.launchedAt.IsZero() && !l.awaitsPredecessor, now
	return l.leaving
}

// noteSkip records an occurrence that did not run here.
func (l *loop) noteSkip(outcome Outcome, due time.Time, err error) {
	now := l.s.now().wall
	l.mu.Lock()
	l.stats.add(&RunRecord{DueAt: due, CompletedAt: now, Outcome: outcome, Err: err})
	def := l.def
	l.mu.Unlock()
	def.series.skipped(outcome.String(), 1)
}

// takeSlot takes a place under the group's limit, and reports whether it could at once. If not,
// it waits for one or for the alarm, after which any plan is out of date.
func (l *loop) takeSlot(def *definition) bool {
	if l.slot == def.slots {
		return true
	}
	l.freeSlot()
	if def.slots == nil {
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
