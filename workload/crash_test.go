package workload_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

func TestTaskThatKillsItsWorkerFailsAlone(t *testing.T) {
	for _, restart := range []time.Duration{0, 5 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			store := workload.NewMemoryStore(nil)
			submitter, args := unstarted(t, Options{Store: store}), make([]int, 200)
			args[10] = 1
			ids := must(double.SubmitMany(bg, submitter, args, TaskOptions{}))
			for crashes := 0; ; crashes++ {
				connection, killed := &flaky{Store: store}, make(chan struct{})
				worker := started(t, Options{Store: connection})
				ok(t, double.Handle(worker, func(_ context.Context, _ *Task, deadly int) (int, error) {
					time.Sleep(time.Millisecond)
					if deadly == 1 {
						connection.down.Store(true)
						close(killed)
					}
					time.Sleep(time.Second)
					return 0, nil
				}))
				select {
				case <-killed:
					ok(t, worker.Close())
					time.Sleep(restart)
					continue
				case <-time.After(time.Hour):
				}
				equal(t, "crashes", crashes, 10)
				break
			}
			for i, id := range ids {
				inState(t, submitter, id, []workload.State{workload.Completed, workload.Failed}[args[i]])
			}
		})
	}
}

func TestDrainRefundsAHandlerWhoseClosureItRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := started(t, Options{Store: workload.NewMemoryStore(nil)})
		ok(t, double.Handle(s, func(ctx context.Context, _ *Task, _ int) (int, error) {
			time.Sleep(time.Second)
			return 0, errOf(workload.SubmitAsync(ctx, s, "child", one, TaskOptions{}))
		}))
		r := must(double.Submit(bg, s, 1, TaskOptions{Retry: belfry.RetryPolicy{MaxAttempts: 1}}))
		synctest.Wait()
		ok(t, s.Drain(bg))
		equal(t, "attempts", inState(t, s, r.ID(), workload.Queued).Attempt, 0)
	})
}

func TestJobSubmitsAfterItsSchedulerHasStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := started(t, Options{Store: workload.NewMemoryStore(nil)})
		ok(t, s.Close())
		ok(t, double.Job(s, nil)(bg, belfry.ScheduledRun{Name: "nightly", DueAt: time.Now()}))
		equal(t, "tasks", len(must(s.List(bg, workload.Filter{State: workload.Queued})).Tasks), 1)
	})
}

func TestWorkerThatOnlyAcquiresSweepsAndPrunes(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		o.Retention = time.Minute
		s := unstarted(t, o)
		ids := must(double.SubmitMany(bg, s, make([]int, 3), TaskOptions{}))
		must(double.Acquire(bg, s, "doomed", time.Second))
		ok(t, s.Complete(bg, must(double.Acquire(bg, s, "worker", 0)).Lease, 0))
		time.Sleep(2 * time.Minute)
		equal(t, "acquired", must(double.Acquire(bg, s, "worker", 0)).Lease.Task, ids[0])
		is(t, errOf(s.Status(bg, ids[1])), workload.ErrNotFound)

		ok(t, s.Complete(bg, must(double.Acquire(bg, s, "worker", 0)).Lease, 0))
		time.Sleep(2 * time.Minute)
		must(s.AcquireLease(bg, ids[0], "worker", 0))
		is(t, errOf(s.Status(bg, ids[2])), workload.ErrNotFound)
	})
}

// slow takes its time over each write, whatever the context says, as a database's commit does.
type slow struct {
	workload.Store
	delay time.Duration
}

func (s slow) Claim(_ context.Context, c driver.Claim) (driver.Claimed, error) {
	time.Sleep(s.delay)
	return s.Store.Claim(bg, c)
}

func (s slow) Apply(_ context.Context, changes []driver.Change) ([]bool, error) {
	time.Sleep(s.delay)
	return s.Store.Apply(bg, changes)
}

func TestLeaseTakenAsTheContextEndsIsReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := unstarted(t, Options{Store: slow{workload.NewMemoryStore(nil), 100 * time.Millisecond}})
		ids := must(double.SubmitMany(bg, s, make([]int, 3), TaskOptions{}))
		brief := func() context.Context {
			ctx, cancel := context.WithTimeout(bg, time.Millisecond)
			t.Cleanup(cancel)
			return ctx
		}
		equal(t, "by kind", must(double.Acquire(brief(), s, "worker", 0)).Lease.Task, ids[0])
		ctx := brief()
		equal(t, "by ID", must(s.AcquireLease(ctx, ids[1], "worker", 0)).Task, ids[1])
		is(t, errOf(double.Acquire(ctx, s, "worker", 0)), context.DeadlineExceeded)
		inState(t, s, ids[2], workload.Queued)
	})
}

func TestProgressDoesNotWaitLongForTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, reported := started(t, Options{Store: slow{workload.NewMemoryStore(nil), time.Second}}), make(chan time.Duration)
		ok(t, double.Handle(s, func(ctx context.Context, task *Task, _ int) (int, error) {
			began := time.Now()
			for i := range 100 {
				ok(t, task.ReportProgress(ctx, float64(i)/100, ""))
			}
			reported <- time.Since(began)
			return untilDone(ctx, task)
		}))
		r := must(double.Submit(bg, s, 1, TaskOptions{}))
		equal(t, "time spent", <-reported, 250*time.Millisecond)
		time.Sleep(3 * time.Second)
		equal(t, "progress", inState(t, s, r.ID(), workload.Running).Progress, 0.99)
		ok(t, s.Close())
		time.Sleep(time.Minute) // for the writes that Close gave up on
	})
}

func TestWaitForATaskThatIsNotDueIsNoDeadlockOnASharedStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := workload.NewMemoryStore(nil)
		s, parent := started(t, Options{Store: store, MaxConcurrent: 1}), workload.NewKind[int, int]("parent", TaskOptions{})
		ok(t, double.Handle(s, doubled))
		ok(t, double.Handle(started(t, Options{Store: store}), doubled))
		ok(t, parent.Handle(s, func(ctx context.Context, _ *Task, n int) (int, error) {
			return must(double.Submit(ctx, s, n, TaskOptions{RunAt: time.Now().Add(time.Minute)})).Await(ctx)
		}))
		equal(t, "result", must(must(parent.Submit(bg, s, 1, TaskOptions{Delivery: workload.AtMostOnce})).Await(bg)), 2)
	})
}

type readOnly struct{ workload.Store }

func (readOnly) Claim(context.Context, driver.Claim) (driver.Claimed, error) {
	return driver.Claimed{}, errDown
}

func TestStoreThatOnlyReadsIsLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logs
		s := started(t, Options{Store: readOnly{workload.NewMemoryStore(nil)}, Logger: log.logger()})
		ok(t, double.Handle(s, doubled))
		must(double.Submit(bg, s, 1, TaskOptions{}))
		time.Sleep(time.Minute)
		equal(t, "lines of "+log.String(), strings.Count(log.String(), "\n"), 1)
	})
}

func TestCompletionsLagOnlySoFarBehindTheHandlers(t *testing.T) {
	for limit, want := range map[int]int{1: 1, 4: 12} {
		synctest.Test(t, func(t *testing.T) {
			f := &unwritable{Store: workload.NewMemoryStore(nil), open: make(chan struct{})}
			s := started(t, Options{Store: f, MaxConcurrent: limit})
			ok(t, double.Handle(s, doubled))
			ids := must(double.SubmitMany(bg, s, make([]int, 50), TaskOptions{}))
			synctest.Wait()
			equal(t, "running", len(must(s.List(bg, workload.Filter{State: workload.Running})).Tasks), want)
			close(f.open)
			for _, id := range ids {
				must(double.Result(s, id).Await(bg))
			}
		})
	}
}

type unwritable struct {
	workload.Store
	open chan struct{}
}

func (u *unwritable) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	<-u.open
	return u.Store.Apply(ctx, changes)
}

func TestAwaitSaysWhenNobodyHasTakenTheTask(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		ctx, cancel := context.WithTimeout(bg, time.Minute)
		defer cancel()
		is(t, errOf(must(double.Submit(ctx, unstarted(t, o), 1, TaskOptions{})).Await(ctx)), context.DeadlineExceeded, "still queued")
	})
}
