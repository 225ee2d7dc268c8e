package workload_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// chore takes as many hours as its argument says, and then fails the first time if that is negative.
var chore = workload.NewKind[int, int]("chore", TaskOptions{})

func handleChores(t *testing.T, s *Scheduler) *trail {
	ran := new(trail)
	ok(t, chore.Handle(s, func(ctx context.Context, _ *Task, hours int) (int, error) {
		times := ran.add(fmt.Sprint(hours))
		select {
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-time.After(time.Duration(max(hours, -hours)) * time.Hour):
		}
		if hours < 0 && times == 1 {
			return 0, belfry.Permanent(errBoom)
		}
		return 10 * hours, nil
	}))
	return ran
}

func describeReplies(replies workload.Gathered[int, int]) string {
	var texts []string
	for _, r := range replies {
		if r.Err != nil {
			texts = append(texts, fmt.Sprint(r.Candidate, ": ", strings.TrimPrefix(r.Err.Error(), `workload: task "chore" `)))
		} else {
			texts = append(texts, fmt.Sprint(r.Candidate, ": ", r.Value))
		}
	}
	return strings.Join(texts, "; ")
}

// childStates returns the states of a task's children, in the order of their calls.
func childStates(s *Scheduler, parent workload.TaskID) string {
	synctest.Wait()
	var states []string
	for _, child := range must(s.List(bg, workload.Filter{Parent: parent})).Tasks {
		states = append([]string{child.State.String()}, states...)
	}
	return strings.Join(states, " ")
}

func gatherChores(hours ...int) flowFunc {
	return func(ctx context.Context, task *Task) (string, error) {
		replies, err := chore.ScatterGather(ctx, task, "chores", hours, TaskOptions{})
		return describeReplies(replies), err
	}
}

func TestCallStartsItsChildOnceAndFreesTheSlot(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		o.MaxConcurrent = 1
		s := started(t, o)
		ran := handleChores(t, s)
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			first, err := chore.Call(ctx, task, "chore", 1, TaskOptions{})
			if err != nil {
				return "", err
			}
			_, err = chore.Call(ctx, task, "chore", -first, TaskOptions{})
			if errors.Is(err, errBoom) {
				t.Error("a child's error kept more than its text")
			}
			return "", err
		})
		equal(t, "it waits for", fmt.Sprint(wantSuspended(t, s, f.ID()).WaitingForCalls), "[chore]")
		is(t, errOf(f.Await(bg)), nil, `task "chore" failed: boom`)
		equal(t, "the children", ran.String(), "1 -10")
		equal(t, "calls, as a child's error is permanent", f.calls.Load(), 3)
	})
}

func TestFanOutGivesEachOutcome(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		handleChores(t, s)
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			equal(t, "replies of none", len(must(chore.FanOut(ctx, task, "none", nil, TaskOptions{}))), 0)
			replies, err := chore.FanOut(ctx, task, "chores", []int{3, -1, 2}, TaskOptions{})
			return describeReplies(replies), err
		})
		f.wantResult(t, "3: 30; -1: failed: boom; 2: 20")
		equal(t, "calls", f.calls.Load(), 2)
	})
}

func TestTenThousandChildrenTakeNoRoomAndWakeTheParentOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := started(t, Options{MaxTasks: 1, MaxRetained: 10})
		ok(t, double.Handle(s, doubled))
		args := make([]int, 10_000)
		for i := range args {
			args[i] = i
		}
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			replies, err := double.ScatterGather(ctx, task, "all", args, TaskOptions{})
			for i, r := range replies {
				equal(t, "a reply", r.Value, 2*i)
			}
			return fmt.Sprint(len(replies)), err
		})
		f.wantResult(t, "10000")
		equal(t, "calls", f.calls.Load(), 2)
		synctest.Wait()
		equal(t, "the room is free again", must(must(double.Submit(bg, s, 1, TaskOptions{})).Await(bg)), 2)
	})
}

func TestLargeResultsOfChildrenAreReplayed(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		text := workload.NewKind[int, string]("text", TaskOptions{})
		ok(t, text.Handle(s, func(_ context.Context, _ *Task, n int) (string, error) { return strings.Repeat("x", n), nil }))
		sizes := []int{1, 900_000, 900_001, 2, 900_002, 900_003, 900_004, 3000, 0}
		startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			replies, err := text.FanOut(ctx, task, "all", sizes, TaskOptions{})
			for _, r := range replies {
				equal(t, "a length", len(r.Value), r.Candidate)
			}
			return fmt.Sprint(len(replies)), errors.Join(err, task.Sleep(ctx, "rest", 90*oneDay))
		}).wantResult(t, "9")
	})
}

