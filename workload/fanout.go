package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const defaultGatherDeadline = 5 * time.Second

// FanOutRequest is the argument of [FanOut]. A negative duration means none.
type FanOutRequest[C any] struct {
	Candidates    []C
	MaxCandidates int // those after so many are not attempted; 0 for all

	// Deadline limits the whole call, by default to five seconds. PerTargetTimeout limits each
	// target, from when it is called.
	Deadline, PerTargetTimeout time.Duration
}

// ScatterGatherRequest is the argument of [ScatterGather].
type ScatterGatherRequest[C any] struct {
	Candidates    []C
	MaxCandidates int           // those after so many are not attempted, which is no failure; 0 for all
	Deadline      time.Duration // five seconds by default; negative for none
	AllowPartial  bool          // one success is enough, and a failure does not cancel the rest
}

// Gathered has one reply for each candidate, in order.
type Gathered[C, R any] []Reply[C, R]

// Reply is what came of one candidate.
type Reply[C, R any] struct {
	Candidate C
	Value     R
	Err       error // wraps context.DeadlineExceeded for a timeout, or is ErrNotAttempted
}

// Successes returns the replies without an error.
func (g Gathered[C, R]) Successes() Gathered[C, R] {
	return slices.DeleteFunc(slices.Clone(g), func(r Reply[C, R]) bool { return r.Err != nil })
}

// Failures returns the other replies, those that were not attempted among them.
func (g Gathered[C, R]) Failures() Gathered[C, R] {
	return slices.DeleteFunc(slices.Clone(g), func(r Reply[C, R]) bool { return r.Err == nil })
}

// FanOut calls invoke for the candidates concurrently, and returns what each came to. The failures
// of targets are in the replies. The error is for a call that was refused, or cut short by ctx or by
// a stop.
//
// It returns by its deadline even if a target ignores its context; that target keeps one of the
// Options.MaxFanOut slots until it returns. Targets are not tasks, and do not need Start.
func FanOut[C, R any](ctx context.Context, s *Scheduler, r FanOutRequest[C], invoke func(context.Context, C) (R, error)) (Gathered[C, R], error) {
	g := &gather[C, R]{invoke: invoke, perTarget: r.PerTargetTimeout}
	err := g.run(ctx, s, r.Candidates, r.MaxCandidates, cmp.Or(r.Deadline, defaultGatherDeadline))
	return g.replies, err
}

// ScatterGather is [FanOut] for a caller who needs every reply: at the first failure it cancels the
// rest and returns [ErrPartial]. With AllowPartial it waits for all, and returns ErrPartial only if
// none succeeded. The replies come with that error, which also wraps the first failure.
func ScatterGather[C, R any](ctx context.Context, s *Scheduler, r ScatterGatherRequest[C], invoke func(context.Context, C) (R, error)) (Gathered[C, R], error) {
	g := &gather[C, R]{invoke: invoke, strict: !r.AllowPartial}
	err := g.run(ctx, s, r.Candidates, r.MaxCandidates, cmp.Or(r.Deadline, defaultGatherDeadline))
	if err == nil && g.failure != nil && (g.strict || g.succeeded == 0) {
		err = fmt.Errorf("%w: %d of %d candidates succeeded: %w", ErrPartial, g.succeeded, len(g.called), g.failure)
	}
	return g.replies, err
}

var (
	errGatherDeadline = fmt.Errorf("workload: the fan-out's deadline passed: %w", context.DeadlineExceeded)
	errTargetTimeout  = fmt.Errorf("workload: the target timed out: %w", context.DeadlineExceeded)
	errOtherFailed    = fmt.Errorf("workload: another candidate failed: %w", context.Canceled)
	errGathered       = errors.New("workload: the fan-out has returned")
)
