package workload

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/belfry-go/belfry"
)

// room bounds the unfinished tasks in a scheduler's memory: its closures, and its kinds unless it
// has a Store.
type room struct {
	*semaphore.Weighted
	full  error
	freed atomic.Uint64 // counts the tasks that have finished
}

func newRoom(limit int) *room {
	return &room{
		Weighted: semaphore.NewWeighted(int64(limit)),
		full:     fmt.Errorf("%w: no room within Options.MaxTasks (%d unfinished tasks)", ErrOverloaded, limit),
	}
}

// follow takes or frees a task's room as its state changes.
func (r *room) follow(from, to State) error {
	switch {
	case !from.Terminal() && to.Terminal():
		r.freed.Add(1)
		r.Release(1)
	case from.Terminal() && !to.Terminal() && !r.TryAcquire(1):
		return r.full
	}
	return nil
}

// awaitRoom takes room for one task after there was none for n, if the submission wants to wait.
func (s *Scheduler) awaitRoom(ctx context.Context, n int, name string, o *TaskOptions) error {
	if o.Backpressure != Wait {
		s.tel.rejected(name, o.Queue, n)
		return s.room.full
	}
	waiting, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.life.Halted(), func() { cancel(belfry.ErrStopped) })()
	if t := s.taskOf(ctx); t != nil {
		var checking sync.WaitGroup
		defer checking.Wait()
		defer cancel(nil)
		checking.Go(func() { cancel(s.checkRoomWait(waiting, t)) })
	}
	switch {
	case s.room.Acquire(waiting, 1) == nil:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("workload: waiting for room within Options.MaxTasks: %w", ended(ctx))
	}
	return context.Cause(waiting)
}
