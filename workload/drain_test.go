package workload_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// underEachRate runs a test on a scheduler whose default queue starts one task of a partition each minute.
func underEachRate(t *testing.T, test func(*testing.T, *Scheduler)) {
	rate := workload.Rate{Starts: 1, Per: time.Minute}
	for name, limits := range map[string]workload.Limits{
		"Rate":          {Rate: rate},
		"PartitionRate": {PartitionRate: rate},
		"Ordered":       {PartitionRate: rate, Ordered: true},
		"both":          {Rate: rate, PartitionRate: rate, Concurrency: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := started(t, Options{})
				ok(t, s.Queue(workload.DefaultQueue).SetLimits(bg, limits))
				test(t, s)
			})
		})
	}
}

var inOnePartition = TaskOptions{Partition: "p"}

// drainInTime fails the test if the drain is still waiting after d.
func drainInTime(t *testing.T, s *Scheduler, d time.Duration) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(bg, d)
	defer cancel()
	err := s.Drain(ctx)
	equal(t, "the error of the drain's context", ctx.Err(), nil)
	return err
}

func TestDrainWorksOffWhatARateHolds(t *testing.T) {
	underEachRate(t, func(t *testing.T, s *Scheduler) {
		ok(t, double.Handle(s, doubled))
		must(double.SubmitMany(bg, s, make([]int, 5), inOnePartition))
		ok(t, drainInTime(t, s, 4*time.Minute+time.Second)) // it does not wait for a sixth start
		equal(t, "completed", must(s.Count(bg, workload.Filter{State: workload.Completed})), 5)
	})
}

func TestDrainFinishesAWorkflowWhoseChildrenARateHolds(t *testing.T) {
	underEachRate(t, func(t *testing.T, s *Scheduler) {
		parent := workload.NewKind[int, int]("parent", TaskOptions{Queue: "parents"})
		ok(t, double.Handle(s, doubled))
		ok(t, parent.Handle(s, func(ctx context.Context, task *Task, n int) (int, error) {
			return 0, errOf(double.FanOut(ctx, task, "children", make([]int, n), inOnePartition))
		}))
		r := must(parent.Submit(bg, s, 3, TaskOptions{}))
		ok(t, drainInTime(t, s, time.Hour))
		inState(t, s, r.ID(), workload.Completed)
	})
}

func TestDrainWaitsForARateOnlyWhileItsContextLasts(t *testing.T) {
	underEachRate(t, func(t *testing.T, s *Scheduler) {
		ok(t, double.Handle(s, doubled))
		must(double.SubmitMany(bg, s, make([]int, 5), inOnePartition))
		ctx, cancel := context.WithTimeout(bg, 90*time.Second)
		defer cancel()
		is(t, s.Drain(ctx), context.DeadlineExceeded, "the wait for a rate", "unrun: 3 still due when it stopped")
	})
}

func TestDrainStopsWaitingForARateWhenNoTaskDoes(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Scheduler, workload.TaskID) error
		left   string
	}{
		"pause": {
			change: func(s *Scheduler, _ workload.TaskID) error { return s.Queue(workload.DefaultQueue).Pause(bg) },
			left:   "unrun: 1 in a paused queue",
		},
		"cancel": {change: func(s *Scheduler, id workload.TaskID) error { return s.Cancel(bg, id) }},
		"no limits": {change: func(s *Scheduler, _ workload.TaskID) error {
			return s.Queue(workload.DefaultQueue).SetLimits(bg, workload.Limits{})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			underEachRate(t, func(t *testing.T, s *Scheduler) {
				ok(t, double.Handle(s, doubled))
				ids := must(double.SubmitMany(bg, s, make([]int, 2), inOnePartition))
				time.AfterFunc(time.Second, func() { equal(t, "the change's error", c.change(s, ids[1]), nil) })
				if err := drainInTime(t, s, 2*time.Second); c.left == "" {
					ok(t, err)
				} else {
					is(t, err, nil, c.left)
				}
			})
		})
	}
}

func TestDrainWaitsForNoRateOfATaskWithoutAHandler(t *testing.T) {
	underEachRate(t, func(t *testing.T, s *Scheduler) {
		ok(t, double.Handle(s, doubled))
		must(double.Submit(bg, s, 1, inOnePartition))
		must(workload.NewKind[int, int]("unhandled", TaskOptions{}).Submit(bg, s, 1, inOnePartition))
		is(t, drainInTime(t, s, time.Second), nil, "unrun: 1 with no handler or slots here")
	})
}

func TestDrainWaitsForNoBackoffInAPartition(t *testing.T) {
	rate := workload.Rate{Starts: 1, Per: time.Minute}
	for name, c := range map[string]struct {
		limits workload.Limits
		err    error
	}{
		"RetryAfter": {workload.Limits{PartitionRate: rate}, belfry.RetryAfter(errBoom, time.Hour)},
		"Ordered":    {workload.Limits{PartitionRate: rate, Ordered: true}, errBoom},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := started(t, Options{})
				ok(t, s.Queue(workload.DefaultQueue).SetLimits(bg, c.limits))
				ok(t, double.Handle(s, func(context.Context, *Task, int) (int, error) { return 0, c.err }))
				must(double.SubmitMany(bg, s, make([]int, 3), inOnePartition))
				is(t, drainInTime(t, s, time.Millisecond), nil, "unrun: 1 backing off, 2 held behind another task or its RetryAfter")
			})
		})
	}
}

func TestDrainSaysWhyItLeftEachTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, sleeper := started(t, Options{MaxConcurrent: 1}), workload.NewKind[int, int]("sleeper", TaskOptions{})
		ok(t, sleeper.Handle(s, func(ctx context.Context, task *Task, _ int) (int, error) { return 0, task.Sleep(ctx, "nap", day) }))
		ok(t, double.Handle(s, func(ctx context.Context, task *Task, _ int) (int, error) { return untilDone(ctx, task) }))
		must(sleeper.Submit(bg, s, 1, TaskOptions{}))
		synctest.Wait()
		must(double.Submit(bg, s, 1, TaskOptions{})) // runs until it is cut short
		synctest.Wait()
		async(s, TaskOptions{Deadline: -1}, one)
		later := TaskOptions{RunAt: time.Now().Add(day)}
		async(s, later, one)
		must(double.SubmitMany(bg, s, make([]int, 2), later))

		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		is(t, s.Drain(ctx), context.DeadlineExceeded,
			"left 6 accepted tasks in memory unrun: 3 put off until later, 2 still due when it stopped, 1 suspended")
	})
}
