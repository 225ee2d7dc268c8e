package workload_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

func attempts(n int) belfry.RetryPolicy { return belfry.RetryPolicy{MaxAttempts: n} }

func TestSnoozeCostsNoAttempt(t *testing.T) {
	var log logs
	everyWay(t, Options{Logger: log.logger()}, func(t *testing.T, s *Scheduler, submit submitter) {
		start := time.Now()
		r := submit(TaskOptions{Delivery: workload.AtLeastOnce}, func(_ context.Context, task *Task) (int, error) {
			if task.Token() < 5 {
				return 0, fmt.Errorf("not yet: %w", workload.Snooze(time.Hour))
			}
			return task.Attempt(), nil
		})
		st := inState(t, s, r.ID(), workload.Queued)
		equal(t, "status", fmt.Sprint(st.Reason, st.Attempt, len(st.Errors), st.WaitingUntil.Sub(start)), "scheduled 0 0 1h0m0s")
		equal(t, "attempt", must(r.Await(bg)), 1)
		equal(t, "took", time.Since(start), 4*time.Hour)
	})
	equal(t, "log", log.String(), "")
}

func TestWaitsOfAHandlersChoiceRespectTheDeadline(t *testing.T) {
	everyWay(t, Options{}, func(t *testing.T, _ *Scheduler, submit submitter) {
		for _, err := range []error{workload.Snooze(time.Hour), belfry.RetryAfter(errBoom, time.Hour)} {
			start := time.Now()
			r := submit(TaskOptions{Deadline: time.Minute, Retry: attempts(3)}, func(context.Context, *Task) (int, error) { return 0, err })
			is(t, errOf(r.Await(bg)), workload.ErrDeadline)
			equal(t, "took", time.Since(start), time.Minute)
		}
	})
}

func TestAtMostOnceTaskCannotSnooze(t *testing.T) {
	everyWay(t, Options{}, func(t *testing.T, s *Scheduler, submit submitter) {
		r := submit(TaskOptions{Delivery: workload.AtMostOnce}, func(context.Context, *Task) (int, error) { return 0, workload.Snooze(time.Second) })
		is(t, errOf(r.Await(bg)), nil, "cannot snooze")
		equal(t, "attempts", inState(t, s, r.ID(), workload.Failed).Attempt, 1)
	})
}

func TestRetryAfterTakesThePlaceOfTheBackoff(t *testing.T) {
	everyWay(t, Options{}, func(t *testing.T, s *Scheduler, submit submitter) {
		start := time.Now()
		r := submit(TaskOptions{Retry: attempts(3)}, func(context.Context, *Task) (int, error) {
			return 0, belfry.RetryAfter(errBoom, 3*time.Hour)
		})
		st := inState(t, s, r.ID(), workload.Queued)
		equal(t, "status", fmt.Sprint(st.Reason, st.WaitingSince.Sub(start), st.WaitingUntil.Sub(start)), "backing off 0s 3h0m0s")
		is(t, errOf(r.Await(bg)), errBoom)
		equal(t, "took", time.Since(start), 6*time.Hour)
	})
}

func TestUnlimitedAttempts(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := started(t, o)
		fn := func(_ context.Context, task *Task) (int, error) {
			if task.Attempt() < 50 {
				return 0, errBoom
			}
			return task.Attempt(), nil
		}
		ok(t, double.Handle(s, func(ctx context.Context, task *Task, _ int) (int, error) { return fn(ctx, task) }))
		unlimited := TaskOptions{Retry: attempts(-1), Deadline: -1}
		for _, r := range []*workload.AsyncResult[int]{must(double.Submit(bg, s, 0, unlimited)), async(s, unlimited, fn)} {
			equal(t, "attempt", must(r.Await(bg)), 50)
			equal(t, "limit", inState(t, s, r.ID(), workload.Completed).MaxAttempts, -1)
		}
	})
}

func TestRetrySetsEarlierErrorsApart(t *testing.T) {
	everyWay(t, Options{}, func(t *testing.T, s *Scheduler, submit submitter) {
		r := submit(TaskOptions{Retry: attempts(2)}, failing)
		for retries := range 2 {
			is(t, errOf(r.Await(bg)), errBoom)
			st := inState(t, s, r.ID(), workload.Failed)
			equal(t, "attempts", fmt.Sprint(st.Attempt, len(st.Errors), st.Errors[0].Attempt, st.Errors[1].Attempt), "2 2 1 2")
			equal(t, "earlier", fmt.Sprint(st.Retries, len(st.EarlierErrors)), fmt.Sprint(retries, 2*retries))
			ok(t, s.Retry(bg, r.ID()))
		}
	})
}

