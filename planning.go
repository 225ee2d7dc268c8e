package belfry

import (
	"time"

	"github.com/belfry-go/belfry/internal/plan"
	"github.com/belfry-go/belfry/internal/safe"
)

// chooseRun applies the planning rules to the cursor. It returns the next run, if one can be named, and
// when to wake on the scheduler's clock.
func (l *loop) chooseRun() (r *run, wake time.Time) {
	l.closeFormerStores()
	l.mu.Lock()
	def, store, mustWait := l.def, l.store, l.awaitsPredecessor
	l.mu.Unlock()
	if mustWait {
		return nil, time.Time{}
	}
	if retryAt, ok := store.refresh(); !ok {
		return nil, retryAt
	}

	at := store.read(l.s.now())
	var step plan.Step
	if tidied := l.applyRules(&step, def, &at); tidied {
		store.tidy(at.Version, at.Cursor)
		l.alarm.Ring() // to plan again at once
		return nil, time.Time{}
	}
	wake = at.local(step.Wake)
	if step.Run.IsZero() {
		return nil, wake
	}

	// A run that is made ready ahead of its time starts sooner, but it would be a quarter of an idle
	// schedule's memory. So a long sleep ends a little early, and the run is made then.
	const longSleep, warmUp = 10 * time.Second, 3 * time.Second
	if step.Wake.Sub(at.Now) >= longSleep {
		return nil, wake.Add(-warmUp)
	}
	store.prepare()
	return l.newRun(def, store, &step, &at, wake), wake
}

// applyRules plans a step, unless the cursor needed tidying first.
func (l *loop) applyRules(step *plan.Step, def *definition, at *position) (tidied bool) {
	if def.rules.RunsUserCode() {
		return l.applyUsersRules(step, def, at)
	}
	tidied, _ = tidyOrPlan(step, &def.rules, at, nil) // only a user's trigger can fail
	return tidied
}

// applyUsersRules parks a trigger that fails: it is not asked again, and only requests run.
func (l *loop) applyUsersRules(step *plan.Step, def *definition, at *position) (tidied bool) {
	l.mu.Lock()
	shared, parked := l.memo, l.parked != nil
	l.mu.Unlock()
	memo := *shared // snapshots may be reading it
	if !parked {
		safe.Do(func() (err error) {
			tidied, err = tidyOrPlan(step, &def.rules, at, &memo)
			return err
		}, func(err error) {
			parked = err != nil
			l.keepAnswer(shared, memo, err)
		})
	}
	if parked {
		*step, _ = def.rules.Parked().Plan(&at.Input, new(plan.Memo))
		return false
	}
	return tidied
}

func tidyOrPlan(step *plan.Step, rules *plan.Rules, at *position, memo *plan.Memo) (tidied bool, err error) {
	if at.Unfinished == nil && at.HeldUntil.IsZero() && rules.Tidy(&at.Cursor) {
		return true, nil
	}
	return false, rules.PlanInto(step, &at.Input, memo)
}

// forgetAnswersLocked gives the trigger a fresh start.
func (l *loop) forgetAnswersLocked() {
	l.memo, l.parked = noMemo, nil
	if l.def.rules.RunsUserCode() {
		l.memo = new(plan.Memo) // a new address, which tells keepAnswer that it is too late
	}
}

// keepAnswer stores what the user's trigger has said, or parks it if it has failed. It does nothing
// if the trigger has been given a fresh start since the memo was read.
func (l *loop) keepAnswer(read *plan.Memo, answer plan.Memo, err error) {
	l.mu.Lock()
	current := l.memo == read
	if current {
		l.memo, l.parked = &answer, err
	}
	l.mu.Unlock()
	if current && err != nil {
		l.s.emit(Event{Kind: EventParked, Schedule: l.name, Err: err})
	}
}
