package workload

import (
	"context"
	"errors"

	"github.com/belfry-go/belfry"
)

// Errors of the scheduler's methods. Most come wrapped, with the details.
var (
	// ErrOverloaded means that the scheduler already holds Options.MaxTasks unfinished tasks.
	ErrOverloaded = errors.New("workload: overloaded")

	// ErrTooLarge means that a value is over one of the size limits in [Options].
	ErrTooLarge = errors.New("workload: too large")

	// ErrNotFound means that there is no such task, or that it is no longer retained.
	ErrNotFound = errors.New("workload: task not found")

	// ErrStaleLease means that the lease has expired, ended or passed on. The call changed nothing.
	ErrStaleLease = errors.New("workload: stale lease")

	// ErrLeased means that the task cannot be acquired because it has an owner.
	ErrLeased = errors.New("workload: task is leased")

	// ErrNotReady means that there is nothing to acquire: the task has finished or is not yet due,
	// or the kind has no ready task.
	ErrNotReady = errors.New("workload: no task is ready")

	// ErrNotRetryable means that Retry was called on a task that is unfinished or has completed.
	ErrNotRetryable = errors.New("workload: task cannot be retried")

	// ErrDeadlock means that a handler began a wait that only it, or other handlers that wait
	// likewise, could end.
	ErrDeadlock = errors.New("workload: deadlock")

	// ErrPartial means that a [ScatterGather] did not get the replies that it needed.
	ErrPartial = errors.New("workload: partial result")

	// ErrNotAttempted is the error of a [Reply] whose candidate was never called.
	ErrNotAttempted = errors.New("workload: not attempted")
)

// Errors of Await, which are also the causes with which a handler's context ends. A stop ends it
// with [belfry.ErrStopped].
var (
	// ErrCanceled means that someone cancelled the task.
	ErrCanceled = errors.New("workload: task canceled")

	// ErrDeadline means that the task's Deadline has passed, or the attempt's Timeout, in which
	// case the error matches [belfry.ErrTimedOut] too. It matches [context.DeadlineExceeded].
	ErrDeadline error = &textError{"workload: task deadline passed", []error{context.DeadlineExceeded}}

	// ErrLost means that the attempt's lease ran out.
	ErrLost = errors.New("workload: task lost its lease")
)

var errTimedOut error = &textError{"workload: attempt timed out", []error{belfry.ErrTimedOut, ErrDeadline}}

// textError matches errors whose text it does not repeat.
type textError struct {
	text    string
	matches []error
}

func (e *textError) Error() string   { return e.text }
func (e *textError) Unwrap() []error { return e.matches }

// storeError is a failure of the store, as opposed to a refusal. It may pass.
type storeError struct{ error }

func (e storeError) Error() string { return "workload: store: " + e.error.Error() }
func (e storeError) Unwrap() error { return e.error }

func isStoreError(err error) bool { return err != nil && errors.As(err, new(storeError)) }

// causes are the errors that keep their identity in a store, with the names they have there.
var causes = []struct {
	name string
	err  error
}{
	{"lost", ErrLost},
	{"stopped", belfry.ErrStopped},
	{"timeout", errTimedOut},
	{"too_large", ErrTooLarge},
	{"deadlock", ErrDeadlock},
}

// ended returns why ctx has ended, in a form that matches both its Err and its cause.
func ended(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, ctx.Err()) {
		return &textError{cause.Error(), []error{cause, ctx.Err()}}
	}
	return context.Cause(ctx)
}
