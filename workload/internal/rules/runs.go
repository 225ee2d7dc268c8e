package rules

import (
	"errors"

	"github.com/belfry-go/belfry/internal/runlog"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/mark"
)

// runMark returns the mark that tells a stored schedule that its task has finished, or has been retried by
// hand. It carries the outcome, since the task may be deleted before the mark is handled.
func runMark(r *driver.Record) driver.Mark {
	if !r.State.Terminal() {
		return mark.ForRun(r.ID, r.Spec.Occurrence, "")
	}
	run := runlog.Run{StartedAt: r.StartedAt, CompletedAt: r.FinishedAt, Attempt: r.Attempt, Outcome: runOutcome(r), Instance: r.Owner}
	if r.Attempt == 0 {
		run.StartedAt = r.FinishedAt
	}
	if r.State != driver.Completed {
		run.Err = ErrorOf(r)
		if last := LastError(r); last != nil {
			run.Err = errors.New(last.Message)
		}
	}
	return mark.ForRun(r.ID, r.Spec.Occurrence, run.Line())
}

func runOutcome(r *driver.Record) runlog.Outcome {
	switch r.State {
	case driver.Completed:
		return runlog.Succeeded
	case driver.Canceled:
		return runlog.Canceled
	case driver.Expired:
		return runlog.TimedOut
	}
	switch last := LastError(r); {
	case last != nil && last.Cause == CauseLost:
		return runlog.ClaimLost
	case last != nil && last.Cause == causeTimeout:
		return runlog.TimedOut
	}
	return runlog.Failed
}
