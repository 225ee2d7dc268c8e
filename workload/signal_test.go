package workload_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry/workload"
)

var approval = workload.NewSignal[string]("approval")

func approve(s *Scheduler, id workload.TaskID, value, key string) error {
	return approval.Send(bg, s, id, value, workload.SignalOptions{Key: key})
}

// receiveAll receives with each timeout in turn, and writes a dash for a timeout.
func receiveAll(timeouts ...time.Duration) flowFunc {
	return func(ctx context.Context, task *Task) (all string, err error) {
		for _, timeout := range timeouts {
			value, received, err := approval.Receive(ctx, task, timeout)
			if err != nil {
				return "", err
			}
			if !received {
				value = "-"
			}
			all += value
		}
		return all, nil
	}
}

func TestSuspendedTaskCostsNothingAndIsNoFailure(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		var log logs
		o.MaxConcurrent, o.Logger = 1, log.logger()
		s := started(t, o)
		began := time.Now()
		f := startFlow(t, s, attemptsOf(1), func(ctx context.Context, task *Task) (string, error) {
			return fmt.Sprint("attempt ", task.Attempt()), task.Sleep(ctx, "rest", 30*oneDay)
		})
		status := wantSuspended(t, s, f.ID())
		equal(t, "what it holds", fmt.Sprint(status.Attempt, status.Owner, status.LeaseExpiresAt.IsZero(), status.Errors), "0true []")
		equal(t, "until", status.WaitingUntil.Sub(began), 30*oneDay)
		equal(t, "the slot is free", must(async(s, TaskOptions{}, one).Await(bg)), 1)
		equal(t, "the queue's count", must(s.Queue(workload.DefaultQueue).Stats(bg)).Suspended, 1)
		f.wantResult(t, "attempt 1")
		equal(t, "calls", f.calls.Load(), 2)
		equal(t, "the log", log.String(), "")
	})
}

func TestSuspendedTaskHoldsUpNoDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := started(t, Options{Store: workload.NewMemoryStore(nil)})
		wantSuspended(t, s, startFlow(t, s, TaskOptions{}, receiveAll(0)).ID())
		began := time.Now()
		ok(t, s.Drain(bg))
		equal(t, "the drain took", time.Since(began), 0)
	})
}

func TestDeadlineAndCancelApplyWhileSuspended(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		late := startFlow(t, s, TaskOptions{Deadline: time.Hour}, receiveAll(oneDay))
		unwanted := startFlow(t, s, TaskOptions{}, receiveAll(0))
		wantSuspended(t, s, unwanted.ID())
		ok(t, unwanted.Cancel(bg))
		is(t, errOf(unwanted.Await(bg)), workload.ErrCanceled)
		is(t, errOf(late.Await(bg)), workload.ErrDeadline)
		equal(t, "calls", late.calls.Load()+unwanted.calls.Load(), 2)
	})
}

func TestMistakingASuspensionForAFailureDoesNoHarm(t *testing.T) {
	endings := map[string]func() (string, error){
		"success": func() (string, error) { return "mistaken", nil },
		"failure": func() (string, error) { return "", errBoom },
		"snooze":  func() (string, error) { return "", workload.Snooze(0) },
		"panic":   func() (string, error) { panic("mistaken") },
	}
	for name, ending := range endings {
		t.Run(name, func(t *testing.T) {
			onStarted(t, func(t *testing.T, s *Scheduler) {
				f := startFlow(t, s, attemptsOf(1), func(ctx context.Context, task *Task) (string, error) {
					if task.Sleep(ctx, "rest", time.Hour) == nil {
						return "rested", nil
					}
					is(t, context.Cause(ctx), workload.ErrSuspended)
					for _, call := range workflowCalls {
						is(t, call(context.WithoutCancel(ctx), task), workload.ErrSuspended)
					}
					is(t, lines.Write(ctx, task, "failed"), workload.ErrSuspended)
					return ending()
				})
				f.wantResult(t, "rested")
				equal(t, "calls", f.calls.Load(), 2)
				equal(t, "what is recorded", len(must(s.Steps(bg, f.ID()))), 1)
			})
		})
	}
}

func TestStepsThatHaveBegunOutlastASuspension(t *testing.T) {
	for _, joins := range []bool{true, false} {
		onStarted(t, func(t *testing.T, s *Scheduler) {
			var ran trail
			f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
				group, ctx := errgroup.WithContext(ctx)
				group.Go(func() error {
					_, err := workload.Step(ctx, task, "slow", func(ctx context.Context) (int, error) {
						time.Sleep(time.Hour) // far longer than a handler may take to stop
						return ran.add("slow"), ctx.Err()
					})
					_, laterErr := ran.step(ctx, task, "later")
					if task.Token() == 1 {
						is(t, laterErr, workload.ErrSuspended)
					}
					return errors.Join(err, laterErr)
				})
				time.Sleep(time.Second)
				if err := task.Sleep(ctx, "rest", oneDay); err != nil && !joins {
					return "", err
				}
				return "done", group.Wait()
			})
			time.Sleep(time.Minute)
			inState(t, s, f.ID(), workload.Running)
			time.Sleep(time.Hour)
			equal(t, "errors", len(wantSuspended(t, s, f.ID()).Errors), 0)
			equal(t, "the first step to run", strings.Fields(ran.String())[0], "slow")
			f.wantResult(t, "done")
			equal(t, "the steps", ran.String(), "slow later")
		})
	}
}

