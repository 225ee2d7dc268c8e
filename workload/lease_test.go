package workload_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

func allStale(t *testing.T, s *Scheduler, l workload.Lease) {
	t.Helper()
	before := fmt.Sprint(must(s.Status(bg, l.Task)), must(s.Contents(bg, l.Task)))
	for _, err := range []error{
		errOf(s.RenewLease(bg, l, time.Hour)), s.ReportProgress(bg, l, 0.9, "stale"), s.Checkpoint(bg, l, "stale"),
		s.Complete(bg, l, -1), s.Fail(bg, l, errBoom), s.ReleaseLease(bg, l),
	} {
		is(t, err, workload.ErrStaleLease)
	}
	equal(t, "the task", fmt.Sprint(must(s.Status(bg, l.Task)), must(s.Contents(bg, l.Task))), before)
}

func TestLeaseFences(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := unstarted(t, o)
		for _, r := range []*workload.AsyncResult[int]{
			must(double.Submit(bg, s, 21, TaskOptions{})),
			async(s, TaskOptions{Deadline: -1, Retry: belfry.RetryPolicy{MaxAttempts: 3}}, one),
		} {
			first := must(s.AcquireLease(bg, r.ID(), "a", time.Minute))
			is(t, errOf(s.AcquireLease(bg, r.ID(), "b", time.Minute)), workload.ErrLeased)
			allStale(t, s, workload.Lease{Task: first.Task, Owner: "b", Token: first.Token})
			allStale(t, s, workload.Lease{Task: first.Task, Owner: "a", Token: first.Token + 1})

			time.Sleep(59 * time.Second)
			renewed := must(s.RenewLease(bg, first, time.Minute))
			equal(t, "token", renewed.Token, first.Token)
			equal(t, "left", time.Until(renewed.ExpiresAt), time.Minute)
			ok(t, s.Checkpoint(bg, first, 5))
			time.Sleep(time.Minute)
			allStale(t, s, renewed)

			second := must(s.AcquireLease(bg, r.ID(), "a", 0))
			equal(t, "token", second.Token, first.Token+1)
			allStale(t, s, first)
			ok(t, s.ReleaseLease(bg, second))
			allStale(t, s, second)

			third := must(s.AcquireLease(bg, r.ID(), "b", 0))
			equal(t, "attempt", inState(t, s, r.ID(), workload.Running).Attempt, 2)
			equal(t, "checkpoint", string(must(s.Contents(bg, r.ID())).Checkpoint), "5")
			ok(t, s.Complete(bg, third, 42))
			allStale(t, s, third)
			equal(t, "result", must(r.Await(bg)), 42)
			is(t, errOf(s.AcquireLease(bg, r.ID(), "b", 0)), workload.ErrNotReady, "completed")
		}
		is(t, errOf(s.AcquireLease(bg, "nonsense", "a", 0)), workload.ErrNotFound)
		is(t, errOf(s.AcquireLease(bg, "nonsense", "", 0)), nil, "owner")
		is(t, errOf(s.AcquireLease(bg, "nonsense", "a", -1)), nil, "negative")
	})
}

func TestExpiredLease(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s, start := started(t, o), time.Now()
		again := must(double.Submit(bg, s, 1, TaskOptions{}))
		once := must(double.Submit(bg, s, 1, TaskOptions{Delivery: workload.AtMostOnce}))
		last := must(double.Submit(bg, s, 1, TaskOptions{Retry: belfry.RetryPolicy{MaxAttempts: 1}}))
		for range 3 {
			ok(t, s.Checkpoint(bg, must(double.Acquire(bg, s, "doomed", time.Minute)).Lease, 9))
		}
		ok(t, double.Handle(s, func(_ context.Context, task *Task, _ int) (n int, err error) {
			_, err = task.LastCheckpoint(&n)
			return n, err
		}))
		time.Sleep(2 * time.Minute) // nobody reads them, so it is up to the sweep
		equal(t, "resumed after", inState(t, s, again.ID(), workload.Completed).StartedAt.Sub(start), time.Minute)
		equal(t, "result", must(again.Await(bg)), 9)
		is(t, errOf(once.Await(bg)), workload.ErrLost)
		is(t, errOf(last.Await(bg)), workload.ErrLost)
		inState(t, s, once.ID(), workload.Failed)
	})
}

func TestAcquireNext(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := unstarted(t, o)
		bad := must(workload.NewKind[string, int]("double", TaskOptions{}).Submit(bg, s, "text", TaskOptions{}))
		r := must(double.Submit(bg, s, 21, TaskOptions{Queue: "far", Metadata: map[string]string{"k": "v"}}))
		a := must(double.Acquire(bg, s, "me", 0))
		equal(t, "acquired", fmt.Sprintln(a.Lease.Task, a.Args, a.Attempt, a.Metadata, must(a.LastCheckpoint(new(int)))), fmt.Sprintln(r.ID(), "21 1 map[k:v] false"))
		passedOver := inState(t, s, bad.ID(), workload.Queued)
		equal(t, "why it waits", passedOver.Reason, workload.BackingOff)
		equal(t, "its error", strings.Contains(passedOver.Errors[0].Message, "decoding the arguments"), true)
		ok(t, bad.Cancel(bg))
		ok(t, s.Checkpoint(bg, a.Lease, 3))
		ok(t, s.Fail(bg, a.Lease, errBoom))
		is(t, errOf(double.Acquire(bg, s, "me", 0)), workload.ErrNotReady)
		is(t, errOf(s.AcquireLease(bg, r.ID(), "me", 0)), workload.ErrNotReady, "not due")

		time.Sleep(time.Second)
		var n int
		a = must(double.Acquire(bg, s, "me", 0))
		equal(t, "resumed", fmt.Sprint(must(a.LastCheckpoint(&n)), n, a.Attempt), "true 3 2")
		ok(t, r.Cancel(bg))
		equal(t, "told", inState(t, s, r.ID(), workload.Running).CancelRequested, true)
		ok(t, s.ReleaseLease(bg, a.Lease))
		is(t, errOf(r.Await(bg)), workload.ErrCanceled)
	})
}

func TestAwaitNeedsNoSweep(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s, start := unstarted(t, o), time.Now()
		is(t, errOf(must(double.Submit(bg, s, 1, TaskOptions{Deadline: 1234 * time.Millisecond})).Await(bg)), workload.ErrDeadline)
		equal(t, "waited", time.Since(start), 1234*time.Millisecond)
	})
}

func TestClosureOnALeaseEndsWithTheScheduler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := unstarted(t, Options{})
		r := async(s, TaskOptions{}, one)
		must(s.AcquireLease(bg, r.ID(), "me", 0))
		ok(t, s.Close())
		is(t, errOf(r.Await(bg)), belfry.ErrStopped)
		status := must(s.Status(bg, r.ID()))
		equal(t, "state", status.State, workload.Canceled)
		equal(t, "its owner may have begun the work", status.StartedAt.IsZero(), false)
	})
}
