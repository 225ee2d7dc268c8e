package rules

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/retry"
	"github.com/belfry-go/belfry/workload/driver"
)

// maxErrors is how many errors a task keeps.
const maxErrors = 10

// frontOfPartition is the position of the task that has an ordered partition's turn. A submission that
// commits late may have a lower number than that task was given, and must not run between its attempts.
const frontOfPartition = -1

// The failures that the rules themselves record.
var (
	leaseExpired  = NewFailure(fmt.Errorf("%w: its owner stopped renewing it", ErrLost))
	leaseReleased = NewFailure(fmt.Errorf("%w: it was released, and runs at most once", ErrLost))
	ownerIsStuck  = NewFailure(fmt.Errorf("its owner had not finished %v after the deadline, and may still be at work", lifecycle.StuckAfter))
	cannotSnooze  = NewFailure(retry.Permanent(errors.New("workload: an at-most-once task cannot snooze: make it AtLeastOnce")))

	// Stopped is the reason for cancelling a task that its scheduler's stop leaves no way to run.
	Stopped = &Failure{AttemptError: NewFailure(belfry.ErrStopped).AttemptError, Ends: driver.Canceled}
)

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

// check returns why c cannot be applied to r.
func check(r *driver.Record, c *Command, now time.Time) error {
	switch {
	case r.Format > driver.Format:
		return ErrNewerRelease
	case c.Verb.NeedsLease():
		if r.State != driver.Running || r.Token != c.Token || r.Owner != c.Owner || driver.Reached(r.ExpiresAt, now) || isStuck(r, now) {
			return ErrStaleLease
		}
		return nil
	}
	switch c.Verb {
	case Acquire:
		return CheckReady(r)
	case Retry:
		if !r.State.Terminal() || r.State == driver.Completed {
			return fmt.Errorf("%w: it is %v", ErrNotRetryable, r.State)
		}
	case Reschedule:
		if r.State != driver.Queued {
			return fmt.Errorf("%w: it is %v", ErrNotQueued, r.State)
		}
		if r.Reason == driver.Suspended {
			return fmt.Errorf("%w for a time of its own: it is a suspended workflow, which its waits wake", ErrNotQueued)
		}
	case Tick:
		return changesIf(IsDue(r, now))
	case Cancel:
		return changesIf(!r.State.Terminal() && !r.CancelRequested())
	case Replace:
		return changesIf(r.State == driver.Queued && !r.HasStarted())
	case TakeKeyBack:
		return changesIf(r.State == driver.Queued && !r.HasStarted() && ClaimFreesKey(r) && r.KeyHold == driver.KeyFree)
	case Wake:
		return changesIf(r.Reason == driver.Suspended)
	case MakeReady:
		return changesIf(r.Reason == driver.Held)
	case Hold:
		return changesIf(r.Reason == driver.Ready)
	case MoveUp:
		return changesIf(r.Reason == driver.Ready && r.Rank > c.Rank)
	}
	return nil
}

func changesIf(condition bool) error {
	if !condition {
		return ErrNoChange
	}
	return nil
}

// IsDue reports whether a Tick would change r.
func IsDue(r *driver.Record, now time.Time) bool {
	return !r.State.Terminal() && r.Format <= driver.Format && driver.Reached(r.WakeAt, now)
}

// CheckReady returns why r cannot be leased.
func CheckReady(r *driver.Record) error {
	switch {
	case r.Format > driver.Format:
		return ErrNewerRelease
	case r.State == driver.Running:
		return ErrLeased
	case r.State != driver.Queued:
		return fmt.Errorf("%w: it is %v", ErrNotReady, r.State)
	case r.Reason == driver.Ready:
		return nil
	case r.Reason == driver.Held:
		return fmt.Errorf("%w: it is held by a limit on its partition", ErrNotReady)
	case r.Reason == driver.Suspended:
		return fmt.Errorf("%w: it is suspended", ErrNotReady)
	}
	return fmt.Errorf("%w: it is not due until %s", ErrNotReady, r.RunAt.Format(time.RFC3339Nano))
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

func addError(r *driver.Record, f *Failure, now time.Time) {
	e := f.AttemptError
	e.Attempt, e.At = r.Attempt, now
	editNotes(r, func(n *driver.Notes) { n.Errors = newest(append(slices.Clip(n.Errors), e)) })
}

func newest(errs []driver.AttemptError) []driver.AttemptError {
	return errs[max(len(errs)-maxErrors, 0):]
}

// editNotes edits a copy, since other records may share the notes.
func editNotes(r *driver.Record, edit func(*driver.Notes)) {
	var notes driver.Notes
	if r.Notes != nil {
		notes = *r.Notes
	}
	edit(&notes)
	r.Notes = &notes
}

// MayCrashWorker reports whether a task that has just been claimed may be one that kills its process:
// its last two attempts were lost, and it has none left to spare or will never run out.
func MayCrashWorker(r *driver.Record) bool {
	if r.Notes == nil || len(r.Notes.Errors) < 2 {
		return false
	}
	last := r.Notes.Errors[len(r.Notes.Errors)-2:]
	return last[0].Cause == CauseLost && last[1].Cause == CauseLost && (r.Spec.MaxAttempts < 0 || IsLastAttempt(r, 0))
}
