package rules

import (
	"cmp"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// How long finished tasks are kept if nobody has chosen.
const (
	DefaultRetention       = 24 * time.Hour
	DefaultFailedRetention = 30 * 24 * time.Hour
)

// never is the PruneAt of a task that is kept for ever.
var never = time.Date(9999, time.December, 30, 0, 0, 0, 0, time.UTC)

// AfterEveryPruneAt is a time that selects finished tasks whatever their retention.
var AfterEveryPruneAt = never.Add(time.Hour)

// IsFailure reports whether a finished task is kept as a failure.
func IsFailure(state driver.State) bool { return state == driver.Failed || state == driver.Expired }

// RetentionOf returns how long a task with the given spec is kept in the given state, which is negative
// for ever, and whether anyone chose that. finisher is from the options of the scheduler that ends it.
func RetentionOf(spec *driver.Spec, state driver.State, finisher driver.Retention) (d time.Duration, chosen bool) {
	own, submitter := spec.Retention, spec.SubmitterRetention
	finished := cmp.Or(own.Finished, Longer(submitter.Finished, finisher.Finished))
	if !IsFailure(state) {
		return cmp.Or(finished, DefaultRetention), finished != 0
	}
	failed := cmp.Or(own.Failed, Longer(submitter.Failed, finisher.Failed))
	return cmp.Or(failed, Longer(finished, DefaultFailedRetention)), failed != 0
}

// Longer returns the longer of two retentions, where negative is for ever.
func Longer(a, b time.Duration) time.Duration {
	if a < 0 || b < 0 {
		return -1
	}
	return max(a, b)
}

// retain writes into a record when it may be deleted, so that every process goes by the same time.
func retain(r *driver.Record, finisher driver.Retention) {
	r.Keep, r.PruneAt = driver.KeepUnknown, time.Time{}
	if !r.State.Terminal() {
		return
	}
	d, chosen := RetentionOf(r.Spec, r.State, finisher)
	until := r.FinishedAt.Add(d)
	if d < 0 {
		until = never
	}
	switch {
	case r.Parent != "":
		r.Keep = driver.KeepLinked
	case HasChildren(r) && d < 0:
		r.Keep = driver.KeepLinked
	case HasChildren(r):
		r.Keep, r.WakeAt = driver.KeepLinked, until
	case IsFailure(r.State):
		r.Keep, r.PruneAt = driver.KeepFailed, until
	case chosen:
		r.Keep, r.PruneAt = driver.KeepChosen, until
	default:
		r.Keep, r.PruneAt = driver.KeepDefault, until
	}
}

// HasChildren reports whether the task has started child tasks.
func HasChildren(r *driver.Record) bool { return r.Notes != nil && r.Notes.HasChildren }
