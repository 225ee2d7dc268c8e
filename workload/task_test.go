package workload_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

func TestResultAndStatus(t *testing.T) {
	everyWay(t, Options{Instance: "here"}, func(t *testing.T, s *Scheduler, submit submitter) {
		start := time.Now()
		var id workload.TaskID
		r := submit(TaskOptions{Metadata: map[string]string{"tenant": "a"}}, func(ctx context.Context, task *Task) (int, error) {
			id = task.ID()
			equal(t, "task", fmt.Sprint(task.Attempt(), task.Token(), task.Metadata(), task.Queue()), "1 1 map[tenant:a]default")
			err := task.ReportProgress(ctx, 0.5, "half")
			time.Sleep(time.Second)
			return 7, err
		})
		st := inState(t, s, r.ID(), workload.Running)
		equal(t, "running", fmt.Sprintln(st.Progress, st.Message, st.Owner, st.Attempt), "0.5 half here 1\n")
		for range 2 {
			equal(t, "result", must(r.Await(bg)), 7)
		}
		st = inState(t, s, r.ID(), workload.Completed)
		equal(t, "ID", id, r.ID())
		equal(t, "progress", st.Progress, 1)
		equal(t, "took", st.FinishedAt.Sub(start), time.Second)
		inState(t, s, workload.TaskID(" "+strings.ToUpper(string(id))+"\n"), workload.Completed)
	})
}

func TestAwaitContextLimitsOnlyTheWait(t *testing.T) {
	everyWay(t, Options{}, func(t *testing.T, _ *Scheduler, submit submitter) {
		r := submit(TaskOptions{}, func(ctx context.Context, _ *Task) (int, error) {
			time.Sleep(time.Minute)
			return 1, ctx.Err()
		})
		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		_, err := r.Await(ctx)
		is(t, err, context.DeadlineExceeded)
		equal(t, "blames the task", errors.Is(err, workload.ErrDeadline), false)
		equal(t, "result", must(r.Await(bg)), 1)
	})
}

func TestCancel(t *testing.T) {
	everyWay(t, Options{MaxConcurrent: 1}, func(t *testing.T, s *Scheduler, submit submitter) {
		running := submit(TaskOptions{Retry: belfry.RetryPolicy{MaxAttempts: 3}}, func(ctx context.Context, task *Task) (int, error) {
			<-ctx.Done()
			equal(t, "cause", context.Cause(ctx), workload.ErrCanceled)
			equal(t, "checkpoint", task.Checkpoint(ctx, 5), nil)
			return 0, ctx.Err()
		})
		inState(t, s, running.ID(), workload.Running)
		queued := submit(TaskOptions{}, func(context.Context, *Task) (int, error) { panic("started") })
		start := time.Now()
		for _, r := range []*workload.AsyncResult[int]{queued, running} {
			ok(t, r.Cancel(bg))
			is(t, errOf(r.Await(bg)), workload.ErrCanceled)
			ok(t, r.Cancel(bg))
		}
		equal(t, "took", time.Since(start), 0)
		equal(t, "attempts", inState(t, s, queued.ID(), workload.Canceled).Attempt, 0)
		equal(t, "checkpoint", string(must(s.Contents(bg, running.ID())).Checkpoint), "5")

		stubborn := submit(TaskOptions{}, func(ctx context.Context, _ *Task) (int, error) {
			<-ctx.Done()
			return 1, nil
		})
		synctest.Wait()
		ok(t, stubborn.Cancel(bg))
		equal(t, "a success stands", must(stubborn.Await(bg)), 1)
		ok(t, stubborn.Cancel(bg))
		inState(t, s, stubborn.ID(), workload.Completed)
	})
}

func TestDeadlineIncludesWaiting(t *testing.T) {
	everyWay(t, Options{MaxConcurrent: 1}, func(t *testing.T, s *Scheduler, submit submitter) {
		start := time.Now()
		running := submit(TaskOptions{Deadline: 2 * time.Minute, Retry: belfry.RetryPolicy{MaxAttempts: 3}}, func(ctx context.Context, _ *Task) (int, error) {
			deadline, _ := ctx.Deadline()
			equal(t, "deadline", deadline.Sub(start), 2*time.Minute)
			child, cancel := context.WithCancel(ctx)
			defer cancel()
			<-child.Done()
			equal(t, "cause", context.Cause(child), workload.ErrDeadline)
			equal(t, "error", child.Err(), context.DeadlineExceeded)
			return 0, ctx.Err()
		})
		synctest.Wait()
		queued := submit(TaskOptions{Deadline: time.Minute}, one)
		is(t, errOf(queued.Await(bg)), workload.ErrDeadline, "before it started")
		equal(t, "queued for", time.Since(start), time.Minute)
		is(t, errOf(running.Await(bg)), workload.ErrDeadline)
		equal(t, "ran for", time.Since(start), 2*time.Minute)
		inState(t, s, running.ID(), workload.Expired)
	})
}

