package belfrytest_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/workload"
)

var (
	purchase = workload.NewKind[int, string]("purchase", workload.TaskOptions{})
	parcel   = workload.NewKind[string, string]("parcel", workload.TaskOptions{})
	verdict  = workload.NewSignal[string]("verdict")
	diary    = workload.NewOutput[string]("diary")
)

type workflowFunc = func(context.Context, *workload.Task, int) (string, error)

// runPurchase delivers a signal on the second day.
func runPurchase(t *testing.T, tasks *belfrytest.Tasks, handler workflowFunc) string {
	s := tasks.Scheduler
	ship := func(_ context.Context, _ *workload.Task, to string) (string, error) { return "shipped " + to, nil }
	task, err := purchase.Submit(t.Context(), s, 7, workload.TaskOptions{})
	if err := errors.Join(err, purchase.Handle(s, handler), parcel.Handle(s, ship)); err != nil {
		t.Fatal(err)
	}
	began := time.Now()
	tasks.Advance(36 * time.Hour)
	belfrytest.Deliver(tasks, verdict, task.ID(), "today")
	tasks.RunUntilIdle()
	result, err := task.Await(t.Context())
	return fmt.Sprint(result, ", ", err, ", ", time.Since(began).Round(time.Hour))
}

func TestCrashAtEveryStep(t *testing.T) {
	var scenarios, charges, bookings atomic.Int32
	got := belfrytest.CrashAtEveryStep(t, workload.Options{}, func(t *testing.T, tasks *belfrytest.Tasks) string {
		scenarios.Add(1)
		return runPurchase(t, tasks, func(ctx context.Context, task *workload.Task, _ int) (string, error) {
			_, _ = workload.Step(ctx, task, "charge", func(context.Context) (int32, error) { return charges.Add(1), nil })
			_, _ = workload.Step(ctx, task, "book", func(ctx context.Context) (int, error) {
				tx := tasks.Begin()
				if err := task.StepTx(ctx, tx, 1); err != nil {
					return 0, errors.Join(err, tx.Rollback())
				}
				bookings.Add(1)
				return 1, tx.Commit()
			})
			when, _, _ := verdict.Receive(ctx, task, 48*time.Hour)
			_ = task.Sleep(ctx, "pack", 72*time.Hour)
			return parcel.Call(ctx, task, "ship", when, workload.TaskOptions{})
		})
	})
	if got != "shipped today, <nil>, 108h0m0s" {
		t.Errorf("got %q", got)
	}
	// It has seven records. One run has no crash, and the last finds no more places for one.
	if scenarios.Load() != 16 || charges.Load() != 17 || bookings.Load() != 16 {
		t.Errorf("%d scenarios made %d charges and %d bookings", scenarios.Load(), charges.Load(), bookings.Load())
	}
}

func TestCrashAtEveryStepFindsWorkOutsideAStep(t *testing.T) {
	if os.Getenv("BELFRYTEST_FAIL") == "" {
		cmd := exec.Command(os.Args[0], "-test.run", "^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "BELFRYTEST_FAIL=1")
		out, err := cmd.CombinedOutput()
		if err == nil || !strings.Contains(string(out), "a crash before record number 1") {
			t.Errorf("got %v:\n%s", err, out)
		}
		return
	}
	belfrytest.CrashAtEveryStep(t, workload.Options{}, func(t *testing.T, tasks *belfrytest.Tasks) string {
		var charges atomic.Int32
		return runPurchase(t, tasks, func(ctx context.Context, task *workload.Task, _ int) (string, error) {
			charged := charges.Add(1)
			_, _, err := verdict.Receive(ctx, task, 0)
			return fmt.Sprint(charged), err
		})
	})
}

func TestStepInATransaction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tasks := belfrytest.NewTasks(t, workload.Options{})
		got := runPurchase(t, tasks, func(ctx context.Context, task *workload.Task, _ int) (string, error) {
			if err := task.StepTx(ctx, tasks.Begin(), ""); err == nil || !strings.Contains(err.Error(), "inside one") {
				t.Errorf("StepTx outside a step: %v", err)
			}
			booked, err := workload.Step(ctx, task, "book", func(ctx context.Context) (string, error) {
				tx := tasks.Begin()
				if err := errors.Join(diary.Write(ctx, task, "booking"), task.StepTx(ctx, tx, fmt.Sprint("attempt ", task.Attempt()))); err != nil {
					t.Error(err)
				}
				if task.Attempt() == 1 {
					return "not committed", tx.Rollback()
				}
				return "ignored", errors.Join(tx.Commit(), errors.New("the reply to the commit was lost"))
			})
			_, _, waitErr := verdict.Receive(ctx, task, 0)
			return booked, errors.Join(err, waitErr)
		})
		if got != "attempt 2, <nil>, 36h0m0s" {
			t.Errorf("got %q", got)
		}
	})
}

func TestSignalInATransaction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tasks := belfrytest.NewTasks(t, workload.Options{})
		got := runPurchase(t, tasks, func(ctx context.Context, task *workload.Task, _ int) (all string, err error) {
			_, _ = workload.Step(ctx, task, "send", func(ctx context.Context) (int, error) {
				send := func(value string) *belfrytest.Tx {
					tx := tasks.Begin()
					if err := verdict.Send(ctx, tasks.Scheduler, task.ID(), value, workload.SignalOptions{Tx: tx}); err != nil {
						t.Error(err)
					}
					return tx
				}
				late, never, early := send("late "), send("never "), send("early ")
				time.AfterFunc(time.Hour, func() { _ = late.Commit() })
				return 0, errors.Join(never.Rollback(), early.Commit())
			})
			for range 3 {
				var word string
				word, _, err = verdict.Receive(ctx, task, 0)
				all += word
			}
			return all, err
		})
		if got != "early late today, <nil>, 36h0m0s" {
			t.Errorf("got %q", got)
		}
	})
}
