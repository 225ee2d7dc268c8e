package workload

import (
	"fmt"
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/retry"
)

// overtime is how long a handler may outlast its context before it counts as stuck. A task that is
// this far past its deadline expires without waiting for its owner any longer.
const overtime = 5 * time.Second

// step is the state machine. It turns r into the record that follows from e at the given time, or
// returns an error and leaves r as it was. It does no I/O and reads no clock; only the jitter of a
// backoff is not decided by its arguments. It works in place because closures cannot afford the
// copies.
//
// When r is due, callers apply a tick before any event that does not need the lease.
func step(r *Record, e *event, now time.Time) error {
	if e.verb.needsLease() && !r.heldBy(e.owner, e.token, now) {
		return ErrStaleLease
	}
	switch e.verb {
	case accept:
		r.CreatedAt = now
		r.begin(now)
	case tick:
		r.tick(now)
	case acquire:
		if err := r.acquirable(); err != nil {
			return err
		}
		r.State, r.Owner, r.StartedAt = Running, e.owner, now
		r.Attempt++
		r.Token++
		r.extend(e.length, now)
	case cancel:
		r.cancel(e.problem, now)
	case revive:
		if !r.State.Terminal() || r.State == Completed {
			return fmt.Errorf("%w: it is %v", ErrNotRetryable, r.State)
		}
		r.note(func(n *Notes) { n.CancelRequested = false })
		r.Attempt, r.RunAt, r.FinishedAt = 0, now, time.Time{}
		r.begin(now)
	case renew:
		r.extend(e.length, now)
	case report:
		r.note(func(n *Notes) { n.Progress, n.Message = e.fraction, e.message })
	case checkpoint:
		r.Checkpoint = e.data
	case complete:
		r.Result = e.data
		r.end(Completed, now)
	case fail:
		r.fail(e.problem, r.policy().Delay(r.Attempt), now)
	case release, decline:
		r.release(e.verb == release, e.length, now)
	}
	r.plan(now)
	return nil
}

func (r *Record) heldBy(owner string, token uint64, now time.Time) bool {
	return r.State == Running && r.Token == token && r.Owner == owner && !reached(r.ExpiresAt, now)
}

func (r *Record) due(now time.Time) bool { return reached(r.WakeAt, now) }

func (r *Record) acquirable() error {
	switch {
	case r.Ready:
		return nil
	case r.State == Running:
		return ErrLeased
	case r.State == Queued:
		return fmt.Errorf("%w: it is not due until %s", ErrNotReady, r.RunAt.Format(time.RFC3339Nano))
	}
	return fmt.Errorf("%w: it is %v", ErrNotReady, r.State)
}

// begin queues the task with its whole deadline ahead of it.
func (r *Record) begin(now time.Time) {
	r.State, r.Owner = Queued, ""
	if r.Spec.Deadline > 0 {
		if r.RunAt.After(now) {
			now = r.RunAt
		}
		r.Deadline = now.Add(r.Spec.Deadline)
	}
}

func (r *Record) extend(length time.Duration, now time.Time) {
	if length > 0 {
		r.ExpiresAt = now.Add(length)
	}
}

func (r *Record) tick(now time.Time) {
	switch {
	case r.State != Running:
	case reached(r.ExpiresAt, now):
		r.fail(leaseExpired, 0, now)
	case !r.Deadline.IsZero() && reached(r.Deadline.Add(overtime), now):
		r.fail(stuckForGood, 0, now)
	}
}

func (r *Record) cancel(reason *problem, now time.Time) {
	switch r.State {
	case Queued:
		if reason != nil {
			r.blame(reason, now)
		}
		r.end(Canceled, now)
	case Running:
		r.note(func(n *Notes) { n.CancelRequested = true })
	}
}

func (r *Record) fail(p *problem, backoff time.Duration, now time.Time) {
	r.blame(p, now)
	switch {
	case r.cancelRequested():
		r.end(Canceled, now)
	case p.ends != 0:
		r.end(p.ends, now)
	case reached(r.Deadline, now):
		r.end(Expired, now)
	case p.permanent || r.Attempt >= r.Spec.MaxAttempts:
		r.end(Failed, now)
	default:
		r.requeue(now.Add(backoff))
	}
}

// release hands the task back, and refunds the attempt.
func (r *Record) release(begun bool, wait time.Duration, now time.Time) {
	switch {
	case r.cancelRequested():
		r.end(Canceled, now)
	case begun && r.Spec.AtMostOnce:
		r.fail(leaseGivenUp, 0, now)
	default:
		r.Attempt--
		r.requeue(now.Add(wait))
	}
}

func (r *Record) requeue(at time.Time) {
	r.State, r.Owner, r.RunAt, r.ExpiresAt = Queued, "", at, time.Time{}
}

func (r *Record) end(s State, now time.Time) {
	r.State, r.FinishedAt, r.ExpiresAt = s, now, time.Time{}
}

// plan derives the two fields by which a store finds work, Ready and WakeAt.
func (r *Record) plan(now time.Time) {
	r.Ready, r.WakeAt = false, time.Time{}
	if r.State.Terminal() {
		return
	}
	late := reached(r.Deadline, now)
	switch {
	case r.State == Running && late:
		r.WakeAt = earliest(r.ExpiresAt, r.Deadline.Add(overtime))
	case r.State == Running:
		r.WakeAt = earliest(r.ExpiresAt, r.Deadline)
	case late:
		r.end(Expired, now)
	case !r.RunAt.IsZero() && r.RunAt.After(now):
		r.WakeAt = earliest(r.RunAt, r.Deadline)
	default:
		r.Ready, r.WakeAt = true, r.Deadline
	}
}

func (r *Record) blame(p *problem, now time.Time) {
	e := p.AttemptError
	e.Attempt, e.At = r.Attempt, now
	r.note(func(n *Notes) {
		n.Errors = append(slices.Clip(n.Errors[max(len(n.Errors)-maxErrors+1, 0):]), e)
	})
}

// note edits a copy, since other records may share the notes.
func (r *Record) note(edit func(*Notes)) {
	n := r.notes()
	edit(&n)
	r.Notes = &n
}

func (r *Record) policy() retry.Policy {
	return retry.Policy{Backoff: r.Spec.Backoff, MaxBackoff: r.Spec.MaxBackoff}
}

// reached and earliest take the zero time for never.
func reached(t, now time.Time) bool { return !t.IsZero() && !now.Before(t) }

func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
