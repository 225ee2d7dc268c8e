package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/codec"
	"github.com/belfry-go/belfry/workload/internal/taskid"
	"github.com/belfry-go/belfry/workload/internal/workflow"
)

// Signal is a named message to a workflow, with a value T that is stored as JSON. Declare one in a variable
// that senders and workers share.
type Signal[T any] struct{ name string }

// NewSignal declares a signal. Its name follows the rules of [NewKind].
func NewSignal[T any](name string) Signal[T] { return Signal[T]{name} }

// SignalOptions configures one [Signal.Send].
type SignalOptions struct {
	// Key makes sending safe to repeat: of the signals with one name and key, a task receives only the first.
	// It is any bytes, up to 1,024.
	Key string

	// Tx sends the signal in the caller's transaction, so that it exists only if that commits.
	Tx Tx
}

// Send stores a signal for a task, where it waits until the task receives it. If the store fails or ctx
// ends first, the signal may or may not have been sent.
//
// A task that has finished gets [ErrFinished], unless it was sent the same Key before. In a handler, send
// inside a [Step], or each replay sends again.
func (sig Signal[T]) Send(ctx context.Context, s *Scheduler, to TaskID, value T, o SignalOptions) error {
	if err := cmp.Or(checkName("a signal's name", sig.name), checkKey(o.Key), s.client.CheckTx(o.Tx)); err != nil {
		return invalid(err)
	}
	data, err := codec.Encode("the signal's value", &value, codec.Limit{Option: "MaxPayload", Bytes: s.opts.MaxPayload})
	if err != nil {
		return invalid(err)
	}
	task, err := s.readWorkflow(ctx, Request{Op: OpSignal, Task: to, Name: sig.name}, o.Tx)
	if err != nil {
		return err
	}
	if task.Spec.AtMostOnce {
		return invalid(fmt.Errorf("workload: task %q runs at most once, and cannot receive signals: make it AtLeastOnce", task.Kind))
	}
	return workflow.Send(ctx, s.client, &s.credits, task, workflow.Signal{Name: sig.name, Key: o.Key, Value: data, Tx: o.Tx})
}

// Receive returns the task's next signal of this name, or false if the timeout comes first. That counts from
// when the task first made this call. Zero waits without limit, and a negative timeout does not wait.
//
// While it waits, it returns [ErrSuspended], which the handler should return. A replay is given the same
// signal, or the same timeout.
func (sig Signal[T]) Receive(ctx context.Context, t *Task, timeout time.Duration) (value T, ok bool, err error) {
	run, err := t.workflow("a signal's name", sig.name)
	if err != nil {
		return value, false, err
	}
	var received T
	ok, err = run.Receive(ctx, sig.name, timeout, func(what func() string, data []byte) error {
		return decodeAfresh(what, data, &received)
	})
	if ok {
		value = received
	}
	return value, ok, err
}

var errIsClosure = invalid(errors.New("workload: the task is a closure, and has no steps, signals or output: give it a Kind"))

// readWorkflow admits a call on the stored task that a request names, and returns that task. tx may be nil.
func (s *Scheduler) readWorkflow(ctx context.Context, req Request, tx Tx) (task client.Reading, err error) {
	req.Task = taskid.Clean(req.Task)
	switch {
	case !taskid.IsStored(req.Task):
		task.Record, err = s.closures.Get(ctx, req.Task)
	case tx != nil:
		task, err = s.client.GetIn(ctx, tx, req.Task)
	default:
		task, err = s.client.Read(ctx, req.Task)
	}
	if err == nil {
		name := req.Name
		req = requestAbout(req.Op, task.Record)
		req.Name = name
	} else if !errors.Is(err, ErrNotFound) {
		return task, err
	}
	if err := cmp.Or(s.admission.ask(ctx, req), err); err != nil {
		return task, err
	}
	if !taskid.IsStored(req.Task) {
		return task, errIsClosure
	}
	return task, nil
}
