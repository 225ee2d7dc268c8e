package workload

import (
	"context"
	"encoding/json"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/queues"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/schedules"
	"github.com/belfry-go/belfry/workload/internal/taskid"
)

// TaskID identifies a task. IDs sort by the time of submission. They are not secrets: one can be
// guessed from another.
type TaskID = driver.TaskID

// State is where a task stands. As text it is its name in lower case.
type State = driver.State

// The states. The last four are terminal, which State's Terminal method reports.
const (
	Queued    = driver.Queued    // waiting, for the Reason that its Status gives
	Running   = driver.Running   // under a lease
	Completed = driver.Completed // with a result
	Failed    = driver.Failed    // out of attempts, or by a permanent error
	Canceled  = driver.Canceled  // by Cancel, or by a stop that it could not outlive
	Expired   = driver.Expired   // by its deadline
)

// Reason is why a queued task has not started. As text it is its name in lower case.
type Reason = driver.Reason

// The reasons.
const (
	Ready      = driver.Ready      // it is due, and waits for a worker or for its queue to be resumed
	Scheduled  = driver.Scheduled  // until its RunAt, as submitted or snoozed
	BackingOff = driver.BackingOff // after a failed attempt
	Held       = driver.Held       // by one of its queue's Limits
	Suspended  = driver.Suspended  // a workflow that waits for a time, a signal or its children
)

// AttemptError is how one attempt went wrong.
type AttemptError struct {
	Attempt int       `json:"attempt"`
	At      time.Time `json:"at"`
	Message string    `json:"message"` // with the stack, after a panic; cut at 8 KiB

	// Cause is "lost", "stopped", "timeout", "too_large" or "deadlock", or empty for an error of the
	// handler's own.
	Cause string `json:"cause,omitempty"`
}

// Status is where a task stands. It holds no payload, result, checkpoint or token: see
// [Scheduler.Contents]. Its times are on the store's clock, and zero where they do not apply.
type Status struct {
	ID        TaskID
	Kind      string // or the name of a closure
	Queue     string
	Key       string
	Partition string
	Parent    TaskID
	Schedule  string // the stored schedule of which it is a run
	Priority  int
	Metadata  map[string]string

	State           State
	CancelRequested bool   // while it ran
	Attempt         int    // how many have begun
	MaxAttempts     int    // negative for no limit
	Owner           string // of the running attempt, or of the one that finished the task

	// Why a queued task waits, since when, and until when if that is known. HeldBy names the fields of
	// [Limits] that hold it, and has "Paused" if its queue is, and "RetryAfter" if another task has asked its
	// partition to wait. For a held task, WaitingUntil is when the next may start, which may be another.
	Reason       Reason
	HeldBy       []string
	WaitingSince time.Time
	WaitingUntil time.Time

	// What else would wake a suspended workflow: the names of signals, and of its calls of children.
	WaitingForSignals []string
	WaitingForCalls   []string

	Progress float64 // as last reported; 1 once the task has completed
	Message  string

	// Errors has the last ten, oldest first. A Retry counts the attempts from 1 again, so it moves those
	// so far to EarlierErrors, which keeps ten too.
	Errors        []AttemptError
	EarlierErrors []AttemptError
	Retries       int // calls of Retry

	CreatedAt      time.Time
	RunAt          time.Time // not before this, by request or by backoff
	Deadline       time.Time
	StartedAt      time.Time // of the last attempt
	LeaseExpiresAt time.Time // of the running attempt, unless its owner renews it
	LeaseRenewedAt time.Time // when that lease was last renewed, or else taken
	FinishedAt     time.Time

	// NeedsNewerRelease says that only a later release of Belfry can run, change or delete the task.
	NeedsNewerRelease bool
}

// statusOf returns a task's status. view is that of its queue, or nil if the task does not depend on it.
func statusOf(r *driver.Record, view *queues.View) Status {
	var notes driver.Notes
	if r.Notes != nil {
		notes = *r.Notes
	}
	st := Status{
		ID: r.ID, Kind: r.Kind, Queue: r.Queue, Key: r.Key, Partition: r.Partition, Parent: r.Parent,
		Priority: r.Priority, Metadata: maps.Clone(r.Spec.Metadata),
		State: r.State, CancelRequested: notes.CancelRequested, Attempt: r.Attempt, MaxAttempts: r.Spec.MaxAttempts, Owner: r.Owner,
		Progress: notes.Progress, Message: notes.Message,
		Errors: attemptErrors(notes.Errors), EarlierErrors: attemptErrors(notes.EarlierErrors), Retries: notes.Retries,
		CreatedAt: r.CreatedAt, RunAt: r.RunAt, Deadline: r.Deadline,
		StartedAt: r.StartedAt, LeaseExpiresAt: r.ExpiresAt, FinishedAt: r.FinishedAt,
		NeedsNewerRelease: r.Format > driver.Format,
	}
	wait := waitOf(r, view)
	st.Reason, st.HeldBy = wait.Reason, wait.HeldBy
	st.WaitingSince, st.WaitingUntil = waitingTimes(r)
	if wait.Reason == Held {
		st.WaitingUntil = wait.Until
	}
	if notes.Suspension != nil {
		st.WaitingForSignals = slices.Clone(notes.Suspension.Signals)
		for _, call := range notes.Suspension.Calls {
			st.WaitingForCalls = append(st.WaitingForCalls, call.Name)
		}
	}
	if r.State == Completed {
		st.Progress = 1
	}
	if !r.ExpiresAt.IsZero() {
		st.LeaseRenewedAt = r.StartedAt
		if notes.RenewedAt.After(r.StartedAt) {
			st.LeaseRenewedAt = notes.RenewedAt
		}
	}
	if len(r.Spec.Occurrence) > 0 {
		run, _ := schedules.RunOf(r.Spec.Occurrence)
		st.Schedule = run.Name
	}
	return st
}

