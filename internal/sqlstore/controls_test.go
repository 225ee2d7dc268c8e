package sqlstore_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// The rules behind these tests have closer ones in package workload, in fake time. Here they meet the databases.

var errFailed = belfry.Permanent(errors.New("failed"))

func TestKeyScopes(t *testing.T) {
	stages := []string{"queued", "running", "completed", "failed", "canceled"}
	heldWhile := map[workload.Unique][]string{
		workload.UnlessFailed:  stages[:3],
		workload.UntilStarted:  stages[:1],
		workload.UntilFinished: stages[:2],
		workload.WhileRetained: stages,
	}
	withAndWithoutTx(t, func(t *testing.T, s site, inTx bool) {
		p := s.process(nil)
		for unique, held := range heldWhile {
			for _, stage := range stages {
				o := workload.TaskOptions{Key: fmt.Sprint(unique, " \x00\xff ", stage), Unique: unique}
				first := p.submit(t, inTx, 1, o)
				p.bringTo(t, first.ID(), stage)
				second, isHeld := p.submit(t, inTx, 2, o), slices.Contains(held, stage)
				equal(t, fmt.Sprintf("%q is held", o.Key), []bool{second.Existed(), second.ID() == first.ID()}, []bool{isHeld, isHeld})
				equal(t, "found", must(kind.Find(t.Context(), p.Scheduler, o.Key)).ID(), second.ID())
			}
		}
	})
}

func (p process) bringTo(t *testing.T, id workload.TaskID, stage string) {
	ctx := t.Context()
	acquire := func() workload.Lease { return must(p.AcquireLease(ctx, id, "owner", time.Hour)) }
	switch stage {
	case "running":
		acquire()
	case "completed":
		ok(p.Complete(ctx, acquire(), 0))
	case "failed":
		ok(p.Fail(ctx, acquire(), errFailed))
	case "canceled":
		ok(p.Cancel(ctx, id))
	}
}

func (p process) payload(t *testing.T, id workload.TaskID) string {
	return string(must(p.Contents(t.Context(), id)).Payload)
}

func TestReplace(t *testing.T) {
	withAndWithoutTx(t, func(t *testing.T, s site, inTx bool) {
		ctx, p, later := patience(t), s.process(nil), time.Now().Add(time.Hour).Truncate(time.Second)
		id := p.submit(t, inTx, 1, workload.TaskOptions{Key: "key", Priority: 7}).ID()
		equal(t, "task", p.submit(t, inTx, 2, workload.TaskOptions{Key: "key", Replace: true, RunAt: later}).ID(), id)
		status := must(p.Status(ctx, id))
		equal(t, "after Replace", []any{p.payload(t, id), status.Reason, status.RunAt.Equal(later), status.Priority}, []any{"2", workload.Scheduled, true, 7})

		tx, _, rollback := p.begin()
		must(kind.Submit(ctx, p.Scheduler, 3, workload.TaskOptions{Key: "key", Replace: true, Tx: tx}))
		ok(rollback())
		equal(t, "after a rollback", p.payload(t, id), "2")

		ok(p.Reschedule(ctx, id, time.Now().Add(-time.Second)))
		p.bringTo(t, id, "running")
		equal(t, "existed", p.submit(t, inTx, 4, workload.TaskOptions{Key: "key", Replace: true}).Existed(), true)
		equal(t, "once started", p.payload(t, id), "2")
	})
}

func TestKeyOfATaskThatHasExpiredUnseenIsFree(t *testing.T) {
	withAndWithoutTx(t, func(t *testing.T, s site, inTx bool) {
		p := s.process(nil)
		p.submit(t, inTx, 1, workload.TaskOptions{Key: "key", Deadline: time.Millisecond})
		time.Sleep(200 * time.Millisecond)
		equal(t, "existed", p.submit(t, inTx, 2, workload.TaskOptions{Key: "key"}).Existed(), false)
	})
}