func TestScatterGatherCancelsTheRestAtTheFirstFailure(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		o.MaxConcurrent = 2 // so the parent cannot run before its children have been cancelled
		s := started(t, o)
		handleChores(t, s)
		began := time.Now()
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			replies, err := gatherChores(1, 9, -2, 8, 7)(ctx, task)
			if !errors.Is(err, workload.ErrSuspended) {
				is(t, err, workload.ErrPartial, "1 of 5", "boom")
			}
			return replies, nil
		})
		const canceled = "canceled, because another failed"
		f.wantResult(t, "1: 10; 9: "+canceled+"; -2: failed: boom; 8: "+canceled+"; 7: "+canceled)
		equal(t, "the time", time.Since(began), 3*time.Hour)
		equal(t, "the children", childStates(s, f.ID()), "completed canceled failed canceled canceled")
	})
}

func TestChildrenAreCancelledWhenTheirParentEnds(t *testing.T) {
	for _, want := range []workload.State{workload.Canceled, workload.Expired} {
		onStarted(t, func(t *testing.T, s *Scheduler) {
			handleChores(t, s)
			middle := workload.NewKind[int, string]("middle", TaskOptions{})
			ok(t, middle.Handle(s, func(ctx context.Context, task *Task, _ int) (string, error) { return gatherChores(1, 9)(ctx, task) }))
			f := startFlow(t, s, TaskOptions{Deadline: 3 * time.Hour}, func(ctx context.Context, task *Task) (string, error) {
				return middle.Call(ctx, task, "middle", 0, TaskOptions{})
			})
			time.Sleep(2 * time.Hour)
			if want == workload.Canceled {
				ok(t, f.Cancel(bg))
			}
			time.Sleep(time.Hour)
			inState(t, s, f.ID(), want)
			equal(t, "the child", childStates(s, f.ID()), "canceled")
			equal(t, "the grandchildren", childStates(s, must(s.Steps(bg, f.ID()))[0].FirstChild), "completed canceled")
		})
	}
}

func TestChildrenAreKeptAsLongAsTheirParent(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		o.Retention = time.Hour
		s := started(t, o)
		handleChores(t, s)
		f := startFlow(t, s, TaskOptions{Retention: oneDay}, func(ctx context.Context, task *Task) (string, error) {
			result, err := gatherChores(0, 0)(ctx, task)
			return result, errors.Join(err, task.Sleep(ctx, "rest", 90*oneDay))
		})
		f.wantResult(t, "0: 0; 0: 0")
		equal(t, "children deleted by hand", must(s.DeleteAll(bg, workload.Filter{Kind: "chore"})), 0)
		time.Sleep(23 * time.Hour)
		equal(t, "the children", childStates(s, f.ID()), "completed completed")
		time.Sleep(2 * time.Hour)
		equal(t, "the children", childStates(s, f.ID()), "")
		is(t, errOf(s.Status(bg, f.ID())), workload.ErrNotFound)
	})
}

func TestRetryTriesTheFailedChildrenAgain(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		ran := handleChores(t, s)
		f := startFlow(t, s, TaskOptions{}, gatherChores(1, -2, 3))
		is(t, errOf(f.Await(bg)), nil, "partial", "boom")
		ok(t, s.Retry(bg, f.ID()))
		f.wantResult(t, "1: 10; -2: -20; 3: 30")
		equal(t, "runs of the one that succeeded", strings.Count(ran.String(), "1"), 1)
		equal(t, "the children", childStates(s, f.ID()), "completed completed completed")
	})
}

func TestRetryJustAfterCancelTriesTheChildrenAgain(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		handleChores(t, s)
		for range 20 {
			f := startFlow(t, s, TaskOptions{}, gatherChores(1, 2))
			wantSuspended(t, s, f.ID())
			ok(t, errors.Join(f.Cancel(bg), s.Retry(bg, f.ID())))
			f.wantResult(t, "1: 10; 2: 20")
		}
	})
}

func TestChildOfADroppedCallIsCancelledWhenItsParentCompletes(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			if task.Token() > 1 { // as after a deploy
				return "without it", workflowCalls["Step"](ctx, task)
			}
			var group errgroup.Group
			group.Go(func() error {
				time.Sleep(time.Millisecond)
				return task.Sleep(ctx, "nap", time.Hour) // this is shut out, so the handler is called again
			})
			group.Go(func() error { return errOf(double.Call(ctx, task, "child", 1, TaskOptions{})) }) // nothing handles it
			return "", group.Wait()
		})
		f.wantResult(t, "without it")
		time.Sleep(time.Second)
		equal(t, "the child is cancelled", must(s.Count(bg, workload.Filter{Parent: f.ID(), State: workload.Canceled})), 1)
	})
}

func TestChildThatIsRetriedByHandChangesNoReplay(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		handleChores(t, s)
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			replies, err := chore.FanOut(ctx, task, "chores", []int{-1}, TaskOptions{})
			return describeReplies(replies), errors.Join(err, task.Sleep(ctx, "rest", oneDay))
		})
		time.Sleep(2 * time.Hour)
		equal(t, "retried", must(s.RetryAll(bg, workload.Filter{Parent: f.ID()})), 1)
		f.wantResult(t, "-1: failed: boom")
		equal(t, "the child", childStates(s, f.ID()), "completed")
	})
}

