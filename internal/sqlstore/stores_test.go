package sqlstore_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

func TestNoticesReachOtherProcesses(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		ctx := patience(t)
		d.open().scheduler(t, negate)
		s := d.open().scheduler(t, nil)
		for _, size := range []int{1, 1, 200, 1000} { // the last two do not fit in a notification, and one goes by COPY
			ids := must(kind.SubmitMany(ctx, s, make([]int, size), workload.TaskOptions{}))
			must(kind.Result(s, ids[size-1]).Await(ctx))
		}
		r := must(kind.Submit(ctx, s, 1, workload.TaskOptions{RunAt: time.Now().Add(100 * time.Millisecond)}))
		equal(t, "result", must(r.Await(ctx)), -1)
	})
}

func TestListeningResumesAfterItsConnectionIsCut(t *testing.T) {
	d := newDatabase(t, "pgx")
	ctx, notices := patience(t), make(chan driver.Notice, 100)
	defer d.open().tasks.Listen(func(n driver.Notice) { notices <- n })()
	equal(t, "the first notice", <-notices, driver.Notice{Missed: true})
	must(d.Exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'LISTEN %'"))
	equal(t, "the notice after the cut", <-notices, driver.Notice{Missed: true})
	must(kind.Submit(ctx, d.open().scheduler(t, nil), 1, workload.TaskOptions{}))
	equal(t, "the notice of a task", (<-notices).Ready, []driver.Source{{Kind: "kind", Queue: "default"}})
}

func TestCountsFollowDeletesByHand(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		ctx, s := patience(t), d.open().scheduler(t, nil)
		must(kind.SubmitMany(ctx, s, make([]int, 3), workload.TaskOptions{Priority: 1}))
		must(kind.SubmitMany(ctx, s, make([]int, 2), workload.TaskOptions{}))
		must(d.Exec("DELETE FROM belfry_tasks WHERE priority = 1"))
		equal(t, "counts", must(s.Counts(ctx)), []workload.Count{{Queue: "default", Kind: "kind", State: workload.Queued, Tasks: 2}})
		must(d.Exec(map[string]string{"sqlite": "DELETE FROM", "pgx": "TRUNCATE"}[d.driver] + " belfry_tasks"))
		equal(t, "counts", len(must(s.Counts(ctx))), 0)
		if d.driver == "sqlite" {
			equal(t, "payloads", d.number("SELECT count(*) FROM belfry_task_payloads"), 0)
		}
	})
}

func TestDamagedRowHarmsNoOther(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		ctx, db := patience(t), d.open()
		s := db.scheduler(t, nil)
		damaged := must(kind.SubmitMany(ctx, s, []int{1, 2}, workload.TaskOptions{Priority: 1}))
		sound := must(kind.Submit(ctx, s, 3, workload.TaskOptions{}))
		must(d.Exec("UPDATE belfry_tasks SET spec = '{', notes = '[' WHERE priority = 1"))
		db.scheduler(t, negate)
		equal(t, "result", must(sound.Await(ctx)), -3)
		for _, id := range damaged {
			errs := must(s.Status(ctx, id)).Errors
			equal(t, "its status says so", len(errs) == 1 && strings.Contains(errs[0].Message, "do not decode"), true)
		}
	})
}

func TestBatchOfManyMegabytes(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		ctx, db := patience(t), d.open()
		s, echo := db.scheduler(t, nil), workload.NewKind[string, string]("echo", workload.TaskOptions{})
		var texts []string
		for _, letter := range "abcdefghijkl" {
			texts = append(texts, strings.Repeat(string(letter), 500_000))
		}
		tx := must(d.Begin())
		ids := must(echo.SubmitMany(ctx, s, texts, workload.TaskOptions{Tx: db.tx(tx)}))
		ok(tx.Commit())
		ids = append(ids, must(echo.SubmitMany(ctx, s, texts, workload.TaskOptions{}))...)
		ok(errors.Join(echo.Handle(s, func(_ context.Context, _ *workload.Task, text string) (string, error) { return text, nil }), s.Start(ctx)))
		for i, id := range ids {
			equal(t, "the text came back", must(echo.Result(s, id).Await(ctx)) == texts[i%len(texts)], true)
		}
	})
}

func TestTaskThatComesBackInFrontOfABacklogIsSoonClaimed(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		ctx := patience(t)
		s := d.open().scheduler(t, nil)
		must(kind.SubmitMany(ctx, s, make([]int, 2), workload.TaskOptions{}))
		oldest := must(kind.Acquire(ctx, s, "owner", 0)).Lease
		must(kind.Acquire(ctx, s, "owner", 0))
		ok(s.ReleaseLease(ctx, oldest))
		for { // the queue never runs dry
			must(kind.Submit(ctx, s, 0, workload.TaskOptions{}))
			if must(kind.Acquire(ctx, s, "owner", 0)).Lease.Task == oldest.Task {
				return
			}
		}
	})
}

// touch returns a change that gives a record a new version, and nothing else.
func touch(r driver.Record) driver.Change {
	w := driver.Write{Record: &r, Expect: r.Version, From: r.Phase()}
	r.Version++
	return driver.Change{Writes: []driver.Write{w}}
}

// A waiter reads again when it hears of a change, and would repeat its write without end.
func TestWriteThatIsPassedOverIsNotAnnounced(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		ctx, db := patience(t), d.open()
		ids := must(kind.SubmitMany(ctx, db.scheduler(t, nil), []int{1, 2}, workload.TaskOptions{}))
		records, _, err := db.tasks.Get(ctx, ids, 0)
		ok(err)
		passedOver := touch(records[0])
		passedOver.Writes[0].Expect = 1
		if d.driver == "pgx" {
			tx := must(d.Begin())
			defer func() { ok(tx.Rollback()) }()
			must(tx.Exec("DELETE FROM belfry_tasks WHERE id = $1", string(ids[0])))
			passedOver = touch(records[0])
		}
		changed := make(chan workload.TaskID, 2)
		defer db.tasks.Listen(func(n driver.Notice) {
			for _, id := range n.Changed {
				changed <- id
			}
		})()
		must(db.tasks.Apply(ctx, []driver.Change{passedOver}))
		must(db.tasks.Apply(ctx, []driver.Change{touch(records[1])}))
		equal(t, "the first notice", <-changed, ids[1])
	})
}
