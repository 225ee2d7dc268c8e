package belfry_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
)

func TestOutcomes(t *testing.T) {
	afterTimeout := func(then belfry.Job) belfry.Job {
		return func(ctx context.Context, run belfry.ScheduledRun) error {
			<-ctx.Done()
			return then(ctx, run)
		}
	}
	panics := func(context.Context, belfry.ScheduledRun) error { panic("oops") }
	for name, c := range map[string]struct {
		job  belfry.Job
		want belfry.Outcome
		says []string
	}{
		"nil":                     {succeed, belfry.Succeeded, []string{"<nil>"}},
		"error":                   {fail, belfry.Failed, []string{"boom"}},
		"a deadline of its own":   {func(context.Context, belfry.ScheduledRun) error { return context.DeadlineExceeded }, belfry.Failed, nil},
		"error after the timeout": {afterTimeout(fail), belfry.TimedOut, []string{"timed out", "boom"}},
		"nil after the timeout":   {afterTimeout(succeed), belfry.Succeeded, nil},
		"panic":                   {panics, belfry.Failed, []string{"panic: oops", "run_test.go"}},
		"panic after the timeout": {afterTimeout(panics), belfry.Failed, []string{"panic: oops"}},
		"Goexit":                  {func(context.Context, belfry.ScheduledRun) error { runtime.Goexit(); return nil }, belfry.Failed, []string{"Goexit", "run_test.go"}},
		"nil pointer as an error": {func(context.Context, belfry.ScheduledRun) error { return (*fs.PathError)(nil) }, belfry.Failed, []string{"nil pointer"}},
	} {
		t.Run(name, func(t *testing.T) {
			bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
				s := h.Start(options{Logger: quiet}, def{Name: "a", Trigger: belfry.FixedRate(minute), Job: c.job, Timeout: second, Exclusive: exclusive})
				h.Advance(150 * second)
				state := stateOf(t, s, "a")
				equal(t, "outcome", state.LastOutcome, c.want)
				equal(t, "count", state.Count(c.want), 3)
				wantText(t, state.LastError, c.says...)
			})
		})
	}
}

func TestAnErrorWhoseMethodsPanicFailsOnlyItsAttempt(t *testing.T) {
	for name, job := range map[string]belfry.Job{
		"in Unwrap":  func(context.Context, belfry.ScheduledRun) error { return (*net.OpError)(nil) },
		"wrapped":    func(context.Context, belfry.ScheduledRun) error { return fmt.Errorf("x: %w", (*fs.PathError)(nil)) },
		"as a panic": func(context.Context, belfry.ScheduledRun) error { panic((*net.OpError)(nil)) },
	} {
		t.Run(name, func(t *testing.T) {
			bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
				h.Start(options{Logger: quiet}, def{Name: "a", Trigger: belfry.FixedRate(hour), Job: job, Retry: belfry.RetryPolicy{MaxAttempts: 2}, Exclusive: exclusive})
				run := h.NextRun("a")
				equal(t, "outcome", run.Outcome, belfry.Failed)
				equal(t, "attempts", run.Attempt, 2)
			})
		})
	}
}

func TestTimeoutIsTheDeadline(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		h.Start(options{}, def{Name: "a", Trigger: belfry.FixedRate(hour), Timeout: minute, Job: func(ctx context.Context, _ belfry.ScheduledRun) error {
			deadline, _ := ctx.Deadline()
			equal(t, "deadline", deadline.Sub(epoch), minute)
			<-ctx.Done()
			equal(t, "cause", context.Cause(ctx), belfry.ErrTimedOut)
			return ctx.Err()
		}})
		wantIs(t, h.NextRun("a").Err, belfry.ErrTimedOut)
	})
}

func TestMiddleware(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		var calls []string
		named := func(name string) func(belfry.Job) belfry.Job {
			return func(next belfry.Job) belfry.Job {
				return func(ctx context.Context, run belfry.ScheduledRun) error {
					calls = append(calls, fmt.Sprint(name, run.Attempt))
					if name == "inner" && run.Attempt == 1 {
						panic("oops")
					}
					return next(ctx, run)
				}
			}
		}
		h.Start(options{Logger: quiet, Middleware: []func(belfry.Job) belfry.Job{named("outer"), named("inner")}},
			def{Name: "a", Trigger: belfry.FixedRate(hour), Job: succeed, Retry: belfry.RetryPolicy{MaxAttempts: 2}})
		equal(t, "outcome", h.NextRun("a").Outcome, belfry.Succeeded)
		equal(t, "calls", fmt.Sprint(calls), "[outer1 inner1 outer2 inner2]")
	})
}

