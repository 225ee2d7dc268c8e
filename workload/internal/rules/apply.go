package rules

import (
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// frontOfPartition is the position of the task that has an ordered partition's turn. A submission that
// commits late may have a lower number than that task was given, and must not run between its attempts.
const frontOfPartition = -1

// Apply turns r into the record that follows from c at the given time, or returns an error and leaves
// r as it was. Only the jitter of a backoff is not decided by its arguments. It works in place because
// closures cannot afford the copies.
//
// A task that becomes ready or held anew gets Rank 0, which tells the caller to put it at the back of
// its queue. When r is due, callers apply a Tick before any command that does not need the lease.
func Apply(r *driver.Record, c *Command, now time.Time) error {
	if err := check(r, c, now); err != nil {
		return err
	}
	if r.State == driver.Running && now.Before(r.StartedAt) {
		now = r.StartedAt // the caller's estimate of the store's clock may lag a little
	}
	switch c.Verb {
	case Accept:
		r.CreatedAt = now
		holdKey(r)
		restart(r, now)
	case Tick:
		tick(r, c.Steps, now)
	case Acquire:
		acquire(r, c, now)
	case Cancel:
		cancel(r, c.Failure, now)
	case Retry:
		retryByHand(r, now)
	case Reschedule:
		reschedule(r, c.At, now)
	case Replace:
		r.Payload = c.Data
		reschedule(r, c.At, now)
	case TakeKeyBack:
		holdKey(r)
	case Wake:
		r.RunAt = now
	case MakeReady:
		makeReady(r, c.TakeTurn)
	case Hold:
		r.Reason = driver.Held
	case MoveUp:
		r.Rank = c.Rank
	case Renew:
		extendLease(r, c.Lease, now)
		editNotes(r, func(n *driver.Notes) { n.RenewedAt = now.UTC() })
	case Report:
		editNotes(r, func(n *driver.Notes) { n.Progress, n.Message = c.Fraction, c.Message })
	case Checkpoint:
		r.Checkpoint = c.Data
	case Adopt:
		editNotes(r, func(n *driver.Notes) { n.HasChildren = true })
	case Complete:
		r.Result = c.Data
		finish(r, driver.Completed, now)
	case Fail:
		fail(r, c.Failure, c.Steps, now)
		skipShortBackoff(r, c, now)
	case Decline:
		undoClaim(r)
		handBack(r, c, now)
	case Snooze, Suspend, Release:
		handBack(r, c, now)
	}
	planNext(r, now)
	return nil
}

// restart queues the task for its RunAt, with its whole deadline ahead of it.
func restart(r *driver.Record, now time.Time) {
	requeue(r, driver.Scheduled, r.RunAt)
	if r.Spec.Deadline <= 0 {
		return
	}
	if r.RunAt.After(now) {
		now = r.RunAt
	}
	r.Deadline = now.Add(r.Spec.Deadline)
}

func cancel(r *driver.Record, reason *Failure, now time.Time) {
	if r.State == driver.Running {
		editNotes(r, func(n *driver.Notes) { n.CancelRequested = true })
		return
	}
	if reason != nil {
		addError(r, reason, now)
	}
	finish(r, driver.Canceled, now)
}

// retryByHand counts the attempts afresh. The errors so far are set apart, so that no two in one list
// have the same number.
func retryByHand(r *driver.Record, now time.Time) {
	editNotes(r, func(n *driver.Notes) {
		n.EarlierErrors, n.Errors = newest(slices.Concat(n.EarlierErrors, n.Errors)), nil
		n.CancelRequested, n.Forgiven, n.Steps = false, 0, 0
		n.Retries++
		n.StartsBeforeRetry = r.Token - n.Declined
	})
	r.Attempt, r.Position = 0, 0
	r.FinishedAt = time.Time{}
	// A child that was cancelled with its parent keeps the time that the parent chose for it.
	if r.Parent == "" || r.HasStarted() || r.RunAt.Before(now) {
		r.RunAt = now
	}
	holdKey(r)
	restart(r, now)
}

// Retries returns how often a task has been retried by hand.
func Retries(r *driver.Record) int {
	if r.Notes == nil {
		return 0
	}
	return r.Notes.Retries
}

// reschedule moves a queued task's time. The deadline of one that has not started moves with it, as if
// it had been submitted for that time.
func reschedule(r *driver.Record, at, now time.Time) {
	wasDue := r.Reason == driver.Ready || r.Reason == driver.Held
	if !at.After(now) {
		if wasDue {
			return // it keeps its place in the queue
		}
		at = now
	}
	r.RunAt = at
	if !hasStartedSinceRetry(r) {
		restart(r, now)
	}
	r.Reason = driver.Scheduled
}

// hasStartedSinceRetry cannot go by Attempt, which a snooze gives back.
func hasStartedSinceRetry(r *driver.Record) bool {
	if Retries(r) == 0 {
		return r.HasStarted()
	}
	return r.Token-r.Notes.Declined > r.Notes.StartsBeforeRetry
}

func makeReady(r *driver.Record, takeTurn bool) {
	r.Reason, r.Rank = driver.Ready, 0
	if takeTurn {
		r.Position = frontOfPartition
	}
}

func requeue(r *driver.Record, reason driver.Reason, at time.Time) {
	r.State, r.Reason, r.RunAt = driver.Queued, reason, at
	r.Owner, r.ExpiresAt = "", time.Time{}
}

// dueReason is the reason of a task whose time has come. One with a partition waits outside the ready
// index until that admits it, so that no claim has to scan past it.
func dueReason(r *driver.Record) driver.Reason {
	if r.Partition != "" {
		return driver.Held
	}
	return driver.Ready
}

func finish(r *driver.Record, state driver.State, now time.Time) {
	r.State, r.Reason = state, 0
	r.FinishedAt, r.ExpiresAt = now, time.Time{}
	if r.KeyHold != driver.KeyFree && !keepsKey(r) {
		r.KeyHold = driver.KeyFree
	}
}
