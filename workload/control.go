package workload

import (
	"context"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/workload/internal/control"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/taskid"
)

// Cancel asks a task to stop, and does not wait for it. A queued task never starts. A running one
// has its context cancelled, in whichever process it runs, and ends as Canceled unless its handler
// succeeds all the same. A finished one is left as it is.
func (s *Scheduler) Cancel(ctx context.Context, id TaskID) error {
	if err := s.admission.askAboutTask(ctx, OpCancel, id, ""); err != nil {
		return err
	}
	_, err := s.update(ctx, id, &rules.Command{Verb: rules.Cancel})
	return err
}

// Retry queues a Failed, Canceled or Expired task again, at the back of its queue and its partition, with
// all its attempts and its whole deadline. It keeps its checkpoint, and its errors as Status.EarlierErrors.
// Any other task gets [ErrNotRetryable], and so does one whose Key another task now holds.
func (s *Scheduler) Retry(ctx context.Context, id TaskID) error {
	if err := s.admission.askAboutTask(ctx, OpRetry, id, ""); err != nil {
		return err
	}
	id = taskid.Clean(id)
	if !taskid.IsStored(id) {
		_, err := s.closures.Update(ctx, id, &rules.Command{Verb: rules.Retry})
		return err
	}
	if s.takesNoMore() {
		return belfry.ErrStopped
	}
	return control.RetryOne(ctx, s.client, id)
}

// Reschedule moves a queued task to another time, or makes it due if that is zero or has passed. If it has
// not started, its deadline moves with it. Any other task gets [ErrNotQueued].
func (s *Scheduler) Reschedule(ctx context.Context, id TaskID, at time.Time) error {
	if err := checkTime("the new time", at); err != nil {
		return err
	}
	if err := s.admission.askAboutTask(ctx, OpReschedule, id, ""); err != nil {
		return err
	}
	_, err := s.update(ctx, id, &rules.Command{Verb: rules.Reschedule, At: at})
	return err
}

// RetryAll is [Scheduler.Retry] for each task that matches f and can be retried, oldest first. It returns
// how many it has retried, also with an error.
//
// It passes over the children of workflows unless f.Parent is set, since a parent may have made up for its
// child's failure, or been cancelled. A parent that is retried retries its own children.
//
// Like CancelAll and DeleteAll, it visits once each task that was submitted before the call, a few at a
// time, and changes one only if it still matches. It ignores f's Limit and Before, and refuses a filter
// that would match every task.
func (s *Scheduler) RetryAll(ctx context.Context, f Filter) (int, error) {
	if s.takesNoMore() {
		return 0, belfry.ErrStopped
	}
	call := bulkCall{
		name: "RetryAll", op: OpRetry, states: []State{Failed, Canceled, Expired},
		stored: control.RetryAll, closure: closureAction(s.closures, rules.Retry),
	}
	return call.run(ctx, s, f)
}

// CancelAll is [Scheduler.Cancel] for each unfinished task that matches f. It returns how many it has
// cancelled or asked to stop: see [Scheduler.RetryAll].
//
// It cancels parents before their children, so that no workflow that it matches compensates. Children that
// have meanwhile been cancelled with their parent are not counted.
func (s *Scheduler) CancelAll(ctx context.Context, f Filter) (int, error) {
	call := bulkCall{
		name: "CancelAll", op: OpCancel, states: []State{Queued, Running},
		stored: control.CancelAll, closure: closureAction(s.closures, rules.Cancel),
	}
	return call.run(ctx, s, f)
}

// DeleteAll deletes each finished task that matches f, which frees its key, and returns how many: see
// [Scheduler.RetryAll]. A child is deleted only with its parent, a moment later, and is not counted.
func (s *Scheduler) DeleteAll(ctx context.Context, f Filter) (int, error) {
	call := bulkCall{
		name: "DeleteAll", op: OpDelete, states: []State{Completed, Failed, Canceled, Expired},
		stored:  control.DeleteAll,
		closure: s.closures.Delete,
	}
	return call.run(ctx, s, f)
}

// takesNoMore reports whether the tasks of kinds end with this scheduler, and it is stopping.
func (e *engine) takesNoMore() bool { return e.private != nil && e.life.Phase() > lifecycle.Running }
