package sqlstore_test

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload"
)

// testdata has a database as each released version of the schema wrote it. None is ever changed. To add
// the latest, when it is released:
//
//	go test ./internal/sqlstore -run TestWriteFixture -write
var write = flag.Bool("write", false, "write the fixtures of the latest version")

func (d *database) versions() int {
	if d.driver == "sqlite" {
		return len(sqlite.Migrations(sqlite.Options{}))
	}
	return len(postgres.Migrations(postgres.Options{}))
}

func fixture(driver string, version int) string {
	return fmt.Sprintf("testdata/%s-%d", driver, version)
}

func TestEveryVersionOpensWhole(t *testing.T) {
	onEach(t, func(t *testing.T, latest *database) {
		for version := 1; version <= latest.versions(); version++ {
			if version == latest.versions() && len(must(filepath.Glob(fixture(latest.driver, version)+".*"))) == 0 {
				break // it has not been released
			}
			d := newDatabase(t, latest.driver)
			d.restore(fixture(d.driver, version))
			db := d.open()
			equal(t, "version", d.number("SELECT max(version) FROM belfry_migrations"), d.versions())
			checkSchedule(t, d, db)
			checkTasks(t, db, fixture(d.driver, version))
		}
	})
}

var launched = time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)

// launch hosts a schedule whose one occurrence is long past, until a run has ended.
func launch(t *testing.T, db opened, byHand bool) (run belfry.ScheduledRun, before belfry.FleetState) {
	ctx, stop := context.WithCancel(patience(t))
	var s *belfry.Scheduler
	s = must(belfry.New(belfry.Options{Guard: db.guard, Instance: "fixture", Logger: quiet}, belfry.ScheduleDefinition{
		Name: "launch é", Trigger: belfry.Once(launched), Exclusive: true,
		Job: func(_ context.Context, r belfry.ScheduledRun) error {
			state, _ := s.State(r.Name)
			run, before = r, *state.Fleet
			stop()
			return nil
		},
	}))
	ok(s.Start(ctx))
	if byHand {
		ok(s.RunNow(ctx, "launch é"))
	}
	<-ctx.Done()
	ok(s.Drain(patience(t)))
	return run, before
}

func (d *database) mark(db opened, run belfry.ScheduledRun) (first bool) {
	tx := must(d.Begin())
	first = must(db.pg.MarkRunSQL(d.t.Context(), tx, run))
	ok(tx.Commit())
	return first
}

func checkSchedule(t *testing.T, d *database, db opened) {
	run, before := launch(t, db, true)
	equal(t, "the only run is the one asked for", run.Manual, true)
	equal(t, "the last run", []any{before.Last.DueAt.UTC(), before.Last.Outcome, before.Last.Instance}, []any{launched, belfry.Succeeded, "fixture"})
	if db.pg != nil {
		run.Manual, run.DueAt = false, launched
		equal(t, "the occurrence is new to MarkRun", d.mark(db, run), false)
	}
}

// stored is all that can be read of a task.
type stored struct {
	Status   workload.Status
	Contents workload.Contents
}

// readTasks returns the tasks as JSON.
func readTasks(t *testing.T, s *workload.Scheduler) string {
	var all struct {
		Tasks  []stored
		Counts []workload.Count
	}
	for _, status := range must(s.List(t.Context(), workload.Filter{})).Tasks {
		for _, at := range []*time.Time{&status.CreatedAt, &status.RunAt, &status.Deadline, &status.StartedAt, &status.FinishedAt} {
			*at = at.UTC()
		}
		all.Tasks = append(all.Tasks, stored{status, must(s.Contents(t.Context(), status.ID))})
	}
	all.Counts = must(s.Counts(t.Context()))
	return string(must(json.MarshalIndent(all, "", "\t"))) + "\n"
}

// dropAddedFields removes the members of now's objects that are not in the same place in then.
func dropAddedFields(now, then any) {
	switch now := now.(type) {
	case map[string]any:
		then, _ := then.(map[string]any)
		for name, value := range now {
			if old, had := then[name]; had {
				dropAddedFields(value, old)
			} else {
				delete(now, name)
			}
		}
	case []any:
		then, _ := then.([]any)
		for i := range min(len(now), len(then)) {
			dropAddedFields(now[i], then[i])
		}
	}
}

