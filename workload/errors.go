package workload

import (
	"errors"
	"io/fs"
	"time"

	"github.com/belfry-go/belfry/workload/internal/attempt"
	"github.com/belfry-go/belfry/workload/internal/capacity"
	"github.com/belfry-go/belfry/workload/internal/codec"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// Errors of the scheduler's methods. Most come wrapped, with the details.
var (
	// ErrOverloaded means that the scheduler already holds Options.MaxTasks unfinished tasks.
	ErrOverloaded = capacity.ErrOverloaded

	// ErrTooLarge means that a value is over one of the size limits in [Options], or a workflow over one of its own.
	ErrTooLarge = codec.ErrTooLarge

	// ErrNotFound means that there is no such task, or that it is no longer retained.
	ErrNotFound = rules.ErrNotFound

	// ErrStaleLease means that the lease has expired, ended or passed on. The call changed nothing.
	ErrStaleLease = rules.ErrStaleLease

	// ErrLeased means that the task cannot be acquired because it has an owner.
	ErrLeased = rules.ErrLeased

	// ErrNotReady means that there is nothing to acquire: the task has finished, is not yet due or is
	// held by a limit, or the kind has no ready task.
	ErrNotReady = rules.ErrNotReady

	// ErrNotRetryable means that Retry was called on a task that is unfinished or has completed, or whose
	// key another task now holds.
	ErrNotRetryable = rules.ErrNotRetryable

	// ErrNotQueued means that Reschedule was called on a task that is running, suspended or finished.
	ErrNotQueued = rules.ErrNotQueued

	// ErrNewerRelease means that a later release of Belfry stored the task, with something that this one
	// does not know. This one only shows it.
	ErrNewerRelease = rules.ErrNewerRelease

	// ErrDeadlock means that a handler began a wait that only it, or other handlers that wait
	// likewise, could end.
	ErrDeadlock = rules.ErrDeadlock

	// ErrSuspended is what a workflow's wait returns when it is not over. The handler should return it, and
	// is called again when the wait has ended. From then on its context is cancelled, later steps do not
	// run, and whatever it returns is ignored.
	ErrSuspended = rules.ErrSuspended

	// ErrFinished means that a signal was sent to a task that has ended.
	ErrFinished = rules.ErrFinished

	// ErrPartial means that a [ScatterGather] or a [Kind.ScatterGather] did not get the replies that it needed.
	ErrPartial = errors.New("workload: partial result")

	// ErrNotAttempted is the error of a [Reply] whose candidate was never called.
	ErrNotAttempted = errors.New("workload: not attempted")
)

// Errors of Await, which are also the causes with which a handler's context ends. A stop ends it
// with [belfry.ErrStopped].
var (
	// ErrCanceled means that someone cancelled the task.
	ErrCanceled = rules.ErrCanceled

	// ErrDeadline means that the task's Deadline has passed, or the attempt's Timeout, in which
	// case the error matches [belfry.ErrTimedOut] too. It matches [context.DeadlineExceeded].
	ErrDeadline = rules.ErrDeadline

	// ErrLost means that the attempt's lease ran out.
	ErrLost = rules.ErrLost
)

// invalid makes the error of a bad argument match [fs.ErrInvalid], and keeps its text.
func invalid(err error) error { return rules.NewError(err.Error(), err, fs.ErrInvalid) }

var errNilFunc = errors.New("workload: the function is nil")

// Snooze returns an error with which a handler asks to be called again after d, at no cost in attempts.
// It is for work that cannot be done yet, and is no failure. The task's Deadline still applies. An
// at-most-once task cannot snooze, and fails instead.
//
// For a failure that comes with its own wait, see [belfry.RetryAfter].
func Snooze(d time.Duration) error { return attempt.Snoozed(d) }
