package belfry

import (
	"fmt"
	"time"

	"github.com/belfry-go/belfry/internal/lifecycle"
)

// ScheduleState is a snapshot of one schedule, as this instance sees it.
type ScheduleState struct {
	Name            string
	Running, Paused bool // Running includes the waits between attempts

	// NextDue is zero if the schedule is paused or finished, or if the answer depends on when the
	// run in flight ends.
	NextDue time.Time

	LastStartedAt, LastCompletedAt, LastSucceededAt time.Time // of runs on this instance
	LastOutcome                                     Outcome
	LastError                                       error // that goes with LastOutcome

	Fleet    *FleetState // nil unless the schedule is exclusive
	Problems []Problem

	counts [Missed]uint64
	recent []entry
}

// FleetState is an exclusive schedule's record in the guard. Other instances' changes show within
// 30 seconds. Its times are on the guard's clock.
type FleetState struct {
	SeenAt     time.Time `json:"seenAt,omitzero"`     // when the record was last read, if it has been
	Current    RunRecord `json:"current,omitzero"`    // the run in progress, if any; its Instance holds the claim
	LeaseUntil time.Time `json:"leaseUntil,omitzero"` // of that claim
	Last       RunRecord `json:"last,omitzero"`       // the last run that ended, on any instance
}

// RunRecord describes an occurrence. Fields that do not apply are zero.
type RunRecord struct {
	DueAt       time.Time `json:"dueAt,omitzero"`
	StartedAt   time.Time `json:"startedAt,omitzero"`
	CompletedAt time.Time `json:"completedAt,omitzero"`
	Attempt     int       `json:"attempt,omitzero"`
	Manual      bool      `json:"manual,omitzero"`
	Outcome     Outcome   `json:"outcome,omitzero"`
	Err         error     `json:"-"`
	Instance    string    `json:"instance,omitzero"` // set in a FleetState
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
func (s ScheduleState) Recent() []RunRecord {
	records := make([]RunRecord, 0, keptRuns)
	for _, e := range s.recent[max(len(s.recent)-keptRuns, 0):] {
		records = append(records, e.expand())
	}
	return records
}

// State returns a snapshot of one schedule, and whether there is one of that name. It does no I/O.
func (s *Scheduler) State(name string) (state ScheduleState, ok bool) {
	l, err := s.find(name)
	if err == nil {
		l.snapshot(&state, s.now())
	}
	return state, err == nil
}

// States returns a snapshot of every schedule, by name.
func (s *Scheduler) States() []ScheduleState {
	loops, now := s.sortedLoops(), s.now()
	states := make([]ScheduleState, len(loops))
	for i, l := range loops {
		l.snapshot(&states[i], now)
	}
	return states
}

// overdueAfter is how long a run may be owed before that is a problem.
const overdueAfter = time.Minute

func overdue(owedAt time.Time, now instant) bool {
	return !owedAt.IsZero() && now.wall.Sub(owedAt) > overdueAfter
}

// snapshot fills in state, and returns the definition that goes with it. It calls no user code.
func (l *loop) snapshot(state *ScheduleState, now instant) *definition {
	l.mu.Lock()
	def, book, r, t := l.def, l.book, l.inFlight, &l.tally
	state.Name, state.Running = l.name, r != nil && !r.reported
	state.LastStartedAt, state.LastCompletedAt, state.LastSucceededAt = t.startedAt, t.completedAt, t.succeededAt
	if state.Running {
		state.LastStartedAt = r.began.wall
	}
	state.LastOutcome, state.LastError, state.counts, state.recent = t.outcome, t.err, t.counts, t.recent
	stuck, parked, promise, owedAt := r != nil && r.stuck, l.parked, l.promise, l.owedAt
	st := book.read(now)
	l.mu.Unlock()

	problem := func(kind ProblemKind, format string, args ...any) {
		state.Problems = append(state.Problems, Problem{kind, l.name, fmt.Sprintf(format, args...)})
	}
	if stuck {
		problem(ProblemStuck, "the job goes on although its context has ended")
	}
	if parked != nil {
		problem(ProblemParked, "%v", parked)
	}
	if shared, ok := book.(*sharedLedger); ok {
		var trouble error
		if state.Fleet, trouble = shared.describe(); trouble != nil {
			problem(ProblemGuardFailing, "%v", trouble)
		}
	}
	if st.DueAt.Sub(st.now) > time.Second {
		problem(ProblemHistoryInFuture, "its last run was due at %v, so it waits for the clock to pass that; Forget resets it", st.DueAt)
	}

	state.Paused = st.paused
	phase := l.s.life.Phase()
	if st.paused || l.s.opts.Disabled || phase > lifecycle.Running {
		return def
	}
	if r != nil && !state.Running {
		st.complete(r.ended.wall.Add(st.skew)) // as its release is about to
	}
	if !def.foreign {
		state.NextDue = def.expected(&st, state.Running)
	} else if promise != nil && promise.history == st.History {
		state.NextDue = promise.due
	}
	if r != nil && owedAt.IsZero() && !state.NextDue.IsZero() && !def.foreign { // the loop is too busy to plan
		due := def.following(st.Since, st.DueAt, st.DueAt)
		owedAt = st.local(due).Add(def.offset(st.Since, due))
	}
	if overdue(owedAt, now) {
		problem(ProblemOverdue, "a run has been owed for %v", now.wall.Sub(owedAt).Truncate(time.Second))
	}
	return def
}

// expected returns the next due time of a built-in trigger, as the loop will plan it.
func (d *definition) expected(st *standing, running bool) time.Time {
	if t, ok := d.Trigger.(interval); ok && t.kind == afterRun && (running || !st.heldUntil.IsZero()) && !st.lastManual {
		return time.Time{}
	}
	if st.began.IsZero() {
		st.restart(st.now)
	}
	next, _ := d.next(st, time.Time{})
	return next.due
}

func (b *sharedLedger) describe() (*FleetState, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	v := &b.view
	f := &FleetState{SeenAt: v.readAt, Last: v.last}
	if v.run.nonce != 0 {
		f.Current, f.LeaseUntil = v.run.describe(), v.run.expiry()
	}
	return f, b.trouble
}
