package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/operate"
	"github.com/belfry-go/belfry/workload"
)

const (
	exclusiveType = "exclusive"
	storedType    = "stored"
)

// schedule is an exclusive or a stored schedule, in one form.
type schedule struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	Group    string `json:"group,omitzero"`
	Trigger  string `json:"trigger"`
	Calendar string `json:"calendar,omitzero"`
	CatchUp  bool   `json:"catchUp,omitzero"`
	Kind     string `json:"kind,omitzero"` // of a stored schedule's tasks
	Queue    string `json:"queue,omitzero"`

	Paused    bool              `json:"paused"`
	Running   bool              `json:"running"`
	Ended     bool              `json:"ended,omitzero"`
	Current   belfry.RunRecord  `json:"current,omitzero"` // an exclusive schedule's run in progress
	Tasks     []workload.TaskID `json:"tasks,omitempty"`  // a stored schedule's unfinished tasks
	NextDue   time.Time         `json:"nextDue,omitzero"`
	NextStart time.Time         `json:"nextStart,omitzero"`

	Last        belfry.RunRecord      `json:"last,omitzero"`
	LastSuccess belfry.RunRecord      `json:"lastSuccess,omitzero"`
	LastFailure belfry.RunRecord      `json:"lastFailure,omitzero"`
	Backfill    *belfry.BackfillState `json:"backfill,omitzero"`
	Problems    []belfry.Problem      `json:"problems,omitempty"`

	control scheduleControl
}

// scheduleControl is the calls that both types of schedule have.
type scheduleControl interface {
	Pause(ctx context.Context, name string) error
	Resume(ctx context.Context, name string) error
	RunNow(ctx context.Context, name string) error
	Backfill(ctx context.Context, name string, from, until time.Time) error
	CancelBackfill(ctx context.Context, name string) error
	Runs(ctx context.Context, name string, limit int) ([]belfry.RunRecord, error)
}

func (s *store) exclusiveSchedule(r belfry.ScheduleReport) schedule {
	state := r.State
	fleet := cmp.Or(state.Fleet, &belfry.FleetState{})
	return schedule{
		Name: r.Definition.Name, Type: exclusiveType, Group: r.Definition.Group, Trigger: r.Definition.Trigger.String(), CatchUp: r.Definition.CatchUp,
		Paused: state.Paused, Running: !fleet.Current.StartedAt.IsZero(), Ended: state.Ended, Current: fleet.Current,
		NextDue: state.NextDue, NextStart: state.NextStart,
		Last: fleet.Last, LastSuccess: fleet.LastSuccess, LastFailure: fleet.LastFailure, Backfill: state.Backfill, Problems: operate.ProblemsOfState(&state),
		control: s.exclusive,
	}
}

func (s *store) storedSchedule(r workload.StoredSchedule) schedule {
	return schedule{
		Name: r.Name, Type: storedType, Group: r.Group, Trigger: r.Trigger, Calendar: r.Calendar, CatchUp: r.CatchUp, Kind: r.Kind, Queue: r.Queue,
		Paused: r.Paused, Running: r.Running, Ended: r.Ended, Tasks: r.Tasks, NextDue: r.NextDue, NextStart: r.NextStart,
		Last: r.Last, LastSuccess: r.LastSuccess, LastFailure: r.LastFailure, Backfill: r.Backfill, Problems: operate.ProblemsOfStored(&r),
		control: s.tasks.Schedules(),
	}
}

// stateText names everything that holds of a schedule, its problems first.
func (s *schedule) stateText() string {
	var words []string
	for _, p := range s.Problems {
		words = append(words, strings.ReplaceAll(string(p.Kind), "_", " "))
	}
	running := "running"
	if s.Type == storedType {
		running = "task unfinished" // which may still be queued
	}
	words = append(words, when(s.Last.Outcome.IsFailure(), "failing"), when(s.Running, running), when(s.Paused, "paused"), when(s.Ended, "ended"), when(s.Backfill != nil, "backfilling"))
	return cmp.Or(list(words...), "waiting")
}

