package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

func TestTaskExistsOnlyIfItsTransactionCommits(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		ctx, db := patience(t), d.open()
		d.open().scheduler(t, negate)
		s := db.scheduler(t, nil)

		tx := must(d.Begin())
		undone := must(kind.Submit(ctx, s, 1, workload.TaskOptions{Tx: db.tx(tx), Key: "k"}))
		ok(tx.Rollback())

		tx = must(d.Begin())
		o := workload.TaskOptions{Tx: db.tx(tx), Metadata: map[string]string{`"{,\`: "NULL\x00"}, Queue: `NULL`, Deadline: time.Hour}
		ids := must(kind.SubmitMany(ctx, s, []int{2, 3}, o))
		o.Key = "k"
		first, second := must(kind.Submit(ctx, s, 4, o)), must(kind.Submit(ctx, s, 5, o))
		equal(t, "the key's holder", second.ID(), first.ID())
		equal(t, "tasks before the commit", len(must(s.Counts(ctx))), 0)
		ok(tx.Commit())

		for i, id := range append(ids, first.ID()) {
			equal(t, "result", must(kind.Result(s, id).Await(ctx)), -2-i)
			equal(t, "metadata", must(s.Status(ctx, id)).Metadata, o.Metadata)
		}
		_, err := undone.Await(ctx)
		equal(t, "the rolled-back task is not found", errors.Is(err, workload.ErrNotFound), true)
		equal(t, "counts", must(s.Counts(ctx)), []workload.Count{{Queue: "NULL", Kind: "kind", State: workload.Completed, Tasks: 3}})
	})
}

func TestTransactionOfAnotherDatabaseIsRefused(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		s, other := d.open().scheduler(t, nil), d.open()
		tx := must(d.Begin())
		defer tx.Rollback() //nolint:errcheck // nothing was written
		_, err := kind.Submit(t.Context(), s, 1, workload.TaskOptions{Tx: other.tx(tx)})
		equal(t, "error", fmt.Sprint(err), "workload: the Tx does not come from the database that gave Options.Store")
	})
}

func TestPgxTransactionInEveryMode(t *testing.T) {
	d := newDatabase(t, "pgx")
	ctx, db := patience(t), d.open()
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		conn := must(pgx.Connect(ctx, d.source+"&default_query_exec_mode="+mode))
		s := db.scheduler(t, nil)
		var r *workload.AsyncResult[int]
		ok(pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) (err error) {
			r, err = kind.Submit(ctx, s, 1, workload.TaskOptions{Tx: db.pg.Tx(tx), Key: mode + "\x00'\\"})
			return err
		}))
		worker := db.scheduler(t, func(ctx context.Context, task *workload.Task, _ int) (int, error) {
			return 0, pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return task.CompleteTx(ctx, db.pg.Tx(tx), 7) })
		})
		equal(t, mode, must(r.Await(ctx)), 7)
		ok(worker.Drain(ctx))
		ok(conn.Close(ctx))
	}
}

func TestWorkAndItsRecordCommitTogether(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		ctx, db := patience(t), d.open()
		must(d.Exec("CREATE TABLE ledger (step integer)"))
		s := db.scheduler(t, func(ctx context.Context, task *workload.Task, _ int) (int, error) {
			var step int
			must(task.LastCheckpoint(&step))
			tx := must(d.Begin())
			must(tx.Exec("INSERT INTO ledger VALUES ($1)", step+1))
			if step < 2 {
				ok(task.CheckpointTx(ctx, db.tx(tx), step+1))
			} else {
				ok(task.CompleteTx(ctx, db.tx(tx), 42))
			}
			if task.Attempt()%2 == 1 {
				ok(tx.Rollback())
			} else {
				ok(tx.Commit())
			}
			return 0, errors.New("a crash")
		})
		r := must(kind.Submit(ctx, s, 0, workload.TaskOptions{Retry: belfry.RetryPolicy{MaxAttempts: 9, Backoff: 1}}))
		equal(t, "result", must(r.Await(ctx)), 42)
		equal(t, "attempts", must(s.Status(ctx, r.ID())).Attempt, 6)
		equal(t, "the sum of steps 1 to 3", d.number("SELECT sum(step) FROM ledger"), 6)
	})
}

func TestStaleWorkerCannotCompleteInItsTransaction(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		ctx, db, refusal := patience(t), d.open(), make(chan error, 1)
		s := db.scheduler(t, func(ctx context.Context, task *workload.Task, _ int) (int, error) {
			must(d.Exec("UPDATE belfry_tasks SET token = token + 1, version = 1")) // as another worker's claim would
			tx := must(d.Begin())
			refusal <- task.CompleteTx(ctx, db.tx(tx), 1)
			return 0, tx.Commit()
		})
		r := must(kind.Submit(ctx, s, 0, workload.TaskOptions{}))
		equal(t, "refusal", <-refusal, workload.ErrStaleLease)
		ok(s.Drain(ctx))
		equal(t, "state", must(s.Status(ctx, r.ID())).State, workload.Running)
	})
}

func TestOpenTransactionHoldsUpOnlyItsOwnRowsAndKeys(t *testing.T) {
	d := newDatabase(t, "pgx")
	ctx, db := patience(t), d.open()
	s := db.scheduler(t, nil)
	ids := must(kind.SubmitMany(ctx, s, []int{1, 2}, workload.TaskOptions{}))
	tx := must(d.Begin())
	held := must(kind.Submit(ctx, s, 3, workload.TaskOptions{Tx: db.tx(tx), Key: "held"}))
	must(tx.Exec("SELECT FROM belfry_tasks WHERE id = $1 FOR UPDATE", ids[0]))

	records, _, err := db.tasks.Get(ctx, ids, 0)
	ok(err)
	equal(t, "applied", must(db.tasks.Apply(ctx, []driver.Change{touch(records[0]), touch(records[1])})), []bool{false, true})

	rival := records[0]
	rival.ID, rival.Key, rival.KeyHold = "00000000000000000000000000000001", "held", driver.KeyHeld
	_, err = db.tasks.Insert(ctx, []driver.Record{rival}, nil)
	equal(t, "the key is busy", errors.Is(err, driver.ErrKeyBusy), true)

	second := make(chan workload.TaskID)
	go func() { second <- must(kind.Submit(ctx, s, 4, workload.TaskOptions{Key: "held"})).ID() }()
	must(kind.Submit(ctx, s, 5, workload.TaskOptions{Key: "free"}))
	ok(tx.Commit())
	equal(t, "the key's holder", <-second, held.ID())
}

func TestClaimLooksBeyondWhatOthersHaveLocked(t *testing.T) {
	d := newDatabase(t, "pgx")
	ctx, db := patience(t), d.open()
	s := db.scheduler(t, nil)
	must(kind.SubmitMany(ctx, s, []int{1, 2, 3}, workload.TaskOptions{}))
	later := must(workload.NewKind[int, int]("later", workload.TaskOptions{}).SubmitMany(ctx, s, []int{4, 5, 6}, workload.TaskOptions{}))
	tx := must(d.Begin())
	must(tx.Exec("SELECT FROM belfry_tasks WHERE kind = 'kind' FOR UPDATE"))
	queues := []driver.QueueClaim{{Queue: "default", Kinds: []string{"kind", "later"}, Limit: 2}}
	claimed := must(db.tasks.Claim(ctx, driver.Claim{Queues: queues, Lease: time.Hour, Version: 1})).Records
	ok(tx.Rollback())
	equal(t, "claimed", len(claimed), 2)
	equal(t, "claimed", []workload.TaskID{claimed[0].ID, claimed[1].ID}, later[:2])
}

func TestCompletionThatIsRolledBackFailsTheAttempt(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		ctx, db := patience(t), d.open()
		s := db.scheduler(t, func(ctx context.Context, task *workload.Task, _ int) (int, error) {
			tx := must(d.Begin())
			return 7, errors.Join(task.CompleteTx(ctx, db.tx(tx), 7), tx.Rollback())
		})
		_, err := must(kind.Submit(ctx, s, 0, workload.TaskOptions{Delivery: workload.AtMostOnce})).Await(ctx)
		equal(t, "error", fmt.Sprint(err), `workload: task "kind" failed: the handler called CompleteTx, but its transaction did not commit`)
	})
}

func TestProgressInsideTheHandlersTransaction(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		ctx, db := patience(t), d.open()
		s := db.scheduler(t, func(ctx context.Context, task *workload.Task, _ int) (int, error) {
			tx := must(d.Begin())
			for i := range 100 {
				ok(task.ReportProgress(ctx, float64(i)/100, ""))
			}
			return 0, errors.Join(task.CompleteTx(ctx, db.tx(tx), 7), tx.Commit())
		})
		equal(t, "result", must(must(kind.Submit(ctx, s, 0, workload.TaskOptions{Delivery: workload.AtMostOnce})).Await(ctx)), 7)
	})
}

func TestTransactionThatIsNeverEndedDoesNotHoldItsTask(t *testing.T) {
	d := newDatabase(t, "pgx")
	ctx, db := patience(t), d.open()
	s := must(workload.New(workload.Options{Store: db.tasks, Lease: 2 * time.Second, Logger: quiet}))
	defer s.Close()
	ok(kind.Handle(s, func(ctx context.Context, task *workload.Task, _ int) (int, error) {
		if task.Attempt() == 1 {
			tx := must(d.Begin())
			t.Cleanup(func() { _ = tx.Rollback() })
			_ = task.CompleteTx(ctx, db.tx(tx), 1)
			return 0, errors.New("its host has vanished")
		}
		return 2, nil
	}))
	ok(s.Start(ctx))
	equal(t, "result", must(must(kind.Submit(ctx, s, 0, workload.TaskOptions{})).Await(ctx)), 2)
}

func TestSerializationFailureNamesItsCause(t *testing.T) {
	d := newDatabase(t, "pgx")
	ctx, db := patience(t), d.open()
	s := db.scheduler(t, func(ctx context.Context, task *workload.Task, _ int) (int, error) {
		tx := must(d.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead}))
		must(tx.Exec("SELECT 1"))
		ok(task.Checkpoint(ctx, 1))
		return 0, errors.Join(task.CompleteTx(ctx, db.tx(tx), 7), tx.Rollback())
	})
	_, err := must(kind.Submit(ctx, s, 0, workload.TaskOptions{Delivery: workload.AtMostOnce})).Await(ctx)
	equal(t, fmt.Sprint(err), strings.Contains(fmt.Sprint(err), "use READ COMMITTED"), true)
}

func TestMigratingByHandWithZeroOptions(t *testing.T) {
	d := newDatabase(t, "pgx")
	for _, script := range postgres.Migrations(postgres.Options{}) {
		must(d.Exec(script))
	}
	ctx, s := patience(t), d.open().scheduler(t, negate)
	equal(t, "result", must(must(kind.Submit(ctx, s, 1, workload.TaskOptions{})).Await(ctx)), -1)
}
