package workload_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

const oneDay = 24 * time.Hour

type flowFunc func(context.Context, *Task) (string, error)

// flow is a workflow under test.
type flow struct {
	*workload.AsyncResult[string]
	calls atomic.Int32 // of its handler
}

var flowKinds atomic.Int64

// startFlow submits a task of a kind of its own.
func startFlow(t testing.TB, s *Scheduler, o TaskOptions, fn flowFunc) *flow {
	t.Helper()
	f := new(flow)
	kind := workload.NewKind[int, string](fmt.Sprint("flow", flowKinds.Add(1)), TaskOptions{})
	ok(t, kind.Handle(s, func(ctx context.Context, task *Task, _ int) (string, error) {
		f.calls.Add(1)
		return fn(ctx, task)
	}))
	f.AsyncResult = must(kind.Submit(bg, s, 0, o))
	return f
}

func (f *flow) wantResult(t testing.TB, want string) {
	t.Helper()
	got, err := f.Await(bg)
	ok(t, err)
	equal(t, "the result", got, want)
}

func wantSuspended(t testing.TB, s *Scheduler, id workload.TaskID) workload.Status {
	t.Helper()
	status := inState(t, s, id, workload.Queued)
	equal(t, "the reason", status.Reason, workload.Suspended)
	return status
}

func onStarted(t *testing.T, test func(*testing.T, *Scheduler)) {
	onStores(t, func(t *testing.T, o Options) { test(t, started(t, o)) })
}

func attemptsOf(n int) TaskOptions { return TaskOptions{Retry: belfry.RetryPolicy{MaxAttempts: n}} }

// trail is the steps that have run, in order.
type trail struct {
	mu    sync.Mutex
	names []string
}

func (tr *trail) add(name string) (times int) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.names = append(tr.names, name)
	for _, n := range tr.names {
		if n == name {
			times++
		}
	}
	return times
}

func (tr *trail) String() string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return strings.Join(tr.names, " ")
}

// step runs a step that fails with each of errs in turn, and then returns its name.
func (tr *trail) step(ctx context.Context, task *Task, name string, errs ...error) (string, error) {
	return workload.Step(ctx, task, name, func(context.Context) (string, error) {
		if times := tr.add(name); times <= len(errs) {
			return "", errs[times-1]
		}
		return name, nil
	})
}

func TestStepsOfALoopAreReplayedInOrder(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		runs := 0
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (all string, err error) {
			for range 3 {
				n, err := workload.Step(ctx, task, "count", func(context.Context) (int, error) { runs++; return runs, nil })
				if err := errors.Join(err, task.Sleep(ctx, "rest", time.Hour)); err != nil {
					return "", err
				}
				all += fmt.Sprint(n)
			}
			return all, nil
		})
		began := time.Now()
		f.wantResult(t, "123")
		equal(t, "the time", time.Since(began), 3*time.Hour)
		equal(t, "calls of the handler", f.calls.Load(), 4)
	})
}

func TestStepsCanBeAddedDroppedAndReordered(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		var ran trail
		releases := [][]string{{"a", "b", "c"}, {"c", "new", "a"}}
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (all string, err error) {
			for _, name := range releases[task.Token()-1] {
				all += must(ran.step(ctx, task, name))
			}
			return all, task.Sleep(ctx, "deploy", time.Hour)
		})
		f.wantResult(t, "cnewa")
		equal(t, "the steps", ran.String(), "a b c new")
	})
}

func TestGoroutinesRunStepsOfDifferentNames(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		var runs atomic.Int32
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			var group errgroup.Group
			for i := range 50 {
				group.Go(func() error {
					got, err := workload.Step(ctx, task, fmt.Sprint("part", i), func(context.Context) (int, error) {
						runs.Add(1)
						time.Sleep(time.Second)
						return i, nil
					})
					equal(t, "a part", got, i)
					return err
				})
			}
			return "done", errors.Join(group.Wait(), task.Sleep(ctx, "rest", time.Second))
		})
		began := time.Now()
		f.wantResult(t, "done")
		equal(t, "runs", runs.Load(), 50)
		equal(t, "the time", time.Since(began), 2*time.Second)
	})
}

