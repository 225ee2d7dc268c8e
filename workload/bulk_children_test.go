package workload_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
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

func TestCancelAllMakesNoWorkflowCompensate(t *testing.T) {
	const orders = 600 // more than two pages
	for name, filter := range map[string]workload.Filter{
		"whole families": {States: []workload.State{workload.Queued, workload.Running}},
		"children alone": {Queue: "warehouse"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := slow{workload.NewMemoryStore(nil), 20 * time.Millisecond}
				s, operator := started(t, Options{Store: store}), unstarted(t, Options{Store: store})
				var ran trail
				order := workload.NewKind[int, int]("order", TaskOptions{})
				ship := workload.NewKind[int, int]("ship", TaskOptions{Queue: "warehouse"})
				pack := workload.NewKind[int, int]("pack", TaskOptions{Queue: "warehouse"}) // nothing handles it
				callOrUndo := func(child workload.Kind[int, int], undo string) func(context.Context, *Task, int) (int, error) {
					return func(ctx context.Context, task *Task, n int) (int, error) {
						if _, err := child.Call(ctx, task, "child", n, TaskOptions{}); err != nil {
							return 0, errOf(ran.step(ctx, task, undo))
						}
						return n, nil
					}
				}
				ok(t, errors.Join(order.Handle(s, callOrUndo(ship, "refund")), ship.Handle(s, callOrUndo(pack, "restock"))))
				must(order.SubmitMany(bg, s, make([]int, orders), TaskOptions{}))
				pass(time.Minute)

				must(operator.CancelAll(bg, filter))
				pass(time.Minute)
				wantRefunds := 0
				if filter.Queue != "" {
					wantRefunds = orders // they were not cancelled, and have lost their children
				}
				equal(t, "refunds", strings.Count(ran.String(), "refund"), wantRefunds)
				equal(t, "restocks", strings.Count(ran.String(), "restock"), 0)
				equal(t, "cancelled", must(s.Count(bg, workload.Filter{State: workload.Canceled})), 3*orders-wantRefunds)
			})
		})
	}
}
