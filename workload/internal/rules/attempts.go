package rules

import (
	"errors"
	"fmt"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/retry"
	"github.com/belfry-go/belfry/workload/driver"
)

// The failures that the rules themselves record.
var (
	leaseExpired  = NewFailure(fmt.Errorf("%w: its owner stopped renewing it", ErrLost))
	leaseReleased = NewFailure(fmt.Errorf("%w: it was released, and runs at most once", ErrLost))
	ownerIsStuck  = NewFailure(fmt.Errorf("its owner had not finished %v after the deadline, and may still be at work", lifecycle.StuckAfter))
	cannotSnooze  = NewFailure(retry.Permanent(errors.New("workload: an at-most-once task cannot snooze: make it AtLeastOnce")))

	// Stopped is the reason for cancelling a task that its scheduler's stop leaves no way to run.
	Stopped = &Failure{AttemptError: NewFailure(belfry.ErrStopped).AttemptError, Ends: driver.Canceled}
)

func acquire(r *driver.Record, c *Command, now time.Time) {
	r.State, r.Reason = driver.Running, 0
	r.Owner, r.StartedAt = c.Owner, now
	r.Attempt++
	r.Token++
	if r.KeyHold == driver.KeyHeldUntilClaim {
		r.KeyHold = driver.KeyFree
	}
	extendLease(r, c.Lease, now)
}

func extendLease(r *driver.Record, length time.Duration, now time.Time) {
	if length > 0 {
		r.ExpiresAt = now.Add(length)
	}
}

func fail(r *driver.Record, f *Failure, steps int, now time.Time) {
	forgiveEarlierFailures(r, steps)
	addError(r, f, now)
	switch {
	case r.CancelRequested():
		finish(r, driver.Canceled, now)
	case f.Ends != 0:
		finish(r, f.Ends, now)
	case driver.Reached(r.Deadline, now):
		finish(r, driver.Expired, now)
	case f.Permanent || IsLastAttempt(r, steps):
		finish(r, driver.Failed, now)
	case f == leaseExpired:
		resume(r, now)
	case f.HasWait:
		requeue(r, driver.BackingOff, now.Add(f.Wait))
	default:
		policy := retry.Policy{Backoff: r.Spec.Backoff, MaxBackoff: r.Spec.MaxBackoff}
		requeue(r, driver.BackingOff, now.Add(policy.Delay(countedAttempts(r, steps))))
	}
}

// skipShortBackoff makes a task due at once whose backoff will be over by the time that it is written.
func skipShortBackoff(r *driver.Record, c *Command, now time.Time) {
	if r.Reason == driver.BackingOff && !c.Failure.HasWait && r.RunAt.Sub(now) <= c.NegligibleBackoff {
		r.RunAt = now
	}
}

// IsLastAttempt reports whether a running task that has recorded so many steps is out of attempts if
// it fails now.
func IsLastAttempt(r *driver.Record, steps int) bool {
	return r.Spec.MaxAttempts >= 0 && countedAttempts(r, steps) >= r.Spec.MaxAttempts
}

// countedAttempts returns the attempts since the last recorded step, the present one included.
func countedAttempts(r *driver.Record, steps int) int {
	switch {
	case r.Notes == nil:
		return r.Attempt
	case steps > r.Notes.Steps:
		return 1
	}
	return r.Attempt - r.Notes.Forgiven
}

// forgiveEarlierFailures gives a task all its attempts again if it has recorded a step since it last
// ended one.
func forgiveEarlierFailures(r *driver.Record, steps int) {
	if steps > 0 && (r.Notes == nil || steps > r.Notes.Steps) {
		editNotes(r, func(n *driver.Notes) { n.Forgiven, n.Steps = r.Attempt-1, steps })
	}
}

// undoClaim makes a claim whose handler was not called count as no start. The Token stays, since it fences.
func undoClaim(r *driver.Record) {
	editNotes(r, func(n *driver.Notes) { n.Declined++ })
	if r.Notes.Declined == r.Token {
		r.StartedAt = time.Time{}
	}
}

// handBack ends an attempt in one of the ways that do not count as an attempt.
func handBack(r *driver.Record, c *Command, now time.Time) {
	switch {
	case r.CancelRequested():
		finish(r, driver.Canceled, now)
		return
	case r.Spec.AtMostOnce && c.Verb == Snooze:
		fail(r, cannotSnooze, 0, now)
		return
	case r.Spec.AtMostOnce && c.Verb != Decline:
		fail(r, leaseReleased, 0, now)
		return
	}
	forgiveEarlierFailures(r, c.Steps)
	r.Attempt--
	switch {
	case c.Verb == Suspend:
		suspension := *c.Suspension
		suspension.Since = now
		editNotes(r, func(n *driver.Notes) { n.Suspension = &suspension })
		requeue(r, driver.Suspended, c.At)
	case c.Verb == Snooze || c.Wait > 0:
		requeue(r, driver.Scheduled, now.Add(max(c.Wait, 0)))
	case c.Verb == Decline:
		requeue(r, dueReason(r), r.RunAt) // it has been waiting all along
	default:
		resume(r, now)
	}
}

// resume queues a task whose attempt was cut short through no fault of its own. It has waited for its
// turn once, so it keeps its rank.
func resume(r *driver.Record, now time.Time) { requeue(r, dueReason(r), now) }

// MayCrashWorker reports whether a task that has just been claimed may be one that kills its process:
// its last two attempts were lost, and it has none left to spare or will never run out.
func MayCrashWorker(r *driver.Record) bool {
	if r.Notes == nil || len(r.Notes.Errors) < 2 {
		return false
	}
	last := r.Notes.Errors[len(r.Notes.Errors)-2:]
	return last[0].Cause == CauseLost && last[1].Cause == CauseLost && (r.Spec.MaxAttempts < 0 || IsLastAttempt(r, 0))
}