func TestStepGivesTheSameValueTheFirstTime(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		type value struct {
			Any    any
			hidden int
		}
		var seen []value
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			seen = append(seen, must(workload.Step(ctx, task, "a", func(context.Context) (value, error) { return value{7, 8}, nil })))
			return "", task.Sleep(ctx, "rest", time.Second)
		})
		f.wantResult(t, "")
		equal(t, "the first", seen[0], value{Any: 7.0})
		equal(t, "the replay", seen[1], seen[0])
	})
}

func TestOrdinaryErrorEndsTheAttemptWhateverTheHandlerDoes(t *testing.T) {
	for name, returned := range map[string]error{"nil": nil, "permanent": belfry.Permanent(errBoom), "other": errors.New("other")} {
		t.Run(name, func(t *testing.T) {
			onStarted(t, func(t *testing.T, s *Scheduler) {
				var ran trail
				f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
					must(ran.step(ctx, task, "a"))
					if _, err := ran.step(ctx, task, "b", errBoom, errBoom); err != nil {
						is(t, err, errBoom)
						is(t, errOf(ran.step(ctx, task, "undo")), errBoom)
						return "mistaken", returned
					}
					return ran.step(ctx, task, "c")
				})
				f.wantResult(t, "c")
				equal(t, "the steps", ran.String(), "a b b b c")
				equal(t, "the error", must(s.Status(bg, f.ID())).Errors[0].Message, "boom")
			})
		})
	}
}

func TestRecordedErrorsLetTheHandlerCompensate(t *testing.T) {
	cases := map[string]struct {
		errs []error
		want string
	}{
		"permanent":    {[]error{belfry.Permanent(errBoom)}, "ship undo"},
		"last attempt": {[]error{errBoom, errBoom, errBoom}, "ship ship ship undo"},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			onStarted(t, func(t *testing.T, s *Scheduler) {
				var ran trail
				f := startFlow(t, s, attemptsOf(3), func(ctx context.Context, task *Task) (string, error) {
					_, failure := ran.step(ctx, task, "ship", c.errs...)
					if _, err := ran.step(ctx, task, "undo"); err != nil {
						return "", err
					}
					if errors.Is(failure, errBoom) || failure.Error() != "boom" {
						t.Errorf("a recorded error should keep only its text, and is %#v", failure)
					}
					if err := task.Sleep(ctx, "rest", time.Hour); err != nil {
						return "", err
					}
					return "", failure
				})
				is(t, errOf(f.Await(bg)), nil, "boom")
				equal(t, "the steps", ran.String(), c.want)
				equal(t, "calls, as the error is permanent", int(f.calls.Load()), len(c.errs)+1)
			})
		})
	}
}

func TestPanicInAStepIsItsError(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		f := startFlow(t, s, attemptsOf(2), func(ctx context.Context, task *Task) (string, error) {
			_, err := workload.Step(ctx, task, "a", func(context.Context) (int, error) { panic("oops") })
			is(t, err, nil, "oops")
			return fmt.Sprint("compensated in attempt ", task.Attempt()), nil
		})
		f.wantResult(t, "compensated in attempt 2")
	})
}

func TestRecordedErrorInAnErrgroupLetsTheHandlerCompensate(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		var ran trail
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			group, groupCtx := errgroup.WithContext(ctx)
			group.Go(func() error { return errOf(ran.step(groupCtx, task, "flight", belfry.Permanent(errBoom))) })
			group.Go(func() error {
				return errOf(workload.Step(groupCtx, task, "hotel", func(ctx context.Context) (int, error) { return untilDone(ctx, task) }))
			})
			is(t, group.Wait(), nil, "boom")
			return ran.step(ctx, task, "undo")
		})
		f.wantResult(t, "undo")
		equal(t, "calls", f.calls.Load(), 1)
	})
}

