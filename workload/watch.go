package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/lifecycle"
)

// Watch yields a task's status now and whenever it changes, until it is terminal. A slow reader
// gets the latest status and misses those between. An error, such as ctx's, ends the sequence.
func (s *Scheduler) Watch(ctx context.Context, id TaskID) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		err := s.admitOn(ctx, OpStatus, id, "")
		if err == nil {
			var last *Record
			err = s.follow(ctx, id.clean(), 0, func(r *Record) bool {
				same := last != nil && r.looksLike(last)
				last = r
				return same || yield(r.status(), nil) && !r.State.Terminal()
			})
		}
		if err != nil {
			yield(Status{}, err)
		}
	}
}

var errNotStarted = errors.New("the task is still queued: no started scheduler handles its kind and has a free slot")

// follow shows each reading of a task to more, until that returns false. It reads again when told
// of a change, when the task is due, and at each poll, and it waits out a failing store.
func (s *Scheduler) follow(ctx context.Context, id TaskID, parts Parts, more func(*Record) bool) error {
	w := &watcher{id: id, changed: make(chan struct{}, 1), task: s.taskOf(ctx)}
	s.listen()
	s.mu.Lock()
	s.watchers.byTask.add(id, w, inTask)
	s.unlock()
	defer func() {
		s.mu.Lock()
		defer s.unlock()
		s.watchers.byTask.remove(id, w, inTask)
	}()

	shared := id.stored() && s.store.own == nil
	var failure, waiting error // why the wait has gone on
	for polls := 0; ; polls++ {
		phase := s.life.Phase()
		r, err := s.read(ctx, id, parts)
		var wait time.Duration
		if shared { // soon at first, since notices may not be arriving
			wait = max(s.opts.PollInterval>>max(4-polls, 0), 1)
		}
		switch {
		case err != nil && ctx.Err() != nil && cmp.Or(failure, waiting) != nil:
			return lifecycle.Because(err, cmp.Or(failure, waiting))
		case isStoreError(err) && phase != lifecycle.Stopped:
			failure = err
		case err != nil:
			return err
		case !more(r):
			return nil
		case r.State == Queued && phase > lifecycle.Running && s.givesUp(w.task, r, shared, phase):
			return fmt.Errorf("%w: task %q will not start", belfry.ErrStopped, r.Kind)
		default:
			if failure, waiting = nil, nil; r.Ready && r.Attempt == 0 {
				waiting = errNotStarted
			}
			if left := r.WakeAt.Sub(s.store.now()); id.stored() && !r.WakeAt.IsZero() && (wait == 0 || left > 0 && left < wait) {
				wait = max(left, 1)
			}
			// On a shared store, other processes, which may be busy, get a lease's length to take the task.
			if err := s.parkOn(w, r, !shared || s.passedOver(r, s.opts.Lease)); err != nil {
				return err
			}
		}
		s.sleep(ctx, wait, w.changed)
		s.unpark(w)
	}
}

// givesUp reports whether a wait for a queued task should end, now that this process starts no more.
// On a shared store only a handler that will be handed back does, once no other process has come.
func (s *Scheduler) givesUp(waiter *Task, r *Record, shared bool, phase lifecycle.Phase) bool {
	if !shared {
		return waiter != nil || phase == lifecycle.Stopped
	}
	return waiter != nil && waiter.stored != nil && !waiter.spec.AtMostOnce && s.passedOver(r, 4*s.opts.PollInterval)
}

// passedOver reports whether r has been ready for d, and nobody has taken it.
func (s *Scheduler) passedOver(r *Record, d time.Duration) bool {
	now := s.store.now()
	return r.Ready && min(now.Sub(r.CreatedAt), now.Sub(r.RunAt)) >= d
}
