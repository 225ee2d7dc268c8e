package workload_test

import (
	"context"
	"testing"
	"time"

	"github.com/belfry-go/belfry/workload"
)

func TestRetryAllLeavesChildrenToTheirParents(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		handleChores(t, s)
		madeUp := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			if _, err := chore.Call(ctx, task, "ship", -1, TaskOptions{}); err != nil {
				return "refunded", nil
			}
			return "shipped", nil
		})
		canceled := startFlow(t, s, TaskOptions{}, gatherChores(9))
		plain := must(chore.Submit(bg, s, -2, TaskOptions{}))
		time.Sleep(3 * time.Hour)
		madeUp.wantResult(t, "refunded")
		ok(t, canceled.Cancel(bg))
		time.Sleep(time.Minute)

		equal(t, "retried", must(s.RetryAll(bg, workload.Filter{Kind: "chore"})), 1)
		must(plain.Await(bg))
		equal(t, "the child that was made up for", childStates(s, madeUp.ID()), "failed")
		equal(t, "the child of the cancelled parent", childStates(s, canceled.ID()), "canceled")

		equal(t, "retried, of the parent and its child", must(s.RetryAll(bg, workload.Filter{State: workload.Canceled})), 1)
		must(canceled.Await(bg))
		equal(t, "the child that its parent has retried", childStates(s, canceled.ID()), "completed")
	})
}
