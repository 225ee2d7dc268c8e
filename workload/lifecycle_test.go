package workload_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

func TestDrainFinishesWhatRunsAndWhatMemoryHolds(t *testing.T) {
	everyWay(t, Options{MaxConcurrent: 2}, func(t *testing.T, s *Scheduler, submit submitter) {
		shared := strings.HasSuffix(t.Name(), "/shared")
		slow := func(ctx context.Context, _ *Task) (int, error) {
			time.Sleep(2 * time.Minute) // several leases
			return 1, ctx.Err()
		}
		a, b := submit(TaskOptions{}, slow), submit(TaskOptions{}, slow)
		synctest.Wait()
		waiting := submit(TaskOptions{}, one)
		equal(t, "running", s.Running(), true)
		ok(t, s.Drain(bg))
		equal(t, "running", s.Running(), false)
		equal(t, "results", must(a.Await(bg))+must(b.Await(bg)), 2)
		if shared {
			equal(t, "attempts", inState(t, s, waiting.ID(), workload.Queued).Attempt, 0)
		} else {
			inState(t, s, waiting.ID(), workload.Completed)
			is(t, errOf(double.Submit(bg, s, 1, TaskOptions{})), belfry.ErrStopped)
		}
		is(t, errOf(workload.SubmitAsync(bg, s, "c", one, TaskOptions{})), belfry.ErrStopped)
		is(t, s.Start(bg), belfry.ErrStopped)
	})
}

func TestDrainRightAfterSubmitting(t *testing.T) {
	for range 200 {
		s := started(t, Options{})
		ok(t, double.Handle(s, doubled))
		var results []*workload.AsyncResult[int]
		for range 3 {
			results = append(results, async(s, TaskOptions{Deadline: -1}, one), must(double.Submit(bg, s, 1, TaskOptions{})))
		}
		ok(t, s.Drain(bg))
		for _, r := range results {
			ok(t, errOf(r.Await(bg)))
		}
	}
}

func TestStopEndsWhatMemoryHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := started(t, Options{MaxConcurrent: 1})
		running := async(s, TaskOptions{}, untilDone)
		synctest.Wait()
		queued, later := async(s, TaskOptions{}, one), async(s, TaskOptions{RunAt: time.Now().Add(time.Hour)}, one)
		kind := must(double.Submit(bg, s, 1, TaskOptions{}))
		time.AfterFunc(time.Second, func() { _ = s.Stop(bg) })
		for _, r := range []*workload.AsyncResult[int]{kind, running, queued, later} {
			is(t, errOf(r.Await(bg)), belfry.ErrStopped)
		}
		inState(t, s, running.ID(), workload.Canceled)
		is(t, s.Retry(bg, queued.ID()), belfry.ErrStopped)
	})
}

func TestStopHandsTasksBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := Options{Store: workload.NewMemoryStore(nil)}
		old := started(t, o)
		ok(t, double.Handle(old, func(ctx context.Context, task *Task, _ int) (int, error) {
			<-ctx.Done()
			equal(t, "cause", context.Cause(ctx), belfry.ErrStopped)
			equal(t, "checkpoint", task.Checkpoint(ctx, 8), nil)
			return 0, ctx.Err()
		}))
		again := must(double.Submit(bg, old, 1, TaskOptions{Retry: belfry.RetryPolicy{MaxAttempts: 1}}))
		once := must(double.Submit(bg, old, 1, TaskOptions{Delivery: workload.AtMostOnce}))
		synctest.Wait()
		start := time.Now()
		ok(t, double.Handle(started(t, o), func(_ context.Context, task *Task, _ int) (n int, err error) {
			_, err = task.LastCheckpoint(&n)
			return 10*n + task.Attempt(), err
		}))
		ok(t, old.Stop(bg))
		equal(t, "checkpoint and attempt", must(again.Await(bg)), 81)
		is(t, errOf(once.Await(bg)), belfry.ErrStopped)
		if waited := time.Since(start); waited > time.Second {
			t.Errorf("the handover took %v", waited)
		}
	})
}

func TestStopNamesWhatItAbandons(t *testing.T) {
	everyWay(t, Options{}, func(t *testing.T, s *Scheduler, submit submitter) {
		start := time.Now()
		r := submit(TaskOptions{}, func(context.Context, *Task) (int, error) { time.Sleep(30 * time.Second); return 1, nil })
		synctest.Wait()
		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		is(t, s.Stop(ctx), context.DeadlineExceeded, string(r.ID()))
		ok(t, s.Close())
		equal(t, "waited", time.Since(start), time.Second)
		equal(t, "result", must(r.Await(bg)), 1)
	})
}

func TestStopFromAHandler(t *testing.T) {
	everyWay(t, Options{}, func(t *testing.T, s *Scheduler, submit submitter) {
		ok(t, errOf(submit(TaskOptions{}, func(ctx context.Context, _ *Task) (int, error) { return 0, s.Stop(ctx) }).Await(bg)))
	})
}

func TestRunDrainsForTheShutdownTimeout(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s, start := unstarted(t, o), time.Now()
		async(s, TaskOptions{Deadline: -1}, untilDone)
		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		is(t, s.Run(ctx), context.DeadlineExceeded, "closure")
		equal(t, "took", time.Since(start), 21*time.Second)
	})
}

func TestFakeClock(t *testing.T) {
	clock := clockwork.NewFakeClock()
	s := started(t, Options{Clock: clock})
	running := make(chan bool)
	ok(t, double.Handle(s, func(ctx context.Context, task *Task, _ int) (int, error) {
		running <- true
		return untilDone(ctx, task)
	}))
	kind := must(double.Submit(bg, s, 1, TaskOptions{RunAt: clock.Now().Add(time.Hour), Deadline: time.Hour}))
	closure := async(s, TaskOptions{}, untilDone)
	clock.Advance(time.Hour)
	is(t, errOf(closure.Await(bg)), workload.ErrDeadline)
	<-running
	clock.Advance(time.Hour)
	is(t, errOf(kind.Await(bg)), workload.ErrDeadline)
}

func TestDrainHandsBackAParentWhoseChildNobodyTakes(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s, parent := started(t, o), workload.NewKind[int, int]("parent", TaskOptions{})
		ok(t, double.Handle(s, doubled))
		ok(t, parent.Handle(s, func(ctx context.Context, _ *Task, n int) (int, error) {
			child := must(double.Submit(ctx, s, n, TaskOptions{RunAt: time.Now().Add(time.Second)}))
			return child.Await(ctx)
		}))
		r := must(parent.Submit(bg, s, 1, TaskOptions{}))
		synctest.Wait()
		ctx, cancel := context.WithTimeout(bg, 5*time.Second)
		defer cancel()
		if err := s.Drain(ctx); o.Store != nil {
			ok(t, err)
		} else {
			is(t, err, nil, "left 2 accepted tasks")
		}
		equal(t, "attempts", inState(t, s, r.ID(), workload.Queued).Attempt, 0)
	})
}