func TestRunAt(t *testing.T) {
	everyWay(t, Options{}, func(t *testing.T, s *Scheduler, submit submitter) {
		at := time.Now().Add(10*time.Minute + time.Millisecond)
		r := submit(TaskOptions{RunAt: at, Deadline: time.Second}, one)
		never := submit(TaskOptions{RunAt: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC), Deadline: time.Hour}, one)
		equal(t, "past", must(submit(TaskOptions{RunAt: time.Unix(5, 0), Deadline: time.Second}, one).Await(bg)), 1)
		time.Sleep(time.Until(at))
		equal(t, "late by", inState(t, s, r.ID(), workload.Completed).StartedAt.Sub(at), 0)
		inState(t, s, never.ID(), workload.Queued)
	})
}

func TestRetriesBackOffAndResume(t *testing.T) {
	everyWay(t, Options{}, func(t *testing.T, s *Scheduler, submit submitter) {
		var starts []time.Time
		r := submit(TaskOptions{Timeout: time.Second, Retry: belfry.RetryPolicy{MaxAttempts: 3, Backoff: 4 * time.Second}}, func(ctx context.Context, task *Task) (int, error) {
			starts = append(starts, time.Now())
			var n int
			equal(t, "found", must(task.LastCheckpoint(&n)), task.Attempt() > 1)
			equal(t, "checkpoint", n, task.Attempt()-1)
			equal(t, "saved", task.Checkpoint(ctx, n+1), nil)
			<-ctx.Done()
			return 0, errBoom
		})
		is(t, errOf(r.Await(bg)), belfry.ErrTimedOut, "boom")
		st := inState(t, s, r.ID(), workload.Failed)
		equal(t, "errors", fmt.Sprintln(len(st.Errors), st.Errors[2].Attempt, st.Errors[2].Cause), "3 3 timeout\n")
		for i, most := range []time.Duration{4 * time.Second, 8 * time.Second} {
			if wait := starts[i+1].Sub(starts[i]) - time.Second; wait < most*3/4 || wait > most {
				t.Errorf("backoff %d was %v", i+1, wait)
			}
		}

		r = submit(TaskOptions{Retry: belfry.RetryPolicy{MaxAttempts: 3}}, func(context.Context, *Task) (int, error) {
			return 0, belfry.Permanent(errBoom)
		})
		is(t, errOf(r.Await(bg)), errBoom)
		equal(t, "attempts", inState(t, s, r.ID(), workload.Failed).Attempt, 1)
	})
}

func TestExplicitRetry(t *testing.T) {
	everyWay(t, Options{}, func(t *testing.T, s *Scheduler, submit submitter) {
		r := submit(TaskOptions{Deadline: time.Second}, func(_ context.Context, task *Task) (int, error) {
			if time.Sleep(time.Millisecond); task.Token() == 1 {
				return 0, errBoom
			}
			return task.Attempt(), nil
		})
		is(t, s.Retry(bg, r.ID()), workload.ErrNotRetryable)
		is(t, errOf(r.Await(bg)), errBoom)
		time.Sleep(time.Minute)
		ok(t, s.Retry(bg, r.ID()))
		equal(t, "attempt", must(r.Await(bg)), 1)
		is(t, s.Retry(bg, r.ID()), workload.ErrNotRetryable, "completed")
	})
}

type brokenError struct{ inner error }

func (e *brokenError) Error() string { return e.inner.Error() }
func (e *brokenError) Unwrap() error { return e.inner }

