package belfrytest

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/inspect"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// Attempt describes the attempt that [RunHandler] makes. The zero Attempt is the first of a task with
// its kind's options.
type Attempt struct {
	Number     int // counts from 1
	Checkpoint any // as an earlier attempt left it, or nil

	// Options are those of the submission. The attempt starts at once, whatever their RunAt.
	Options workload.TaskOptions
}

// Handled is what came of one attempt.
type Handled[R any] struct {
	// Result is the task's result if it has completed, as a caller would get it from the store.
	Result R

	// Err is nil if the task has completed. Otherwise it is the error that the handler returned or, if
	// there is none, why the attempt failed all the same: a panic, or a result that JSON cannot hold.
	Err error

	// Status is the task's status after the attempt. It shows the progress that was reported, and
	// whether the task has failed for good or when it runs again.
	Status workload.Status

	checkpoint []byte
}

// LastCheckpoint decodes the checkpoint that the next attempt would find, and reports whether there is one.
func (h Handled[R]) LastCheckpoint(into any) (found bool, err error) {
	if h.checkpoint == nil {
		return false, nil
	}
	return true, inspect.Decode("the checkpoint", h.checkpoint, into)
}

// RunHandler makes one attempt at a new task, and returns what came of it. The attempt is a real one:
// arguments and result go through JSON, and the middleware, the timeout and the retry policy apply.
//
// The scheduler of tasks must not be running, so nothing else runs. [Submitted] lists what the handler
// has submitted, but not the task itself, which stays in the store as the attempt left it.
func RunHandler[A, R any](
	tasks *Tasks, kind workload.Kind[A, R], handler func(context.Context, *workload.Task, A) (R, error), args A, attempt Attempt,
) Handled[R] {
	tasks.t.Helper()
	if tasks.Scheduler.Running() {
		tasks.t.Fatal("belfrytest: call RunHandler before the scheduler starts, since that could take the task")
	}
	if attempt.Number < 0 || attempt.Options.Tx != nil {
		tasks.t.Fatal("belfrytest: an Attempt can have neither a negative Number nor a Tx")
	}
	worker := tasks.newScheduler()
	defer tasks.stop(worker)

	attempt.Options.RunAt = time.Time{}
	task, err := kind.Submit(tasks.ctx, worker, args, attempt.Options)
	tasks.check(err)
	if task.Existed() {
		tasks.t.Fatalf("belfrytest: RunHandler needs a new task, but the key %q is held", attempt.Options.Key)
	}
	tasks.store.submitted.forget(task.ID())

	var returned atomic.Pointer[error]
	tasks.check(kind.Handle(worker, func(ctx context.Context, t *workload.Task, args A) (R, error) {
		result, err := handler(ctx, t, args)
		returned.Store(&err)
		return result, err
	}))
	tasks.runOnce(worker, tasks.givePast(task.ID(), attempt))

	var handled Handled[R]
	handled.Status, err = worker.Status(tasks.ctx, task.ID())
	tasks.check(err)
	contents, err := worker.Contents(tasks.ctx, task.ID())
	tasks.check(err)
	handled.checkpoint = contents.Checkpoint

	switch errs := handled.Status.Errors; {
	case handled.Status.State == workload.Completed:
		tasks.check(inspect.Decode("the result", contents.Result, &handled.Result))
	case returned.Load() != nil && *returned.Load() != nil:
		handled.Err = *returned.Load()
	case len(errs) > 0:
		handled.Err = errors.New(errs[len(errs)-1].Message)
	default:
		handled.Err = fmt.Errorf("the task is %v, although its handler returned no error", handled.Status.State)
	}
	return handled
}

// givePast makes a new task look as if the attempts before this one had been made, and returns its record.
func (tasks *Tasks) givePast(id driver.TaskID, attempt Attempt) driver.Record {
	tasks.t.Helper()
	r := tasks.record(id)
	write := driver.Write{Record: &r, Expect: r.Version, From: r.Phase()}
	r.Version = ident.NewVersion()
	r.Attempt = max(attempt.Number-1, 0)
	r.Token = uint64(r.Attempt)
	var err error
	if attempt.Checkpoint != nil {
		r.Checkpoint, err = inspect.Encode("the checkpoint", attempt.Checkpoint)
		tasks.check(err)
	}
	_, err = tasks.store.Apply(tasks.ctx, []driver.Change{{Writes: []driver.Write{write}}})
	tasks.check(err)
	return r
}

// runOnce lets worker claim one task, once, and returns when that attempt is over.
func (tasks *Tasks) runOnce(worker *workload.Scheduler, before driver.Record) {
	tasks.t.Helper()
	tasks.store.sole.Store(&before)
	tasks.check(worker.Start(tasks.t.Context()))

	tooLate := time.NewTimer(patience)
	defer tooLate.Stop()
	for {
		r := tasks.record(before.ID)
		started := r.Token > before.Token
		if r.State.Terminal() || started && r.State != driver.Running {
			break
		}
		if started {
			tooLate.Stop()
		}
		select {
		case <-tasks.activity:
		case <-tooLate.C:
			if tasks.record(before.ID).Token == before.Token {
				tasks.t.Fatal("belfrytest: RunHandler's task has not started: is its queue paused, or at a limit?")
			}
		}
	}
	tasks.check(worker.Drain(tasks.t.Context())) // a handler goes on after CompleteTx
	tasks.store.sole.Store(nil)
}

func (tasks *Tasks) record(id driver.TaskID) driver.Record {
	tasks.t.Helper()
	records, _, err := tasks.store.Get(tasks.ctx, []driver.TaskID{id}, 0)
	tasks.check(err)
	if records[0].ID == "" {
		tasks.t.Fatal("belfrytest: RunHandler's task has been deleted")
	}
	return records[0]
}
