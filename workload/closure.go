package workload

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/attempt"
	"github.com/belfry-go/belfry/workload/internal/closures"
	"github.com/belfry-go/belfry/workload/internal/codec"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/taskid"
)

// SubmitAsync submits a closure, which runs in this process and is never stored durably. Unless o
// says otherwise it runs at most once, must finish within five seconds of now, and is refused with
// [ErrOverloaded] if the scheduler is full.
//
// ctx limits the submission only. fn's context has ctx's values, but does not end with it.
func SubmitAsync[R any](ctx context.Context, s *Scheduler, name string, fn func(context.Context, *Task) (R, error), o TaskOptions) (*AsyncResult[R], error) {
	if fn == nil {
		return nil, errNilFunc
	}
	c := &closure[R]{fn: fn}
	c.result = AsyncResult[R]{s: s, closure: c}
	c.ending.Store(&c.first)
	holder, err := s.submitClosure(ctx, name, c, &c.ref, closures.Awaiter, &o)
	if err != nil {
		return nil, err
	}
	if holder == nil {
		return &c.result, nil
	}
	if first, ok := holder.(*closure[R]); ok {
		return &AsyncResult[R]{s: s, closure: first, existed: true}, nil
	}
	return nil, fmt.Errorf("workload: the key belongs to a task named %q whose result is of another type", name)
}

// SubmitOneWay is [SubmitAsync] for a closure without a result. It returns once the task is
// accepted, and a failure is logged.
func SubmitOneWay(ctx context.Context, s *Scheduler, name string, fn func(context.Context, *Task) error, o TaskOptions) (TaskID, error) {
	if fn == nil {
		return "", errNilFunc
	}
	c := &oneWay{s: s, fn: fn}
	if _, err := s.submitClosure(ctx, name, c, &c.ref, closures.Log, &o); err != nil {
		return "", err
	}
	return s.ids.Closure(c.ref), nil
}

var (
	closureSpec = driver.Spec{AtMostOnce: true, MaxAttempts: 1, Deadline: 5 * time.Second}
	streamSpec  = driver.Spec{AtMostOnce: true, MaxAttempts: 1}
)

// submitClosure returns the body of the task that holds the key, or nil if it made a new one. It stores
// that task's reference in ref.
func (s *Scheduler) submitClosure(ctx context.Context, name string, body closures.Body, ref *taskid.Ref, audience closures.Audience, o *TaskOptions) (closures.Body, error) {
	defaults := &closureSpec
	if audience == closures.Consumer {
		defaults = &streamSpec
	}
	if err := o.checkForClosure(); err != nil {
		return nil, err
	}
	spec, err := s.checkSubmission(ctx, name, o, defaults, 1)
	if err != nil {
		return nil, err
	}
	if !s.pool.Serves(o.Queue) {
		return nil, fmt.Errorf("workload: a closure cannot run in queue %q, which Options.Queues leaves to other processes", o.Queue)
	}
	submission := closures.Submission{
		Name: name, Queue: o.Queue, Key: o.Key, Priority: o.Priority, RunAt: o.RunAt, Spec: spec,
		Body: body, Values: attempt.ValuesOf(ctx), Audience: audience, Ref: ref, NeedsRecord: s.opts.Admit != nil,
	}
	hasCapacity := s.capacity.TryTake(1)
	holder, err := s.closures.Submit(&submission, hasCapacity)
	if errors.Is(err, ErrOverloaded) {
		if err := s.awaitCapacity(ctx, name, o.Queue, 1, o.Backpressure); err != nil {
			return nil, err
		}
		hasCapacity = true
		holder, err = s.closures.Submit(&submission, hasCapacity)
	}
	switch {
	case holder == nil && err == nil:
		s.telemetry.Submitted(name, o.Queue)
	case hasCapacity:
		s.capacity.Free(1)
	}
	return holder, err
}

// checkForClosure refuses the options that need a store.
func (o *TaskOptions) checkForClosure() error {
	var refused string
	switch {
	case o.Tx != nil:
		refused = "be submitted in a Tx"
	case o.Replace:
		refused = "Replace another: it has no arguments to give"
	case o.Partition != "":
		refused = "have a Partition, whose limits and turns the store keeps"
	case o.retention() != driver.Retention{}:
		refused = "have a Retention or FailedRetention of its own: Options has those for all closures"
	default:
		return nil
	}
	return fmt.Errorf("workload: a closure is never stored, so it cannot %s. Use a Kind", refused)
}

// closure is the [closures.Body] of a function with a result.
type closure[R any] struct {
	result AsyncResult[R] // its submitter's handle, which so needs no allocation of its own
	ref    taskid.Ref
	fn     func(context.Context, *Task) (R, error)
	value  R
	size   int
	first  ending
	ending atomic.Pointer[ending] // first, until a Retry
}

// ending is how a closure ends. Its fields are set before done opens.
type ending struct {
	done   latch
	err    error
	record *driver.Record // only if it was completed through a lease, or Admit will ask about it
}

func (c *closure[R]) Run(ctx context.Context, a *attempt.Attempt) error {
	return c.result.s.call(ctx, a, c)
}

func (c *closure[R]) handle(ctx context.Context, t *Task) error {
	value, err := c.fn(ctx, t)
	if err != nil {
		return err
	}
	size := 0
	if codec.HasSize[R]() {
		size = sizeOf(value)
	}
	if err := c.result.s.opts.resultLimit().Check("the result", size); err != nil {
		return belfry.Permanent(err)
	}
	t.attempt.UnlessEnded(func() { c.value, c.size = value, size })
	return nil
}

// sizeOf is apart from handle so that only a value with a size is moved to the heap.
func sizeOf[R any](value R) int { return codec.SizeOf(&value) }

func (c *closure[R]) OnFinishedOrRetried(r *driver.Record) {
	if !r.State.Terminal() {
		c.ending.Store(new(ending))
		return
	}
	end := c.ending.Load()
	end.err = rules.ErrorOf(r)
	if r.Result != nil || c.result.s.opts.Admit != nil {
		kept := r.With(driver.WithResult)
		end.record = &kept
	}
	end.done.open()
}

func (c *closure[R]) Forget() (bytes int) {
	c.fn = nil
	return c.size
}

func (c *closure[R]) await(ctx context.Context) (value R, err error) {
	s, end := c.result.s, c.ending.Load()
	if s.host.Of(ctx) != nil && !end.done.isOpen() { // the slow way, which sees deadlocks
		err = s.waits.Follow(ctx, s.ids.Closure(c.ref), func(*driver.Record) bool { return !end.done.isOpen() })
	} else {
		err = end.done.wait(ctx)
	}
	switch {
	case err != nil && !end.done.isOpen():
		return value, err
	case end.err != nil:
		return value, end.err
	case end.record != nil && end.record.Result != nil:
		return decodeResult[R](end.record.Result)
	}
	return c.value, nil
}

// oneWay is the [closures.Body] of a function that nobody awaits.
type oneWay struct {
	s   *Scheduler
	ref taskid.Ref
	fn  func(context.Context, *Task) error
}

func (c *oneWay) Run(ctx context.Context, a *attempt.Attempt) error { return c.s.call(ctx, a, c) }

func (c *oneWay) handle(ctx context.Context, t *Task) error { return c.fn(ctx, t) }

func (c *oneWay) OnFinishedOrRetried(*driver.Record) {}

func (c *oneWay) Forget() (bytes int) {
	c.fn = nil
	return 0
}