func TestPanicsFailTheAttemptAndFreeTheSlot(t *testing.T) {
	everyWay(t, Options{MaxConcurrent: 1}, func(t *testing.T, _ *Scheduler, submit submitter) {
		for text, fn := range map[string]func(context.Context, *Task) (int, error){
			"panic: bang":  func(context.Context, *Task) (int, error) { panic("bang") },
			"Goexit":       func(context.Context, *Task) (int, error) { runtime.Goexit(); return 0, nil },
			"nil pointer ": func(context.Context, *Task) (int, error) { return 0, (*brokenError)(nil) },
		} {
			is(t, errOf(submit(TaskOptions{}, fn).Await(bg)), nil, text, "task_test.go")
		}
		equal(t, "result", must(submit(TaskOptions{}, one).Await(bg)), 1)
	})
}

func TestHandlerThatIgnoresItsDeadline(t *testing.T) {
	var log logs
	everyWay(t, Options{MaxConcurrent: 1, Logger: log.logger()}, func(t *testing.T, s *Scheduler, submit submitter) {
		start := time.Now()
		r := submit(TaskOptions{Deadline: time.Second}, func(ctx context.Context, task *Task) (int, error) {
			time.Sleep(time.Minute)
			equal(t, "late write", errors.Is(task.Checkpoint(ctx, 1), workload.ErrStaleLease), true)
			return 1, nil
		})
		synctest.Wait()
		next := submit(TaskOptions{}, one)
		is(t, errOf(r.Await(bg)), workload.ErrDeadline, "may still be at work")
		equal(t, "gave up after", time.Since(start), 6*time.Second)
		inState(t, s, next.ID(), workload.Queued)
		equal(t, "result", must(next.Await(bg)), 1)
		equal(t, "slot freed after", time.Since(start), time.Minute)
		inState(t, s, r.ID(), workload.Expired)
	})
	equal(t, "warnings", strings.Count(log.String(), "task is stuck"), 3)
}

func TestPriorityThenOrder(t *testing.T) {
	everyWay(t, Options{MaxConcurrent: 1}, func(t *testing.T, _ *Scheduler, submit submitter) {
		first := submit(TaskOptions{}, untilDone)
		synctest.Wait()
		var order []int
		for i, priority := range []int{0, math.MinInt, 5, 0, math.MaxInt, 5} {
			submit(TaskOptions{Priority: priority}, func(context.Context, *Task) (int, error) {
				order = append(order, i)
				return 0, nil
			})
		}
		ok(t, first.Cancel(bg))
		synctest.Wait()
		if !slices.Equal(order, []int{4, 2, 5, 0, 3, 1}) {
			t.Errorf("ran in the order %v", order)
		}
	})
}

func TestQueuesHaveTheirOwnConcurrency(t *testing.T) {
	everyWay(t, Options{MaxConcurrent: 3, Queues: map[string]int{"mail": 2}}, func(t *testing.T, _ *Scheduler, submit submitter) {
		running := map[string]*atomic.Int32{"": {}, "mail": {}, "unlisted": {}}
		for queue, n := range running {
			for range 10 {
				submit(TaskOptions{Queue: queue}, func(context.Context, *Task) (int, error) {
					n.Add(1)
					time.Sleep(time.Second)
					return 0, nil
				})
			}
		}
		for round := range int32(3) {
			synctest.Wait()
			equal(t, "default", running[""].Load(), 3*(round+1))
			equal(t, "mail", running["mail"].Load(), 2*(round+1))
			equal(t, "unlisted", running["unlisted"].Load(), 3*(round+1))
			time.Sleep(time.Second)
		}
	})
}

func TestKeyHoldsWhileRetained(t *testing.T) {
	everyWay(t, Options{MaxTasks: 1, Retention: time.Minute}, func(t *testing.T, s *Scheduler, submit submitter) {
		o := TaskOptions{Key: "k\x00\xff"}
		first := submit(o, func(context.Context, *Task) (int, error) { time.Sleep(time.Second); return 7, nil })
		equal(t, "while full", submit(o, one).ID(), first.ID())
		must(first.Await(bg))
		equal(t, "once finished", must(submit(o, one).Await(bg)), 7)
		time.Sleep(2 * time.Minute)
		is(t, errOf(s.Status(bg, first.ID())), workload.ErrNotFound)
		equal(t, "once dropped", must(submit(o, one).Await(bg)), 1)
	})
}

