package belfry

import (
	"context"
	"errors"
	"time"

	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/retry"
)

// Job is the work that a schedule does. Its context carries the values of the one given to
// [Scheduler.Start], and ends with [ErrStopped], [ErrTimedOut] or [ErrClaimLost] as its
// [context.Cause].
type Job func(ctx context.Context, run ScheduledRun) error

// ScheduledRun tells a [Job] which run it is doing.
type ScheduledRun struct {
	Name      string
	DueAt     time.Time // the occurrence, in a cron trigger's zone; by the guard's clock if the schedule is exclusive
	StartedAt time.Time // when this attempt started, on the scheduler's clock

	// PreviousDueAt is the DueAt of the run before, which may have failed or been Missed. It is zero
	// at first. A job that must cover every occurrence needs ScheduleDefinition.CatchUp.
	PreviousDueAt time.Time

	// PassedOver counts, up to 1,000, the earlier occurrences that had no run because this late one
	// stands in for them. FirstPassedOver is the due time of the first.
	PassedOver      int
	FirstPassedOver time.Time

	Manual   bool   // from RunNow, when DueAt is the time of the request, or from Backfill
	Backfill string // the ID of the backfill that the run belongs to, or ""
	Sequence uint64 // counts this process's runs of the schedule, from 1; retries keep it
	Attempt  int    // from 1; retries and recovery keep DueAt
	Token    uint64 // the fencing token of an exclusive run, else 0
}

// The causes with which a job's context ends.
var (
	// ErrStopped means that the scheduler is stopping. Methods that need it running return it too.
	ErrStopped = lifecycle.ErrStopped

	// ErrTimedOut means that the attempt has passed its Timeout. It matches
	// [context.DeadlineExceeded].
	ErrTimedOut error = timeoutError{}

	// ErrClaimLost means that an exclusive run could not renew its lease, so another instance may
	// soon take over.
	ErrClaimLost = errors.New("belfry: claim lost")
)

type timeoutError struct{}

func (timeoutError) Error() string { return "belfry: run timed out" }
func (timeoutError) Unwrap() error { return context.DeadlineExceeded }

// RetryPolicy says how often, and how soon, a failed attempt is repeated. The zero value makes one
// attempt.
type RetryPolicy struct {
	MaxAttempts int // the first included; negative for no limit

	// Backoff is the wait after the first attempt, by default one second. It doubles after each
	// further one up to MaxBackoff, by default an hour. Jitter takes up to a quarter off each wait.
	Backoff, MaxBackoff time.Duration
}

// Permanent wraps err so that it is not retried. It returns nil for nil.
func Permanent(err error) error { return retry.Permanent(err) }

// RetryAfter wraps err so that the next attempt follows after d, in place of the backoff. The
// attempt still counts as a failure, so another follows only if the [RetryPolicy] allows it. It
// returns nil for nil.
func RetryAfter(err error, d time.Duration) error { return retry.After(err, d) }
