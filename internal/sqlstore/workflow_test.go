package sqlstore_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

var (
	childKind = workload.NewKind[int, int]("child", workload.TaskOptions{})
	goAhead   = workload.NewSignal[int]("go ahead")
	numbers   = workload.NewOutput[int]("numbers")
)

func TestWorkflowAcrossProcesses(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		ctx, outside := patience(t), d.open()
		worker := d.open().scheduler(t, func(ctx context.Context, task *workload.Task, _ int) (sum int, err error) {
			_ = task.Sleep(ctx, "nap", time.Millisecond)
			replies, err := childKind.ScatterGather(ctx, task, "children", []int{1, 2, 3}, workload.TaskOptions{})
			if err != nil {
				return 0, err
			}
			for _, reply := range replies {
				ok(numbers.Write(ctx, task, reply.Value))
			}
			sum, _, err = goAhead.Receive(ctx, task, math.MaxInt64)
			return sum, err
		})
		ok(childKind.Handle(worker, func(_ context.Context, task *workload.Task, n int) (int, error) {
			if n == 2 && task.Token() == 1 {
				return 0, belfry.Permanent(errors.New("boom"))
			}
			return -n, nil
		}))
		s := outside.scheduler(t, nil)
		task := must(kind.Submit(ctx, s, 0, workload.TaskOptions{}))
		if _, err := task.Await(ctx); err == nil {
			t.Fatal("a child has failed, and its parent has not")
		}
		ok(s.Retry(ctx, task.ID()))

		var read []int
		for item, err := range numbers.Read(ctx, s, task.ID(), 0) {
			ok(err)
			read = append(read, item.Value)
			if len(read) == 3 { // so the output is being read live
				tx := must(d.Begin())
				ok(goAhead.Send(ctx, s, task.ID(), 7, workload.SignalOptions{Key: "\x00key", Tx: outside.tx(tx)}))
				ok(tx.Commit())
			}
		}
		equal(t, "the output", read, []int{-1, -2, -3})
		equal(t, "the result", must(task.Await(ctx)), 7)
		ok(goAhead.Send(ctx, s, task.ID(), 7, workload.SignalOptions{Key: "\x00key"}))

		equal(t, "deleted", must(s.DeleteAll(ctx, workload.Filter{Kind: kind.Name()})), 1)
		for d.number("SELECT (SELECT count(*) FROM belfry_tasks) + (SELECT count(*) FROM belfry_task_logs)") > 0 {
			ok(ctx.Err())
			time.Sleep(10 * time.Millisecond)
		}
	})
}

// On SQLite, an open transaction keeps the output from being stored in any other way.
func TestHandlersTransactionTakesItsOutputAlong(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		must(d.Exec("CREATE TABLE ledger (n integer)"))
		ctx, db := patience(t), d.open()
		inTx := func(ctx context.Context, task *workload.Task, n int, last func(workload.Tx) error) error {
			tx := must(d.Begin())
			must(tx.Exec(fmt.Sprintf("INSERT INTO ledger VALUES (%d)", n)))
			ok(errors.Join(numbers.Write(ctx, task, n), last(db.tx(tx))))
			return tx.Commit()
		}
		s := db.scheduler(t, func(ctx context.Context, task *workload.Task, _ int) (int, error) {
			booked, _ := workload.Step(ctx, task, "book", func(ctx context.Context) (int, error) {
				return 0, inTx(ctx, task, 1, func(tx workload.Tx) error { return task.StepTx(ctx, tx, 40) })
			})
			if err := task.Sleep(ctx, "nap", time.Millisecond); err != nil {
				return 0, err
			}
			return 0, inTx(ctx, task, 2, func(tx workload.Tx) error { return task.CompleteTx(ctx, tx, booked+2) })
		})
		task := must(kind.Submit(ctx, s, 0, workload.TaskOptions{}))
		var read []int
		for item, err := range numbers.Read(ctx, s, task.ID(), 0) {
			ok(err)
			read = append(read, item.Value)
		}
		equal(t, "the output", read, []int{1, 2})
		equal(t, "the result", must(task.Await(ctx)), 42)
		equal(t, "rows", d.number("SELECT count(*) FROM ledger"), 2)
	})
}
