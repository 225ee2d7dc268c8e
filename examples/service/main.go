// Command service is a service to copy. It feeds durable tasks from an exclusive schedule in a file, lets
// tenants store schedules of their own over HTTP, serves the dashboard and Prometheus metrics, and drains
// on SIGTERM.
//
// This file wires the parts by hand, and fx.go wires the same parts with uber/fx. Keep one.
package main

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"
	_ "time/tzdata" // for CRON_TZ in a container without zone files
)

func main() {
	path := flag.String("config", "service.toml", "the configuration `file`")
	withFx := flag.Bool("fx", false, "wire the service with uber/fx")
	flag.Parse()

	cfg, err := loadConfig(*path)
	if err == nil && *withFx {
		err = runFx(cfg)
	} else if err == nil {
		err = run(cfg)
	}
	if err != nil {
		slog.Error("service failed", "error", err)
		os.Exit(1)
	}
}

func run(cfg config) error {
	ctx, restoreSignals := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer restoreSignals()

	db, err := openDatabase(ctx, cfg)
	if err != nil {
		return err
	}
	defer db.Close()
	meters, err := newMeterProvider()
	if err != nil {
		return err
	}
	tasks, err := newTasks(db, meters)
	if err != nil {
		return err
	}
	defer tasks.Close()
	schedules, err := newSchedules(cfg, db, tasks, meters)
	if err != nil {
		return err
	}
	defer schedules.Close()
	server := newServer(cfg, schedules, tasks)

	if err := server.start(ctx); err != nil {
		return err
	}
	if err := errors.Join(tasks.Start(ctx), schedules.Start(ctx)); err != nil {
		return err
	}
	<-ctx.Done()
	restoreSignals() // a second signal kills

	// Schedules stop first, since they feed the tasks. The server stops last, to show the drain.
	slog.Info("draining")
	return errors.Join(inTime(schedules.Drain)(), inTime(tasks.Drain)(), inTime(server.Shutdown)())
}

// stepTimeout is how long each of the three steps of stopping may take. A task that needs longer is
// cancelled, and goes on from its checkpoint in another replica or after the restart.
const stepTimeout = 8 * time.Second

func inTime(stop func(context.Context) error) func() error {
	return func() error {
		ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
		defer cancel()
		return stop(ctx)
	}
}