func TestCancelReachesAStepThatOutlastsASuspension(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			go func() {
				_, _ = workload.Step(ctx, task, "slow", func(ctx context.Context) (int, error) { return untilDone(ctx, task) })
			}()
			time.Sleep(time.Second)
			return "", task.Sleep(ctx, "rest", oneDay)
		})
		time.Sleep(time.Minute)
		ok(t, f.Cancel(bg))
		inState(t, s, f.ID(), workload.Canceled)
	})
}

func TestAnyWaitThatHasBegunWakesTheTask(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		other := workload.NewSignal[int]("other")
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (result string, err error) {
			var group errgroup.Group
			group.Go(func() error { return task.Sleep(ctx, "rest", oneDay) })
			group.Go(func() (err error) { result, err = receiveAll(0)(ctx, task); return err })
			group.Go(func() error { _, _, err := other.Receive(ctx, task, time.Hour); return err })
			return result, group.Wait()
		})
		waitsFor := func() string {
			time.Sleep(time.Second)
			status := wantSuspended(t, s, f.ID())
			return fmt.Sprint(slices.Sorted(slices.Values(status.WaitingForSignals)), time.Until(status.WaitingUntil).Round(time.Hour))
		}
		equal(t, "at first", waitsFor(), "[approval other] 1h0m0s")
		ok(t, approve(s, f.ID(), "yes", ""))
		equal(t, "after the signal", waitsFor(), "[other] 1h0m0s")
		time.Sleep(time.Hour)
		equal(t, "after the timeout", waitsFor(), "[] 23h0m0s")
		f.wantResult(t, "yes")
	})
}

func TestSleepCountsFromTheFirstCall(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		began := time.Now()
		startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			longer := time.Duration(task.Token()-1) * oneDay
			return "", errors.Join(task.Sleep(ctx, "none", longer), task.Sleep(ctx, "rest", time.Hour+longer))
		}).wantResult(t, "")
		equal(t, "the time", time.Since(began), time.Hour)
	})
}

func TestSignalsWaitInOrderAndAreReceivedOnce(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		f := startFlow(t, s, TaskOptions{RunAt: time.Now().Add(time.Hour)}, receiveAll(0, 0, 0, 0, -1))
		ok(t, errors.Join(approve(s, f.ID(), "a", ""), approve(s, f.ID(), "b", "")))
		ok(t, workload.NewSignal[string]("another").Send(bg, s, f.ID(), "x", workload.SignalOptions{}))
		time.Sleep(300 * oneDay)
		equal(t, "calls", f.calls.Load(), 1)
		ok(t, approve(s, f.ID(), "c", ""))
		wantSuspended(t, s, f.ID())
		ok(t, workload.NewSignal[json.RawMessage]("approval").Send(bg, s, f.ID(), json.RawMessage("\n \"d\""), workload.SignalOptions{}))
		f.wantResult(t, "abcd-")
	})
}

func TestTimeoutIsRecordedAndCountsFromTheFirstCall(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		f := startFlow(t, s, TaskOptions{}, receiveAll(0, -1, time.Hour, 0))
		ok(t, approve(s, f.ID(), "a", "key"))
		time.Sleep(40 * time.Minute)
		ok(t, approve(s, f.ID(), "again", "key")) // which wakes it for nothing
		equal(t, "the time left", time.Until(wantSuspended(t, s, f.ID()).WaitingUntil), 20*time.Minute)
		time.Sleep(30 * time.Minute)
		ok(t, approve(s, f.ID(), "b", ""))
		f.wantResult(t, "a--b")
	})
}

func TestSignalThatCameAfterTheTimeoutIsLeftForTheNextReceive(t *testing.T) {
	for sentAfter, want := range map[time.Duration]string{time.Minute: "a-", 2 * time.Hour: "-a"} {
		onStarted(t, func(t *testing.T, s *Scheduler) {
			f := startFlow(t, s, TaskOptions{}, receiveAll(time.Hour, -1))
			wantSuspended(t, s, f.ID())
			ok(t, s.Queue(workload.DefaultQueue).Pause(bg))
			time.Sleep(sentAfter)
			ok(t, approve(s, f.ID(), "a", ""))
			time.Sleep(oneDay)
			ok(t, s.Queue(workload.DefaultQueue).Resume(bg))
			f.wantResult(t, want)
		})
	}
}

