package rules

import (
	"time"

	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/workload/driver"
)

// IsDue reports whether a Tick would change r.
func IsDue(r *driver.Record, now time.Time) bool {
	return !r.State.Terminal() && r.Format <= driver.Format && driver.Reached(r.WakeAt, now)
}

func tick(r *driver.Record, steps int, now time.Time) {
	switch {
	case r.State != driver.Running:
	case driver.Reached(r.ExpiresAt, now):
		fail(r, leaseExpired, steps, now)
	case isStuck(r, now):
		fail(r, ownerIsStuck, steps, now)
	}
}

// isStuck reports whether a running task is so far past its deadline that its owner has lost it. Readers
// show it as expired from then on, whether or not that has been written.
func isStuck(r *driver.Record, now time.Time) bool {
	return !r.Deadline.IsZero() && driver.Reached(r.Deadline.Add(lifecycle.StuckAfter), now)
}

// planNext makes a queued task due if its time has come, expires one that is too late, and works out
// when time next changes the task.
func planNext(r *driver.Record, now time.Time) {
	r.WakeAt = time.Time{}
	late := driver.Reached(r.Deadline, now)
	switch {
	case r.State.Terminal():
	case r.State == driver.Running && late:
		r.WakeAt = driver.Earliest(r.ExpiresAt, r.Deadline.Add(lifecycle.StuckAfter))
	case r.State == driver.Running:
		r.WakeAt = driver.Earliest(r.ExpiresAt, r.Deadline)
	case late:
		finish(r, driver.Expired, now)
	case r.Reason == driver.Ready || r.Reason == driver.Held:
		r.WakeAt = r.Deadline
	case r.RunAt.IsZero() && r.Reason == driver.Suspended, r.RunAt.After(now):
		r.WakeAt = driver.Earliest(r.RunAt, r.Deadline)
	default:
		r.Reason, r.Rank, r.WakeAt = dueReason(r), 0, r.Deadline
	}
	if r.Reason != driver.Suspended && r.Notes != nil && r.Notes.Suspension != nil {
		editNotes(r, func(n *driver.Notes) { n.Suspension = nil })
	}
}
