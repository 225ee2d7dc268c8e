package waits

import (
	"context"
	"time"

	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/workload/driver"
)

// FollowToResult is [Waits.Follow] for a caller who wants only to know how a stored task ends. If this process
// runs the task, no read follows the claim, and the completion is handed over. submitted is a moment just
// before this process stored the task, or zero.
func (ws *Waits) FollowToResult(ctx context.Context, id driver.TaskID, submitted Moment, more func(*driver.Record) bool) error {
	w := ws.newWait(ctx)
	// A handler's wait needs every state, to find deadlocks, and one that does not poll needs the lease's end.
	w.onlyResult = w.handler == nil && ws.config.LosesNotices
	w.submitted = submitted
	return ws.follow(ctx, w, id, more)
}

// awaitNews puts off the first read of a task that has only just been submitted. A caller with little time
// reads at once, so that its error can say what the task is waiting for.
func (ws *Waits) awaitNews(ctx context.Context, w *wait) {
	deadline, hasDeadline := ctx.Deadline()
	if !w.onlyResult || hasDeadline && time.Until(deadline) < 4*freshFor || ws.config.Host.Life.Phase() != lifecycle.Running {
		return
	}
	quiet := ws.recent.quietFor(w.id, w.submitted)
	if quiet <= 0 {
		return
	}
	timer := time.NewTimer(quiet)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-w.changed:
	case <-timer.C:
	}
}

// Claimed implements [client.Watcher].
func (ws *Waits) Claimed(records []driver.Record) {
	if ws.watching.Load() == 0 {
		return
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for i := range records {
		for w := range ws.byTask[records[i].ID] {
			if w.onlyResult {
				w.hasStarted.Store(true)
			} else {
				ws.wakeLocked(w)
			}
		}
	}
}

// Applying implements [client.Watcher]. A store announces a completion just before its call returns, so the
// waits for that task ignore notices until then.
func (ws *Waits) Applying(changes []driver.Change) (done func(applied []bool)) {
	if ws.watching.Load() == 0 {
		return nil
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	completing := map[*wait]int{} // the place of each one's change
	for i := range changes {
		if writes := changes[i].Writes; len(writes) > 0 && writes[0].State == driver.Completed {
			for w := range ws.byTask[writes[0].ID] {
				if w.onlyResult {
					w.isCompleting, completing[w] = true, i
				}
			}
		}
	}
	if len(completing) == 0 {
		return nil
	}
	return func(applied []bool) {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		for w, i := range completing {
			if len(applied) == len(changes) && applied[i] {
				w.completed.Store(changes[i].Writes[0].Record)
			}
			w.isCompleting = false
			ws.wakeLocked(w)
		}
	}
}

// read returns the task that a wait follows.
func (ws *Waits) read(ctx context.Context, w *wait) (*driver.Record, error) {
	if r := w.completed.Load(); r != nil {
		return r, nil
	}
	return ws.config.Read(ctx, w.id)
}
