package belfry

import (
	"context"
	"errors"

	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/lifecycle"
)

var errDisabled = errors.New("the scheduler is disabled")

// Pause keeps a schedule's occurrences from starting until [Scheduler.Resume]. A run in flight
// finishes its attempt. An exclusive schedule is paused for the whole fleet, and across restarts.
func (s *Scheduler) Pause(ctx context.Context, name string) error {
	return s.steer(ctx, name, EventPaused, func(*definition) amendment { return (*agenda).pause })
}

// Resume ends a pause, without making up for the paused time. It also gives a parked schedule
// another try.
func (s *Scheduler) Resume(ctx context.Context, name string) error {
	return s.steer(ctx, name, EventResumed, func(d *definition) amendment { return d.resume })
}

// RunNow asks for one extra run, and returns without waiting for it. The run follows any that is
// in flight, happens also while the schedule is paused, and does not move its cadence. Pending
// requests merge. For an exclusive schedule any instance may do the run.
func (s *Scheduler) RunNow(ctx context.Context, name string) error {
	switch {
	case s.opts.Disabled:
		return scheduleError(name, errDisabled)
	case s.life.Phase() > lifecycle.Running:
		return ErrStopped
	}
	return s.steer(ctx, name, EventRequested, func(*definition) amendment { return (*agenda).request })
}

// Forget drops a schedule's history, so that it begins again as if it were new; a pause stays. It
// also replaces a corrupt record. For a name that this scheduler does not have, it deletes the
// guard's record: call it after [Scheduler.Remove] for a schedule that is gone for good. While a
// run holds the record, it is emptied instead.
func (s *Scheduler) Forget(ctx context.Context, name string) error {
	if err := ident.CheckName(name); err != nil {
		return scheduleError(name, ErrNotFound)
	}
	var err error
	if l, notFound := s.find(name); notFound == nil {
		_, book := l.current()
		err = book.forget(ctx)
		l.replan(true)
	} else if s.fleet != nil {
		err = s.fleet.erase(ctx, name)
	}
	if err != nil {
		return scheduleError(name, err)
	}
	s.emit(Event{Kind: EventForgotten, Schedule: name})
	return nil
}

func (s *Scheduler) steer(ctx context.Context, name string, kind EventKind, how func(*definition) amendment) error {
	l, err := s.find(name)
	if err != nil {
		return err
	}
	def, book := l.current()
	changed, err := book.amend(ctx, how(def))
	l.replan(kind == EventResumed) // even a write that failed may have been applied
	if err != nil {
		return scheduleError(name, err)
	}
	if changed {
		s.emit(Event{Kind: kind, Schedule: name})
	}
	return nil
}
