package workload

import (
	"context"
	"errors"
	"fmt"

	"github.com/belfry-go/belfry/internal/memstore"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/codec"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/taskid"
	"github.com/belfry-go/belfry/workload/internal/waits"
)

// AsyncResult is a handle on a task and its result. Its methods are safe for concurrent use.
// Dropping it does not affect the task.
type AsyncResult[R any] struct {
	s       *Scheduler
	stored  *storedResult // one of these two is set
	closure *closure[R]
	existed bool
}

type storedResult struct {
	id   TaskID
	kind string

	submitted waits.Moment // just before Submit stored the task, or zero

	// pinned keeps the last record of a task in the scheduler's own memory, so that its result does not
	// depend on how many other tasks finish before it is awaited.
	pinned *memstore.Pinned
}

// ID returns the task's ID.
func (r *AsyncResult[R]) ID() TaskID {
	if r.stored != nil {
		return r.stored.id
	}
	return r.s.ids.Closure(r.closure.ref)
}

// Existed reports whether the submission found its Key held, and so made no task. The handle is then on
// the holder.
func (r *AsyncResult[R]) Existed() bool { return r.existed }

// Await waits for the task to finish, and returns its result or why there is none: [ErrCanceled],
// [ErrDeadline], [ErrLost], or the handler's last error, of which a database keeps only the text.
//
// ctx limits this wait only. If it ends first, nothing is known of the task, and Await may be called
// again. In a handler, pass the handler's context, so that a wait that could never end returns
// [ErrDeadlock].
func (r *AsyncResult[R]) Await(ctx context.Context) (R, error) {
	var none R
	if r.s.opts.Admit != nil {
		if err := r.s.admission.askAboutHandle(ctx, OpAwait, r.ID(), "", r.kept); err != nil {
			return none, err
		}
	}
	if r.closure != nil {
		return r.closure.await(ctx)
	}
	data, err := r.stored.await(ctx, r.s)
	if err != nil || data == nil {
		return none, err
	}
	return decodeResult[R](data)
}

func (h *storedResult) await(ctx context.Context, s *Scheduler) (result []byte, err error) {
	var last *driver.Record
	var readErr error
	err = s.waits.FollowToResult(ctx, h.id, h.submitted, func(r *driver.Record) (more bool) {
		last = r
		if r.Kind != h.kind || r.State != Completed {
			return r.Kind == h.kind && !r.State.Terminal()
		}
		result, readErr = s.client.Result(ctx, r)
		return client.IsTransient(readErr)
	})
	if err == nil {
		err = readErr
	}
	if kept := h.pinned.Last(); kept != nil && errors.Is(err, ErrNotFound) {
		last, result, err = kept, kept.Result, nil
	}
	switch {
	case err != nil:
		return nil, err
	case last.Kind != h.kind || !taskid.IsStored(h.id):
		return nil, fmt.Errorf("%w: %s is not of kind %q", ErrNotFound, h.id, h.kind)
	}
	return result, rules.ErrorOf(last)
}

// kept returns the last record of a task that has been dropped, or nil.
func (r *AsyncResult[R]) kept() *driver.Record {
	if r.stored != nil {
		return r.stored.pinned.Last()
	}
	if end := r.closure.ending.Load(); end.done.isOpen() {
		return end.record
	}
	return nil
}

// Cancel is [Scheduler.Cancel] for this task.
func (r *AsyncResult[R]) Cancel(ctx context.Context) error {
	if err := r.s.admission.askAboutHandle(ctx, OpCancel, r.ID(), "", r.kept); err != nil {
		return err
	}
	_, err := r.s.update(ctx, r.ID(), &rules.Command{Verb: rules.Cancel})
	if errors.Is(err, ErrNotFound) && (r.closure != nil || r.stored.pinned != nil) {
		return nil // it finished long ago
	}
	return err
}

func decodeResult[R any](data []byte) (R, error) {
	var value, none R
	if err := codec.Decode("the result", data, &value); err != nil {
		return none, err
	}
	return value, nil
}
