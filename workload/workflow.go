package workload

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/safe"
	"github.com/belfry-go/belfry/workload/internal/codec"
	"github.com/belfry-go/belfry/workload/internal/workflow"
)

// Step runs fn once for the task, and returns its result when that is stored as JSON. If the handler is
// called again, after a wait, a failure or a crash, Step returns the same without running fn. A step that was
// cut short does run again, so fn should be safe to repeat, or use [Task.StepTx].
//
// A step is known by its name, and by how often that name has come before in this call of the handler.
// Goroutines may run steps of different names. fn can contain no other step, and no wait.
//
// An ordinary error ends the attempt: later steps do not run, and the next attempt resumes at this one. An
// error that is [belfry.Permanent], or that comes on the last attempt, is recorded instead, and the handler
// may go on to compensate. A recorded error is permanent, and keeps only its text.
func Step[T any](ctx context.Context, t *Task, name string, fn func(context.Context) (T, error)) (T, error) {
	var none T
	run, err := t.workflow("a step's name", name)
	if err != nil {
		return none, err
	}
	if fn == nil {
		return none, belfry.Permanent(errNilFunc)
	}
	s := &step[T]{opts: &t.s.opts, fn: fn}
	if err := run.Step(ctx, name, s); err != nil {
		return none, err
	}
	return s.value, nil
}

// step is a [workflow.Step].
type step[T any] struct {
	opts  *Options
	fn    func(context.Context) (T, error)
	value T
}

func (s *step[T]) Run(ctx context.Context) (err error) {
	s.value, err = s.fn(ctx)
	return err
}

func (s *step[T]) Encode() ([]byte, error) { return s.opts.encodeResult(&s.value) }

func (s *step[T]) Decode(what func() string, data []byte) error {
	return decodeAfresh(what, data, &s.value)
}

// decodeAfresh replaces a value with what data holds. It spells out what that is only for an error.
func decodeAfresh[T any](what func() string, data []byte, into *T) error {
	*into = *new(T)
	if codec.Decode("", data, into) == nil {
		return nil
	}
	return codec.Decode(what(), data, into)
}

// StepTx records a step's result in the handler's own transaction, so that the step's work and its record
// commit together or not at all. Call it inside the function given to [Step], with that function's context,
// and then commit. After an error, roll back.
//
// If the transaction commits, Step returns this result, whatever its function returns. If not, the step has
// failed. The task's row stays locked until the transaction ends, as for [Task.CheckpointTx].
func (t *Task) StepTx(ctx context.Context, tx Tx, result any) error {
	if err := t.checkTx(tx); err != nil {
		return err
	}
	data, err := t.s.opts.encodeResult(result)
	if err != nil {
		return belfry.Permanent(err)
	}
	return t.run().StepTx(ctx, tx, data)
}

// Sleep returns nil once d has passed since the task first made this call. Until then it returns
// [ErrSuspended], which the handler should return. The call is known by its name, as a [Step] is.
func (t *Task) Sleep(ctx context.Context, name string, d time.Duration) error {
	run, err := t.workflow("a sleep's name", name)
	if err != nil {
		return err
	}
	return run.Sleep(ctx, name, d)
}

// Logger returns a logger that writes to Options.Logger, with the task's ID, kind and attempt. From level
// Info up it also writes to the task's own log, which [TaskLog] reads, unless the task is a closure. A
// replay skips the lines that were logged before, as it does for any [Output].
func (t *Task) Logger() *slog.Logger {
	log := t.s.telemetry.Log.With("task", t.ID(), "kind", t.Kind(), "queue", t.Queue(), "attempt", t.Attempt())
	if t.leased() == nil {
		return log
	}
	return t.run().Logger(log.Handler())
}

// workflow checks a call that only a workflow can make, and returns the attempt's run.
func (t *Task) workflow(what, name string) (*workflow.Run, error) {
	var err error
	switch {
	case t.leased() == nil:
		err = fmt.Errorf("workload: task %q is a closure, and cannot have steps, waits or output: give it a Kind", t.Kind())
	case t.attempt.Spec.AtMostOnce:
		err = fmt.Errorf("workload: task %q runs at most once, and cannot have steps, waits or output: make it AtLeastOnce", t.Kind())
	}
	if err := cmp.Or(err, checkName(what, name)); err != nil {
		return nil, belfry.Permanent(err)
	}
	return t.run(), nil
}

// run returns the run of a task that is no closure, which it makes if need be.
func (t *Task) run() *workflow.Run { return workflow.Of(t.leased(), t.s.client, t.s.waits, &t.s.pasts) }

// callChain calls the middleware and the handler. If that was a workflow, it has the last word on the
// attempt's outcome, also after a panic.
func (t *Task) callChain(ctx context.Context) (err error) {
	l := t.leased()
	if l == nil {
		return t.s.chain(ctx, t)
	}
	safe.Do(func() error { return t.s.chain(ctx, t) }, func(returned error) {
		err = returned
		if run := workflow.Existing(l); run != nil {
			err = run.Finish(returned)
		}
	})
	return err
}
