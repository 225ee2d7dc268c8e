package operate

import (
	"fmt"
	"slices"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/timetext"
	"github.com/belfry-go/belfry/workload"
)

// ProblemsOfStored returns a stored schedule's problems, except that this process lacks its calendar. If every process
// does, the schedule soon shows as overdue.
func ProblemsOfStored(s *workload.StoredSchedule) []belfry.Problem {
	nothingAmiss := !s.NextDue.IsZero() || s.Paused || s.Running || s.Ended // as a process with the calendar has stored it
	return slices.DeleteFunc(slices.Clone(s.Problems), func(p belfry.Problem) bool {
		return p.Kind == workload.ProblemUnreadable && s.Calendar != "" && nothingAmiss
	})
}

// ProblemOwnerSilent is the problem of an exclusive schedule whose claim has run out during a run.
const ProblemOwnerSilent belfry.ProblemKind = "owner_silent"

// ProblemsOfState returns a schedule's problems, and [ProblemOwnerSilent] if that held when the guard was read.
func ProblemsOfState(state *belfry.ScheduleState) []belfry.Problem {
	f := state.Fleet
	if f == nil || f.LeaseUntil.IsZero() || !f.LeaseUntil.Before(f.SeenAt) {
		return state.Problems
	}
	ago := timetext.FormatDuration(max(f.SeenAt.Sub(f.LeaseUntil).Round(time.Second), time.Second))
	detail := fmt.Sprintf("%s stopped renewing its claim, which ended %s ago", f.Current.Instance, ago)
	return append(slices.Clone(state.Problems), belfry.Problem{Kind: ProblemOwnerSilent, Schedule: state.Name, Detail: detail})
}
