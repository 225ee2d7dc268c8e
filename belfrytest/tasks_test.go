package belfrytest_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/workload"
)

type taskOptions = workload.TaskOptions

var (
	double  = workload.NewKind[int, int]("double", taskOptions{})
	mail    = workload.NewKind[string, struct{}]("mail", taskOptions{Queue: "mail", Timeout: time.Minute})
	errBoom = errors.New("boom")
	quiet   = workload.Options{Logger: slog.New(slog.DiscardHandler)}
)

func doubling(_ context.Context, _ *workload.Task, n int) (int, error) { return 2 * n, nil }

func succeeds(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectSame(t testing.TB, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func submit[A, R any](t testing.TB, tasks *belfrytest.Tasks, kind workload.Kind[A, R], args A, o taskOptions) workload.TaskID {
	t.Helper()
	task, err := kind.Submit(t.Context(), tasks.Scheduler, args, o)
	succeeds(t, err)
	return task.ID()
}

func stateOf(t testing.TB, tasks *belfrytest.Tasks, id workload.TaskID) workload.State {
	t.Helper()
	status, err := tasks.Scheduler.Status(t.Context(), id)
	succeeds(t, err)
	return status.State
}

func argsOf[A, R any](tasks *belfrytest.Tasks, kind workload.Kind[A, R]) (args []A) {
	for _, submission := range belfrytest.Submitted(tasks, kind) {
		args = append(args, submission.Args)
	}
	return args
}

// inFakeTime runs a subtest in a bubble.
func inFakeTime(t *testing.T, name string, test func(*testing.T, *belfrytest.Tasks)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, belfrytest.NewTasks(t, quiet)) })
	})
}

func TestSubmittedHasArgumentsAndOptions(t *testing.T) {
	inFakeTime(t, "options", func(t *testing.T, tasks *belfrytest.Tasks) {
		o := taskOptions{
			Key: "key", Unique: workload.UntilFinished, Partition: "acme", Priority: 3, Metadata: map[string]string{"a": "b"},
			RunAt: time.Now().Add(time.Hour).Round(0), Deadline: time.Hour, Retention: time.Hour, FailedRetention: 2 * time.Hour,
			Delivery: workload.AtLeastOnce, Retry: belfry.RetryPolicy{MaxAttempts: 2, Backoff: time.Second, MaxBackoff: time.Minute},
		}
		id := submit(t, tasks, mail, "ann", o)
		submit(t, tasks, double, 1, taskOptions{})
		o.Queue, o.Timeout = "mail", time.Minute
		want := []belfrytest.Submission[string]{{ID: id, Args: "ann", Options: o}}
		expectSame(t, "submitted", belfrytest.Submitted(tasks, mail), want)

		tasks.Advance(72 * time.Hour)
		_, err := tasks.Scheduler.Status(t.Context(), id)
		expectSame(t, "it has expired and been deleted", errors.Is(err, workload.ErrNotFound), true)
		expectSame(t, "submitted after that", belfrytest.Submitted(tasks, mail), want)
	})
	inFakeTime(t, "keys", func(t *testing.T, tasks *belfrytest.Tasks) {
		submit(t, tasks, double, 1, taskOptions{Key: "a"})
		submit(t, tasks, double, 2, taskOptions{Key: "a"})
		submit(t, tasks, double, 3, taskOptions{Key: "b", Replace: true})
		_, err := double.SubmitMany(t.Context(), tasks.Scheduler, []int{4, 5}, taskOptions{})
		succeeds(t, err)
		submit(t, tasks, double, 6, taskOptions{Key: "b", Replace: true})
		expectSame(t, "arguments", argsOf(tasks, double), []int{1, 6, 4, 5})
	})
}

