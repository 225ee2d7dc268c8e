package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

var (
	report   = workload.NewKind[string, string]("report", workload.TaskOptions{})
	longAgo  = belfry.Once(launched) // and so due at once
	newYears = belfry.Cron("@yearly")
)

// reporter starts a process that runs reports, and sends the arguments of each.
func (o opened) reporter(t *testing.T) <-chan string {
	s, ran := must(workload.New(workload.Options{Store: o.tasks, Logger: quiet})), make(chan string, 1000)
	t.Cleanup(func() { s.Close() })
	ok(report.Handle(s, func(_ context.Context, _ *workload.Task, args string) (string, error) {
		ran <- args
		return args, nil
	}))
	ok(s.Start(t.Context()))
	return ran
}

func receive(t *testing.T, ran <-chan string) string {
	t.Helper()
	select {
	case args := <-ran:
		return args
	case <-patience(t).Done():
		t.Fatal("no schedule has run")
		return ""
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for ctx := patience(t); !holds(); time.Sleep(10 * time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatalf("it is never so that %s", what)
		}
	}
}

func TestAStoredScheduleFromStartToEnd(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		ctx, s, ran := t.Context(), d.open().scheduler(t, nil), d.open().reporter(t)
		const name = `é "'%_\ {1}`
		large := strings.Repeat("é", 5000)
		options := workload.ScheduleOptions{Group: name, Task: workload.TaskOptions{Partition: "acme"}}
		ok(report.Schedule(ctx, s, name, belfry.Cron("CRON_TZ=Europe/Paris 0 9 * * *"), large, options))
		ok(s.Schedules().Pause(ctx, name))
		ok(s.Schedules().Backfill(ctx, name, launched, launched.AddDate(0, 0, 12)))
		for range 12 {
			equal(t, "the arguments are whole", receive(t, ran) == large, true)
		}
		eventually(t, "the backfill is over", func() bool { return len(must(s.Schedules().Runs(ctx, name, 0))) == 12 })
		for i, run := range must(s.Schedules().Runs(ctx, name, 0)) {
			equal(t, "a run", fmt.Sprint(run.DueAt, run.Outcome), fmt.Sprint(time.Date(2026, 1, 13-i, 8, 0, 0, 0, time.UTC), belfry.Succeeded))
		}
		page := must(s.Schedules().List(ctx, workload.ScheduleFilter{Group: name, Prefix: name[:6]}))
		equal(t, "the list", []any{len(page.Schedules), page.Schedules[0].Running, page.Schedules[0].Backfill == nil}, []any{1, false, true})

		ok(s.Schedules().Delete(ctx, name))
		equal(t, "entries left", d.number("SELECT count(*) FROM belfry_entries WHERE space LIKE 'schedule%'"), 0)
	})
}

func TestStoredSchedulesInTransactions(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		db := d.open()
		ctx, s, ran := t.Context(), db.scheduler(t, nil), d.open().reporter(t)
		inTx := func(end func(*sql.Tx) error, fn func(workload.Tx)) {
			tx := must(d.Begin())
			fn(db.tx(tx))
			ok(end(tx))
		}
		schedule := func(tx workload.Tx, args string) {
			ok(report.Schedule(ctx, s, "s", longAgo, args, workload.ScheduleOptions{Tx: tx}))
		}
		exists := func() bool {
			_, err := s.Schedules().Get(ctx, "s")
			return !errors.Is(err, workload.ErrNotFound)
		}

		inTx((*sql.Tx).Rollback, func(tx workload.Tx) { schedule(tx, "rolled back") })
		equal(t, "it exists after a rollback", exists(), false)
		inTx((*sql.Tx).Commit, func(tx workload.Tx) {
			schedule(tx, "deleted")
			ok(s.Schedules().DeleteTx(ctx, tx, "s"))
			equal(t, "a second deletion finds none", errors.Is(s.Schedules().DeleteTx(ctx, tx, "s"), workload.ErrNotFound), true)
			schedule(tx, "replaced")
			schedule(tx, "kept")
			schedule(tx, "kept")
		})
		equal(t, "the run", receive(t, ran), "kept")

		inTx((*sql.Tx).Rollback, func(tx workload.Tx) { ok(s.Schedules().DeleteTx(ctx, tx, "s")) })
		equal(t, "it exists after its deletion was rolled back", exists(), true)
		inTx((*sql.Tx).Commit, func(tx workload.Tx) { ok(s.Schedules().DeleteTx(ctx, tx, "s")) })
		equal(t, "it exists after its deletion", exists(), false)
		equal(t, "tasks", d.number("SELECT count(*) FROM belfry_tasks"), 1)
	})
}

// An open transaction on SQLite holds up every write, so this is for PostgreSQL alone.
func TestLockedSchedulesHoldUpNoOther(t *testing.T) {
	d := newDatabase(t, "pgx")
	db := d.open()
	ctx, s := t.Context(), db.scheduler(t, nil)
	const locked = 260 // more than are read at once
	for i := range locked {
		ok(report.Schedule(ctx, s, fmt.Sprint(i), longAgo, "locked", workload.ScheduleOptions{}))
	}
	tx := must(d.Begin())
	for i := range locked {
		ok(s.Schedules().DeleteTx(ctx, db.tx(tx), fmt.Sprint(i)))
	}
	ok(report.Schedule(ctx, s, "free", longAgo, "free", workload.ScheduleOptions{}))

	ran := d.open().reporter(t)
	equal(t, "the first run", receive(t, ran), "free")
	ok(tx.Rollback())
	for range locked {
		equal(t, "a later run", receive(t, ran), "locked")
	}
}

func TestSeveralProcessesMakeOneTaskOfEachOccurrence(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		db := d.open()
		ctx, s := t.Context(), db.scheduler(t, nil)
		const count = 300
		tx := must(d.Begin())
		for i := range count {
			ok(report.Schedule(ctx, s, fmt.Sprint(i), longAgo, "", workload.ScheduleOptions{Tx: db.tx(tx)}))
		}
		ok(tx.Commit())
		for range 3 {
			d.open().reporter(t)
		}

		eventually(t, "every run has been recorded", func() bool {
			return d.number("SELECT count(*) FROM belfry_entries WHERE space = 'schedule history'") == count
		})
		equal(t, "tasks", d.number("SELECT count(*) FROM belfry_tasks"), count)
		for i := range count {
			equal(t, "runs", len(must(s.Schedules().Runs(ctx, fmt.Sprint(i), 0))), 1)
		}
	})
}
