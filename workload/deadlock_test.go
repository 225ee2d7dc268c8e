package workload_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry/workload"
)

func parentOf(submit submitter, o TaskOptions) func(context.Context, *Task) (int, error) {
	return func(ctx context.Context, _ *Task) (int, error) {
		time.Sleep(time.Second) // until the other parents have their slots
		return submit(o, one).Await(ctx)
	}
}

func TestHandlersThatFillTheirOwnQueue(t *testing.T) {
	everyWay(t, Options{MaxConcurrent: 3}, func(t *testing.T, _ *Scheduler, submit submitter) {
		deadlocks := func(parents int, child TaskOptions) (n int) {
			var results []*workload.AsyncResult[int]
			for range parents {
				results = append(results, submit(TaskOptions{}, parentOf(submit, child)))
			}
			for _, r := range results {
				if _, err := r.Await(bg); err != nil {
					is(t, err, workload.ErrDeadlock, "another Queue", "MaxConcurrent")
					n++
				}
			}
			return n
		}
		equal(t, "with a slot to spare", deadlocks(2, TaskOptions{}), 0)
		equal(t, "with another queue", deadlocks(9, TaskOptions{Queue: "children"}), 0)
		equal(t, "without", deadlocks(3, TaskOptions{}) > 0, true)
	})
}

func TestHandlersThatWaitForEachOther(t *testing.T) {
	everyWay(t, Options{}, func(t *testing.T, _ *Scheduler, submit submitter) {
		for n := 1; n <= 3; n++ {
			ring, ready := make([]*workload.AsyncResult[int], n), make(chan bool)
			for i := range ring {
				ring[i] = submit(TaskOptions{}, func(ctx context.Context, _ *Task) (int, error) {
					<-ready
					return ring[(i+1)%n].Await(ctx)
				})
			}
			close(ready)
			for _, r := range ring {
				is(t, errOf(r.Await(bg)), workload.ErrDeadlock)
			}
		}
	})
}

func TestBusyParentsAreNoDeadlock(t *testing.T) {
	s := started(t, Options{MaxConcurrent: 5})
	var parents []*workload.AsyncResult[int]
	for range 4 {
		parents = append(parents, async(s, TaskOptions{Deadline: -1}, func(ctx context.Context, _ *Task) (_ int, err error) {
			for i := 0; i < 1000 && err == nil; i++ {
				_, err = async(s, TaskOptions{Deadline: -1}, one).Await(ctx)
			}
			return 0, err
		}))
	}
	for _, r := range parents {
		ok(t, errOf(r.Await(bg)))
	}
}

func TestHandlerThatWaitsForRoomOrAStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := started(t, Options{MaxConcurrent: 1, MaxTasks: 2})
		fill := func(o TaskOptions) error {
			return errOf(async(s, TaskOptions{Deadline: -1}, func(ctx context.Context, _ *Task) (_ int, err error) {
				for i := 0; i < 3 && err == nil; i++ {
					_, err = workload.SubmitOneWay(ctx, s, "child", func(context.Context, *Task) error { time.Sleep(3 * time.Second); return nil }, o)
				}
				return 0, err
			}).Await(bg))
		}
		is(t, fill(TaskOptions{Backpressure: workload.Wait}), workload.ErrDeadlock, "MaxTasks")
		ok(t, fill(TaskOptions{Backpressure: workload.Wait, Queue: "children"}))
		time.Sleep(time.Minute)

		is(t, errOf(async(s, TaskOptions{}, func(ctx context.Context, _ *Task) (_ int, err error) {
			for _, e := range workload.Stream(ctx, s, "numbers", counting(3, nil), TaskOptions{}) {
				err = errors.Join(err, e)
			}
			return 0, err
		}).Await(bg)), workload.ErrDeadlock)
	})
}

func TestRoomThatDelayedTasksWillFreeIsNoDeadlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := started(t, Options{MaxConcurrent: 1, MaxTasks: 2})
		ok(t, double.Handle(s, doubled))
		ok(t, errOf(async(s, TaskOptions{Deadline: -1}, func(ctx context.Context, _ *Task) (int, error) {
			later := func() TaskOptions {
				return TaskOptions{Queue: "children", Backpressure: workload.Wait, RunAt: time.Now().Add(time.Minute)}
			}
			return 0, errors.Join(errOf(double.Submit(ctx, s, 1, later())),
				errOf(workload.SubmitAsync(ctx, s, "child", one, later())), errOf(double.Submit(ctx, s, 1, later())))
		}).Await(bg)))
	})
}

func TestABusyProcessGetsTimeToTakeTheAwaitedTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := Options{Store: workload.NewMemoryStore(nil), MaxConcurrent: 1}
		s, other := started(t, o), started(t, o)
		ok(t, errors.Join(double.Handle(s, doubled), double.Handle(other, doubled)))
		async(other, TaskOptions{Deadline: 10 * time.Second}, untilDone)
		ok(t, errOf(async(s, TaskOptions{Deadline: -1}, func(ctx context.Context, _ *Task) (int, error) {
			time.Sleep(time.Second)
			return must(double.Submit(ctx, s, 1, TaskOptions{})).Await(ctx)
		}).Await(bg)))
	})
}

func TestHandlersThatUseUpALimit(t *testing.T) {
	for _, c := range []struct {
		limits    workload.Limits
		parents   int
		partition string // of the children; the parents are in "p"
		limit     string // that the error names, if there is a deadlock
	}{
		{workload.Limits{Concurrency: 2}, 2, "", "Concurrency"},
		{workload.Limits{Concurrency: 3}, 2, "", ""},
		{workload.Limits{Ordered: true}, 1, "p", "Ordered"},
		{workload.Limits{Ordered: true}, 1, "q", ""},
		{workload.Limits{PartitionConcurrency: 2}, 2, "p", "PartitionConcurrency"},
		{workload.Limits{PartitionConcurrency: 2}, 1, "p", ""},
	} {
		onStores(t, func(t *testing.T, o Options) {
			s := started(t, o)
			ok(t, s.Queue("").SetLimits(bg, c.limits))
			ok(t, double.Handle(s, doubled))
			parent := workload.NewKind[int, int]("parent", TaskOptions{Delivery: workload.AtMostOnce, Partition: "p", Timeout: time.Hour})
			ok(t, parent.Handle(s, func(ctx context.Context, _ *Task, _ int) (int, error) {
				time.Sleep(time.Second) // until the other parents have started
				return must(double.Submit(ctx, s, 1, TaskOptions{Partition: c.partition})).Await(ctx)
			}))
			var failures error
			for _, id := range must(parent.SubmitMany(bg, s, make([]int, c.parents), TaskOptions{})) {
				failures = errors.Join(failures, errOf(parent.Result(s, id).Await(bg)))
			}
			if c.limit == "" {
				ok(t, failures)
			} else {
				is(t, failures, workload.ErrDeadlock, "Limits."+c.limit)
			}
		})
	}
}