func TestMaxAttemptsBoundsTheFailuresSinceTheLastStep(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		var ran trail
		f := startFlow(t, s, attemptsOf(3), func(ctx context.Context, task *Task) (string, error) {
			for _, name := range []string{"a", "b", "c"} {
				if _, err := ran.step(ctx, task, name, errBoom, errBoom); err != nil {
					return "", err
				}
			}
			ran.add("after")
			return "", errBoom
		})
		is(t, errOf(f.Await(bg)), errBoom)
		equal(t, "the steps", ran.String(), "a a a b b b c c c after after after")
	})
}

func TestSnoozeAndRetryAfterWorkInAStep(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		var ran trail
		f := startFlow(t, s, attemptsOf(2), func(ctx context.Context, task *Task) (string, error) {
			return ran.step(ctx, task, "a", belfry.RetryAfter(errBoom, time.Hour), workload.Snooze(oneDay))
		})
		began := time.Now()
		f.wantResult(t, "a")
		equal(t, "the time", time.Since(began), oneDay+time.Hour)
	})
}

func TestCancelAndDeadlineRunNoCompensation(t *testing.T) {
	for _, want := range []workload.State{workload.Canceled, workload.Expired} {
		t.Run(want.String(), func(t *testing.T) {
			onStarted(t, func(t *testing.T, s *Scheduler) {
				var ran trail
				o := attemptsOf(1)
				o.Deadline = time.Hour
				f := startFlow(t, s, o, func(ctx context.Context, task *Task) (string, error) {
					_, _ = workload.Step(ctx, task, "slow", func(ctx context.Context) (int, error) {
						<-ctx.Done()
						return 0, belfry.Permanent(ctx.Err())
					})
					_, _ = ran.step(context.WithoutCancel(ctx), task, "undo")
					return "compensated", nil
				})
				synctest.Wait()
				if want == workload.Canceled {
					ok(t, f.Cancel(bg))
				}
				time.Sleep(2 * time.Hour)
				inState(t, s, f.ID(), want)
				equal(t, "the steps", ran.String(), "")
				equal(t, "what is recorded", len(must(s.Steps(bg, f.ID()))), 0)
			})
		})
	}
}

func TestTimeoutOnTheLastAttemptIsCompensated(t *testing.T) {
	for attempts := 1; attempts <= 2; attempts++ {
		onStarted(t, func(t *testing.T, s *Scheduler) {
			var ran trail
			o := attemptsOf(attempts)
			o.Timeout = time.Minute
			f := startFlow(t, s, o, func(ctx context.Context, task *Task) (string, error) {
				_, failure := workload.Step(ctx, task, "slow", func(ctx context.Context) (int, error) {
					ran.add("slow")
					<-ctx.Done()
					is(t, ctx.Err(), context.DeadlineExceeded)
					return 0, ctx.Err()
				})
				return "", errors.Join(failure, errOf(ran.step(ctx, task, "undo")))
			})
			is(t, errOf(f.Await(bg)), nil, "deadline exceeded")
			equal(t, "the steps", ran.String(), strings.Repeat("slow ", attempts)+"undo")
		})
	}
}

func TestStepKeepsTheDeadlineAndValuesOfItsContext(t *testing.T) {
	type key struct{}
	onStarted(t, func(t *testing.T, s *Scheduler) {
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			ctx, cancel := context.WithTimeout(context.WithValue(ctx, key{}, "value"), time.Minute)
			defer cancel()
			return workload.Step(ctx, task, "a", func(ctx context.Context) (string, error) {
				<-ctx.Done()
				return fmt.Sprint(ctx.Value(key{}), ", ", ctx.Err()), nil
			})
		})
		f.wantResult(t, "value, context deadline exceeded")
	})
}

