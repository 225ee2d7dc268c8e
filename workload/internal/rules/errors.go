package rules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/retry"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/codec"
)

// These are package workload's errors, which says what each means.
var (
	ErrNotFound     = errors.New("workload: task not found")
	ErrStaleLease   = errors.New("workload: stale lease")
	ErrLeased       = errors.New("workload: task is leased")
	ErrNotReady     = errors.New("workload: no task is ready")
	ErrNotRetryable = errors.New("workload: task cannot be retried")
	ErrNotQueued    = errors.New("workload: task is not queued")
	ErrNewerRelease = errors.New("workload: the task needs a newer release of Belfry")
	ErrDeadlock     = errors.New("workload: deadlock")
	ErrCanceled     = errors.New("workload: task canceled")
	ErrFinished     = errors.New("workload: task has finished")
	ErrSuspended    = errors.New("workload: task is suspended")
	ErrLost         = errors.New("workload: task lost its lease")

	ErrDeadline = NewError("workload: task deadline passed", context.DeadlineExceeded)
)

// ErrTimedOut is the cause with which an attempt's context ends at its Timeout.
var ErrTimedOut = NewError("workload: attempt timed out", belfry.ErrTimedOut, ErrDeadline)

// ErrNoChange is what [Apply] returns for a command whose aim is already met.
var ErrNoChange = errors.New("workload: nothing to change")

// NotFound returns the error for an ID that names no task.
func NotFound(id driver.TaskID) error { return fmt.Errorf("%w: %.64q", ErrNotFound, id) }

// NewError returns an error that matches others without repeating their text.
func NewError(text string, matches ...error) error { return &textError{text, matches} }

type textError struct {
	text    string
	matches []error
}

func (e *textError) Error() string   { return e.text }
func (e *textError) Unwrap() []error { return e.matches }

// ContextError returns why ctx has ended, in a form that matches both its Err and its cause.
func ContextError(ctx context.Context) error {
	cause := context.Cause(ctx)
	if errors.Is(cause, ctx.Err()) {
		return cause
	}
	return NewError(cause.Error(), cause, ctx.Err())
}

// The values of AttemptError.Cause that other packages ask about.
const (
	CauseLost    = "lost"
	CauseStopped = "stopped"
	causeTimeout = "timeout"
)

// causes are the errors that keep their identity in a store, with the names that they have there.
var causes = []struct {
	name string
	err  error
}{
	{CauseLost, ErrLost},
	{CauseStopped, belfry.ErrStopped},
	{causeTimeout, ErrTimedOut},
	{"too_large", codec.ErrTooLarge},
	{"deadlock", ErrDeadlock},
}

// Failure is an error, reduced to what the rules need.
type Failure struct {
	driver.AttemptError
	Permanent bool

	// Ends is Canceled or Expired if the error came of a stop or of the deadline, and otherwise zero.
	Ends driver.State

	// Wait takes the place of the backoff, if HasWait is set.
	Wait    time.Duration
	HasWait bool
}

const maxErrorText = 8 << 10

// NewFailure describes err. It calls err's methods, which are the user's, so it must not run under a lock.
func NewFailure(err error) *Failure {
	text := fmt.Sprint(err) // which survives an Error method that panics
	if len(text) > maxErrorText {
		text = text[:maxErrorText] + "…"
	}
	f := &Failure{Permanent: retry.IsPermanent(err)}
	f.Message, f.Original = strings.ToValidUTF8(text, "\uFFFD"), err
	f.Wait, f.HasWait = retry.Wait(err)
	for _, c := range causes {
		if errors.Is(err, c.err) {
			f.Cause = c.name
			break
		}
	}
	return f
}

// ErrorOfCause returns the error that a value of AttemptError.Cause stands for, or nil.
func ErrorOfCause(cause string) error {
	for _, c := range causes {
		if c.name == cause {
			return c.err
		}
	}
	return nil
}

// original returns the error that e describes, or as much of it as a store has kept.
func original(e driver.AttemptError) error { return cmp.Or(e.Original, ErrorOfCause(e.Cause)) }

// LastError returns the task's latest error, or nil if it has had none since it was last retried by hand.
func LastError(r *driver.Record) *driver.AttemptError {
	if r.Notes == nil || len(r.Notes.Errors) == 0 {
		return nil
	}
	return &r.Notes.Errors[len(r.Notes.Errors)-1]
}

// FreshError is [LastError] if the task's latest attempt ended in that error, and otherwise nil.
func FreshError(r *driver.Record) *driver.AttemptError {
	last := LastError(r)
	if last == nil || last.Attempt != r.Attempt || last.At.Before(r.StartedAt) {
		return nil
	}
	return last
}

// ErrorOf returns what Await says of a task that has finished, which is nil if it completed.
func ErrorOf(r *driver.Record) error {
	if r.State == driver.Completed {
		return nil
	}
	e := &textError{text: fmt.Sprintf("workload: task %q %v", r.Kind, r.State)}
	switch r.State {
	case driver.Canceled:
		e.matches = append(e.matches, ErrCanceled)
	case driver.Expired:
		e.matches = append(e.matches, ErrDeadline)
	}
	last := LastError(r)
	switch {
	case last != nil:
		e.text += ": " + last.Message
		if err := original(*last); err != nil {
			// The error was final for this task, and need not be for one that awaits it.
			e.matches = append(e.matches, retry.Unmark(err))
		}
	case !r.HasStarted():
		e.text += " before it started"
	}
	return e
}