func checkTasks(t *testing.T, db opened, fixture string) {
	ctx, s := patience(t), db.scheduler(t, nil)
	want := -1
	if text, err := os.ReadFile(fixture + ".json"); !errors.Is(err, os.ErrNotExist) { // the first version had no tasks
		var then, now any
		ok(errors.Join(json.Unmarshal(text, &then), json.Unmarshal([]byte(readTasks(t, s)), &now)))
		dropAddedFields(now, then)
		equal(t, "tasks", now, then)
		want = -7 + 100
	}
	r := must(kind.Submit(ctx, s, 1, workload.TaskOptions{Key: "resumable"}))
	db.scheduler(t, func(_ context.Context, task *workload.Task, n int) (sum int, err error) {
		_, err = task.LastCheckpoint(&sum)
		return sum - n, err
	})
	equal(t, "the result of the key's holder", must(r.Await(ctx)), want)
}

// writeTasks leaves one in every state.
func writeTasks(t *testing.T, s *workload.Scheduler) {
	const century = 100 * 365 * 24 * time.Hour
	ctx := t.Context()
	start := func(n int, o workload.TaskOptions) workload.Lease {
		return must(s.AcquireLease(ctx, must(kind.Submit(ctx, s, n, o)).ID(), "wörker", century))
	}
	resumable := start(7, workload.TaskOptions{Key: "resumable", Priority: -3, Metadata: map[string]string{"tenant": "é"}, Deadline: century})
	ok(errors.Join(s.Checkpoint(ctx, resumable, 100), s.ReportProgress(ctx, resumable, 0.25, "a quarter"), s.ReleaseLease(ctx, resumable)))
	ok(s.Cancel(ctx, start(1, workload.TaskOptions{Delivery: workload.AtMostOnce, Timeout: time.Hour}).Task))
	ok(s.Complete(ctx, start(2, workload.TaskOptions{Queue: "other"}), -2))
	ok(s.Fail(ctx, start(3, workload.TaskOptions{}), belfry.Permanent(errors.New("no such account"))))
	ok(must(kind.Submit(ctx, s, 4, workload.TaskOptions{})).Cancel(ctx))
	must(kind.Submit(ctx, s, 5, workload.TaskOptions{RunAt: time.Now().Add(century)}))
	_, _ = must(kind.Submit(ctx, s, 6, workload.TaskOptions{Deadline: time.Millisecond})).Await(ctx)
}

func TestWriteFixture(t *testing.T) {
	if !*write {
		t.Skip("needs -write")
	}
	onEach(t, func(t *testing.T, d *database) {
		db, name := d.open(), fixture(d.driver, d.versions())
		if run, _ := launch(t, db, false); db.pg != nil {
			d.mark(db, run)
		}
		s := db.scheduler(t, nil)
		writeTasks(t, s)
		ok(os.WriteFile(name+".json", []byte(readTasks(t, s)), 0o644))
		d.dump(name)
	})
}

const fixtureSchema = "fixture_schema"

func (d *database) schema() (name string) {
	ok(d.QueryRow("SELECT current_schema()").Scan(&name))
	return name
}

func (d *database) dump(name string) {
	if d.driver == "sqlite" {
		must(d.Exec("VACUUM INTO $1", d.source+".copy"))
		file := must(os.Create(name + ".db.gz"))
		zip := gzip.NewWriter(file)
		must(zip.Write(must(os.ReadFile(d.source + ".copy"))))
		ok(errors.Join(zip.Close(), file.Close()))
		return
	}
	url, _, _ := strings.Cut(d.source, "&search_path")
	text := string(must(exec.Command("pg_dump", "--inserts", "--no-owner", "--schema", d.schema(), url).Output()))
	text = regexp.MustCompile(`(?m)^(--|\\|SET |SELECT pg_catalog|CREATE SCHEMA|$).*\n`).ReplaceAllString(text, "")
	ok(os.WriteFile(name+".sql", []byte(strings.ReplaceAll(text, d.schema(), fixtureSchema)), 0o644))
}

func (d *database) restore(name string) {
	if d.driver == "sqlite" {
		file := must(os.Open(name + ".db.gz"))
		defer file.Close()
		ok(os.WriteFile(d.source, must(io.ReadAll(must(gzip.NewReader(file)))), 0o644))
		return
	}
	must(d.Exec(strings.ReplaceAll(string(must(os.ReadFile(name+".sql"))), fixtureSchema, d.schema())))
}
