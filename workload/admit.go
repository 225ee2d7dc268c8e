package workload

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/taskid"
)

// Op names a call that Options.Admit is asked about.
type Op string

// The calls.
const (
	OpSubmit     Op = "submit" // of a closure, a stream or a kind
	OpFanOut     Op = "fan-out"
	OpAcquire    Op = "acquire"
	OpRenew      Op = "renew"
	OpRelease    Op = "release"
	OpProgress   Op = "progress"
	OpCheckpoint Op = "checkpoint"
	OpComplete   Op = "complete"
	OpFail       Op = "fail"
	OpCancel     Op = "cancel"
	OpRetry      Op = "retry"
	OpStatus     Op = "status" // and Watch and Steps
	OpAwait      Op = "await"
	OpContents   Op = "contents" // and StepContents, and reading an output or a task's log
	OpSignal     Op = "signal"
	OpList       Op = "list" // and Count
	OpCounts     Op = "counts"
	OpReschedule Op = "reschedule"
	OpDelete     Op = "delete"
	OpPause      Op = "pause"
	OpResume     Op = "resume"
	OpSetLimits  Op = "set-limits"
	OpStats      Op = "stats"

	OpSchedule       Op = "schedule" // Kind.Schedule
	OpDeleteSchedule Op = "delete-schedule"
	OpPauseSchedule  Op = "pause-schedule"
	OpResumeSchedule Op = "resume-schedule"
	OpRunSchedule    Op = "run-schedule"
	OpBackfill       Op = "backfill"      // and CancelBackfill
	OpReadSchedule   Op = "read-schedule" // Get and Runs
	OpListSchedules  Op = "list-schedules"
)

// Request is a call as Options.Admit sees it. Who is calling is for the host to put in the context.
type Request struct {
	Op   Op
	Task TaskID // if the call names one

	// These describe what is submitted, or the task that is named if it exists, or the queue of a call on
	// a queue. For List, Count, RetryAll, CancelAll and DeleteAll they are the filter's, and the call
	// reaches only tasks that match them.
	Kind, Queue, Partition string
	Metadata               map[string]string

	// These are of a stored schedule, and the fields above then describe its tasks. A list has only its
	// filter's Group, and reaches only that.
	Schedule, Group string

	Name  string // of the signal that is sent, or the output that is read
	Owner string // of a lease call
	Count int    // of the tasks submitted, or the candidates of a fan-out
}

// ErrRefused is matched by the error of every call that Options.Admit has refused, as is Admit's own error.
// The call changed nothing.
var ErrRefused = errors.New("refused")

// Admit asks Options.Admit about a call without making it, as a page does before it offers a button.
func (s *Scheduler) Admit(ctx context.Context, req Request) error { return s.admission.ask(ctx, req) }

// admission puts calls to Options.Admit, with what is known of the tasks that they name.
type admission struct {
	admit func(context.Context, Request) error // nil allows every call
	read  func(context.Context, TaskID) (*driver.Record, error)
}

func (a *admission) ask(ctx context.Context, req Request) error {
	if a.admit == nil {
		return nil
	}
	req.Metadata = maps.Clone(req.Metadata)
	if err := a.admit(ctx, req); err != nil {
		return fmt.Errorf("workload: %s %w: %w", req.Op, ErrRefused, err)
	}
	return nil
}

// askAboutTask asks about a call on one task. It asks even if there is no such task, so that a caller
// who is refused does not learn which tasks exist.
func (a *admission) askAboutTask(ctx context.Context, op Op, id TaskID, owner string) error {
	return a.askAboutHandle(ctx, op, id, owner, func() *driver.Record { return nil })
}

// askAboutHandle is askAboutTask for a handle, which may have kept the record of a task that is gone.
func (a *admission) askAboutHandle(ctx context.Context, op Op, id TaskID, owner string, kept func() *driver.Record) error {
	if a.admit == nil {
		return nil
	}
	r, err := a.read(ctx, id)
	if errors.Is(err, ErrNotFound) {
		r = kept()
	} else if err != nil {
		return err
	}
	req := Request{Op: op}
	if r != nil {
		req = requestAbout(op, r)
	}
	req.Task, req.Owner = taskid.Clean(id), owner
	return a.ask(ctx, req)
}

// askAboutHolder asks about the holder of a key as well, if that may be someone else's task.
func (a *admission) askAboutHolder(ctx context.Context, holder, r *driver.Record) error {
	if holder.Queue == r.Queue && holder.Partition == r.Partition && maps.Equal(holder.Spec.Metadata, r.Spec.Metadata) {
		return nil
	}
	req := requestAbout(OpSubmit, holder)
	req.Count = 1
	return a.ask(ctx, req)
}

func requestAbout(op Op, r *driver.Record) Request {
	return Request{Op: op, Task: r.ID, Kind: r.Kind, Queue: r.Queue, Partition: r.Partition, Metadata: r.Spec.Metadata}
}
