package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload"
)

// database is a PostgreSQL URL, or the path of an SQLite file. Commits to either are durable.
type database string

func (d database) isPostgres() bool { return strings.HasPrefix(string(d), "postgres://") }

func (d database) open() *sql.DB {
	if d.isPostgres() {
		return must(sql.Open("pgx", string(d)))
	}
	return must(sql.Open("sqlite", string(d)+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(wal)&_pragma=synchronous(full)"))
}

func (d database) exec(queries ...string) {
	db := d.open()
	defer db.Close()
	for _, query := range queries {
		must(db.Exec(query))
	}
}

// settle gives the database fresh statistics, and leaves it no writes to catch up with.
func (d database) settle() {
	if d.isPostgres() {
		d.exec("VACUUM ANALYZE", "CHECKPOINT")
	} else {
		d.exec("PRAGMA wal_checkpoint(truncate)")
	}
}

// databases makes empty ones.
type databases func() (d database, drop func())

func postgresDatabases(server *testserver.Server) databases {
	admin := database(testserver.PostgresURL(server.Addr))
	return func() (database, func()) {
		name := "b" + strings.ToLower(rand.Text())
		admin.exec("CREATE DATABASE " + name)
		return admin + database("&dbname="+name), func() { admin.exec("DROP DATABASE " + name + " (FORCE)") }
	}
}

func sqliteDatabases() (database, func()) {
	dir := must(os.MkdirTemp("", "belfry-bench"))
	return database(filepath.Join(dir, "tasks.db")), func() { check(os.RemoveAll(dir)) }
}

// job is the arguments of every task.
type job struct {
	N    int    `json:"n"`
	Text string `json:"text,omitempty"`
}

func (job) Kind() string { return "job" }

// taskQueue is one library on one database.
type taskQueue struct {
	submit     func(job)
	submitMany func([]job)
	start      func() // calling the handler
	finished   func() bool
	close      func()
}

// libraries open a queue with the given number of workers, or their default if that is 0.
var libraries = map[string]func(d database, workers int, handle func(job)) taskQueue{"belfry": belfryQueue, "river": riverQueue}

var (
	background = context.Background()
	jobKind    = workload.NewKind[job, struct{}]("job", workload.TaskOptions{})
)

func (d database) tasks() (store workload.Store, closeStore func()) {
	if !d.isPostgres() {
		db := must(sqlite.Open(background, string(d), sqlite.Options{}))
		return db.Tasks(), func() { check(db.Close()) }
	}
	pool := must(pgxpool.New(background, string(d)))
	defer pool.Close()
	db := must(postgres.Open(background, pool, postgres.Options{}))
	return db.Tasks(), func() { check(db.Close()) }
}

func belfryQueue(d database, workers int, handle func(job)) taskQueue {
	store, closeStore := d.tasks()
	s := must(workload.New(workload.Options{Store: store, MaxConcurrent: workers}))
	check(jobKind.Handle(s, func(_ context.Context, _ *workload.Task, j job) (struct{}, error) {
		handle(j)
		return struct{}{}, nil
	}))
	return taskQueue{
		submit:     func(j job) { must(jobKind.Submit(background, s, j, workload.TaskOptions{})) },
		submitMany: func(jobs []job) { must(jobKind.SubmitMany(background, s, jobs, workload.TaskOptions{})) },
		start:      func() { check(s.Start(background)) },
		finished: func() bool {
			for _, c := range must(s.Counts(background)) {
				if c.Kind == "job" && c.State != workload.Completed {
					return false
				}
			}
			return true
		},
		close: func() { check(s.Close()); closeStore() },
	}
}

// riverQueue has the pool sizes that suit River best: a connection for each producer on PostgreSQL,
// and one in all on SQLite.
func riverQueue(d database, workers int, handle func(job)) taskQueue {
	if !d.isPostgres() {
		db := d.open()
		db.SetMaxOpenConns(1)
		return riverOn(riversqlite.New(db), d, workers, handle, func() { db.Close() })
	}
	pool := must(pgxpool.New(background, string(d)+"&pool_max_conns=32"))
	return riverOn(riverpgxv5.New(pool), d, workers, handle, pool.Close)
}

func riverOn[Tx any](driver riverdriver.Driver[Tx], d database, workers int, handle func(job), closePool func()) taskQueue {
	must(must(rivermigrate.New(driver, &rivermigrate.Config{Logger: quiet})).Migrate(background, rivermigrate.DirectionUp, nil))
	config := &river.Config{
		FetchCooldown: 2 * time.Millisecond, FetchPollInterval: 20 * time.Millisecond, Logger: quiet, Workers: river.NewWorkers(),
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: cmp.Or(workers, manyWorkers)}},
	}
	river.AddWorker(config.Workers, river.WorkFunc(func(_ context.Context, j *river.Job[job]) error {
		handle(j.Args)
		return nil
	}))
	client, db := must(river.NewClient(driver, config)), d.open()
	return taskQueue{
		submit: func(j job) { must(client.Insert(background, j, nil)) },
		submitMany: func(jobs []job) {
			params := make([]river.InsertManyParams, len(jobs))
			for i, j := range jobs {
				params[i].Args = j
			}
			must(client.InsertManyFast(background, params))
		},
		start: func() { check(client.Start(background)) },
		finished: func() bool {
			var left int
			check(db.QueryRow("SELECT count(*) FROM (SELECT 1 FROM river_job WHERE state IN ('available', 'running') ORDER BY state LIMIT 1) j").Scan(&left))
			return left == 0
		},
		close: func() { check(client.Stop(background)); db.Close(); closePool() },
	}
}