func TestStopHandsBackAWorkflowWithItsSteps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := Options{Store: workload.NewMemoryStore(nil)}
		var ran trail
		kind := workload.NewKind[int, string]("flow", attemptsOf(1))
		handler := func(ctx context.Context, task *Task, _ int) (string, error) {
			must(ran.step(ctx, task, "a"))
			if task.Token() == 1 {
				_, _ = workload.Step(ctx, task, "b", func(ctx context.Context) (int, error) { return untilDone(ctx, task) })
				return "swallowed", nil
			}
			return ran.step(ctx, task, "b")
		}
		first := started(t, o)
		ok(t, kind.Handle(first, handler))
		id := must(kind.Submit(bg, first, 0, TaskOptions{})).ID()
		synctest.Wait()
		ok(t, first.Stop(bg))

		second := started(t, o)
		ok(t, kind.Handle(second, handler))
		equal(t, "the result", must(kind.Result(second, id).Await(bg)), "b")
		equal(t, "the steps", ran.String(), "a b")
	})
}

func TestRetryTriesAFailedStepAgainOnlyIfNothingFollowedIt(t *testing.T) {
	fatal := belfry.Permanent(errBoom)
	for compensates, want := range map[bool]string{false: "a b b b", true: "a b undo"} {
		t.Run(fmt.Sprint(compensates), func(t *testing.T) {
			onStarted(t, func(t *testing.T, s *Scheduler) {
				var ran trail
				f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
					must(ran.step(ctx, task, "a"))
					result, err := ran.step(ctx, task, "b", fatal, fatal)
					if err != nil && compensates {
						must(ran.step(ctx, task, "undo"))
					}
					if err == nil {
						err = task.Sleep(ctx, "rest", time.Hour)
					}
					return result, err
				})
				for range 2 {
					is(t, errOf(f.Await(bg)), nil, "boom")
					ok(t, s.Retry(bg, f.ID()))
				}
				_, err := f.Await(bg)
				equal(t, "it fails", err != nil, compensates)
				equal(t, "the steps", ran.String(), want)
				equal(t, "the first failure is taken back", must(s.Steps(bg, f.ID()))[1].Retried, !compensates)
			})
		})
	}
}

func TestResultThatNoLongerDecodesNamesTheStep(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		var ran trail
		f := startFlow(t, s, attemptsOf(2), func(ctx context.Context, task *Task) (string, error) {
			if task.Token() == 1 {
				must(ran.step(ctx, task, "charge"))
				return "", task.Sleep(ctx, "deploy", time.Hour)
			}
			_, err := workload.Step(ctx, task, "charge", func(context.Context) (int, error) { return 1, nil })
			is(t, err, nil, `step "charge"`)
			return ran.step(ctx, task, "refund")
		})
		is(t, errOf(f.Await(bg)), nil, `the recorded result of step "charge"`)
		equal(t, "the steps", ran.String(), "charge")
	})
}

// workflowCalls has every call that only a workflow can make.
var workflowCalls = map[string]func(context.Context, *Task) error{
	"Step": func(ctx context.Context, t *Task) error {
		return errOf(workload.Step(ctx, t, "inner", func(context.Context) (int, error) { return 1, nil }))
	},
	"Sleep": func(ctx context.Context, t *Task) error { return t.Sleep(ctx, "inner", time.Second) },
	"Receive": func(ctx context.Context, t *Task) error {
		_, _, err := approval.Receive(ctx, t, 0)
		return err
	},
	"Call": func(ctx context.Context, t *Task) error { return errOf(double.Call(ctx, t, "inner", 1, TaskOptions{})) },
	"FanOut": func(ctx context.Context, t *Task) error {
		return errOf(double.FanOut(ctx, t, "inner", nil, TaskOptions{}))
	},
}

func TestNoStepOrWaitInsideAStep(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		startFlow(t, s, TaskOptions{}, func(outer context.Context, task *Task) (string, error) {
			return workload.Step(outer, task, "outer", func(ctx context.Context) (string, error) {
				for _, call := range workflowCalls {
					is(t, call(outer, task), nil, "inside a step", "move it out")
					var group errgroup.Group
					group.Go(func() error { return call(ctx, task) })
					is(t, group.Wait(), nil, "inside a step")
				}
				return "done", nil
			})
		}).wantResult(t, "done")
	})
}

