package workload

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/runlog"
	"github.com/belfry-go/belfry/internal/storedtrigger"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/schedules"
)

// Schedules is the schedules that [Kind.Schedule] has stored, as the whole fleet sees them. Its methods need
// no Start, and work in a process that knows neither a schedule's kind nor its calendar. For a name that no
// schedule has, their error matches both [ErrNotFound] and [belfry.ErrNotFound].
type Schedules struct{ s *Scheduler }

// Schedules returns the stored schedules.
func (s *Scheduler) Schedules() *Schedules { return &Schedules{s} }

func (ss *Schedules) admit(ctx context.Context, op Op) schedules.Admit {
	return func(d *schedules.Definition) error {
		return ss.s.admission.ask(ctx, Request{
			Op: op, Schedule: d.Name, Group: d.Group, Kind: d.Kind, Queue: d.Queue, Partition: d.Partition, Metadata: d.Spec.Metadata,
		})
	}
}

// Delete deletes a schedule and its history. Once that has committed, it makes no more tasks. Those that it
// has made are left to finish, and a schedule that is stored again under the same name waits for them.
func (ss *Schedules) Delete(ctx context.Context, name string) error {
	return ss.s.schedules.Delete(ctx, nil, name, ss.admit(ctx, OpDeleteSchedule))
}

// DeleteTx is [Schedules.Delete] in the caller's transaction. The schedule makes no task until that ends.
func (ss *Schedules) DeleteTx(ctx context.Context, tx Tx, name string) error {
	if tx == nil {
		return invalid(errors.New("workload: DeleteTx needs a Tx"))
	}
	return ss.s.schedules.Delete(ctx, tx, name, ss.admit(ctx, OpDeleteSchedule))
}

// Pause keeps a schedule's occurrences from making tasks until [Schedules.Resume]. A task that has been made
// is left to finish.
func (ss *Schedules) Pause(ctx context.Context, name string) error {
	return ss.s.schedules.Pause(ctx, name, ss.admit(ctx, OpPauseSchedule))
}

// Resume ends a pause. Only with CatchUp does it make up for the paused time.
func (ss *Schedules) Resume(ctx context.Context, name string) error {
	return ss.s.schedules.Resume(ctx, name, ss.admit(ctx, OpResumeSchedule))
}

// RunNow asks for one extra run, and returns without waiting for it. Unless the schedule has Overlap, the run
// follows any that is unfinished. It happens also while the schedule is paused, and does not move its
// cadence. Pending requests merge.
func (ss *Schedules) RunNow(ctx context.Context, name string) error {
	if ss.s.takesNoMore() {
		return belfry.ErrStopped
	}
	return ss.s.schedules.RunNow(ctx, name, ss.admit(ctx, OpRunSchedule))
}

// Backfill asks for a run of each occurrence from one time up to but not including another, and returns once
// that is stored. It has the rules of [belfry.Scheduler.Backfill]. Its runs go one at a time, also if the
// schedule has Overlap.
func (ss *Schedules) Backfill(ctx context.Context, name string, from, until time.Time) error {
	if ss.s.takesNoMore() {
		return belfry.ErrStopped
	}
	return ss.s.schedules.Backfill(ctx, name, from, until, ss.admit(ctx, OpBackfill))
}

// CancelBackfill drops what is left of a schedule's backfill, if it has one. A task that has been made is left
// to finish.
func (ss *Schedules) CancelBackfill(ctx context.Context, name string) error {
	return ss.s.schedules.CancelBackfill(ctx, name, ss.admit(ctx, OpBackfill))
}

// Runs returns up to limit of a schedule's runs that have ended or were missed, newest first. A limit of zero
// or less means all that are kept, which is the last 100. A run shows a moment after its task has finished,
// and outlives it. A task that is retried by hand shows again when it next finishes.
func (ss *Schedules) Runs(ctx context.Context, name string, limit int) ([]belfry.RunRecord, error) {
	if limit <= 0 || limit > runlog.Kept {
		limit = runlog.Kept
	}
	runs, err := ss.s.schedules.Runs(ctx, name, limit, ss.admit(ctx, OpReadSchedule))
	var records []belfry.RunRecord
	for i := range runs {
		records = append(records, runRecordOf(&runs[i]))
	}
	return records, err
}

func runRecordOf(r *runlog.Run) belfry.RunRecord {
	return belfry.RunRecord{
		DueAt: r.DueAt, Manual: r.Manual, Backfill: r.Backfill, PassedOver: r.Passed.Count, FirstPassedOver: r.Passed.First,
		StartedAt: r.StartedAt, CompletedAt: r.CompletedAt, Attempt: r.Attempt, Instance: r.Instance, Task: r.Task,
		Outcome: belfry.Outcome(r.Outcome), Err: r.Err,
	}
}

// ProblemUnreadable is the problem of a stored schedule that this process cannot plan, and leaves to others:
// it lacks the calendar or the time zone, the calendar panics, or the row is damaged or from a newer release.
const ProblemUnreadable = schedules.ProblemUnreadable

