package belfry

import (
	"time"
)

const keptRuns = 10

// tally is what a schedule has done on this instance.
type tally struct {
	startedAt, completedAt, succeededAt time.Time
	outcome                             Outcome
	err                                 error
	counts                              [Missed]uint64
	recent                              []entry // only appended to, so snapshots share it
}

func (t *tally) add(r RunRecord) {
	repeat := r.Outcome == GuardFailed && t.outcome == GuardFailed
	t.outcome, t.err = r.Outcome, r.Err
	t.counts[r.Outcome-1]++
	if r.Outcome.ran() {
		t.startedAt, t.completedAt = r.StartedAt, r.CompletedAt
	}
	if r.Outcome == Succeeded {
		t.succeededAt = r.CompletedAt
	}
	if repeat {
		return
	}
	if n := len(t.recent); n == cap(t.recent) && n >= keptRuns {
		t.recent = append(make([]entry, 0, keptRuns+6), t.recent[n-keptRuns+1:]...)
	}
	t.recent = append(t.recent, compact(&r))
}

// entry is a RunRecord in less than half the space, which every idle schedule pays ten times.
type entry struct {
	completedAt int64         // Unix nanoseconds
	due, start  time.Duration // before that
	err         error
	attempt     int32
	outcome     Outcome
	manual      bool
}

func compact(r *RunRecord) entry {
	e := entry{completedAt: r.CompletedAt.UnixNano(), err: r.Err, attempt: int32(r.Attempt), outcome: r.Outcome, manual: r.Manual}
	if r.Outcome != GuardFailed {
		e.due = r.CompletedAt.Sub(r.DueAt)
	}
	if r.Outcome.ran() {
		e.start = r.CompletedAt.Sub(r.StartedAt)
	}
	return e
}

func (e *entry) expand() RunRecord {
	r := RunRecord{CompletedAt: time.Unix(0, e.completedAt), Attempt: int(e.attempt), Manual: e.manual, Outcome: e.outcome, Err: e.err}
	if e.outcome != GuardFailed {
		r.DueAt = r.CompletedAt.Add(-e.due)
	}
	if e.outcome.ran() {
		r.StartedAt = r.CompletedAt.Add(-e.start)
	}
	return r
}
