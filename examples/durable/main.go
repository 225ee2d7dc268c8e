// Command durable submits a long task, shows its progress, and kills the worker process halfway.
// A second worker resumes the task from its last checkpoint.
//
// It uses a temporary SQLite file, or PostgreSQL with -postgres URL. There it leaves its tables in
// the schema belfry_example.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload"
)

var (
	postgresURL = flag.String("postgres", "", "use the PostgreSQL database at this `URL`")
	sqlitePath  = flag.String("sqlite", "", "use the SQLite file at this `path`, and not a temporary one")
	workerName  = flag.String("worker", "", "run as the worker with this `name`")
)

func main() {
	flag.Parse()
	run := supervise
	if *workerName != "" {
		run = work
	}
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// exportKind is shared by those who submit the task and those who run it. Its argument is a number
// of pages.
var exportKind = workload.NewKind[int, exported]("export", workload.TaskOptions{})

// exported is both the checkpoint and the result.
type exported struct {
	Pages int
	By    map[string]int // how many each worker did
}

func export(ctx context.Context, t *workload.Task, pages int) (exported, error) {
	done := exported{By: map[string]int{}}
	if _, err := t.LastCheckpoint(&done); err != nil {
		return done, err
	}
	for done.Pages < pages {
		select {
		case <-time.After(200 * time.Millisecond): // the work; a crash repeats at most this one page
		case <-ctx.Done():
			return done, context.Cause(ctx)
		}
		done.Pages++
		done.By[*workerName]++
		if err := t.Checkpoint(ctx, done); err != nil {
			return done, err
		}
		if err := t.ReportProgress(ctx, float64(done.Pages)/float64(pages), fmt.Sprint("page ", done.Pages)); err != nil {
			return done, err
		}
	}
	return done, nil
}

// work is what each worker of a service would do.
func work(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() { // a service would use signal.NotifyContext
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	return withScheduler(ctx, func(s *workload.Scheduler) error {
		if err := exportKind.Handle(s, export); err != nil {
			return err
		}
		return s.Run(ctx)
	})
}

func withScheduler(ctx context.Context, use func(*workload.Scheduler) error) error {
	db, err := open(ctx)
	if err != nil {
		return err
	}
	defer db.Close()
	s, err := workload.New(workload.Options{
		Store:    db.Tasks(),
		Instance: *workerName,
		Lease:    2 * time.Second, // how long a crash holds up a task; 30 s by default
		Logger:   slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
	})
	if err != nil {
		return err
	}
	defer s.Close()
	return use(s)
}

type database interface {
	Tasks() workload.Store
	Close() error
}

func open(ctx context.Context) (database, error) {
	if *postgresURL == "" {
		return sqlite.Open(ctx, *sqlitePath, sqlite.Options{})
	}
	pool, err := pgxpool.New(ctx, *postgresURL)
	if err != nil {
		return nil, err
	}
	defer pool.Close() // Belfry takes only its settings; a service would keep it for its own queries
	return postgres.Open(ctx, pool, postgres.Options{Schema: "belfry_example"})
}
