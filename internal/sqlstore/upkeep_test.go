package sqlstore_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

func TestSubmitAfterDrain(t *testing.T) {
	withAndWithoutTx(t, func(t *testing.T, s site, inTx bool) {
		ctx, drained := patience(t), s.process(func(context.Context, *workload.Task, int) (int, error) { return 0, errFailed })
		ok(drained.Drain(ctx))
		task := drained.submit(t, inTx, 2, workload.TaskOptions{})
		s.process(negate)
		equal(t, "the result from another process", must(task.Await(ctx)), -2)
	})
}

func TestMaxStoredSparesFailures(t *testing.T) {
	onEverySite(t, func(t *testing.T, s site) {
		ctx, p := patience(t), s.process(nil)
		var ids []workload.TaskID
		for _, stage := range []string{"failed", "canceled", "failed", "completed", "failed", "completed", "completed"} {
			ids = append(ids, p.submit(t, false, 0, workload.TaskOptions{}).ID())
			p.bringTo(t, ids[len(ids)-1], stage)
			time.Sleep(10 * time.Millisecond) // so that a correction of the clock cannot change their order
		}
		store, _ := s.open()
		s.scheduler(workload.Options{Store: store, MaxStored: 2}, negate)
		eventually(t, "two were deleted", func() bool { return must(p.Count(ctx, workload.Filter{})) <= 5 })
		equal(t, "kept", p.listed(t, workload.Filter{}), []workload.TaskID{ids[0], ids[2], ids[4], ids[5], ids[6]})
	})
}

// This takes six seconds: five until the handler counts as stuck, and then one lease.
func TestTaskOfAHungHandlerRunsAgain(t *testing.T) {
	t.Parallel()
	onEverySite(t, func(t *testing.T, s site) {
		ctx, rescued, lateWrite := patience(t), make(chan struct{}), make(chan error, 1)
		store, _ := s.open()
		w := s.scheduler(workload.Options{Store: store, Lease: time.Second}, func(_ context.Context, task *workload.Task, _ int) (int, error) {
			if task.Token() > 1 {
				return 2, nil
			}
			select {
			case <-rescued:
			case <-ctx.Done(): // the test has failed
			}
			lateWrite <- task.Checkpoint(ctx, 1)
			return 1, nil
		})
		task := must(kind.Submit(ctx, w, 0, workload.TaskOptions{Timeout: 100 * time.Millisecond, Retry: belfry.RetryPolicy{Backoff: 1}}))
		equal(t, "the result", must(task.Await(ctx)), 2)
		close(rescued)
		select {
		case err := <-lateWrite:
			equal(t, "the hung handler's write is refused", errors.Is(err, workload.ErrStaleLease), true)
		case <-ctx.Done():
			t.Fatal("the first attempt never ran")
		}
	})
}

// The statement is the one in docs/schema.md.
func TestDeleteByHandLeavesFamilies(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		ctx, export := patience(t), workload.NewKind[int, int]("export", workload.TaskOptions{})
		s := d.open().scheduler(t, negate)
		ok(export.Handle(s, func(ctx context.Context, task *workload.Task, depth int) (int, error) {
			if depth == 0 {
				return 0, nil
			}
			return export.Call(ctx, task, "child", depth-1, workload.TaskOptions{})
		}))
		for depth := range 2 {
			must(must(export.Submit(ctx, s, depth, workload.TaskOptions{})).Await(ctx))
		}
		deleted := must(d.Exec("DELETE FROM belfry_tasks WHERE kind = 'export' AND state = 3 AND coalesce(keep, 0) <> 4"))
		equal(t, "deleted", must(deleted.RowsAffected()), 1)
		equal(t, "the parent and its child", must(s.Count(ctx, workload.Filter{Kind: "export"})), 2)
	})
}