// scheduleTypes is the flags --exclusive and --stored. With neither, both types are wanted.
type scheduleTypes struct{ onlyExclusive, onlyStored bool }

// wanted returns which types to look for in s.
func (t scheduleTypes) wanted(s *store) (exclusive, stored bool, err error) {
	if t.onlyStored && s.tasks == nil {
		return false, false, errNoTasks
	}
	return !t.onlyStored, !t.onlyExclusive && s.tasks != nil, nil
}

// listSchedules returns the schedules that match f, by name. It has at least the first f.Limit, if there
// are so many.
func (s *store) listSchedules(ctx context.Context, types scheduleTypes, f workload.ScheduleFilter) ([]schedule, error) {
	wantExclusive, wantStored, err := types.wanted(s)
	if err != nil {
		return nil, err
	}
	found := []schedule{}
	for left := f.Limit; wantStored && left > 0; {
		pageFilter := f
		pageFilter.Limit = min(left, operate.PageSize)
		if len(found) > 0 {
			pageFilter.After = found[len(found)-1].Name
		}
		page, err := s.tasks.Schedules().List(ctx, pageFilter)
		if err != nil {
			return nil, err
		}
		for _, stored := range page.Schedules {
			found = append(found, s.storedSchedule(stored))
		}
		left -= len(page.Schedules)
		wantStored = page.Next != ""
	}
	if wantExclusive {
		reports, err := s.exclusive.ListExclusive(ctx)
		if err != nil {
			return nil, err
		}
		for _, r := range reports {
			d := r.Definition
			if d.Name > f.After && strings.HasPrefix(d.Name, f.Prefix) && (f.Group == "" || d.Group == f.Group) {
				found = append(found, s.exclusiveSchedule(r))
			}
		}
	}
	slices.SortFunc(found, func(a, b schedule) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Type, b.Type)) })
	return found, nil
}

func (s *store) scheduleNames(ctx context.Context, types scheduleTypes, prefix string) ([]string, error) {
	found, err := s.listSchedules(ctx, types, workload.ScheduleFilter{Prefix: prefix, Limit: operate.PageSize})
	names := make([]string, len(found))
	for i := range found {
		names[i] = found[i].Name
	}
	return slices.Compact(names), err
}

// findSchedule returns the one schedule of the wanted types that has the name that was typed.
func (s *store) findSchedule(ctx context.Context, types scheduleTypes, typed string) (schedule, error) {
	for _, name := range slices.Compact([]string{typed, strings.TrimSpace(typed)}) {
		found, err := s.readSchedules(ctx, types, name)
		switch {
		case err != nil:
			return schedule{}, err
		case len(found) == 1:
			return found[0], nil
		case len(found) > 1:
			return schedule{}, fmt.Errorf("both an exclusive and a stored schedule are named %q: add --exclusive or --stored", name)
		}
	}
	known, _ := s.scheduleNames(ctx, types, "") // only for a hint
	noun := when(types.onlyExclusive, "exclusive ") + when(types.onlyStored, "stored ") + "schedule"
	return schedule{}, unknownName(noun, typed, known)
}

func (s *store) readSchedules(ctx context.Context, types scheduleTypes, name string) (found []schedule, err error) {
	wantExclusive, wantStored, err := types.wanted(s)
	if err != nil {
		return nil, err
	}
	if wantExclusive {
		report, err := s.exclusive.ReadExclusive(ctx, name)
		if err == nil {
			found = append(found, s.exclusiveSchedule(report))
		} else if !errors.Is(err, belfry.ErrNotFound) {
			return nil, err
		}
	}
	if wantStored {
		stored, err := s.tasks.Schedules().Get(ctx, name)
		if err == nil {
			found = append(found, s.storedSchedule(stored))
		} else if !errors.Is(err, workload.ErrNotFound) {
			return nil, err
		}
	}
	return found, nil
}

// reread returns a schedule as it is now.
func (s *store) reread(ctx context.Context, old *schedule) (schedule, error) {
	return s.findSchedule(ctx, scheduleTypes{onlyExclusive: old.Type == exclusiveType, onlyStored: old.Type == storedType}, old.Name)
}
