package belfry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belfry-go/belfry/internal/claim"
	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/plan"
	"github.com/belfry-go/belfry/internal/safe"
	"github.com/belfry-go/belfry/internal/timeorder"
)

// run is one occurrence in this process, with all its attempts.
type run struct {
	l      *loop
	def    *definition
	store  cursorStore
	ctx    context.Context
	cancel context.CancelCauseFunc
	traced context.Context // ctx with the span; nil without one

	step    plan.Step // on the store's clock
	version int64     // of the cursor that it was planned from
	wake    time.Time // on the scheduler's clock; zero if the run was ready when planned

	began, ended instant
	lag          time.Duration // from when it could first start
	err          error         // of the latest attempt, as is outcome
	outcome      Outcome
	retryAt      time.Time // a steady time; zero unless a retry has been decided

	attemptIsDue   bool // the first attempt has yet to be made
	passedOverSeen bool // the occurrences that it passes over have been reported, here or by an earlier holder
	final          bool // no attempt follows
	cutShort       bool // a stop or a lost claim ended it early, so Recover grants it again

	// Written under the loop's mutex once the run is claimed.
	attempting bool
	reported   bool
	info       ScheduledRun
	watchdog   *lifecycle.Watchdog // nil until the attempt's context ends
}

// newRun does all that can be done for a run before its time.
func (l *loop) newRun(def *definition, store cursorStore, step *plan.Step, at *position, wake time.Time) *run {
	o := &step.Run
	zone := l.zone(def.rules.TriggerOf(&at.Cursor, o))
	r := &run{
		l: l, def: def, store: store, step: *step, version: at.Version, wake: wake,
		info: ScheduledRun{
			Name: l.name, DueAt: inZone(o.DueAt, zone), PreviousDueAt: inZone(o.Previous, zone),
			PassedOver: o.Passed.Count, FirstPassedOver: inZone(o.Passed.First, zone),
			Manual: o.Manual, Backfill: o.Backfill,
		},
	}
	r.ctx, r.cancel = context.WithCancelCause(l.ctx)
	return r
}

// zone returns the one in which a job sees due times, or nil to leave them as they are. A record
// keeps no zones, and the date of an occurrence must not change when it is recovered, or when
// the trigger is edited before it runs.
func (l *loop) zone(t *plan.Trigger) *time.Location {
	if t.Zone != nil || !t.Custom {
		return t.Zone
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.memo.Zone()
}

func inZone(t time.Time, zone *time.Location) time.Time {
	if t.IsZero() || zone == nil {
		return t
	}
	return t.In(zone)
}

// granted notes that the store has given the run to this instance. One that is too late is missed,
// unless it has been begun before and must be finished.
func (r *run) granted(g claim.Grant, now instant) {
	r.info.Attempt, r.info.Token, r.info.StartedAt = g.Attempt, g.Token, now.wall
	r.began, r.lag = now, g.At.Sub(r.step.Run.StartAt)
	r.passedOverSeen = g.Attempt > 1
	if g.Attempt == 1 && r.def.rules.TooLate(&r.step.Run, g.At) {
		r.outcome, r.ended, r.final = Missed, now, true
		r.err = fmt.Errorf("%v late, which is over MaxLateness (%v)", r.lag, r.def.MaxLateness)
	}
}

// begin puts a claimed run in flight, unless the loop is over.
func (l *loop) begin(r *run) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isOver() {
		return false
	}
	l.inFlight, r.def = r, l.def // Sync replaces a job without a new plan
	if r.outcome != Missed {
		l.sequence++
		r.info.Sequence, r.attempting, r.attemptIsDue = l.sequence, true, true
	}
	return true
}

func (r *run) reportPassedOver() {
	if r.info.PassedOver == 0 || r.passedOverSeen {
		return
	}
	r.passedOverSeen = true
	r.def.series.skipped("passed_over", r.info.PassedOver)
	r.l.s.emit(Event{Kind: EventPassedOver, Schedule: r.info.Name, Run: r.info})
}

// attempt calls the job once, and leaves the outcome in r.
func (l *loop) attempt(r *run) {
	r.attemptIsDue = false
	safe.Do(r.call, func(panicked error) {
		if panicked != nil {
			r.outcome, r.err = Failed, panicked
		}
		r.ended = l.s.now()
		l.freeSlot()
		l.s.tracer.attempted(r)
		l.mu.Lock()
		defer l.mu.Unlock()
		r.attempting = false
		if r.watchdog != nil {
			r.watchdog.Stop()
			r.watchdog = nil
		}
	})
}