func TestTxWithoutAServer(t *testing.T) {
	inFakeTime(t, "submissions", func(t *testing.T, tasks *belfrytest.Tasks) {
		succeeds(t, double.Handle(tasks.Scheduler, doubling))
		kept, undone, leftOpen := tasks.Begin(), tasks.Begin(), tasks.Begin()
		id := submit(t, tasks, double, 1, taskOptions{Tx: kept, Key: "key"})
		submit(t, tasks, double, 2, taskOptions{Tx: kept, Key: "key", Replace: true})
		submit(t, tasks, double, 3, taskOptions{Tx: undone})
		submit(t, tasks, double, 4, taskOptions{Tx: leftOpen})
		tasks.RunUntilIdle()
		expectSame(t, "submitted before the commit", argsOf(tasks, double), []int(nil))

		succeeds(t, undone.Rollback())
		succeeds(t, kept.Commit())
		tasks.RunUntilIdle()
		expectSame(t, "submitted", argsOf(tasks, double), []int{2})
		expectSame(t, "state", stateOf(t, tasks, id), workload.Completed)
		expectSame(t, "a commit after the rollback fails", undone.Commit() != nil, true)
	})
	for _, commit := range []bool{true, false} {
		inFakeTime(t, fmt.Sprint("CompleteTx, commit=", commit), func(t *testing.T, tasks *belfrytest.Tasks) {
			handled := belfrytest.RunHandler(tasks, double, func(ctx context.Context, task *workload.Task, n int) (int, error) {
				tx := tasks.Begin()
				defer func() { _ = tx.Rollback() }() // it fails after a commit
				_, err := mail.Submit(ctx, tasks.Scheduler, "ann", taskOptions{Tx: tx})
				err = errors.Join(err, task.CompleteTx(ctx, tx, 2*n))
				if commit {
					err = errors.Join(err, tx.Commit())
				}
				return 0, err
			}, 21, belfrytest.Attempt{})
			expectSame(t, "completed", handled.Err == nil && handled.Result == 42, commit)
			expectSame(t, "mail sent", len(argsOf(tasks, mail)) == 1, commit)
		})
	}
}

func TestRunHandlerResumesFromACheckpoint(t *testing.T) {
	for name, clock := range map[string]clockwork.Clock{"real time": nil, "fake clock": clockwork.NewFakeClock()} {
		t.Run(name, func(t *testing.T) {
			o := quiet
			o.Clock = clock
			o.Admit = func(_ context.Context, r workload.Request) error {
				if r.Kind != mail.Name() {
					return errors.New("refused")
				}
				return nil
			}
			tasks := belfrytest.NewTasks(t, o)
			handled := belfrytest.RunHandler(tasks, double, func(ctx context.Context, task *workload.Task, n int) (int, error) {
				var done int
				_, err := task.LastCheckpoint(&done)
				_, submitErr := mail.Submit(ctx, tasks.Scheduler, fmt.Sprint(n, task.Attempt(), done, task.Metadata()), taskOptions{})
				return 0, errors.Join(errBoom, err, submitErr, task.Checkpoint(ctx, done+1), task.ReportProgress(ctx, 0.5, "half"))
			}, 7, belfrytest.Attempt{Number: 3, Checkpoint: 40, Options: taskOptions{
				Metadata: map[string]string{"a": "b"}, Partition: "acme", RunAt: time.Now().Add(time.Hour),
				Retry: belfry.RetryPolicy{Backoff: time.Hour, MaxBackoff: time.Hour},
			}})

			var done int
			found, err := handled.LastCheckpoint(&done)
			succeeds(t, err)
			expectSame(t, "checkpoint", []any{found, done}, []any{true, 41})
			expectSame(t, "error", []any{errors.Is(handled.Err, errBoom), handled.Err.Error()}, []any{true, "boom"})
			status := handled.Status
			expectSame(t, "status", []any{status.State, status.Attempt, status.Message}, []any{workload.Queued, 3, "half"})
			expectSame(t, "what the handler saw and submitted", argsOf(tasks, mail), []string{"7 3 40 map[a:b]"})
			expectSame(t, "the task itself", argsOf(tasks, double), []int(nil))
		})
	}
}