func attemptErrors(stored []driver.AttemptError) (errs []AttemptError) {
	for _, e := range stored {
		errs = append(errs, AttemptError{e.Attempt, e.At, e.Message, e.Cause})
	}
	return errs
}

func waitOf(r *driver.Record, view *queues.View) queues.Wait {
	if view == nil || !dependsOnQueue(r) {
		return queues.Wait{Reason: r.Reason}
	}
	return view.WaitOf(r)
}

// dependsOnQueue reports whether a task's queue has a say in why it waits.
func dependsOnQueue(r *driver.Record) bool {
	return (r.Reason == Ready || r.Reason == Held) && taskid.IsStored(r.ID)
}

func waitingTimes(r *driver.Record) (since, until time.Time) {
	switch last := rules.LastError(r); {
	case r.State != Queued:
		return since, until
	case r.Reason == Ready || r.Reason == Held:
		return r.DueAt(), until
	case r.Reason == BackingOff && last != nil:
		return last.At, r.RunAt
	case r.Reason == Suspended && r.Notes != nil && r.Notes.Suspension != nil:
		return r.Notes.Suspension.Since, r.RunAt
	case r.StartedAt.IsZero():
		return r.CreatedAt, r.RunAt
	}
	return r.StartedAt, r.RunAt
}

// Status returns a task's status, or [ErrNotFound]. Like every read, it never writes to the store.
func (s *Scheduler) Status(ctx context.Context, id TaskID) (Status, error) {
	if err := s.admission.askAboutTask(ctx, OpStatus, id, ""); err != nil {
		return Status{}, err
	}
	r, err := s.read(ctx, id)
	if err != nil {
		return Status{}, err
	}
	all, err := newViews(s.client).statuses(ctx, []driver.Record{*r})
	if err != nil {
		return Status{}, err
	}
	return all[0], nil
}

// Watch yields a task's status now and whenever it changes, until it is terminal. A slow reader
// gets the latest status and misses those between. An error, such as ctx's, ends the sequence.
func (s *Scheduler) Watch(ctx context.Context, id TaskID) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		if err := s.admission.askAboutTask(ctx, OpStatus, id, ""); err != nil {
			yield(Status{}, err)
			return
		}
		var last Status
		err := s.waits.Follow(ctx, taskid.Clean(id), func(r *driver.Record) (more bool) {
			all, err := newViews(s.client).statuses(ctx, []driver.Record{*r})
			if err != nil || all[0].looksLike(&last) { // the next reading meets the same error, or gets past it
				return true
			}
			last = all[0]
			return yield(last, nil) && !r.State.Terminal()
		})
		if err != nil {
			yield(Status{}, err)
		}
	}
}

// looksLike reports whether a watcher would learn nothing from a task's later status. That its RunAt has
// come, or its lease been renewed, is no news.
func (st *Status) looksLike(other *Status) bool {
	return st.State == other.State && st.Attempt == other.Attempt && st.Retries == other.Retries &&
		st.StartedAt.Equal(other.StartedAt) && st.RunAt.Equal(other.RunAt) && (st.Reason == Held) == (other.Reason == Held) &&
		(st.Reason == Suspended) == (other.Reason == Suspended) &&
		st.CancelRequested == other.CancelRequested && st.Progress == other.Progress && st.Message == other.Message
}

// Contents is a task's data. A field is nil if there is none; a closure has no payload, and its
// result is only in its [AsyncResult].
type Contents struct {
	Payload, Checkpoint, Result json.RawMessage
}

// Contents returns a task's data. It is apart from [Scheduler.Status], as OpContents is from
// OpStatus, so that a host can let people see one without the other.
func (s *Scheduler) Contents(ctx context.Context, id TaskID) (Contents, error) {
	if err := s.admission.askAboutTask(ctx, OpContents, id, ""); err != nil {
		return Contents{}, err
	}
	r, err := s.readWhole(ctx, taskid.Clean(id))
	if err != nil {
		return Contents{}, err
	}
	return Contents{slices.Clone(r.Payload), slices.Clone(r.Checkpoint), slices.Clone(r.Result)}, nil
}

func (s *Scheduler) readWhole(ctx context.Context, id TaskID) (*driver.Record, error) {
	if !taskid.IsStored(id) {
		return s.closures.Get(ctx, id)
	}
	read, err := s.client.GetAll(ctx, []TaskID{id}, driver.WithPayload|driver.WithCheckpoint|driver.WithResult)
	if err != nil {
		return nil, err
	}
	if read[0].State == 0 {
		return nil, rules.NotFound(id)
	}
	return read[0].Record, nil
}
