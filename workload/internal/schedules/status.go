package schedules

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/plan"
	"github.com/belfry-go/belfry/internal/runlog"
	"github.com/belfry-go/belfry/workload/driver"
)

// ProblemUnreadable is workload.ProblemUnreadable.
const ProblemUnreadable belfry.ProblemKind = "unreadable"

// overdueAfter is how long a run may be owed before that is a problem.
const overdueAfter = time.Minute

// Status is how a schedule is doing.
type Status struct {
	Definition
	Paused, Ended      bool
	NextDue, NextStart time.Time
	Unfinished         []driver.TaskID
	Backfill           *plan.Backfill
	Problems           []belfry.Problem

	Last, LastSuccess, LastFailure runlog.Run
}

// Get returns the status of one schedule.
func (s *Schedules) Get(ctx context.Context, name string, admit Admit) (Status, error) {
	found, err := s.read(ctx, nil, name, historySpace)
	if err != nil {
		return Status{}, err
	}
	if err := found.admit(admit); err != nil {
		return Status{}, err
	}
	return s.status(found.row, decodeHistory(found.history), found.now), nil
}

// Args returns a schedule's arguments.
func (s *Schedules) Args(ctx context.Context, name string, admit Admit) ([]byte, error) {
	found, err := s.read(ctx, nil, name, argsSpace)
	if err != nil {
		return nil, err
	}
	if err := found.admit(admit); err != nil {
		return nil, err
	}
	if found.row.decodeErr != nil {
		return nil, about(name, found.row.decodeErr)
	}
	return found.payload(), nil
}

// List returns the status of the schedules that match a filter, whose space it sets.
func (s *Schedules) List(ctx context.Context, f driver.EntryFilter) ([]Status, error) {
	f.Space = rowSpace
	entries, err := s.Client.ListEntries(ctx, f)
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	keys := make([]driver.EntryKey, len(entries))
	for i := range entries {
		keys[i] = driver.EntryKey{Space: historySpace, Name: entries[i].Name}
	}
	histories, now, err := s.Client.Entries(ctx, keys)
	if err != nil {
		return nil, err
	}
	all := make([]Status, len(entries))
	for i := range entries {
		all[i] = s.status(decodeRow(entries[i]), decodeHistory(histories[i]), now)
	}
	return all, nil
}

func (s *Schedules) status(r *row, h *history, now time.Time) Status {
	ahead := r.Outlook
	unreadable := s.plan(r, now, func(p *planner) {
		p.next() // which meets a calendar's panic, where an outlook would pass over it
		ahead = p.outlook()
	})

	status := Status{
		Definition: r.definition, Backfill: r.Backfill,
		Paused: r.Paused && r.ResumedAt.IsZero(), Ended: ahead.Ended && len(r.Unfinished) == 0,
	}
	for _, task := range r.Unfinished {
		status.Unfinished = append(status.Unfinished, task.ID)
	}
	if unreadable != nil {
		detail, _, _ := strings.Cut(unreadable.Error(), "\n") // without a panic's stack
		status.addProblem(ProblemUnreadable, detail)
	}
	if !status.Paused {
		status.NextDue, status.NextStart = ahead.DueAt, ahead.StartAt
		if owed := now.Sub(ahead.OwedSince); !ahead.OwedSince.IsZero() && owed > overdueAfter {
			status.addProblem(belfry.ProblemOverdue, fmt.Sprintf("a run has been owed for %v", owed.Truncate(time.Second)))
		}
	}

	if len(h.Recent) > 0 { // a line that is missing reads as the zero Run
		status.Last, _ = runlog.Parse(h.Recent[len(h.Recent)-1])
		status.LastSuccess, _ = runlog.Parse(h.LastSuccess)
		status.LastFailure, _ = runlog.Parse(h.LastFailure)
	}
	return status
}

func (s *Status) addProblem(kind belfry.ProblemKind, detail string) {
	s.Problems = append(s.Problems, belfry.Problem{Kind: kind, Schedule: s.Name, Detail: detail})
}
