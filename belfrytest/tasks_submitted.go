package belfrytest

import (
	"maps"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/inspect"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// Submission is a task as it was submitted.
type Submission[A any] struct {
	ID   workload.TaskID
	Args A

	// Options are those that the task got, with the kind's and the defaults filled in. A Deadline or
	// Timeout of zero is none. Tx, Replace and Backpressure are not the task's, and stay zero.
	Options workload.TaskOptions
}

// Submitted returns the tasks of a kind that have been made so far, oldest first, whatever has become
// of them. Those of a transaction appear when it commits.
//
// A submission whose key was held has made no task. If it replaced the holder's arguments and RunAt,
// the holder has those here.
func Submitted[A, R any](tasks *Tasks, kind workload.Kind[A, R]) []Submission[A] {
	tasks.t.Helper()
	var submissions []Submission[A]
	for _, r := range tasks.store.submitted.ofKind(kind.Name()) {
		submission := Submission[A]{ID: r.ID, Options: optionsOf(&r)}
		tasks.check(inspect.Decode("the arguments", r.Payload, &submission.Args))
		submissions = append(submissions, submission)
	}
	return submissions
}

func optionsOf(r *driver.Record) workload.TaskOptions {
	spec := r.Spec
	o := workload.TaskOptions{
		Key: r.Key, Unique: spec.Unique, Queue: r.Queue, Partition: r.Partition, Priority: r.Priority,
		RunAt: r.RunAt, Deadline: max(spec.Deadline, 0), Timeout: max(spec.Timeout, 0),
		Delivery:  workload.AtLeastOnce,
		Retry:     belfry.RetryPolicy{MaxAttempts: spec.MaxAttempts, Backoff: spec.Backoff, MaxBackoff: spec.MaxBackoff},
		Retention: spec.Retention.Finished, FailedRetention: spec.Retention.Failed,
		Metadata: maps.Clone(spec.Metadata),
	}
	if spec.AtMostOnce {
		o.Delivery = workload.AtMostOnce
	}
	return o
}
