package schedules

import (
	"context"
	"time"

	"github.com/belfry-go/belfry/internal/plan"
	"github.com/belfry-go/belfry/internal/storedtrigger"
	"github.com/belfry-go/belfry/workload/driver"
)

// control changes a row, if how reports that there is anything to change. The rules are nil if this process
// cannot read the trigger.
func (s *Schedules) control(ctx context.Context, name string, admit Admit, how func(r *row, rules *plan.Rules, now time.Time) (bool, error)) error {
	return s.update(ctx, nil, name, nil, func(found *stored) (*driver.Change, error) {
		if err := found.admit(admit); err != nil {
			return nil, err
		}
		r := found.row
		changed, err := false, r.decodeErr
		unreadable := s.plan(r, found.now, func(p *planner) { changed, err = how(p.row, &p.rules, found.now) })
		if unreadable != nil && r.decodeErr == nil {
			changed, err = how(r, nil, found.now)
		}
		if err != nil {
			return nil, about(name, err)
		}
		if !changed {
			return nil, nil
		}
		write, err := s.save(r, found.now)
		return &driver.Change{Entries: []driver.EntryWrite{write}}, err
	})
}

// Pause holds back a schedule's regular runs.
func (s *Schedules) Pause(ctx context.Context, name string, admit Admit) error {
	return s.control(ctx, name, admit, func(r *row, _ *plan.Rules, _ time.Time) (bool, error) {
		wasResuming := !r.ResumedAt.IsZero()
		r.ResumedAt = time.Time{}
		return r.Pause() || wasResuming, nil
	})
}

// Resume ends a pause.
func (s *Schedules) Resume(ctx context.Context, name string, admit Admit) error {
	return s.control(ctx, name, admit, func(r *row, rules *plan.Rules, now time.Time) (bool, error) {
		if rules != nil {
			return rules.Resume(&r.Cursor, now), nil
		}
		if !r.Paused || !r.ResumedAt.IsZero() {
			return false, nil
		}
		r.ResumedAt, r.Outlook = now, outlook{}
		return true, nil
	})
}

// RunNow asks for one extra run.
func (s *Schedules) RunNow(ctx context.Context, name string, admit Admit) error {
	return s.control(ctx, name, admit, func(r *row, _ *plan.Rules, now time.Time) (bool, error) {
		return r.Request(now), nil
	})
}

// Backfill asks for a run of each occurrence in a past range.
func (s *Schedules) Backfill(ctx context.Context, name string, from, until time.Time, admit Admit) error {
	return s.control(ctx, name, admit, func(r *row, rules *plan.Rules, now time.Time) (bool, error) {
		if rules != nil {
			return rules.Backfill(&r.Cursor, from, until, now)
		}
		return backfillUncounted(r, from, until, now)
	})
}

// backfillUncounted stores a range for another process to work out. It refuses what would be refused if
// every day were a workday.
func backfillUncounted(r *row, from, until, now time.Time) (bool, error) {
	var rules plan.Rules
	if trigger, err := storedtrigger.DecodeWithoutCalendar(r.definition.Trigger); err == nil {
		rules.Trigger = plan.NewTrigger(trigger)
		trial := r.Cursor
		if _, err := rules.Backfill(&trial, from, until, now); err != nil {
			return false, err
		}
	}
	changed, err := rules.Parked().Backfill(&r.Cursor, from, until, now)
	r.Uncounted = r.Uncounted || changed
	return changed, err
}

// CancelBackfill drops what is left of a backfill.
func (s *Schedules) CancelBackfill(ctx context.Context, name string, admit Admit) error {
	return s.control(ctx, name, admit, func(r *row, _ *plan.Rules, _ time.Time) (bool, error) {
		return r.CancelBackfill(), nil
	})
}
