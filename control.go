package belfry

import (
	"context"
	"errors"
	"time"

	"github.com/belfry-go/belfry/internal/claim"
	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/plan"
)

var errDisabled = errors.New("the scheduler is disabled")

// ErrBackfillPending is returned, wrapped, by [Scheduler.Backfill] while another range is pending.
var ErrBackfillPending = plan.ErrBackfillPending

// Pause keeps a schedule's occurrences from starting until [Scheduler.Resume]. A run in flight
// finishes its attempt.
//
// An exclusive schedule is paused for the whole fleet, and across restarts. Like Resume, RunNow,
// Backfill and CancelBackfill, Pause reaches one through the guard even if this scheduler does not
// host it.
func (s *Scheduler) Pause(ctx context.Context, name string) error {
	return s.applyControl(ctx, name, EventPaused, func(_ *plan.Rules, c *plan.Cursor, _ time.Time) (bool, error) {
		return c.Pause(), nil
	})
}

// Resume ends a pause. Only with CatchUp does it make up for the paused time. It also gives a parked
// schedule another try.
func (s *Scheduler) Resume(ctx context.Context, name string) error {
	return s.applyControl(ctx, name, EventResumed, func(r *plan.Rules, c *plan.Cursor, now time.Time) (bool, error) {
		return r.Resume(c, now), nil
	})
}

// RunNow asks for one extra run, and returns without waiting for it. The run follows any that is
// in flight, happens also while the schedule is paused, and does not move its cadence. Pending
// requests merge. For an exclusive schedule any instance may do the run.
func (s *Scheduler) RunNow(ctx context.Context, name string) error {
	if err := s.checkCanRun(name); err != nil {
		return err
	}
	return s.applyControl(ctx, name, EventRequested, func(_ *plan.Rules, c *plan.Cursor, now time.Time) (bool, error) {
		return c.Request(now), nil
	})
}

// Backfill asks for a run of each occurrence from one time up to but not including another, and
// returns once that is stored. The runs go in order, each with its DueAt and with Manual and
// Backfill set. They take turns with the regular runs, and happen also while the schedule is paused.
// [ScheduleState].Backfill shows their progress. On an exclusive schedule, a backfill outlives
// restarts and any instance may do its runs.
//
// Repeating the pending range changes nothing, and another is refused with [ErrBackfillPending]. A
// range is also refused if it is empty, reaches into the future or before 1970, or has over 100,000
// occurrences, and so is any range of a fixed delay. Those errors match [io/fs.ErrInvalid].
func (s *Scheduler) Backfill(ctx context.Context, name string, from, until time.Time) error {
	if err := s.checkCanRun(name); err != nil {
		return err
	}
	return s.applyControl(ctx, name, EventBackfillRequested, func(r *plan.Rules, c *plan.Cursor, now time.Time) (bool, error) {
		return r.Backfill(c, from, until, now)
	})
}

// CancelBackfill drops what is left of a schedule's backfill, if it has one. A run in flight
// finishes its attempt.
func (s *Scheduler) CancelBackfill(ctx context.Context, name string) error {
	return s.applyControl(ctx, name, EventBackfillCanceled, func(_ *plan.Rules, c *plan.Cursor, _ time.Time) (bool, error) {
		return c.CancelBackfill(), nil
	})
}

// Forget drops a schedule's history, so that it begins again as if it were new; a pause stays. It
// also replaces a corrupt record.
//
// Call it after [Scheduler.Remove] for an exclusive schedule that is gone for good. Its record then
// stays for a day as a tombstone, so that instances which have yet to remove it repeat no run.
func (s *Scheduler) Forget(ctx context.Context, name string) error {
	if ident.CheckName(name) != nil {
		return scheduleError(name, ErrNotFound)
	}
	if err := s.forget(ctx, name); err != nil {
		return scheduleError(name, err)
	}
	s.emit(Event{Kind: EventForgotten, Schedule: name})
	return nil
}

func (s *Scheduler) forget(ctx context.Context, name string) error {
	l, err := s.registry.find(name)
	if err == nil {
		defer l.replan(true)
		def, store := l.current()
		if !def.Exclusive {
			l.forgetOwnRuns()
		}
		return store.forget(ctx, l.running() != nil)
	}
	if s.guardClient == nil {
		return nil
	}
	return s.guardClient.claims.Bury(ctx, name)
}

func (s *Scheduler) checkCanRun(name string) error {
	switch {
	case s.opts.Disabled:
		return scheduleError(name, errDisabled)
	case s.life.Phase() > lifecycle.Running:
		return ErrStopped
	}
	return nil
}

// control changes a cursor by a schedule's rules, and reports whether there was anything to change.
type control func(r *plan.Rules, c *plan.Cursor, now time.Time) (changed bool, err error)

// applyControl changes a schedule's cursor, wherever that is, and reports a change as an event.
func (s *Scheduler) applyControl(ctx context.Context, name string, kind EventKind, how control) error {
	var changed bool
	l, err := s.registry.find(name)
	switch {
	case err == nil:
		def, store := l.current()
		changed, err = store.amend(ctx, func(c *plan.Cursor, now time.Time) (bool, error) { return how(&def.rules, c, now) })
		l.replan(kind == EventResumed) // even a write that failed may have been applied
	case s.mayBeInGuard(name):
		changed, err = s.guardClient.claims.Amend(ctx, name, func(stored claim.Settings, c *plan.Cursor, now time.Time) (bool, error) {
			return how(&unhostedDefinition(name, stored).rules, c, now)
		})
	default:
		return err
	}
	if err != nil {
		return scheduleError(name, err)
	}
	if changed {
		s.emit(Event{Kind: kind, Schedule: name})
	}
	return nil
}

// mayBeInGuard reports whether it is worth looking for a schedule that this scheduler does not host.
func (s *Scheduler) mayBeInGuard(name string) bool {
	return s.guardClient != nil && !s.opts.Disabled && ident.CheckName(name) == nil
}
