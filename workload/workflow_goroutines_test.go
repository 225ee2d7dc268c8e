package workload_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// failsAfterASecond is a step that fails for good the first time.
func failsAfterASecond(ctx context.Context, task *Task, ran *trail) error {
	return errOf(workload.Step(ctx, task, "flight", func(context.Context) (int, error) {
		time.Sleep(time.Second)
		if ran.add("flight") == 1 {
			return 0, belfry.Permanent(errBoom)
		}
		return 0, nil
	}))
}

func TestCallThatAnErrgroupCutsShortIsNotMadeAfterTheCompensation(t *testing.T) {
	for name, call := range workflowCalls {
		t.Run(name, func(t *testing.T) {
			onStarted(t, func(t *testing.T, s *Scheduler) {
				var ran trail
				var errs []error
				f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
					group, groupCtx := errgroup.WithContext(ctx)
					group.Go(func() error { return failsAfterASecond(groupCtx, task, &ran) })
					group.Go(func() error {
						ctx := ctx // a replay may come before the cancellation
						if task.Token() == 1 {
							<-groupCtx.Done()
							ctx = groupCtx
						}
						errs = append(errs, call(ctx, task))
						return nil
					})
					is(t, group.Wait(), nil, "boom")
					must(ran.step(ctx, task, "undo"))
					return "undone", task.Sleep(ctx, "rest", time.Hour)
				})
				f.wantResult(t, "undone")
				if name != "FanOut" { // which has no children
					is(t, errs[1], nil, errs[0].Error())
				}
				equal(t, "children", childStates(s, f.ID()), "")
			})
		})
	}
}

func TestRetryTakesBackAFailureWithWhatItCutShort(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		var ran trail
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			group, ctx := errgroup.WithContext(ctx)
			group.Go(func() error { return failsAfterASecond(ctx, task, &ran) })
			group.Go(func() error {
				return errOf(workload.Step(ctx, task, "hotel", func(ctx context.Context) (int, error) {
					time.Sleep(time.Minute)
					return ran.add("hotel"), ctx.Err()
				}))
			})
			return "booked", group.Wait()
		})
		is(t, errOf(f.Await(bg)), nil, "boom")
		ok(t, s.Retry(bg, f.ID()))
		f.wantResult(t, "booked")
		equal(t, "the steps", ran.String(), "flight hotel flight hotel")
	})
}

func TestGoroutineGoesOnWhileAnotherWaitsForASignal(t *testing.T) {
	for range 10 {
		onStarted(t, func(t *testing.T, s *Scheduler) {
			var ran trail
			f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (result string, err error) {
				var group errgroup.Group
				group.Go(func() (err error) { result, err = receiveAll(0)(ctx, task); return err })
				group.Go(func() error {
					for range 2 {
						time.Sleep(time.Millisecond)
						if err := errors.Join(task.Sleep(ctx, "patience", time.Hour), errOf(ran.step(ctx, task, "look")), errOf(ran.step(ctx, task, "remind"))); err != nil {
							return err
						}
					}
					return nil
				})
				return result, group.Wait()
			})
			time.Sleep(3 * time.Hour)
			wantSuspended(t, s, f.ID())
			equal(t, "the steps", ran.String(), "look remind look remind")
			ok(t, approve(s, f.ID(), "yes", ""))
			f.wantResult(t, "yes")
		})
	}
}

func TestMistakenCompensationInAnotherGoroutineDoesNotSpin(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		var ran trail
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			var group errgroup.Group
			group.Go(func() error { return task.Sleep(ctx, "rest", time.Hour) })
			if group.Wait() != nil {
				return ran.step(ctx, task, "undo")
			}
			return "rested", nil
		})
		f.wantResult(t, "rested")
		equal(t, "the steps", ran.String(), "")
		equal(t, "calls", f.calls.Load(), 3)
	})
}

func TestStepsGoroutineWithTheHandlersContextLosesNoOutput(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			must(workload.Step(ctx, task, "a", func(context.Context) (int, error) {
				var group errgroup.Group
				group.Go(func() error { return errors.Join(lines.Write(ctx, task, "in"), lines.Write(ctx, task, "in")) })
				return 0, group.Wait()
			}))
			for _, line := range []string{"a", "b", "c"} {
				if err := errors.Join(lines.Write(ctx, task, line), task.Sleep(ctx, "rest", time.Hour)); err != nil {
					return "", err
				}
			}
			return "", lines.Write(ctx, task, "end")
		})
		f.wantResult(t, "")
		equal(t, "the output", storedLines(t, s, f.ID()), "in1 in1 a1 b1 c1 end1")
	})
}
