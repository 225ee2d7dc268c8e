package workload

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"
)

// Status is where a task stands. It holds no payload, result, checkpoint or token: see
// [Scheduler.Contents]. Its times are on the store's clock, and zero where they do not apply.
type Status struct {
	ID       TaskID
	Kind     string // or the name of a closure
	Queue    string
	Key      string
	Priority int
	Metadata map[string]string

	State           State
	CancelRequested bool // while it ran
	Attempt         int  // how many have begun
	MaxAttempts     int
	Owner           string // of the running attempt, or of the one that finished the task

	Progress float64 // as last reported; 1 once the task has completed
	Message  string
	Errors   []AttemptError // the last ten, oldest first

	CreatedAt  time.Time
	RunAt      time.Time // not before this, by request or by backoff
	Deadline   time.Time
	StartedAt  time.Time // of the last attempt
	FinishedAt time.Time
}

func (r *Record) status() Status {
	n := r.notes()
	if r.State == Completed {
		n.Progress = 1
	}
	errs := slices.Clone(n.Errors)
	for i := range errs {
		errs[i].err = nil
	}
	return Status{
		ID: r.ID, Kind: r.Kind, Queue: r.Queue, Key: r.Key, Priority: r.Priority, Metadata: maps.Clone(r.Spec.Metadata),
		State: r.State, CancelRequested: n.CancelRequested, Attempt: r.Attempt, MaxAttempts: r.Spec.MaxAttempts, Owner: r.Owner,
		Progress: n.Progress, Message: n.Message, Errors: errs,
		CreatedAt: r.CreatedAt, RunAt: r.RunAt, Deadline: r.Deadline, StartedAt: r.StartedAt, FinishedAt: r.FinishedAt,
	}
}

// looksLike reports whether two readings of a task have the same Status.
func (r *Record) looksLike(other *Record) bool {
	a, b := r.notes(), other.notes()
	return r.State == other.State && r.Token == other.Token && r.Attempt == other.Attempt &&
		a.CancelRequested == b.CancelRequested && a.Progress == b.Progress && a.Message == b.Message
}

// Status returns a task's status, or [ErrNotFound].
func (s *Scheduler) Status(ctx context.Context, id TaskID) (Status, error) {
	if err := s.admitOn(ctx, OpStatus, id, ""); err != nil {
		return Status{}, err
	}
	r, err := s.read(ctx, id, 0)
	if err != nil {
		return Status{}, err
	}
	return r.status(), nil
}

// Contents is a task's data. A field is nil if there is none; a closure has no payload, and its
// result is only in its [AsyncResult].
type Contents struct {
	Payload, Checkpoint, Result json.RawMessage
}

// Contents returns a task's data. It is apart from [Scheduler.Status], as OpContents is from
// OpStatus, so that a host can let people see one without the other.
func (s *Scheduler) Contents(ctx context.Context, id TaskID) (Contents, error) {
	if err := s.admitOn(ctx, OpContents, id, ""); err != nil {
		return Contents{}, err
	}
	r, err := s.read(ctx, id, WithPayload|WithCheckpoint|WithResult)
	if err != nil {
		return Contents{}, err
	}
	return Contents{slices.Clone(r.Payload), slices.Clone(r.Checkpoint), slices.Clone(r.Result)}, nil
}