// call is the part of an attempt that user code can cut short.
func (r *run) call() error {
	s := r.l.s
	if s.tracer != nil {
		s.tracer.begin(r)
	}
	if s.hasListener(EventRunStarted) {
		r.emit(EventRunStarted)
	}
	ctx := r.contextWithSpan()
	if r.def.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = clocks.WithTimeout(ctx, s.opts.Clock, r.def.Timeout, ErrTimedOut)
		defer cancel()
		attempt := r.info.Attempt
		stopWatching := context.AfterFunc(ctx, func() { r.watchForStuck(attempt) })
		defer stopWatching()
	}
	r.outcome, r.err = outcomeOf(ctx, r.def.job(ctx, r.info))
	if r.outcome == Failed && s.life.CutShort(r.err) {
		r.outcome = Canceled
	}
	return nil
}

// outcomeOf gives the outcome of an attempt that returned err.
func outcomeOf(ctx context.Context, err error) (Outcome, error) {
	if err == nil {
		return Succeeded, nil
	}
	safe.Probe(err)
	cause := context.Cause(ctx)
	if cause == nil {
		return Failed, err
	}
	err = lifecycle.Because(cause, err)
	switch {
	case errors.Is(cause, ErrTimedOut):
		return TimedOut, err
	case errors.Is(cause, ErrClaimLost):
		return ClaimLost, err
	}
	return Canceled, err
}

// interrupt ends the run's context, from any goroutine.
func (r *run) interrupt(cause error) {
	r.cancel(cause)
	attempt, _ := r.Progress()
	r.watchForStuck(attempt)
	r.l.alarm.Ring() // it may be between attempts
}

// ClaimLost implements [claim.Job].
func (r *run) ClaimLost() { r.interrupt(ErrClaimLost) }

// Progress implements [claim.Job].
func (r *run) Progress() (attempt int, stuck bool) {
	r.l.mu.Lock()
	defer r.l.mu.Unlock()
	return r.info.Attempt, r.isStuckLocked()
}

func (r *run) isStuckLocked() bool { return r.watchdog != nil && r.watchdog.Stuck() }

// watchForStuck is called when an attempt's context ends, and reports the job if it goes on.
func (r *run) watchForStuck(attempt int) {
	l, clock := r.l, r.l.s.opts.Clock
	l.mu.Lock()
	defer l.mu.Unlock()
	if !r.attempting || r.info.Attempt != attempt || r.watchdog != nil {
		return
	}
	info := r.info
	r.watchdog = new(lifecycle.Watchdog)
	r.watchdog.Arm(clock, clock.Now().Add(lifecycle.StuckAfter), func() {
		defer r.store.noteProgress(r)
		l.s.emit(Event{Kind: EventStuck, Schedule: l.name, Run: info})
	})
}

// report tells the statistics, the metrics, the span and the listeners of the run's outcome, once.
func (l *loop) report(r *run) {
	if r.reported {
		return
	}
	l.mu.Lock()
	r.reported = true
	l.stats.add(&RunRecord{
		DueAt: r.info.DueAt, StartedAt: r.began.wall, CompletedAt: r.ended.wall,
		Attempt: r.info.Attempt, Manual: r.info.Manual, Outcome: r.outcome, Err: r.err,
		Backfill: r.info.Backfill, PassedOver: r.info.PassedOver, FirstPassedOver: r.info.FirstPassedOver,
	})
	l.mu.Unlock()

	if r.outcome == Missed {
		r.def.series.skipped(Missed.String(), 1)
	} else {
		r.def.series.ran(r)
	}
	l.s.tracer.end(r)
	if kind := r.outcome.event(); l.s.hasListener(kind) {
		r.emit(kind)
	}
}

// finishRun frees the loop for the next run.
func (l *loop) finishRun(r *run) {
	l.mu.Lock()
	l.inFlight = nil
	store := l.store
	l.mu.Unlock()
	if store != r.store {
		l.finishInNewStore(store, r.step.Run)
	}
}

// finishInNewStore notes the end of a run during which Exclusive was changed. Should that fail, at
// worst one fixed delay is short.
func (l *loop) finishInNewStore(store cursorStore, o plan.Occurrence) {
	_, _ = store.amend(l.s.life.Halted(), func(c *plan.Cursor, now time.Time) (bool, error) {
		if !o.Manual {
			c.DueAt = timeorder.Later(c.DueAt, o.DueAt) // the cursor may have been handed over before the grant came
		}
		c.Finish(&o, now)
		return true, nil
	})
}

func (r *run) duration() time.Duration { return max(r.ended.steady().Sub(r.began.steady()), 0) }

func (r *run) emit(kind EventKind) {
	e := Event{Kind: kind, Schedule: r.info.Name, Run: r.info}
	if kind != EventRunStarted {
		e.Outcome, e.Err, e.Duration = r.outcome, r.err, r.duration()
	}
	r.l.s.emit(e)
}