func TestSignalThatRacesIsNeverLost(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		var wg sync.WaitGroup
		for i := range 100 {
			f := startFlow(t, s, TaskOptions{}, receiveAll(time.Second, oneDay))
			wg.Go(func() {
				time.Sleep(time.Duration(i%2) * time.Second) // with the suspension, or with the timeout
				err := approve(s, f.ID(), "a", "")
				if got, _ := f.Await(bg); err != nil || got != "a-" && got != "-a" {
					t.Errorf("got %q, %v", got, err)
				}
			})
		}
		wg.Wait()
	})
}

func TestSignalToAFinishedTask(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		f := startFlow(t, s, TaskOptions{RunAt: time.Now().Add(time.Hour)}, receiveAll(0, 0))
		for _, key := range []string{"a", "a", "b", "a", "\xff\nunread"} {
			ok(t, approve(s, f.ID(), key[len(key)-1:], key))
		}
		f.wantResult(t, "ab")
		ok(t, errors.Join(approve(s, f.ID(), "", "a"), approve(s, f.ID(), "", "\xff\nunread")))
		is(t, approve(s, f.ID(), "", ""), workload.ErrFinished, "completed", `signal "approval"`)
		is(t, approve(s, f.ID(), "", "new"), workload.ErrFinished)
		is(t, workload.NewSignal[int]("other").Send(bg, s, f.ID(), 1, workload.SignalOptions{Key: "a"}), workload.ErrFinished)
		is(t, approve(s, "no such task", "", ""), workload.ErrNotFound)
	})
}

func TestSignalThatDoesNotDecodeIsKeptUntilTheLastAttempt(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		f := startFlow(t, s, attemptsOf(3), receiveAll(0))
		ok(t, workload.NewSignal[int]("approval").Send(bg, s, f.ID(), 7, workload.SignalOptions{Key: "key"}))
		is(t, errOf(f.Await(bg)), nil, `signal "approval"`)
		equal(t, "errors", len(must(s.Status(bg, f.ID())).Errors), 3)
		ok(t, s.Retry(bg, f.ID()))
		ok(t, approve(s, f.ID(), "mended", "key"))
		f.wantResult(t, "mended")
	})
}

func TestRetryAfterADeployReceivesTheSignalThatDidNotDecode(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		var isDeployed atomic.Bool
		f := startFlow(t, s, attemptsOf(2), func(ctx context.Context, task *Task) (string, error) {
			if isDeployed.Load() {
				return receiveAll(time.Hour, time.Hour, time.Hour)(ctx, task)
			}
			_, _, err := workload.NewSignal[int]("approval").Receive(ctx, task, time.Hour)
			return "", err
		})
		wantSuspended(t, s, f.ID())
		ok(t, s.Queue("").Pause(bg))
		ok(t, errors.Join(approve(s, f.ID(), "a", "key"), approve(s, f.ID(), "repeat", "key"), approve(s, f.ID(), "b", "")))
		ok(t, s.Queue("").Resume(bg))
		is(t, errOf(f.Await(bg)), nil, `signal "approval"`)
		time.Sleep(oneDay)
		isDeployed.Store(true)
		ok(t, s.Retry(bg, f.ID()))
		f.wantResult(t, "ab-")
	})
}

func TestSignalThatIsTooLargeIsRefused(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		o.MaxPayload = 10
		s := started(t, o)
		f := startFlow(t, s, TaskOptions{}, receiveAll(0, -1))
		is(t, approve(s, f.ID(), "123456789", "key"), workload.ErrTooLarge, "the signal's value", "MaxPayload")
		ok(t, approve(s, f.ID(), "12345678", "key")) // ten bytes, with its quotes
		f.wantResult(t, "12345678-")
	})
}

func TestAdmitCoversSignalsOutputAndSteps(t *testing.T) {
	type outsider struct{}
	onStores(t, func(t *testing.T, o Options) {
		var asked []string
		o.Admit = func(ctx context.Context, r workload.Request) error {
			if ctx.Value(outsider{}) == nil {
				return nil
			}
			asked = append(asked, fmt.Sprint(r.Op, " ", r.Name, " ", r.Metadata["tenant"]))
			return errBoom
		}
		s := started(t, o)
		f := startFlow(t, s, TaskOptions{Metadata: map[string]string{"tenant": "acme"}}, receiveAll(time.Hour))
		ctx := context.WithValue(bg, outsider{}, true)
		is(t, approval.Send(ctx, s, f.ID(), "x", workload.SignalOptions{}), errBoom)
		is(t, approval.Send(ctx, s, "no such task", "x", workload.SignalOptions{}), errBoom)
		is(t, errOf(readAll(lines.Read(ctx, s, f.ID(), 0))), errBoom)
		is(t, errOf(readAll(workload.TaskLog().ReadStored(ctx, s, f.ID(), 0))), errBoom)
		is(t, errOf(s.Steps(ctx, f.ID())), errBoom)
		is(t, errOf(s.StepContents(ctx, f.ID())), errBoom)
		equal(t, "the requests", fmt.Sprintf("%q", asked),
			`["signal approval acme" "signal approval " "contents lines acme" "contents log acme" "status  acme" "contents  acme"]`)
		f.wantResult(t, "-")
	})
}
