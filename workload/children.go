package workload

import (
	"context"
	"errors"
	"fmt"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/telemetry"
	"github.com/belfry-go/belfry/workload/internal/workflow"
)

// Call runs a task of this kind as a child of t, and returns its result. The call is known by its name, as a
// [Step] is, and starts its child only once. While that runs it returns [ErrSuspended], which the handler
// should return. A child's error is permanent, and keeps only its text.
//
// A child takes no Key, Tx, retention or Backpressure, and does not count against Options.MaxTasks. It is kept as long as its parent,
// and cancelled if that ends first. One in an ordered partition of an ancestor gets [ErrDeadlock].
func (k Kind[A, R]) Call(ctx context.Context, t *Task, name string, args A, o TaskOptions) (R, error) {
	replies, _, err := k.children(ctx, t, name, []A{args}, o, false)
	if err != nil {
		var none R
		return none, err
	}
	return replies[0].Value, replies[0].Err
}

// FanOut is [Kind.Call] for a child for each of args. It waits for them all, and the handler is called again
// once, when the last has finished. The children's failures are in the replies.
func (k Kind[A, R]) FanOut(ctx context.Context, t *Task, name string, args []A, o TaskOptions) (Gathered[A, R], error) {
	replies, _, err := k.children(ctx, t, name, args, o, false)
	return replies, err
}

// ScatterGather is [Kind.FanOut] for a handler that needs every result: at the first failure it cancels the
// rest and, once they have stopped, returns [ErrPartial]. The replies come with that error, which also wraps the failure.
func (k Kind[A, R]) ScatterGather(ctx context.Context, t *Task, name string, args []A, o TaskOptions) (Gathered[A, R], error) {
	replies, failure, err := k.children(ctx, t, name, args, o, true)
	if err == nil && failure != nil {
		err = fmt.Errorf("%w: %d of %d children succeeded: %w", ErrPartial, len(replies.Successes()), len(replies), failure)
	}
	return replies, err
}

func (k Kind[A, R]) children(ctx context.Context, t *Task, name string, args []A, o TaskOptions, failFast bool) (replies Gathered[A, R], firstFailure, err error) {
	run, err := t.workflow("a call's name", name)
	if err != nil {
		return nil, nil, err
	}
	replies = make(Gathered[A, R], len(args))
	for i := range args {
		replies[i].Candidate = args[i]
	}
	firstFailure, err = run.Children(ctx, workflow.Children{
		Name: name, Count: len(args), FailFast: failFast,
		Records: func() ([]driver.Record, error) { return k.childRecords(ctx, t.s, args, &o) },
		Result:  func(i int, what func() string, data []byte) error { return decodeAfresh(what, data, &replies[i].Value) },
		Failure: func(i int, err error) { replies[i].Err = err },
	})
	if err != nil {
		return nil, nil, err
	}
	return replies, firstFailure, nil
}

// childRecords is records for children, about which Options.Admit is not asked.
func (k Kind[A, R]) childRecords(ctx context.Context, s *Scheduler, args []A, o *TaskOptions) ([]driver.Record, error) {
	if o.Key != "" || o.Tx != nil {
		return nil, errors.New("workload: a child task takes no Key or Tx, since its parent starts it exactly once: leave them out, or use Submit in a step")
	}
	if o.Retention != 0 || o.FailedRetention != 0 || o.Backpressure != 0 {
		return nil, errors.New("workload: a child task is kept as long as its parent and needs no room, " +
			"so it takes no Retention, FailedRetention or Backpressure: set them on the parent")
	}
	if err := k.check(s); err != nil {
		return nil, err
	}
	o.inherit(k.defaults)
	if err := s.checkOptions(k.name, o); err != nil {
		return nil, err
	}
	return k.encodeRecords(s, args, o, s.specs.of(o, &s.kindSpec, telemetry.SpanOf(ctx)))
}