func TestSubmitEach(t *testing.T) {
	withAndWithoutTx(t, func(t *testing.T, s site, inTx bool) {
		ctx, p := patience(t), s.process(nil)
		submitEach := func(options ...workload.TaskOptions) (ids []workload.TaskID, err error) {
			p.within(inTx, func(tx workload.Tx) {
				tasks := make([]workload.Submission[int], len(options))
				for i, o := range options {
					o.Tx = tx
					tasks[i] = workload.Submission[int]{Args: i, Options: o}
				}
				ids, err = kind.SubmitEach(ctx, p.Scheduler, tasks)
			})
			return ids, err
		}
		type options = workload.TaskOptions
		first := must(submitEach(options{Key: "a"}, options{Key: "b", Queue: "other"}, options{Key: "a"}))
		equal(t, "a key that is given twice", first[2], first[0])
		second := must(submitEach(options{}, options{Key: "a"}, options{Key: "b", Replace: true}, options{Key: "c"}, options{Key: "c", Replace: true}))
		equal(t, "holders", []workload.TaskID{second[1], second[2], second[4]}, []workload.TaskID{first[0], first[1], second[3]})
		equal(t, "payloads", []string{p.payload(t, first[0]), p.payload(t, first[1]), p.payload(t, second[3])}, []string{"0", "2", "4"})
		_, err := submitEach(options{Key: "d"}, options{Queue: "\x00"})
		equal(t, "a bad task is refused", err != nil, true)
		equal(t, "tasks", must(p.Count(ctx, workload.Filter{})), 4)
	})
}

func TestRetentionTravelsWithTheTask(t *testing.T) {
	withAndWithoutTx(t, func(t *testing.T, s site, inTx bool) {
		ctx, p := patience(t), s.process(nil)
		finished := func(stage string, o workload.TaskOptions) workload.TaskID {
			id := p.submit(t, inTx, 0, o).ID()
			p.bringTo(t, id, stage)
			return id
		}
		kept := []workload.TaskID{
			finished("completed", workload.TaskOptions{Retention: time.Hour}),
			finished("completed", workload.TaskOptions{Retention: -1}),
			finished("failed", workload.TaskOptions{Retention: time.Millisecond}),
			finished("queued", workload.TaskOptions{Retention: time.Millisecond, RunAt: time.Now().Add(time.Hour)}),
		}
		finished("completed", workload.TaskOptions{Retention: time.Millisecond, Key: "key"})
		finished("failed", workload.TaskOptions{FailedRetention: time.Millisecond})
		store, _ := s.open()
		s.scheduler(workload.Options{Store: store, Retention: time.Millisecond, FailedRetention: time.Millisecond}, negate)
		eventually(t, "two were deleted", func() bool { return must(p.Count(ctx, workload.Filter{})) <= len(kept) })
		equal(t, "kept", p.listed(t, workload.Filter{}), kept)
		equal(t, "the deleted task's key is held", p.submit(t, inTx, 0, workload.TaskOptions{Key: "key"}).Existed(), false)
	})
}

// listed returns the tasks that match, oldest first, and checks that Count agrees.
func (p process) listed(t *testing.T, f workload.Filter) (ids []workload.TaskID) {
	t.Helper()
	count := must(p.Count(t.Context(), f))
	for f.Limit = 2; ; {
		page := must(p.List(t.Context(), f))
		for _, status := range page.Tasks {
			ids = append(ids, status.ID)
		}
		if f.Before = page.Next; f.Before == "" {
			break
		}
	}
	equal(t, "count", count, len(ids))
	slices.Reverse(ids)
	return ids
}

