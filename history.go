package belfry

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/runlog"
)

// RunRecord describes an occurrence. Fields that do not apply are zero.
type RunRecord struct {
	DueAt       time.Time `json:"dueAt,omitzero"`
	StartedAt   time.Time `json:"startedAt,omitzero"`
	CompletedAt time.Time `json:"completedAt,omitzero"`
	Attempt     int       `json:"attempt,omitzero"`
	Manual      bool      `json:"manual,omitzero"`
	Outcome     Outcome   `json:"outcome,omitzero"`
	Err         error     `json:"-"`
	Instance    string    `json:"instance,omitzero"` // set in a FleetState, and by Runs
	Task        string    `json:"task,omitzero"`     // the ID of the run's task, in the history of a stored schedule

	// These are as in [ScheduledRun].
	Backfill        string    `json:"backfill,omitzero"`
	PassedOver      int       `json:"passedOver,omitzero"`
	FirstPassedOver time.Time `json:"firstPassedOver,omitzero"`
}

func recordOf(r runlog.Run) RunRecord {
	return RunRecord{
		DueAt: r.DueAt, StartedAt: r.StartedAt, CompletedAt: r.CompletedAt,
		Attempt: r.Attempt, Manual: r.Manual, Outcome: Outcome(r.Outcome), Err: r.Err, Instance: r.Instance, Task: r.Task,
		Backfill: r.Backfill, PassedOver: r.Passed.Count, FirstPassedOver: r.Passed.First,
	}
}

// Runs returns up to limit of a schedule's runs that have ended or were missed, newest first. A limit
// of zero or less means all that are kept.
//
// For an exclusive schedule those are the fleet's last 100, which outlive restarts. They are read
// from the guard, also if this scheduler does not host the schedule, and of an error they keep the
// first KiB of its text. For any other schedule they are this instance's last ten.
func (s *Scheduler) Runs(ctx context.Context, name string, limit int) ([]RunRecord, error) {
	if limit <= 0 {
		limit = runlog.Kept
	}
	l, err := s.registry.find(name)
	if err != nil && !s.mayBeInGuard(name) {
		return nil, err
	}
	if l != nil {
		if def, _ := l.current(); !def.Exclusive {
			return l.ownRuns(limit), nil
		}
	}

	runs, err := s.guardClient.claims.Runs(ctx, name, limit)
	if l != nil && errors.Is(err, ErrNotFound) { // its record has not been made yet
		return nil, nil
	}
	if err != nil {
		return nil, scheduleError(name, err)
	}
	records := make([]RunRecord, len(runs))
	for i, r := range runs {
		records[i] = recordOf(r)
	}
	return records, nil
}

func (l *loop) ownRuns(limit int) (records []RunRecord) {
	l.mu.Lock()
	recent := l.stats.recent
	l.mu.Unlock()
	for _, r := range slices.Backward(expandRecent(recent)) {
		if len(records) < limit && (r.Outcome.ran() || r.Outcome == Missed) {
			r.Instance = l.s.opts.Instance
			records = append(records, r)
		}
	}
	return records
}

func (l *loop) forgetOwnRuns() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stats.recent = nil
}

const keptRecent = 10

// runStats is what a schedule has done on this instance.
type runStats struct {
	startedAt, completedAt, succeededAt time.Time
	outcome                             Outcome
	err                                 error
	counts                              [Missed]uint64
	recent                              []compactRun // only appended to, so snapshots share it
}

func (s *runStats) add(r *RunRecord) {
	repeat := r.Outcome == GuardFailed && s.outcome == GuardFailed
	s.outcome, s.err = r.Outcome, r.Err
	s.counts[r.Outcome-1]++
	if r.Outcome.ran() {
		s.startedAt, s.completedAt = r.StartedAt, r.CompletedAt
	}
	if r.Outcome == Succeeded {
		s.succeededAt = r.CompletedAt
	}
	if repeat {
		return
	}
	if n := len(s.recent); n == cap(s.recent) && n >= keptRecent/2 {
		s.recent = append(make([]compactRun, 0, keptRecent+2), s.recent[max(n-keptRecent+1, 0):]...)
	}
	s.recent = append(s.recent, compact(r))
}

// compactRun is a RunRecord in under a third of the space, which every idle schedule pays ten times.
type compactRun struct {
	completedAt int64         // Unix nanoseconds
	due, start  time.Duration // before that
	attempt     int32
	outcome     Outcome
	manual      bool
	rare        *rareDetails // nil if they are all zero
}

type rareDetails struct {
	err             error
	backfill        string
	passedOver      int
	firstPassedOver time.Time
}

func compact(r *RunRecord) compactRun {
	c := compactRun{completedAt: r.CompletedAt.UnixNano(), attempt: int32(r.Attempt), outcome: r.Outcome, manual: r.Manual}
	if r.Outcome != GuardFailed {
		c.due = r.CompletedAt.Sub(r.DueAt)
	}
	if r.Outcome.ran() {
		c.start = r.CompletedAt.Sub(r.StartedAt)
	}
	if r.Err != nil || r.Backfill != "" || r.PassedOver > 0 {
		c.rare = &rareDetails{r.Err, r.Backfill, r.PassedOver, r.FirstPassedOver}
	}
	return c
}

// expandRecent returns the last ten, oldest first.
func expandRecent(recent []compactRun) []RunRecord {
	records := make([]RunRecord, 0, keptRecent)
	for _, c := range recent[max(len(recent)-keptRecent, 0):] {
		r := RunRecord{CompletedAt: time.Unix(0, c.completedAt), Attempt: int(c.attempt), Manual: c.manual, Outcome: c.outcome}
		if c.outcome != GuardFailed {
			r.DueAt = r.CompletedAt.Add(-c.due)
		}
		if c.outcome.ran() {
			r.StartedAt = r.CompletedAt.Add(-c.start)
		}
		if d := c.rare; d != nil {
			r.Err, r.Backfill, r.PassedOver, r.FirstPassedOver = d.err, d.backfill, d.passedOver, d.firstPassedOver
		}
		records = append(records, r)
	}
	return records
}
