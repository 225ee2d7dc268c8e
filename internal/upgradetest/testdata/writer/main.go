// Writer made the files beside its folder. It builds only at commit d1e0c4d: copy it into a checkout
// of that commit, and run it there with the folder to write to as its argument.
package main

import (
	"compress/gzip"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/redisguard"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload"
)

const century = 100 * 365 * 24 * time.Hour

var (
	ctx      = context.Background()
	launched = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	echo     = workload.NewKind[string, string]("echo", workload.TaskOptions{})
)

func main() {
	ok(os.Chdir(os.Args[1]))
	writeSQLite()
	writePostgres()
	writeRedis()
}

func writeSQLite() {
	dir := must(os.MkdirTemp("", "writer"))
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "belfry.db")
	db := must(sqlite.Open(ctx, path, sqlite.Options{}))
	writeTasks(db.Tasks(), "sqlite-tasks.json")
	defer writeSchedules(db.Guard())()
	must(must(sql.Open("sqlite", path+"?_pragma=busy_timeout(10000)")).Exec("PRAGMA wal_checkpoint(TRUNCATE)"))
	file := must(os.Create("sqlite.db.gz"))
	zip := gzip.NewWriter(file)
	must(zip.Write(must(os.ReadFile(path))))
	ok(errors.Join(zip.Close(), file.Close()))
}

func writePostgres() {
	server := must(testserver.StartPostgres())
	defer server.Close()
	url := testserver.PostgresURL(server.Addr)
	db := must(postgres.Open(ctx, must(pgxpool.New(ctx, url)), postgres.Options{}))
	writeTasks(db.Tasks(), "postgres-tasks.json")
	defer writeSchedules(db.Guard())()
	dump := must(exec.Command("pg_dump", "--inserts", "--no-owner", url).Output())
	noise := regexp.MustCompile(`(?m)^(--|\\|SET |SELECT pg_catalog.set_config|$).*\n`)
	ok(os.WriteFile("postgres.sql", noise.ReplaceAll(dump, nil), 0o644))
}

func writeRedis() {
	server := must(testserver.StartRedis())
	defer server.Close()
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	defer writeSchedules(redisguard.New(client, redisguard.Options{}))()
	values := map[string][]byte{}
	for _, key := range must(client.Keys(ctx, "*").Result()) {
		values[key] = must(client.Get(ctx, key).Bytes())
	}
	writeJSON("redis.json", values)
}

// writeTasks leaves a task in each state, named by its key, and writes down how this release reads them.
func writeTasks(store workload.Store, name string) {
	s := must(workload.New(workload.Options{Store: store}))
	defer s.Close()
	var ids []workload.TaskID
	submit := func(key, text string, o workload.TaskOptions) *workload.AsyncResult[string] {
		o.Key, o.Metadata = key, map[string]string{"tenant": "é", "name": key}
		r := must(echo.Submit(ctx, s, text, o))
		ids = append(ids, r.ID())
		return r
	}
	start := func(key string, lease time.Duration, o workload.TaskOptions) workload.Lease {
		return must(s.AcquireLease(ctx, submit(key, key, o).ID(), "wörker", lease))
	}
	submit("ready", strings.Repeat("ready ", 500), workload.TaskOptions{})
	submit("scheduled", "scheduled", workload.TaskOptions{RunAt: time.Now().Add(century)})
	slowly := belfry.RetryPolicy{MaxAttempts: 3, Backoff: century, MaxBackoff: century}
	ok(s.Fail(ctx, start("backing off", century, workload.TaskOptions{Retry: slowly}), errors.New("try later")))
	released := start("released", century, workload.TaskOptions{Priority: -3, Deadline: century})
	ok(errors.Join(s.Checkpoint(ctx, released, "half"), s.ReportProgress(ctx, released, 0.5, "half way"), s.ReleaseLease(ctx, released)))
	ok(s.Cancel(ctx, start("running", century, workload.TaskOptions{Delivery: workload.AtMostOnce, Timeout: time.Hour}).Task))
	ok(s.Complete(ctx, start("completed", century, workload.TaskOptions{Queue: "other"}), "done"))
	ok(s.Fail(ctx, start("failed", century, workload.TaskOptions{}), belfry.Permanent(errors.New("no such account"))))
	ok(submit("canceled", "canceled", workload.TaskOptions{}).Cancel(ctx))
	_, _ = submit("expired", "expired", workload.TaskOptions{Deadline: time.Millisecond}).Await(ctx)
	ids = append(ids, must(echo.Submit(ctx, s, "plain", workload.TaskOptions{})).ID())

	// Time passes for these two while nothing runs.
	submit("due", "due", workload.TaskOptions{RunAt: time.Now().Add(3 * time.Second)})
	ok(s.Checkpoint(ctx, start("abandoned", 3*time.Second, workload.TaskOptions{}), "half"))

	records, _, err := store.Get(ctx, ids, workload.WithPayload|workload.WithCheckpoint|workload.WithResult)
	ok(err)
	writeJSON(name, records)
}

// writeSchedules returns while the run of "crashed" is in progress, so a copy of the store shows it as
// a crash would leave it.
func writeSchedules(guard belfry.Guard) (stop func()) {
	started := make(chan bool, 10)
	host := func(name string, job belfry.Job) *belfry.Scheduler {
		return must(belfry.New(belfry.Options{Guard: guard, Instance: "old"}, belfry.ScheduleDefinition{
			Name: name, Trigger: belfry.Once(launched), Exclusive: true, Recover: true, Lease: 3 * time.Second,
			Job: func(ctx context.Context, run belfry.ScheduledRun) error {
				started <- true
				return job(ctx, run)
			},
		}))
	}
	run := func(s *belfry.Scheduler) *belfry.Scheduler {
		ok(s.Start(ctx))
		<-started
		return s
	}
	succeed := func(context.Context, belfry.ScheduledRun) error { return nil }
	fail := func(context.Context, belfry.ScheduledRun) error { return errors.New("no such file") }
	hang := func(ctx context.Context, _ belfry.ScheduledRun) error {
		<-ctx.Done()
		return ctx.Err()
	}
	ok(run(host("succeeded é", succeed)).Drain(ctx))
	ok(run(host("failed", fail)).Drain(ctx))
	ok(host("paused", succeed).Pause(ctx, "paused"))
	ok(run(host("requested", succeed)).Drain(ctx))
	ok(host("requested", succeed).RunNow(ctx, "requested"))
	ok(run(host("stopped", hang)).Close())
	crashed := run(host("crashed", hang))
	return func() { _ = crashed.Close() }
}

func writeJSON(name string, value any) {
	ok(os.WriteFile(name, append(must(json.MarshalIndent(value, "", "\t")), '\n'), 0o644))
}

func ok(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	ok(err)
	return v
}
