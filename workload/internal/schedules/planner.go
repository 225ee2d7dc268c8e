package schedules

import (
	"fmt"
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/plan"
	"github.com/belfry-go/belfry/internal/safe"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/taskid"
)

// planner is a row whose trigger this process can read, at one moment. Its methods do no I/O.
type planner struct {
	*row
	rules plan.Rules
	now   time.Time
}

// plan calls fn with a planner for the row. If it returns an error, this process cannot plan the schedule,
// and the row is as it was.
func (s *Schedules) plan(r *row, now time.Time, fn func(*planner)) error {
	d := &r.definition
	trigger, err := s.triggerOf(r)
	if err != nil {
		return err
	}
	draft := *r
	p := &planner{row: &draft, now: now.UTC(), rules: plan.Rules{
		Name: d.Name, Trigger: trigger, Jitter: d.Jitter, MaxLateness: d.MaxLateness, CatchUp: d.CatchUp, Parse: s.triggers.find,
	}}
	return safe.Call(func() error { // a calendar is the user's code
		p.finishControls()
		fn(p)
		*r = draft
		return nil
	})
}

// triggerOf returns a row's trigger, if this process can read it and each earlier one that the row still owes
// runs of. The rules would take the present trigger in place of such a one, and so lose those runs.
func (s *Schedules) triggerOf(r *row) (plan.Trigger, error) {
	if r.decodeErr != nil {
		return plan.Trigger{}, r.decodeErr
	}
	owed := slices.Clip(r.Backlog)
	if r.Backfill != nil && !r.Uncounted {
		owed = append(owed, r.Backfill.Rest)
	}
	for _, span := range owed {
		if _, err := s.triggers.get(span.Trigger); err != nil {
			return plan.Trigger{}, fmt.Errorf("it owes runs of an earlier trigger: %w", err)
		}
	}
	return s.triggers.get(r.definition.triggerKey())
}

// save returns the write that stores a row, and wakes it when it next needs a look. If this process cannot
// tell when that is, it is at once, for one that can.
func (s *Schedules) save(r *row, now time.Time) (driver.EntryWrite, error) {
	var wakeAt time.Time
	err := s.plan(r, now, func(p *planner) { wakeAt = p.wakeAt() })
	if err != nil && !r.isDormant() {
		wakeAt = now
	}
	return r.write(wakeAt)
}

// finishControls does what a process that could not read the trigger has left undone.
func (p *planner) finishControls() {
	if !p.ResumedAt.IsZero() {
		p.rules.Resume(&p.Cursor, p.ResumedAt)
		p.ResumedAt = time.Time{}
	}
	if p.Uncounted && p.Backfill != nil {
		asked := p.Backfill
		p.Backfill = nil
		// The range has been checked as far as can be, and nobody is left to tell of a refusal.
		if pending, _ := p.rules.Backfill(&p.Cursor, asked.From, asked.Until, p.now); pending {
			p.Backfill.ID = asked.ID
		}
	}
	p.Uncounted = false
}

// next returns the next step, and whether that must wait for a task to finish.
func (p *planner) next() (step plan.Step, waits bool) {
	// The runs of a backfill go one at a time even where others may overlap, and it is pending until the
	// last has ended. So the rules do not see it while one is unfinished.
	if backfill := p.Backfill; p.backfillIsRunning() {
		p.Backfill = nil
		defer func() { p.Backfill = backfill }()
	}
	p.rules.Tidy(&p.Cursor)
	step, _ = p.rules.Plan(&plan.Input{Cursor: p.Cursor, Now: p.now}, nil) // only a custom trigger can fail

	if !p.definition.Overlap {
		return step, len(p.Unfinished) > 0
	}
	return step, step.Ready && len(p.Unfinished) >= maxUnfinished && p.isBehind(&step.Run)
}

// isBehind reports whether another occurrence is due besides o. The trigger limits how fast a schedule
// makes tasks when it is on time, but nothing would limit one that is catching up on a long outage.
func (p *planner) isBehind(o *plan.Occurrence) bool {
	after := p.Cursor
	p.rules.Take(&after, o)
	behind, _ := p.rules.DueBy(after, p.now)
	return behind && !o.Manual
}

// wakeAt returns when the row next needs a look, or zero if only a call can change it.
func (p *planner) wakeAt() time.Time {
	step, waits := p.next()
	p.Outlook = outlook{}
	if p.definition.Calendar != "" {
		p.Outlook = p.outlook()
	}
	switch {
	case step.Ready && !waits:
		return p.now
	case len(p.Unfinished) == 0:
		return step.Wake
	case !waits && !step.Wake.IsZero():
		return step.Wake
	}
	if check := p.checkTasksAt(); check.After(step.Wake) {
		return check
	}
	return step.Wake
}

// checkTasksAt returns when to see whether the unfinished tasks are still there. Their marks wake the row
// sooner, but one that is deleted from the database by hand leaves none.
func (p *planner) checkTasksAt() time.Time {
	newest := p.Unfinished[len(p.Unfinished)-1]
	age := p.now.Sub(time.Unix(0, taskid.Serial(newest.ID)))
	return p.now.Add(min(max(age, time.Minute), time.Hour))
}

func (p *planner) outlook() outlook {
	o := p.rules.Outlook(&p.Cursor, p.now, len(p.Unfinished) > 0, nil)
	return outlook{DueAt: p.inZone(o.DueAt), StartAt: p.inZone(o.StartAt), OwedSince: o.OwedSince, Ended: o.Ended}
}

func (p *planner) inZone(t time.Time) time.Time { return inZone(t, p.rules.Trigger.Zone) }

// inZone leaves a time as it is if that is zero, or if the zone is nil.
func inZone(t time.Time, zone *time.Location) time.Time {
	if t.IsZero() || zone == nil {
		return t
	}
	return t.In(zone)
}