func TestHealthyTaskWaitsForOnePassOfFailingOnes(t *testing.T) {
	everyWay(t, Options{MaxConcurrent: 4}, func(t *testing.T, _ *Scheduler, submit submitter) {
		start := time.Now()
		for range 100 {
			submit(TaskOptions{Retry: attempts(10)}, func(ctx context.Context, _ *Task) (int, error) {
				time.Sleep(time.Second)
				return 0, errBoom
			})
		}
		must(submit(TaskOptions{}, one).Await(bg))
		equal(t, "waited", time.Since(start), 25*time.Second)
	})
}

func TestOldWorkerLeavesArgumentsThatItCannotReadToANewOne(t *testing.T) {
	type (
		before struct{ ID int }
		after  struct{ ID string }
	)
	synctest.Test(t, func(t *testing.T) {
		o := Options{Store: workload.NewMemoryStore(nil)}
		old, next := started(t, o), started(t, o)
		ok(t, workload.NewKind[before, string]("greet", TaskOptions{}).Handle(old, func(context.Context, *Task, before) (string, error) { return "old", nil }))
		greet := workload.NewKind[after, string]("greet", TaskOptions{})
		r := must(greet.Submit(bg, next, after{"secret"}, TaskOptions{}))
		message := inState(t, next, r.ID(), workload.Queued).Errors[0].Message
		is(t, errors.New(message), nil, "ID")
		ok(t, old.Close())
		ok(t, greet.Handle(next, func(_ context.Context, _ *Task, a after) (string, error) { return a.ID, nil }))
		equal(t, "result", must(r.Await(bg)), "secret")
	})
}

func TestStuckHandlerIsAbandonedALeaseAfterItIsReported(t *testing.T) {
	everyWay(t, Options{}, func(t *testing.T, s *Scheduler, submit submitter) {
		hung := make(chan error)
		hang := func(ctx context.Context, task *Task) (int, error) {
			if task.Token() > 1 {
				return 2, nil
			}
			time.Sleep(12 * time.Hour)
			hung <- task.Checkpoint(ctx, 1)
			return 1, nil
		}
		start := time.Now()
		timedOut := submit(TaskOptions{Timeout: time.Minute, Retry: belfry.RetryPolicy{MaxAttempts: 2, Backoff: 1}}, hang)
		equal(t, "the second attempt's result", must(timedOut.Await(bg)), 2)
		equal(t, "rescued after", time.Since(start).Round(time.Second), time.Minute+35*time.Second)
		equal(t, "cause", inState(t, s, timedOut.ID(), workload.Completed).Errors[0].Cause, "timeout")

		canceled := submit(TaskOptions{Delivery: workload.AtLeastOnce}, hang)
		synctest.Wait()
		start = time.Now()
		ok(t, canceled.Cancel(bg))
		is(t, errOf(canceled.Await(bg)), workload.ErrCanceled)
		equal(t, "cancelled after", time.Since(start), 35*time.Second)
		ok(t, s.Retry(bg, canceled.ID()))
		equal(t, "the retry's result", must(canceled.Await(bg)), 2)

		for range 2 {
			is(t, <-hung, workload.ErrStaleLease)
		}
		synctest.Wait()
		equal(t, "results once the handlers have returned", must(timedOut.Await(bg))+must(canceled.Await(bg)), 4)
	})
}

func TestRescheduleLeavesTheDeadlineOfATaskThatHasSnoozed(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := started(t, o)
		ok(t, double.Handle(s, func(context.Context, *Task, int) (int, error) { return 0, workload.Snooze(time.Minute) }))
		id := must(double.Submit(bg, s, 1, TaskOptions{Deadline: 10 * time.Minute})).ID()
		time.Sleep(time.Second)
		ok(t, s.Reschedule(bg, id, time.Now().Add(time.Hour)))
		time.Sleep(10 * time.Minute)
		inState(t, s, id, workload.Expired)
	})
}

func TestRescheduleAfterARetryMovesTheDeadlineOnlyUntilTheTaskStarts(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		queue := s.Queue(workload.DefaultQueue)
		f := startFlow(t, s, TaskOptions{Deadline: time.Hour}, func(context.Context, *Task) (string, error) {
			return "", workload.Snooze(10 * time.Minute)
		})
		pass(time.Second)
		ok(t, errors.Join(f.Cancel(bg), queue.Pause(bg), s.Retry(bg, f.ID())))
		at := time.Now().Add(time.Minute)
		ok(t, errors.Join(s.Reschedule(bg, f.ID(), at), queue.Resume(bg)))
		pass(5 * time.Minute)
		ok(t, s.Reschedule(bg, f.ID(), time.Time{}))
		equal(t, "the deadline", must(s.Status(bg, f.ID())).Deadline.Sub(at), time.Hour)
	})
}