func TestWatch(t *testing.T) {
	everyWay(t, Options{}, func(t *testing.T, s *Scheduler, submit submitter) {
		r := submit(TaskOptions{RunAt: time.Now().Add(time.Second)}, func(ctx context.Context, task *Task) (int, error) {
			for _, fraction := range []float64{0.25, 0.5} {
				time.Sleep(time.Minute)
				equal(t, "progress", task.ReportProgress(ctx, fraction, ""), nil)
			}
			time.Sleep(time.Minute)
			return 0, nil
		})
		var seen []string
		for st, err := range s.Watch(bg, r.ID()) {
			ok(t, err)
			seen = append(seen, fmt.Sprint(st.State, st.Progress))
		}
		equal(t, "statuses", strings.Join(seen, ", "), "queued 0, running 0, running 0.25, running 0.5, completed 1")
		for _, err := range s.Watch(bg, "nonsense") {
			is(t, err, workload.ErrNotFound)
		}
	})
}

func TestLimitsInsideAHandler(t *testing.T) {
	everyWay(t, Options{MaxCheckpoint: 10, MaxMetadata: 10}, func(t *testing.T, _ *Scheduler, submit submitter) {
		var errs []error
		var leaked *Task
		must(submit(TaskOptions{}, func(ctx context.Context, task *Task) (int, error) {
			leaked, errs = task, []error{
				task.Checkpoint(ctx, "more than ten bytes"),
				task.Checkpoint(ctx, "\xff"),
				task.Checkpoint(ctx, func() {}),
				task.ReportProgress(ctx, 1, "more than ten bytes"),
				task.ReportProgress(ctx, 1, "\xff"),
				task.ReportProgress(ctx, math.NaN(), ""),
				task.ReportProgress(ctx, 50, ""),
			}
			return 0, nil
		}).Await(bg))
		for i, text := range []string{"MaxCheckpoint", "UTF-8", "unsupported type", "MaxMetadata", "UTF-8", "0 to 1", "0 to 1"} {
			is(t, errs[i], nil, text)
		}
		is(t, leaked.ReportProgress(bg, 0, ""), workload.ErrStaleLease)
	})
}

func TestMiddlewareAndValues(t *testing.T) {
	type key string
	wrap := func(name string) func(workload.Handler) workload.Handler {
		return func(next workload.Handler) workload.Handler {
			return func(ctx context.Context, task *Task) error {
				path, _ := ctx.Value(key("path")).(string)
				return next(context.WithValue(ctx, key("path"), path+name), task)
			}
		}
	}
	synctest.Test(t, func(t *testing.T) {
		s := unstarted(t, Options{Middleware: []func(workload.Handler) workload.Handler{wrap("a"), wrap("b")}})
		ctx, cancel := context.WithCancel(context.WithValue(bg, key("submitter"), "s"))
		r := must(workload.SubmitAsync(ctx, s, "values", func(ctx context.Context, _ *Task) (string, error) {
			return fmt.Sprint(ctx.Value(key("path")), ctx.Value(key("submitter")), ctx.Value(key("start"))), context.Cause(ctx)
		}, TaskOptions{}))
		cancel()
		inState(t, s, r.ID(), workload.Queued)
		ok(t, s.Start(context.WithValue(bg, key("start"), "t")))
		equal(t, "values", must(r.Await(bg)), "abst")
	})
}

func TestAChildsPermanentErrorLeavesItsParentItsRetries(t *testing.T) {
	everyWay(t, Options{}, func(t *testing.T, s *Scheduler, submit submitter) {
		parent := submit(TaskOptions{Retry: belfry.RetryPolicy{MaxAttempts: 3}}, func(ctx context.Context, _ *Task) (int, error) {
			return submit(TaskOptions{}, func(context.Context, *Task) (int, error) { return 0, belfry.Permanent(errBoom) }).Await(ctx)
		})
		is(t, errOf(parent.Await(bg)), errBoom)
		equal(t, "attempts", inState(t, s, parent.ID(), workload.Failed).Attempt, 3)
	})
}

func TestManyAwaitersLeaveInAnyOrder(t *testing.T) {
	everyWay(t, Options{}, func(t *testing.T, _ *Scheduler, submit submitter) {
		r := submit(TaskOptions{}, func(context.Context, *Task) (int, error) { time.Sleep(time.Minute); return 1, nil })
		var awaiters sync.WaitGroup
		for i := range 100 {
			awaiters.Go(func() {
				patience := time.Duration(i*37%100)*time.Second + time.Millisecond
				ctx, cancel := context.WithTimeout(bg, patience)
				defer cancel()
				equal(t, fmt.Sprint("a result within ", patience), errOf(r.Await(ctx)) == nil, patience > time.Minute)
			})
		}
		awaiters.Wait()
	})
}