func TestRunHandlerShowsEveryOutcome(t *testing.T) {
	anything := workload.NewKind[int, any]("anything", taskOptions{Timeout: time.Hour})
	for _, tc := range []struct {
		name    string
		attempt int
		handler func(context.Context) (any, error)
		state   workload.State
		err     string
	}{
		{"success", 0, func(context.Context) (any, error) { return 5, nil }, workload.Completed, "<nil>"},
		{"last attempt", 10, func(context.Context) (any, error) { return nil, errBoom }, workload.Failed, "boom"},
		{"permanent", 0, func(context.Context) (any, error) { return nil, belfry.Permanent(errBoom) }, workload.Failed, "boom"},
		{"snooze", 0, func(context.Context) (any, error) { return nil, workload.Snooze(0) }, workload.Queued, "snooze"},
		{"panic", 0, func(context.Context) (any, error) { panic("oops") }, workload.Queued, "oops"},
		{"bad result", 0, func(context.Context) (any, error) { return "\xff", nil }, workload.Failed, "UTF-8"},
		{"timeout", 0, func(ctx context.Context) (any, error) { <-ctx.Done(); return nil, ctx.Err() }, workload.Queued, "deadline"},
	} {
		inFakeTime(t, tc.name, func(t *testing.T, tasks *belfrytest.Tasks) {
			other := submit(t, tasks, anything, 1, taskOptions{Priority: 9})
			calls := 0
			handled := belfrytest.RunHandler(tasks, anything, func(ctx context.Context, _ *workload.Task, _ int) (any, error) {
				calls++
				return tc.handler(ctx)
			}, 0, belfrytest.Attempt{Number: tc.attempt})

			expectSame(t, "calls", calls, 1)
			expectSame(t, "state", handled.Status.State, tc.state)
			expectSame(t, fmt.Sprintf("%q in %q", tc.err, handled.Err), strings.Contains(fmt.Sprint(handled.Err), tc.err), true)
			expectSame(t, "the result has been through JSON", handled.Result == 5.0, tc.state == workload.Completed)
			expectSame(t, "another task of the kind", stateOf(t, tasks, other), workload.Queued)
		})
	}
}

func TestRunUntilIdleWaitsForTime(t *testing.T) {
	// Each case leaves work that takes so long.
	for name, tc := range map[string]struct {
		prepare func(*testing.T, *belfrytest.Tasks)
		want    time.Duration
	}{
		"nothing": {func(*testing.T, *belfrytest.Tasks) {}, 0},
		"RunAt": {func(t *testing.T, tasks *belfrytest.Tasks) {
			submit(t, tasks, double, 0, taskOptions{RunAt: time.Now().Add(90 * 24 * time.Hour)})
		}, 90 * 24 * time.Hour},
		"a slow handler":     {func(t *testing.T, tasks *belfrytest.Tasks) { submit(t, tasks, double, 90, taskOptions{}) }, 90 * time.Minute},
		"retries":            {func(t *testing.T, tasks *belfrytest.Tasks) { submit(t, tasks, double, -1, taskOptions{}) }, 9 * time.Hour},
		"a queue's rate":     {limited(workload.Limits{Rate: workload.Rate{Starts: 1, Per: time.Hour}}), 2 * time.Hour},
		"a partition's rate": {limited(workload.Limits{PartitionRate: workload.Rate{Starts: 1, Per: time.Hour}}), 2 * time.Hour},
		"a closure": {func(t *testing.T, tasks *belfrytest.Tasks) {
			_, err := workload.SubmitOneWay(t.Context(), tasks.Scheduler, "closure", func(context.Context, *workload.Task) error {
				time.Sleep(2 * time.Second)
				return nil
			}, taskOptions{RunAt: time.Now().Add(time.Hour)})
			succeeds(t, err)
		}, time.Hour + 2*time.Second},
	} {
		inFakeTime(t, name, func(t *testing.T, tasks *belfrytest.Tasks) {
			succeeds(t, double.Handle(tasks.Scheduler, func(_ context.Context, _ *workload.Task, minutes int) (int, error) {
				if minutes < 0 {
					return 0, belfry.RetryAfter(errBoom, time.Hour)
				}
				time.Sleep(time.Duration(minutes) * time.Minute)
				return 0, nil
			}))
			began := time.Now()
			tc.prepare(t, tasks)
			tasks.RunUntilIdle()
			expectSame(t, "fake time taken", time.Since(began).Round(time.Second), tc.want)
			unfinished, err := tasks.Scheduler.Count(t.Context(), workload.Filter{States: []workload.State{workload.Queued, workload.Running}})
			succeeds(t, err)
			expectSame(t, "unfinished tasks", unfinished, 0)
		})
	}
}

