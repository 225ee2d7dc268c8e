package belfry

import (
	"iter"
	"time"
)

// ScheduleState is a snapshot of one schedule, as this instance sees it.
type ScheduleState struct {
	Name            string
	Running, Paused bool // Running includes the waits between attempts
	Ended           bool // its trigger has had its last occurrence, and that run is over

	// NextDue is zero if the schedule is paused or has ended, or if the answer depends on when the
	// run in flight ends. NextStart is NextDue, put off by InitialDelay and Jitter.
	NextDue, NextStart time.Time

	LastStartedAt, LastCompletedAt, LastSucceededAt time.Time // of runs on this instance
	LastOutcome                                     Outcome
	LastError                                       error // that goes with LastOutcome

	Backfill *BackfillState // nil unless one is pending
	Fleet    *FleetState    // nil unless the schedule is exclusive
	Problems []Problem

	counts [Missed]uint64
	recent []compactRun
}

// BackfillState is the progress of a call to [Scheduler.Backfill].
type BackfillState struct {
	ID    string    `json:"id"` // as in its runs' [ScheduledRun].Backfill
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
	Done  int       `json:"done"`           // how many of its runs have ended, with any outcome
	Total int       `json:"total,omitzero"` // 0 if the trigger could not be asked in advance, as one of your own cannot
}

// FleetState is an exclusive schedule's record in the guard. Other instances' changes show within
// 30 seconds, or after [Scheduler.Refresh]. Its times are on the guard's clock.
type FleetState struct {
	SeenAt     time.Time `json:"seenAt,omitzero"`     // when the record was last read, if it has been
	Current    RunRecord `json:"current,omitzero"`    // the run in progress, if any; its Instance holds the claim
	LeaseUntil time.Time `json:"leaseUntil,omitzero"` // of that claim
	Stuck      bool      `json:"stuck,omitzero"`      // that run's job goes on although its context has ended

	// These are of runs that have ended on any instance, however long ago. A failure is an outcome for
	// which [Outcome.IsFailure] holds.
	Last        RunRecord `json:"last,omitzero"`
	LastSuccess RunRecord `json:"lastSuccess,omitzero"`
	LastFailure RunRecord `json:"lastFailure,omitzero"`
}

// Count returns how many occurrences have ended in o on this instance. For GuardFailed it counts
// each try.
func (s ScheduleState) Count(o Outcome) uint64 {
	if o < Succeeded || o > Missed {
		return 0
	}
	return s.counts[o-1]
}

// Recent returns this instance's last ten outcomes, oldest first.
func (s ScheduleState) Recent() []RunRecord { return expandRecent(s.recent) }

// State returns a snapshot of one schedule, and whether there is one of that name. It does no I/O.
func (s *Scheduler) State(name string) (ScheduleState, bool) {
	l, err := s.registry.find(name)
	if err != nil {
		return ScheduleState{}, false
	}
	status := l.status(s.now())
	return status.state(), true
}

// States returns a snapshot of every schedule, by name.
func (s *Scheduler) States() []ScheduleState {
	loops, now := s.registry.byName(), s.now()
	states := make([]ScheduleState, len(loops))
	for i, l := range loops {
		status := l.status(now)
		states[i] = status.state()
	}
	return states
}

// Summary is as much of a schedule as it takes to search, sort or count very many.
type Summary struct {
	Name, Group string
	Running     bool // here or, if the schedule is exclusive, on any instance
	Paused      bool
	Troubled    bool    // its state has Problems
	LastOutcome Outcome // the fleet's, if the schedule is exclusive

	// NextStart is when the schedule plans its next run, jitter included. It is zero if the schedule
	// is paused or has ended, or the scheduler is not running, and may be during a run.
	NextStart time.Time
}

// Summaries yields a summary of each schedule, in no particular order. Unlike [Scheduler.States] it
// allocates nothing for each. It holds no lock while it yields.
func (s *Scheduler) Summaries() iter.Seq[Summary] {
	return func(yield func(Summary) bool) {
		loops, now := s.registry.unsorted(), s.now()
		for _, l := range loops {
			status := l.status(now)
			if !yield(status.summary()) {
				return
			}
		}
	}
}

// Upcoming yields the times at which a schedule will be due if its runs take no time. Unlike
// [Occurrences] it goes on from the schedule's history, and yields nothing while that is paused.
//
// It passes over the times that come less than gap after the one before, at no cost. For a trigger
// of your own, which only the schedule may call, it yields the next time alone.
func (s *Scheduler) Upcoming(name string, gap time.Duration) iter.Seq[time.Time] {
	return func(yield func(time.Time) bool) {
		if l, err := s.registry.find(name); err == nil {
			now := s.now()
			status := l.status(now)
			status.def.rules.Upcoming(status.nextDue, now.wall, gap)(yield)
		}
	}
}