func TestChildInAnAncestorsOrderedPartitionIsADeadlock(t *testing.T) {
	for _, ordered := range []bool{true, false} {
		onStarted(t, func(t *testing.T, s *Scheduler) {
			ok(t, s.Queue(workload.DefaultQueue).SetLimits(bg, workload.Limits{Ordered: ordered, PartitionConcurrency: 1}))
			ok(t, double.Handle(s, doubled))
			middle := workload.NewKind[int, int]("middle", TaskOptions{Partition: "other"})
			ok(t, middle.Handle(s, func(ctx context.Context, task *Task, n int) (int, error) {
				n, err := double.Call(ctx, task, "inner", n, TaskOptions{Partition: "acme"})
				equal(t, "it is a deadlock", errors.Is(err, workload.ErrDeadlock), ordered)
				return n, err
			}))
			_, err := startFlow(t, s, TaskOptions{Partition: "acme"}, func(ctx context.Context, task *Task) (string, error) {
				return "", errOf(middle.Call(ctx, task, "middle", 1, TaskOptions{}))
			}).Await(bg)
			if ordered {
				is(t, err, nil, "deadlock", "another Partition")
			} else {
				ok(t, err)
			}
		})
	}
}

func TestChildThatALaterOrderHoldsGoesOnWhenThatIsLifted(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		ok(t, double.Handle(s, doubled))
		queue := s.Queue(workload.DefaultQueue)
		child := TaskOptions{Partition: "acme", RunAt: time.Now().Add(time.Hour)}
		f := startFlow(t, s, TaskOptions{Partition: "acme"}, func(ctx context.Context, task *Task) (string, error) {
			return "done", errOf(double.Call(ctx, task, "child", 1, child))
		})
		wantSuspended(t, s, f.ID())
		ok(t, queue.SetLimits(bg, workload.Limits{Ordered: true}))
		time.Sleep(oneDay)
		held := must(s.List(bg, workload.Filter{Parent: f.ID()})).Tasks[0]
		equal(t, "what holds the child", fmt.Sprint(must(s.Status(bg, held.ID)).HeldBy), "[Ordered]")
		ok(t, queue.SetLimits(bg, workload.Limits{}))
		f.wantResult(t, "done")
	})
}

// slowInserts takes longer over a change that has new tasks than a worker waits between two renewals.
type slowInserts struct{ workload.Store }

func (s slowInserts) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	if len(changes) > 0 && len(changes[0].Inserts) > 0 {
		time.Sleep(5 * time.Second)
	}
	return s.Store.Apply(ctx, changes)
}

func TestChildrenThatAreSlowToSendGetPastTheRenewals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := started(t, Options{Store: slowInserts{workload.NewMemoryStore(nil)}, Lease: 3 * time.Second})
		handleChores(t, s)
		startFlow(t, s, TaskOptions{Deadline: time.Minute}, gatherChores(0, 0)).wantResult(t, "0: 0; 0: 0")
	})
}

func TestMisusedCallsSayWhatToDo(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		ok(t, double.Handle(s, doubled))
		f := startFlow(t, s, attemptsOf(1), func(ctx context.Context, task *Task) (string, error) {
			is(t, errOf(double.Call(ctx, task, "keyed", 1, TaskOptions{Key: "k"})), nil, "no Key or Tx", `call "keyed"`)
			is(t, errOf(double.Call(ctx, task, "kept", 1, TaskOptions{Retention: -1})), nil, "no Retention", "on the parent")
			is(t, errOf(double.FanOut(ctx, task, "many", make([]int, 50_001), TaskOptions{})), workload.ErrTooLarge, "a batch")
			return "", errOf(double.FanOut(ctx, task, "growing", make([]int, task.Token()), TaskOptions{}))
		})
		is(t, errOf(f.Await(bg)), nil, `call "growing" started 1 children`, "from a step")
	})
}

func TestScatterGatherWaitsForTheChildrenThatItCancels(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		ok(t, chore.Handle(s, func(_ context.Context, _ *Task, seconds int) (int, error) {
			time.Sleep(time.Duration(seconds) * time.Second)
			if seconds == 1 {
				return 0, belfry.Permanent(errBoom)
			}
			return seconds, nil
		}))
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			replies, _ := gatherChores(3, 1)(ctx, task)
			return replies, nil
		})
		f.wantResult(t, "3: 3; 1: failed: boom")
		equal(t, "calls", f.calls.Load(), 2)
	})
}

func TestRefusedCallIsRecorded(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		queue := s.Queue(workload.DefaultQueue)
		ok(t, queue.SetLimits(bg, workload.Limits{Ordered: true}))
		inPartition := TaskOptions{Partition: "acme"}
		f := startFlow(t, s, inPartition, func(ctx context.Context, task *Task) (string, error) {
			is(t, errOf(double.Call(ctx, task, "child", 1, inPartition)), workload.ErrDeadlock)
			return "", task.Sleep(ctx, "rest", time.Hour)
		})
		time.Sleep(time.Minute)
		ok(t, queue.SetLimits(bg, workload.Limits{}))
		f.wantResult(t, "")
	})
}
