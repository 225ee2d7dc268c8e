package workload_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// The provider may have made the refund, though its reply never came and nothing was recorded.
func TestRetryDoesNotShipOnceARefundHasBegun(t *testing.T) {
	for _, interruption := range []workload.State{workload.Canceled, workload.Expired} {
		t.Run(interruption.String(), func(t *testing.T) {
			onStarted(t, func(t *testing.T, s *Scheduler) {
				var ran trail
				f := startFlow(t, s, TaskOptions{Deadline: time.Minute}, func(ctx context.Context, task *Task) (string, error) {
					if _, err := ran.step(ctx, task, "ship", belfry.Permanent(errBoom)); err == nil {
						return "shipped", nil
					}
					return workload.Step(ctx, task, "refund", func(ctx context.Context) (string, error) {
						if ran.add("refund") == 1 {
							<-ctx.Done()
						}
						return "refunded", ctx.Err()
					})
				})
				pass(time.Second)
				if interruption == workload.Canceled {
					ok(t, f.Cancel(bg))
				}
				pass(time.Hour)
				inState(t, s, f.ID(), interruption)

				ok(t, s.Retry(bg, f.ID()))
				f.wantResult(t, "refunded")
				equal(t, "the steps", ran.String(), "ship refund refund")
			})
		})
	}
}

func TestRetryLeavesAFailureThatAnyCallHasFollowed(t *testing.T) {
	for name, call := range workflowCalls {
		if name == "FanOut" { // which has no children
			continue
		}
		t.Run(name, func(t *testing.T) {
			onStarted(t, func(t *testing.T, s *Scheduler) {
				var ran trail
				f := startFlow(t, s, TaskOptions{Deadline: time.Hour}, func(ctx context.Context, task *Task) (string, error) {
					_, err := ran.step(ctx, task, "ship", belfry.Permanent(errBoom))
					return "", errors.Join(err, call(ctx, task))
				})
				pass(oneDay)
				ok(t, s.Retry(bg, f.ID()))
				pass(oneDay)
				equal(t, "the steps", ran.String(), "ship")
			})
		})
	}
}

func TestRetryTakesBackFailuresThatCameSideBySide(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		handleChores(t, s)
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			var group errgroup.Group
			for name, hours := range map[string]int{"flight": -1, "hotel": -2, "car": 3} {
				group.Go(func() error { return errOf(chore.Call(ctx, task, name, hours, TaskOptions{})) })
			}
			return "booked", group.Wait()
		})
		is(t, errOf(f.Await(bg)), nil)
		ok(t, s.Retry(bg, f.ID()))
		f.wantResult(t, "booked")
		equal(t, "the children", childStates(s, f.ID()), "completed completed completed")
	})
}

func TestRetryOfAParentLeavesAChildItsTime(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		handleChores(t, s)
		due := time.Now().Add(7 * oneDay)
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			return "billed", errOf(chore.Call(ctx, task, "bill", 0, TaskOptions{RunAt: due}))
		})
		pass(time.Second)
		ok(t, f.Cancel(bg))
		pass(time.Second)
		ok(t, s.Retry(bg, f.ID()))
		f.wantResult(t, "billed")
		equal(t, "how early it ran", max(time.Until(due), 0), 0)
	})
}

func TestRetryAfterInAStepsLastAttemptHoldsThePartition(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		ok(t, s.Queue(workload.DefaultQueue).SetLimits(bg, workload.Limits{Ordered: true}))
		var ran trail
		o := attemptsOf(1)
		o.Partition = "customer"
		startFlow(t, s, o, func(ctx context.Context, task *Task) (string, error) {
			return ran.step(ctx, task, "first", belfry.RetryAfter(errBoom, time.Hour))
		})
		startFlow(t, s, o, func(ctx context.Context, task *Task) (string, error) { return ran.step(ctx, task, "second") })
		pass(59 * time.Minute)
		equal(t, "the steps during the wait", ran.String(), "first")
		pass(2 * time.Minute)
		equal(t, "the steps after it", ran.String(), "first second")
	})
}
