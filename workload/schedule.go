package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload/internal/schedules"
)

// ScheduleOptions configures a stored schedule. The zero value works.
type ScheduleOptions struct {
	Task  TaskOptions // of each task; it may have no Key, Tx, RunAt or Backpressure
	Group string      // for listing: a customer, say

	Jitter      time.Duration // make each task up to this long after its DueAt, by an offset that every process agrees on
	MaxLateness time.Duration // an occurrence whose task would be made later than this is missed; 0 for never too late

	// CatchUp makes a task of every occurrence, oldest first, where by default only the latest of those that
	// have passed gets one. A fixed delay refuses it.
	CatchUp bool

	// Overlap lets an occurrence go while the last one's task is unfinished, where by default it waits. A
	// schedule that is catching up still waits while it has 100 unfinished tasks. A fixed delay refuses it.
	Overlap bool

	// Calendar names one of Options.Calendars, and keeps the trigger to its workdays. Shift says what becomes
	// of an occurrence on another day, as for [belfry.OnWorkdays].
	Calendar string
	Shift    belfry.Shift

	Tx Tx // makes this call part of your transaction
}

// TriggerError is how [Kind.Schedule] refuses a trigger: one that has a mistake in its text, cannot be
// stored, never fires or fires too often. Its text is fit to show to whoever wrote the trigger. Find it with
// [errors.As]. It matches [io/fs.ErrInvalid].
type TriggerError = schedules.TriggerError

// ErrScheduleNameTaken means that [Kind.Schedule] found a schedule of that name with another kind or Group.
var ErrScheduleNameTaken = schedules.ErrNameTaken

// Schedule stores a schedule that submits a task with the given arguments at each occurrence of t. Any
// started scheduler on the store makes those tasks, exactly one for each occurrence. Schedule itself needs
// no Start. The name is 1 to 200 bytes of UTF-8 without control characters.
//
// If a schedule has that name, Schedule replaces its definition, and keeps its history and its pause. Once
// that has committed, no task is made from the old definition. With the same values it changes nothing, so
// it can be called at each start. Names are global, so one of another kind or Group is refused with
// [ErrScheduleNameTaken].
func (k Kind[A, R]) Schedule(ctx context.Context, s *Scheduler, name string, t belfry.Trigger, args A, o ScheduleOptions) error {
	if err := k.check(s); err != nil {
		return err
	}
	if o.Task.Backpressure != 0 { // a kind's is for its submissions
		return invalid(errors.New("workload: a schedule's tasks cannot have a Backpressure: they do not count against MaxTasks"))
	}
	o.Task.inherit(k.defaults)
	if err := cmp.Or(checkName("a schedule's name", name), o.check(), o.Task.check(s.opts.metadataLimit())); err != nil {
		return invalid(err)
	}
	definition := schedules.Definition{
		Name: name, Group: o.Group, Calendar: o.Calendar, Jitter: o.Jitter, MaxLateness: o.MaxLateness, CatchUp: o.CatchUp, Overlap: o.Overlap,
		Kind: k.name, Queue: cmp.Or(o.Task.Queue, DefaultQueue), Partition: o.Task.Partition, Priority: o.Task.Priority,
		Spec: *s.specs.of(&o.Task, &s.kindSpec, ""),
	}
	admit := s.Schedules().admit(ctx, OpSchedule)
	if err := admit(&definition); err != nil {
		return err
	}
	payload, err := s.opts.encodePayload(&args)
	if err != nil {
		return err
	}
	if s.takesNoMore() {
		return belfry.ErrStopped
	}
	return s.schedules.Put(ctx, schedules.Request{Definition: definition, Trigger: t, Shift: o.Shift, Args: payload, Tx: o.Tx}, admit)
}

func (o *ScheduleOptions) check() error {
	switch {
	case o.Task.Key != "" || o.Task.Unique != 0 || o.Task.Replace:
		return errors.New("workload: a schedule's tasks cannot have a Key, Unique or Replace: each occurrence makes exactly one")
	case o.Task.Tx != nil:
		return errors.New("workload: a schedule's tasks cannot have a Tx: to store the schedule in a transaction, set ScheduleOptions.Tx")
	case !o.Task.RunAt.IsZero():
		return errors.New("workload: a schedule's tasks cannot have a RunAt: the trigger says when they run")
	case o.Jitter < 0:
		return fmt.Errorf("workload: ScheduleOptions.Jitter is negative (%v)", o.Jitter)
	case o.MaxLateness < 0:
		return fmt.Errorf("workload: ScheduleOptions.MaxLateness is negative (%v)", o.MaxLateness)
	}
	return checkNameIfSet("ScheduleOptions.Group", o.Group)
}

// ScheduledRun returns the run of a stored schedule that this task is, if it is one. Its DueAt is in the
// trigger's zone, and its Sequence counts the schedule's tasks on all processes. Its Token is 0: see
// [Task.Token].
func (t *Task) ScheduledRun() (run belfry.ScheduledRun, ok bool) {
	if t.attempt.Spec.Occurrence == nil {
		return run, false
	}
	run, ok = schedules.RunOf(t.attempt.Spec.Occurrence)
	run.Attempt, run.StartedAt = t.Attempt(), t.s.client.LocalTime(t.leased().Record().StartedAt)
	return run, ok
}