// StoredSchedule is a snapshot of a stored schedule. Its times are on the store's clock.
type StoredSchedule struct {
	Name  string `json:"name"`
	Group string `json:"group,omitzero"`

	// Trigger is the whole trigger as text, to show. BareTrigger is without its workdays, so that
	// [belfry.ParseTrigger] reads it, and [Kind.Schedule] takes it back with Calendar and Shift. The workdays
	// cannot be taken out of a [belfry.Between] around a [belfry.OnWorkdays].
	Trigger     string        `json:"trigger"`
	BareTrigger string        `json:"bareTrigger"`
	Calendar    string        `json:"calendar,omitzero"`
	Shift       belfry.Shift  `json:"shift,omitzero"`
	Jitter      time.Duration `json:"jitter,omitzero"`
	MaxLateness time.Duration `json:"maxLateness,omitzero"`
	CatchUp     bool          `json:"catchUp,omitzero"`
	Overlap     bool          `json:"overlap,omitzero"`

	// These are of its tasks.
	Kind      string            `json:"kind"`
	Queue     string            `json:"queue"`
	Partition string            `json:"partition,omitzero"`
	Metadata  map[string]string `json:"metadata,omitempty"`

	Paused bool `json:"paused"`
	Ended  bool `json:"ended,omitzero"` // its trigger has had its last occurrence, and that run is over

	// Running says that it has unfinished tasks, which may still be queued. Tasks names the latest 100.
	Running bool     `json:"running"`
	Tasks   []TaskID `json:"tasks,omitempty"`

	// NextDue is zero if the schedule is paused or has ended, or if the answer depends on when the unfinished
	// task ends. NextStart is NextDue, put off by Jitter.
	NextDue   time.Time `json:"nextDue,omitzero"`
	NextStart time.Time `json:"nextStart,omitzero"`

	// These are of runs that have ended, however long ago.
	Last        belfry.RunRecord `json:"last,omitzero"`
	LastSuccess belfry.RunRecord `json:"lastSuccess,omitzero"`
	LastFailure belfry.RunRecord `json:"lastFailure,omitzero"`

	// Backfill is nil unless one is pending. Its Total is 0 until a process that can read the schedule has counted.
	Backfill *belfry.BackfillState `json:"backfill,omitzero"`

	Problems []belfry.Problem `json:"problems,omitempty"` // [ProblemUnreadable] and [belfry.ProblemOverdue]
}

func storedScheduleOf(s *schedules.Status) StoredSchedule {
	schedule := StoredSchedule{
		Name: s.Name, Group: s.Group, Trigger: s.Trigger, Calendar: s.Calendar,
		Jitter: s.Jitter, MaxLateness: s.MaxLateness, CatchUp: s.CatchUp, Overlap: s.Overlap,
		Kind: s.Kind, Queue: s.Queue, Partition: s.Partition, Metadata: s.Spec.Metadata,
		Paused: s.Paused, Ended: s.Ended, Running: len(s.Unfinished) > 0, Tasks: s.Unfinished,
		NextDue: s.NextDue, NextStart: s.NextStart, Problems: s.Problems,
		Last: runRecordOf(&s.Last), LastSuccess: runRecordOf(&s.LastSuccess), LastFailure: runRecordOf(&s.LastFailure),
	}
	schedule.BareTrigger, schedule.Shift = storedtrigger.CutShift(s.Trigger)
	if b := s.Backfill; b != nil {
		schedule.Backfill = &belfry.BackfillState{ID: b.ID, From: b.From, Until: b.Until, Done: b.Done, Total: b.Total}
	}
	return schedule
}

// Get returns a snapshot of one schedule.
func (ss *Schedules) Get(ctx context.Context, name string) (StoredSchedule, error) {
	status, err := ss.s.schedules.Get(ctx, name, ss.admit(ctx, OpReadSchedule))
	return storedScheduleOf(&status), err
}

// Args returns the arguments of a schedule's tasks, as JSON. Options.Admit is asked about [OpContents].
func (ss *Schedules) Args(ctx context.Context, name string) (json.RawMessage, error) {
	args, err := ss.s.schedules.Args(ctx, name, ss.admit(ctx, OpContents))
	return slices.Clone(args), err
}

// ScheduleFilter selects stored schedules. A zero field matches all.
type ScheduleFilter struct {
	Group  string
	Prefix string // of the name

	After string // only those with a later name: the Next of the page before
	Limit int    // 100 by default, and 1,000 at most
}

func (f *ScheduleFilter) check() error {
	if f.Limit < 0 || f.Limit > client.BatchSize {
		return fmt.Errorf("workload: ScheduleFilter.Limit is %d, outside 0 to %d", f.Limit, client.BatchSize)
	}
	return cmp.Or(checkNameIfSet("ScheduleFilter.Group", f.Group), checkNameIfSet("ScheduleFilter.Prefix", f.Prefix),
		checkNameIfSet("ScheduleFilter.After", f.After))
}

// SchedulePage is a part of a list of stored schedules.
type SchedulePage struct {
	Schedules []StoredSchedule `json:"schedules"`
	Next      string           `json:"next,omitzero"` // the ScheduleFilter.After for the next page; empty on the last
}

// List returns the schedules that match f, in the order of their names' bytes. Its cost does not grow with the
// number of schedules.
func (ss *Schedules) List(ctx context.Context, f ScheduleFilter) (SchedulePage, error) {
	if err := f.check(); err != nil {
		return SchedulePage{}, invalid(err)
	}
	if err := ss.s.admission.ask(ctx, Request{Op: OpListSchedules, Group: f.Group}); err != nil {
		return SchedulePage{}, err
	}
	limit := cmp.Or(f.Limit, 100)
	found, err := ss.s.schedules.List(ctx, driver.EntryFilter{Group: f.Group, Prefix: f.Prefix, After: f.After, Limit: limit + 1})
	if err != nil {
		return SchedulePage{}, err
	}
	var page SchedulePage
	if len(found) > limit {
		found, page.Next = found[:limit], found[limit-1].Name
	}
	page.Schedules = make([]StoredSchedule, len(found))
	for i := range found {
		page.Schedules[i] = storedScheduleOf(&found[i])
	}
	return page, nil
}
