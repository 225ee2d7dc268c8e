// Package operate is what the dashboard and the belfry command have in common, so that both use the same words
// and find the same tasks. Like them, it goes through the public API alone.
package operate

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// Task is the JSON form of a task's status. T is the type of its times, which must encode as a time.Time does.
type Task[T any] struct {
	ID        workload.TaskID   `json:"id"`
	Kind      string            `json:"kind"`
	Queue     string            `json:"queue"`
	Key       string            `json:"key,omitzero"`
	Partition string            `json:"partition,omitzero"`
	Parent    workload.TaskID   `json:"parent,omitzero"`
	Schedule  string            `json:"schedule,omitzero"`
	Priority  int               `json:"priority,omitzero"`
	Metadata  map[string]string `json:"metadata,omitempty"`

	State             workload.State    `json:"state"`
	Reason            workload.Reason   `json:"reason,omitzero"`
	HeldBy            []string          `json:"heldBy,omitempty"`
	WaitingForSignals []string          `json:"waitingForSignals,omitempty"`
	WaitingForCalls   []string          `json:"waitingForCalls,omitempty"`
	CancelRequested   bool              `json:"cancelRequested,omitzero"`
	Attempt           int               `json:"attempt"`
	MaxAttempts       int               `json:"maxAttempts"`
	Retries           int               `json:"retries,omitzero"`
	Owner             string            `json:"owner,omitzero"`
	OwnerSilent       bool              `json:"ownerSilent,omitzero"` // it has not renewed the lease when that was due
	Progress          float64           `json:"progress"`
	Message           string            `json:"message,omitzero"`
	Errors            []AttemptError[T] `json:"errors,omitempty"`        // newest first
	EarlierErrors     []AttemptError[T] `json:"earlierErrors,omitempty"` // from before the last Retry
	NeedsNewerRelease bool              `json:"needsNewerRelease,omitzero"`

	CreatedAt      T `json:"createdAt"`
	RunAt          T `json:"runAt,omitzero"`
	WaitingSince   T `json:"waitingSince,omitzero"`
	WaitingUntil   T `json:"waitingUntil,omitzero"`
	Deadline       T `json:"deadline,omitzero"`
	StartedAt      T `json:"startedAt,omitzero"`
	LeaseExpiresAt T `json:"leaseExpiresAt,omitzero"`
	FinishedAt     T `json:"finishedAt,omitzero"`
}

// AttemptError is the JSON form of a [workload.AttemptError].
type AttemptError[T any] struct {
	Attempt int    `json:"attempt"`
	At      T      `json:"at"`
	Message string `json:"message"`
	Cause   string `json:"cause,omitzero"`
}

// NewTask returns a task as it stands now. at converts each of its times.
func NewTask[T any](s *workload.Status, now time.Time, at func(time.Time) T) Task[T] {
	return Task[T]{
		ID: s.ID, Kind: s.Kind, Queue: s.Queue, Key: s.Key, Partition: s.Partition, Parent: s.Parent, Schedule: s.Schedule,
		Priority: s.Priority, Metadata: s.Metadata,
		State: s.State, Reason: s.Reason, HeldBy: s.HeldBy, WaitingForSignals: s.WaitingForSignals, WaitingForCalls: s.WaitingForCalls,
		CancelRequested: s.CancelRequested, Attempt: s.Attempt, MaxAttempts: s.MaxAttempts, Retries: s.Retries,
		Owner: s.Owner, OwnerSilent: ownerIsSilent(s, now), Progress: s.Progress, Message: s.Message,
		Errors: newestFirst(s.Errors, at), EarlierErrors: newestFirst(s.EarlierErrors, at), NeedsNewerRelease: s.NeedsNewerRelease,
		CreatedAt: at(s.CreatedAt), RunAt: at(s.RunAt), WaitingSince: at(s.WaitingSince), WaitingUntil: at(s.WaitingUntil),
		Deadline: at(s.Deadline), StartedAt: at(s.StartedAt), LeaseExpiresAt: at(s.LeaseExpiresAt), FinishedAt: at(s.FinishedAt),
	}
}

func newestFirst[T any](oldestFirst []workload.AttemptError, at func(time.Time) T) (errs []AttemptError[T]) {
	for _, e := range slices.Backward(oldestFirst) {
		errs = append(errs, AttemptError[T]{e.Attempt, at(e.At), e.Message, e.Cause})
	}
	return errs
}

// ownerIsSilent tells that a worker has died before its lease ends. A worker renews a lease when a third of it
// has passed, so at two fifths it has missed a renewal.
func ownerIsSilent(s *workload.Status, now time.Time) bool {
	if s.State != workload.Running || s.LeaseExpiresAt.IsZero() {
		return false
	}
	length := s.LeaseExpiresAt.Sub(s.LeaseRenewedAt)
	return now.Sub(s.LeaseRenewedAt) >= length/5*2
}

// Step is the JSON form of a step or a wait that a workflow has recorded.
type Step[T any] struct {
	Type       workload.StepType `json:"type"`
	Name       string            `json:"name"`
	Occurrence int               `json:"occurrence,omitzero"`
	Attempt    int               `json:"attempt"`
	Status     string            `json:"status"`
	StartedAt  T                 `json:"startedAt,omitzero"`
	FinishedAt T                 `json:"finishedAt,omitzero"`
	Until      T                 `json:"until,omitzero"`
	Error      string            `json:"error,omitzero"`
	Children   int               `json:"children,omitzero"`
	Result     json.RawMessage   `json:"result,omitzero"`
}

// NewStep returns a step of a task that is in the given state.
func NewStep[T any](s *workload.StepStatus, taskState workload.State, at func(time.Time) T) Step[T] {
	return Step[T]{
		Type: s.Type, Name: s.Name, Occurrence: s.Occurrence, Attempt: s.Attempt, Status: stepStatus(s, taskState),
		StartedAt: at(s.StartedAt), FinishedAt: at(s.FinishedAt), Until: at(s.Until), Error: s.Error, Children: s.Children, Result: s.Result,
	}
}

func stepStatus(s *workload.StepStatus, taskState workload.State) string {
	switch {
	case s.Retried:
		return "retried"
	case s.Failed:
		return "failed"
	case s.TimedOut:
		return "no_signal"
	case !s.FinishedAt.IsZero():
		return "completed"
	case taskState.Terminal():
		return "interrupted"
	}
	return "waiting"
}

// Pass tells the passes of a loop apart. It returns which this is, from 2 up, or 0 for the first.
func (s Step[T]) Pass() int {
	if s.Occurrence == 0 {
		return 0
	}
	return s.Occurrence + 1
}