func TestOneNameInTwoGoroutinesIsRefused(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			var group errgroup.Group
			for range 2 {
				group.Go(func() error {
					return errOf(workload.Step(ctx, task, "same", func(context.Context) (int, error) { time.Sleep(time.Second); return 1, nil }))
				})
			}
			return "", group.Wait()
		})
		is(t, errOf(f.Await(bg)), nil, `step "same"`, "a name of its own")
	})
}

func TestStepsAndCheckpointsDoNotMix(t *testing.T) {
	step := workflowCalls["Step"]
	checkpoint := func(ctx context.Context, t *Task) error { return t.Checkpoint(ctx, 1) }
	for _, laterAttempt := range []bool{false, true} {
		for _, calls := range [][2]func(context.Context, *Task) error{{step, checkpoint}, {checkpoint, step}} {
			onStarted(t, func(t *testing.T, s *Scheduler) {
				f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
					if task.Attempt() == 1 {
						ok(t, calls[0](ctx, task))
					}
					if task.Attempt() == 1 && laterAttempt {
						return "", errBoom
					}
					return "", calls[1](ctx, task)
				})
				is(t, errOf(f.Await(bg)), nil, "both checkpoints and steps")
			})
		}
	}
}

func TestClosuresAndAtMostOnceTasksAreNoWorkflows(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		try := func(ctx context.Context, task *Task, advice string) {
			for _, call := range workflowCalls {
				is(t, call(ctx, task), nil, advice)
			}
			is(t, lines.Write(ctx, task, "x"), nil, advice)
			task.Logger().Info("this works")
			is(t, approval.Send(ctx, s, task.ID(), "x", workload.SignalOptions{}), nil, advice)
		}
		must(async(s, TaskOptions{}, func(ctx context.Context, task *Task) (int, error) {
			try(ctx, task, "give it a Kind")
			return 0, nil
		}).Await(bg))
		startFlow(t, s, TaskOptions{Delivery: workload.AtMostOnce}, func(ctx context.Context, task *Task) (string, error) {
			try(ctx, task, "make it AtLeastOnce")
			return "", nil
		}).wantResult(t, "")
	})
}

func TestResultThatCannotBeKeptIsARecordedFailure(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		o.MaxResult = 10
		s := started(t, o)
		var ran trail
		startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			is(t, errOf(ran.step(ctx, task, "a name that is long")), workload.ErrTooLarge, "a name that is long", "MaxResult")
			is(t, errOf(workload.Step(ctx, task, "b", func(context.Context) (func(), error) { return func() {}, nil })), nil, `step "b"`)
			is(t, errOf(ran.step(ctx, task, "")), nil, "a step's name")
			return "", task.Sleep(ctx, "rest", time.Second)
		}).wantResult(t, "")
		equal(t, "the steps", ran.String(), "a name that is long")
	})
}

func TestStepsShowsWhatIsRecorded(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		ok(t, double.Handle(s, doubled))
		began := time.Now()
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			must(workload.Step(ctx, task, "work", func(context.Context) (int, error) { time.Sleep(time.Minute); return 7, nil }))
			err := errors.Join(task.Sleep(ctx, "rest", time.Hour), errOf(double.Call(ctx, task, "child", 1, TaskOptions{})))
			return "", errors.Join(err, workflowCalls["Receive"](ctx, task))
		})
		time.Sleep(oneDay)
		equal(t, "it waits for", fmt.Sprint(wantSuspended(t, s, f.ID()).WaitingForSignals), "[approval]")

		var got []string
		for _, step := range must(s.StepContents(bg, f.ID())) {
			end := "open"
			if !step.FinishedAt.IsZero() {
				end = step.FinishedAt.Sub(began).String()
			}
			got = append(got, fmt.Sprintf("%s %s %v %s %d %s", step.Type, step.Name, step.StartedAt.Sub(began), end, step.Children, step.Result))
		}
		equal(t, "the steps", strings.Join(got, "|"),
			"step work 0s 1m0s 0 7|sleep rest 1m0s 1h1m0s 0 |children child 1h1m0s 1h1m0s 1 |signal approval 1h1m0s open 0 ")
		equal(t, "a result outside the contents", len(must(s.Steps(bg, f.ID()))[0].Result), 0)
	})
}
