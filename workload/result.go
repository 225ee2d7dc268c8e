package workload

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/belfry-go/belfry"
)

// AsyncResult is a handle on a task and its result. Its methods are safe for concurrent use.
// Dropping it does not affect the task.
type AsyncResult[R any] struct {
	s *Scheduler

	// Of a stored task.
	stored *storedResult

	// Of a closure.
	ref    ref
	fn     func(context.Context, *Task) (R, error)
	value  R
	first  ending
	ending atomic.Pointer[ending] // first, until a Retry
}

type storedResult struct {
	id     TaskID
	kind   string
	pruned *Record // see memory.pin
}

// ending is how a closure ends. Its fields are set before done is closed.
type ending struct {
	done   chan struct{}
	err    error
	record *Record // only if it was completed through a lease, or Admit will ask about it
}

func newClosureResult[R any](s *Scheduler, fn func(context.Context, *Task) (R, error)) *AsyncResult[R] {
	r := &AsyncResult[R]{s: s, fn: fn, first: ending{done: make(chan struct{})}}
	r.ending.Store(&r.first)
	return r
}

// ID returns the task's ID.
func (r *AsyncResult[R]) ID() TaskID {
	if r.stored != nil {
		return r.stored.id
	}
	return r.s.closureID(r.ref)
}

// Await waits for the task to finish, and returns its result or why there is none: [ErrCanceled],
// [ErrDeadline], [ErrLost], or the handler's last error, of which a database keeps only the text.
//
// ctx limits this wait only. If it ends first, nothing is known of the task, and Await may be called
// again. In a handler, pass the handler's context, so that a wait that could never end returns
// [ErrDeadlock].
func (r *AsyncResult[R]) Await(ctx context.Context) (R, error) {
	var value R
	if r.s.opts.Admit != nil {
		if err := r.s.admitKept(ctx, OpAwait, r.ID(), "", r.kept); err != nil {
			return value, err
		}
	}
	if r.stored != nil {
		data, err := r.stored.await(ctx, r.s)
		if err != nil || data == nil {
			return value, err
		}
		return decodeResult[R](data)
	}
	end := r.ending.Load()
	switch err := r.s.awaitClosure(ctx, r.ref, end.done); {
	case err != nil:
		return value, err
	case end.err != nil:
		return value, end.err
	case end.record != nil && end.record.Result != nil:
		return decodeResult[R](end.record.Result)
	}
	return r.value, nil
}

// kept returns the last record of a task that has been dropped, or nil.
func (r *AsyncResult[R]) kept() *Record {
	if r.stored != nil {
		return r.stored.pruned
	}
	return r.ending.Load().record
}

// Cancel is [Scheduler.Cancel] for this task.
func (r *AsyncResult[R]) Cancel(ctx context.Context) error {
	err := r.s.admitKept(ctx, OpCancel, r.ID(), "", r.kept)
	if err != nil {
		return err
	}
	_, err = r.s.change(ctx, r.ID(), &event{verb: cancel})
	if errors.Is(err, ErrNotFound) && (r.stored == nil || r.stored.pruned != nil) {
		return nil // it finished long ago
	}
	return err
}

func decodeResult[R any](data []byte) (R, error) {
	var value, none R
	if err := decode("the result", data, &value); err != nil {
		return none, err
	}
	return value, nil
}

func (r *AsyncResult[R]) run(ctx context.Context, t *Task) (err error) {
	if r.value, err = r.fn(ctx, t); err != nil {
		return err
	}
	return r.fits()
}

func (r *AsyncResult[R]) fits() error {
	err := checkSize("the result", sizeOf(&r.value), "MaxResult", r.s.opts.MaxResult)
	if err != nil {
		r.value = *new(R)
	}
	return belfry.Permanent(err)
}

func (r *AsyncResult[R]) settle(record *Record) {
	if !record.State.Terminal() {
		r.ending.Store(&ending{done: make(chan struct{})})
		return
	}
	end := r.ending.Load()
	if end.err = record.failure(); record.Result != nil || r.s.opts.Admit != nil {
		kept := record.with(WithResult)
		end.record = &kept
	}
	close(end.done)
}

// awaitClosure waits for done to close.
func (s *Scheduler) awaitClosure(ctx context.Context, at ref, done <-chan struct{}) error {
	if s.taskOf(ctx) != nil && !closed(done) { // the slow way, which sees deadlocks
		err := s.follow(ctx, s.closureID(at), 0, func(*Record) bool { return !closed(done) })
		if closed(done) {
			return nil
		}
		return err
	}
	if ctx.Done() == nil {
		<-done
		return nil
	}
	select {
	case <-done:
	case <-ctx.Done():
		if !closed(done) {
			return ended(ctx)
		}
	}
	return nil
}

func closed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

func (h *storedResult) await(ctx context.Context, s *Scheduler) ([]byte, error) {
	var last *Record
	err := s.follow(ctx, h.id, WithResult, func(r *Record) bool {
		last = r
		return r.Kind == h.kind && !r.State.Terminal()
	})
	if errors.Is(err, ErrNotFound) && h.pruned != nil {
		last, err = h.pruned, nil
	}
	switch {
	case err != nil:
		return nil, err
	case last.Kind != h.kind || !last.ID.stored():
		return nil, fmt.Errorf("%w: %s is not of kind %q", ErrNotFound, h.id, h.kind)
	}
	return last.Result, last.failure()
}