func limited(limits workload.Limits) func(*testing.T, *belfrytest.Tasks) {
	return func(t *testing.T, tasks *belfrytest.Tasks) {
		succeeds(t, tasks.Scheduler.Queue(workload.DefaultQueue).SetLimits(t.Context(), limits))
		_, err := double.SubmitMany(t.Context(), tasks.Scheduler, []int{0, 0, 0}, taskOptions{Partition: "acme"})
		succeeds(t, err)
	}
}

func TestRunUntilIdleLeavesWhatTimeCannotMove(t *testing.T) {
	inFakeTime(t, "paused and unhandled", func(t *testing.T, tasks *belfrytest.Tasks) {
		succeeds(t, double.Handle(tasks.Scheduler, doubling))
		queue := tasks.Scheduler.Queue("paused")
		succeeds(t, queue.Pause(t.Context()))
		later := submit(t, tasks, double, 0, taskOptions{RunAt: time.Now().Add(time.Hour)})
		paused := submit(t, tasks, double, 0, taskOptions{Queue: "paused"})
		_, err := mail.SubmitMany(t.Context(), tasks.Scheduler, make([]string, 25), taskOptions{})
		succeeds(t, err)

		tasks.Advance(time.Minute)
		expectSame(t, "the later task after a minute", stateOf(t, tasks, later), workload.Queued)
		tasks.RunUntilIdle()
		expectSame(t, "the later task", stateOf(t, tasks, later), workload.Completed)
		expectSame(t, "the paused task", stateOf(t, tasks, paused), workload.Queued)
		succeeds(t, queue.Resume(t.Context()))
		tasks.Advance(0)
		expectSame(t, "the resumed task", stateOf(t, tasks, paused), workload.Completed)
	})
}

// fatalOnce keeps the message of a test's Fatal, and ends the goroutine as that would.
type fatalOnce struct {
	testing.TB
	message string
}

func (f *fatalOnce) Fatal(args ...any) {
	f.message = fmt.Sprint(args...)
	runtime.Goexit()
}

func (f *fatalOnce) Fatalf(format string, args ...any) { f.Fatal(fmt.Sprintf(format, args...)) }

func expectFatal(t *testing.T, want string, misuse func(testing.TB)) {
	t.Helper()
	tb, done := &fatalOnce{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		misuse(tb)
	}()
	<-done
	if !strings.Contains(tb.message, want) {
		t.Errorf("got the failure %q, want one with %q", tb.message, want)
	}
}

func TestMisuseOfTasksFailsTheTest(t *testing.T) {
	expectFatal(t, "inside synctest.Test", func(t testing.TB) { belfrytest.NewTasks(t, quiet).RunUntilIdle() })
	expectFatal(t, "its own store", func(t testing.TB) { belfrytest.NewTasks(t, workload.Options{Store: workload.NewMemoryStore(nil)}) })

	for want, misuse := range map[string]func(testing.TB, *belfrytest.Tasks){
		`kind "double" is still queued`: func(t testing.TB, tasks *belfrytest.Tasks) {
			succeeds(t, double.Handle(tasks.Scheduler, func(context.Context, *workload.Task, int) (int, error) {
				return 0, workload.Snooze(70 * 24 * time.Hour)
			}))
			submit(t, tasks, double, 0, taskOptions{})
			tasks.RunUntilIdle()
		},
		"before the scheduler starts": func(_ testing.TB, tasks *belfrytest.Tasks) {
			tasks.Advance(0)
			belfrytest.RunHandler(tasks, double, doubling, 0, belfrytest.Attempt{})
		},
		"is its queue paused": func(t testing.TB, tasks *belfrytest.Tasks) {
			succeeds(t, tasks.Scheduler.Queue(workload.DefaultQueue).Pause(t.Context()))
			belfrytest.RunHandler(tasks, double, doubling, 0, belfrytest.Attempt{})
		},
		`the key "key" is held`: func(t testing.TB, tasks *belfrytest.Tasks) {
			submit(t, tasks, double, 0, taskOptions{Key: "key"})
			belfrytest.RunHandler(tasks, double, doubling, 0, belfrytest.Attempt{Options: taskOptions{Key: "key"}})
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			expectFatal(t, want, func(t testing.TB) { misuse(t, belfrytest.NewTasks(t, quiet)) })
		})
	}
}
