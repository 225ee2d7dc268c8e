// Command fleet starts three processes that share an exclusive schedule through one SQLite file. It
// kills one in the middle of a run, and shows that another takes over and finishes that occurrence.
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

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/sqlite"
)

func main() {
	name := flag.String("instance", "", "run as the instance with this name")
	path := flag.String("db", "", "the file that the instances share")
	flag.Parse()

	var err error
	if *name == "" {
		err = supervise()
	} else {
		err = instance(*name, *path)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// instance is what each replica of a service would do.
func instance(name, path string) error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() { // a service would use signal.NotifyContext
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()

	db, err := sqlite.Open(ctx, path, sqlite.Options{})
	if err != nil {
		return err
	}
	defer db.Close()

	say := func(what string, run belfry.ScheduledRun) {
		fmt.Println(name, what, run.DueAt.UTC().Format(time.TimeOnly), run.Attempt, run.Token)
	}
	s, err := belfry.New(belfry.Options{
		Guard:    db.Guard(),
		Instance: name,
		Logger:   slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
	}, belfry.ScheduleDefinition{
		Name:      "invoices",
		Trigger:   belfry.Cron("*/2 * * * * *"),
		Exclusive: true,
		Recover:   true,        // without it, a run that crashes is reported and not repeated
		Lease:     time.Second, // how long a crash blocks the schedule; 30 s by default
		Job: func(ctx context.Context, run belfry.ScheduledRun) error {
			say("started", run)
			select {
			case <-time.After(500 * time.Millisecond):
				say("finished", run)
				return nil
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		},
	})
	if err != nil {
		return err
	}
	return s.Run(ctx)
}