func TestSnoozeAndRetryAfter(t *testing.T) {
	onEverySite(t, func(t *testing.T, s site) {
		errs := []error{workload.Snooze(time.Millisecond), workload.Snooze(time.Hour), belfry.RetryAfter(errors.New("later"), time.Hour), nil}
		p := s.process(func(_ context.Context, task *workload.Task, _ int) (int, error) {
			return task.Attempt(), errs[task.Token()-1]
		})
		ctx, task := patience(t), p.submit(t, false, 0, workload.TaskOptions{Retry: belfry.RetryPolicy{MaxAttempts: 2}})
		for attempts, reason := range []workload.Reason{workload.Scheduled, workload.BackingOff} {
			var status workload.Status
			eventually(t, "it waits for an hour", func() bool {
				status = must(p.Status(ctx, task.ID()))
				return time.Until(status.WaitingUntil) > 50*time.Minute
			})
			equal(t, "waiting", []any{status.Reason, status.Attempt, len(status.Errors)}, []any{reason, attempts, attempts})
			ok(p.Reschedule(ctx, task.ID(), time.Now()))
		}
		equal(t, "the last attempt", must(task.Await(ctx)), 2)
	})
}

func TestSearchStatsAndBulkCalls(t *testing.T) {
	type filter = workload.Filter
	withAndWithoutTx(t, func(t *testing.T, s site, inTx bool) {
		ctx, p, acme := patience(t), s.process(nil), map[string]string{"tenant": "acme"}
		var ids []workload.TaskID
		for _, task := range []struct {
			stage string
			o     workload.TaskOptions
		}{
			0: {"queued", workload.TaskOptions{Metadata: map[string]string{"tenant": "acme", "région": "%"}}},
			1: {"queued", workload.TaskOptions{RunAt: time.Now().Add(time.Hour), Metadata: map[string]string{"tenant": "acme2"}}},
			2: {"queued", workload.TaskOptions{Partition: "p", Queue: "other"}},
			3: {"running", workload.TaskOptions{Metadata: acme}},
			4: {"failed", workload.TaskOptions{Metadata: acme}},
			5: {"failed", workload.TaskOptions{Key: "key"}},
			6: {"completed", workload.TaskOptions{Key: "key"}},
		} {
			ids = append(ids, p.submit(t, inTx, 0, task.o).ID())
			p.bringTo(t, ids[len(ids)-1], task.stage)
		}
		finds := func(f filter, places ...int) {
			t.Helper()
			var want []workload.TaskID
			for _, i := range places {
				want = append(want, ids[i])
			}
			equal(t, fmt.Sprintf("%+v", f), p.listed(t, f), want)
		}
		finds(filter{Metadata: acme}, 0, 3, 4)
		finds(filter{Metadata: map[string]string{"tenant": "acme", "région": "%"}}, 0)
		finds(filter{Metadata: acme, States: []workload.State{workload.Running, workload.Failed}}, 3, 4)
		finds(filter{Reasons: []workload.Reason{workload.Scheduled}}, 1)
		finds(filter{Key: "key"}, 5, 6)
		finds(filter{Partition: "p"}, 2)
		finds(filter{Queue: "other", Kind: "kind"}, 2)
		finds(filter{Kind: "another"})
		finds(filter{Since: time.Now().Add(-time.Hour), State: workload.Failed}, 4, 5)
		finds(filter{Until: time.Now().Add(-time.Hour)})

		ok(p.Queue("").Pause(ctx))
		stats := must(s.process(nil).Queue("").Stats(ctx))
		equal(t, "something has waited", stats.OldestWait > 0, true)
		stats.OldestWait = 0
		equal(t, "stats", stats, workload.QueueStats{Name: "default", Ready: 1, Scheduled: 1, Running: 1, Paused: true})
		_, err := p.AcquireLease(ctx, ids[0], "owner", time.Hour)
		equal(t, "a paused queue gives no lease", errors.Is(err, workload.ErrNotReady), true)

		equal(t, "retried, but for the one whose key has passed on", must(p.RetryAll(ctx, filter{State: workload.Failed})), 1)
		equal(t, "canceled", must(p.CancelAll(ctx, filter{Metadata: acme, State: workload.Queued})), 2)
		finds(filter{State: workload.Canceled}, 0, 4)
		equal(t, "deleted", must(p.DeleteAll(ctx, filter{Kind: "kind"})), 4)
		finds(filter{}, 1, 2, 3)
	})
}
