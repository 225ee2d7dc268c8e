package operate

import (
	"slices"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// ProblemsOf returns a stored schedule's problems, except that this process lacks its calendar. If every process
// does, the schedule soon shows as overdue.
func ProblemsOf(s *workload.StoredSchedule) []belfry.Problem {
	nothingAmiss := !s.NextDue.IsZero() || s.Paused || s.Running || s.Ended // as a process with the calendar has stored it
	return slices.DeleteFunc(slices.Clone(s.Problems), func(p belfry.Problem) bool {
		return p.Kind == workload.ProblemUnreadable && s.Calendar != "" && nothingAmiss
	})
}
