package rules

import (
	"fmt"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// holdKey makes a task that is being submitted or retried hold its key, as far as its scope goes.
func holdKey(r *driver.Record) {
	switch {
	case r.Key == "":
	case r.Spec.Unique != driver.UntilStarted:
		r.KeyHold = driver.KeyHeld
	case !r.HasStarted():
		r.KeyHold = driver.KeyHeldUntilClaim
	}
}

// ClaimFreesKey reports whether a task has a key that it holds only until it starts.
func ClaimFreesKey(r *driver.Record) bool { return r.Key != "" && r.Spec.Unique == driver.UntilStarted }

// keepsKey reports whether a task that has finished goes on holding its key.
func keepsKey(r *driver.Record) bool {
	switch r.Spec.Unique {
	case driver.UntilStarted, driver.UntilFinished:
		return false
	case driver.UnlessFailed:
		// A task that may run only once may have done its work, however it ended.
		return r.State == driver.Completed || r.Spec.AtMostOnce && r.HasStarted()
	}
	return true
}

// MayHaveLetGo reports whether a task that held its key a moment ago has ended without success and given
// the key up, or may do so once the passing of time has been written.
func MayHaveLetGo(holder *driver.Record, now time.Time) bool {
	if holder.State.Terminal() {
		return holder.State != driver.Completed && holder.KeyHold == driver.KeyFree
	}
	return IsDue(holder, now)
}

// KeyPassedOn returns the refusal to retry a task whose key another now holds.
func KeyPassedOn(holder driver.TaskID) error {
	return fmt.Errorf("%w: its key has passed to task %s", ErrNotRetryable, holder)
}
