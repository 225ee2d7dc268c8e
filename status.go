package belfry

import (
	"fmt"
	"time"

	"github.com/belfry-go/belfry/internal/claim"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/plan"
	"github.com/belfry-go/belfry/internal/timeorder"
)

// overdueAfter is how long a run may be owed before that is a problem.
const overdueAfter = time.Minute

// status is how a schedule is doing. States, summaries, the probe and the gauges are all views of it.
type status struct {
	def      *definition
	stats    runStats
	record   *claim.Record // nil unless the schedule is exclusive
	seenAt   time.Time     // when the record was read
	backfill *plan.Backfill

	running, paused, ended bool
	nextDue, nextStart     time.Time     // on the store's clock
	skew                   time.Duration // that clock less the scheduler's
	launched               bool          // and the scheduler is not stopping

	// The problems.
	stuck     bool
	overdueBy time.Duration
	parked    error
	guardErr  error
	futureDue time.Time // of the last run, if the clock has stepped back past it
}

// status does no I/O, and calls neither a job nor a trigger of the user's.
func (l *loop) status(now instant) status {
	l.mu.Lock()
	s := status{def: l.def, stats: l.stats, parked: l.parked}
	r, memo, launchedAt := l.inFlight, l.memo, l.launchedAt
	at := l.store.read(now)
	if r != nil && !r.reported {
		s.running, s.stuck, s.stats.startedAt = true, r.isStuckLocked(), r.began.wall
	} else if r != nil && !at.LastManual {
		at.CompletedAt = r.ended.wall.Add(at.Skew) // as its release is about to set it
	}
	l.mu.Unlock()

	active := !l.s.opts.Disabled && l.s.life.Phase() <= lifecycle.Running
	s.launched = active && !launchedAt.IsZero()
	owedSince := s.addPosition(&at, memo, active)

	// What was owed before this instance began is not its delay.
	if s.launched && !owedSince.IsZero() {
		s.noteOwedFor(now.wall.Sub(timeorder.Later(at.local(owedSince), timeorder.Earlier(launchedAt, now.wall))))
	}
	return s
}

func (s *status) noteOwedFor(d time.Duration) {
	if d > overdueAfter {
		s.overdueBy = d
	}
}

// addPosition fills in what follows from the cursor and the record. Unless the schedule is active,
// it has no next run. It returns since when a run has been owed, if one is.
func (s *status) addPosition(at *position, memo *plan.Memo, active bool) (owedSince time.Time) {
	s.record, s.seenAt, s.guardErr, s.skew = at.Record, at.SeenAt, at.Trouble, at.Skew
	s.paused, s.backfill = at.Paused, at.Backfill
	s.stuck = s.stuck || !at.HeldUntil.IsZero() && at.Record.Run.Stuck
	if at.DueAt.Sub(at.Now) > time.Second {
		s.futureDue = at.DueAt
	}
	if s.parked != nil {
		return time.Time{}
	}

	if at.Began.IsZero() { // as if it began now
		at.Began, at.Since = at.Now, at.Now
	}
	running := s.running || !at.HeldUntil.IsZero()
	outlook := s.def.rules.Outlook(&at.Cursor, at.Now, running, memo)
	s.ended = outlook.Ended && !running && at.Unfinished == nil
	if s.paused || !active {
		return time.Time{}
	}
	s.nextDue, s.nextStart = outlook.DueAt, outlook.StartAt
	return outlook.OwedSince
}

// lastOutcome is the fleet's, if the schedule is exclusive.
func (s *status) lastOutcome() Outcome {
	if s.record != nil {
		return Outcome(s.record.Last.Outcome)
	}
	return s.stats.outcome
}

// lastSuccess returns the latest that is known, on any instance.
func (s *status) lastSuccess() time.Time {
	if s.record == nil {
		return s.stats.succeededAt
	}
	return timeorder.Later(s.stats.succeededAt, s.record.History.LastSuccess().CompletedAt)
}

func (s *status) troubled() bool {
	return s.stuck || s.parked != nil || s.guardErr != nil || !s.futureDue.IsZero() || s.overdueBy > 0
}

func (s *status) problems() (problems []Problem) {
	add := func(kind ProblemKind, format string, args ...any) {
		problems = append(problems, Problem{kind, s.def.Name, fmt.Sprintf(format, args...)})
	}
	if s.stuck {
		add(ProblemStuck, "the job goes on although its context has ended")
	}
	if s.parked != nil {
		add(ProblemParked, "%v", s.parked)
	}
	if s.guardErr != nil {
		add(ProblemGuardFailing, "%v", s.guardErr)
	}
	if !s.futureDue.IsZero() {
		add(ProblemHistoryInFuture, "its last run was due at %v, so it waits for the clock to pass that; Forget resets it", s.futureDue)
	}
	if s.overdueBy > 0 {
		add(ProblemOverdue, "a run has been owed for %v", s.overdueBy.Truncate(time.Second))
	}
	return problems
}

func (s *status) summary() Summary {
	summary := Summary{
		Name: s.def.Name, Group: s.def.Group, Running: s.running || s.record != nil && s.record.Run.Held(),
		Paused: s.paused, Troubled: s.troubled(), LastOutcome: s.lastOutcome(),
	}
	if s.launched && !s.nextStart.IsZero() {
		summary.NextStart = s.nextStart.Add(-s.skew)
	}
	return summary
}

func (s *status) state() ScheduleState {
	state := ScheduleState{
		Name: s.def.Name, Running: s.running, Paused: s.paused, Ended: s.ended, NextDue: s.nextDue, NextStart: s.nextStart,
		LastStartedAt: s.stats.startedAt, LastCompletedAt: s.stats.completedAt, LastSucceededAt: s.stats.succeededAt,
		LastOutcome: s.stats.outcome, LastError: s.stats.err, Problems: s.problems(),
		counts: s.stats.counts, recent: s.stats.recent,
	}
	if b := s.backfill; b != nil {
		state.Backfill = &BackfillState{ID: b.ID, From: b.From, Until: b.Until, Done: b.Done, Total: b.Total}
	}
	if r := s.record; r != nil {
		state.Fleet = &FleetState{
			SeenAt: s.seenAt, Last: recordOf(r.Last),
			LastSuccess: recordOf(r.History.LastSuccess()), LastFailure: recordOf(r.History.LastFailure()),
		}
		if r.Run.Held() {
			state.Fleet.Current, state.Fleet.LeaseUntil, state.Fleet.Stuck = recordOf(r.Run.Describe()), r.Run.Expiry(), s.stuck
		}
	}
	return state
}

func (s *status) report() ScheduleReport {
	return ScheduleReport{Definition: s.def.ScheduleDefinition, State: s.state(), trigger: s.def.rules.Trigger.Text}
}
