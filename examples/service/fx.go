package main

import (
	"context"
	"log/slog"

	"go.uber.org/fx"
	"go.uber.org/fx/fxevent"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// runFx does what run does, under uber/fx.
func runFx(cfg config) error {
	app := fx.New(
		fx.Supply(cfg),
		fx.Provide(context.Background, openDatabase, newMeterProvider, newTasks, newSchedules, newServer),

		// Hooks start in this order, and stop in reverse. Start does not keep its context's deadline,
		// so it fits a hook as it is.
		fx.Invoke(func(life fx.Lifecycle, db database, server *server, tasks *workload.Scheduler, schedules *belfry.Scheduler) {
			life.Append(fx.StopHook(db.Close))
			life.Append(fx.StartStopHook(server.start, inTime(server.Shutdown)))
			life.Append(fx.StartStopHook(tasks.Start, inTime(tasks.Drain)))
			life.Append(fx.StartStopHook(schedules.Start, inTime(schedules.Drain)))
		}),

		fx.WithLogger(func() fxevent.Logger {
			logger := &fxevent.SlogLogger{Logger: slog.Default()}
			logger.UseLogLevel(slog.LevelDebug)
			return logger
		}),
	)
	signals := app.Wait()
	starting, cancel := context.WithTimeout(context.Background(), app.StartTimeout())
	defer cancel()
	if err := app.Start(starting); err != nil {
		return err
	}
	<-signals

	// Each hook has its own deadline. Past one given here fx would return at once, before a cancelled
	// task had been put back in its queue.
	slog.Info("draining")
	return app.Stop(context.Background())
}