func TestAStuckJobIsReportedAndNeverOverlapped(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		d := def{Name: "a", Trigger: belfry.FixedRate(minute), Job: firstThen(ignores(270*second), succeed), Timeout: second, Exclusive: exclusive}
		s := h.Start(options{}, d)
		if exclusive {
			h.Start(options{}, d)
		}
		h.Advance(5 * second)
		wantProblems(t, s)
		h.Advance(second)
		wantProblems(t, s, belfry.ProblemStuck)
		h.Advance(3 * minute)
		wantProblems(t, s, belfry.ProblemOverdue, belfry.ProblemStuck)
		must(t, s.Alive())
		h.Advance(100 * second)
		wantProblems(t, s)
		wantStarts(t, h, "a", "0s 4m0s@4m30s")
		equal(t, "stuck events", count(h, belfry.EventStuck), 1)
	})
}

func TestRetriesBackOffInsideOneOccurrence(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		s := h.Start(options{Logger: quiet}, def{
			Name: "a", Trigger: belfry.FixedRate(hour), Job: fail, Exclusive: exclusive,
			Retry: belfry.RetryPolicy{MaxAttempts: 5, Backoff: 20 * second, MaxBackoff: minute},
		})
		h.Advance(10 * second)
		equal(t, "running between attempts", stateOf(t, s, "a").Running, true)
		h.Advance(30 * minute)
		starts := h.Events(belfry.EventRunStarted)
		equal(t, "attempts", len(starts), 5)
		for i, full := range []time.Duration{20 * second, 40 * second, minute, minute} {
			before, run := starts[i].Run, starts[i+1].Run
			wait := run.StartedAt.Sub(before.StartedAt)
			equal(t, fmt.Sprint(wait, " is near ", full), full*3/4 <= wait && wait <= full, true)
			before.Attempt, before.StartedAt = before.Attempt+1, run.StartedAt
			equal(t, "the rest of the run", run, before)
		}
		equal(t, "failures", stateOf(t, s, "a").Count(belfry.Failed), 1)
		equal(t, "retry events", count(h, belfry.EventRetrying), 4)
	})
}

func TestRetriesEnd(t *testing.T) {
	permanent := func(context.Context, belfry.ScheduledRun) error {
		return fmt.Errorf("wrapped: %w", belfry.Permanent(errBoom))
	}
	nothing := func(*belfry.Scheduler) error { return nil }
	for name, c := range map[string]struct {
		trigger belfry.Trigger
		job     belfry.Job
		act     func(*belfry.Scheduler) error
		want    int
	}{
		"at MaxAttempts":           {belfry.FixedDelay(30 * second), fail, nothing, 6},
		"at MaxAttempts, too slow": {belfry.FixedRate(day), takes(hour), nothing, 6},
		"when the next is due":     {belfry.FixedRate(2 * minute), fail, nothing, 2},
		"on a permanent error":     {belfry.FixedRate(day), permanent, nothing, 1},
		"on a pause":               {belfry.FixedRate(day), fail, func(s *belfry.Scheduler) error { return s.Pause(bg, "a") }, 1},
		"on a drain":               {belfry.FixedRate(day), fail, func(s *belfry.Scheduler) error { return s.Drain(bg) }, 1},
		"on removal":               {belfry.FixedRate(day), fail, func(s *belfry.Scheduler) error { return s.Remove("a") }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
				s := h.Start(options{Logger: quiet}, def{
					Name: "a", Trigger: c.trigger, Job: c.job, Timeout: second, Exclusive: exclusive,
					Retry: belfry.RetryPolicy{MaxAttempts: 6, Backoff: minute},
				})
				must(t, c.act(s))
				run := h.NextRun("a")
				equal(t, "attempts", run.Attempt, c.want)
				equal(t, "the error is the last attempt's", errors.Is(run.Err, errBoom) || run.Outcome == belfry.TimedOut, true)
				equal(t, "it ended without waiting", time.Since(run.StartedAt) <= second, true)
			})
		})
	}
}

func TestABackoffLeavesItsSlotToOthers(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		h.Start(options{Logger: quiet, GroupLimits: map[string]int{"g": 1}},
			def{Name: "a", Group: "g", Trigger: belfry.FixedRate(day), Job: fail, Retry: belfry.RetryPolicy{MaxAttempts: 2, Backoff: minute}},
			def{Name: "b", Group: "g", Trigger: belfry.Once(epoch.Add(second)), Job: takes(hour)})
		h.Advance(2 * hour)
		wantStarts(t, h, "b", "1s")
		wantStarts(t, h, "a", "0s 0s@1h0m1s")
	})
}
