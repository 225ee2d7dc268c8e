//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// The suites of features that no peer has.
func init() {
	suites["snapshots"] = snapshots
	suites["sync"] = syncs
	suites["options"] = runOptions
	suites["checkpoints"] = onPostgres(checkpoints)
}

func idleDefinitions(n int) []belfry.ScheduleDefinition {
	names, specs := yearly(n, 86_400)
	defs := make([]belfry.ScheduleDefinition, n)
	for i := range defs {
		defs[i] = belfry.ScheduleDefinition{Name: names[i], Trigger: belfry.Cron(specs[i]), Job: func(context.Context, belfry.ScheduledRun) error { return nil }}
	}
	return defs
}

func started(defs ...belfry.ScheduleDefinition) *belfry.Scheduler {
	s := must(belfry.New(belfry.Options{Logger: quiet}, defs...))
	check(s.Start(background))
	return s
}

// each returns the time of do in ns, divided by n. It repeats a quick one.
func each(n int, do func()) result {
	began, calls := time.Now(), 0
	for ; time.Since(began) < 200*time.Millisecond; calls++ {
		do()
	}
	return result{value: float64(time.Since(began)) / float64(n*calls)}
}

func snapshots() {
	for _, n := range []int{100, 100_000, 1_000_000} {
		defs := idleDefinitions(n)
		s := started(defs...)
		timed := func(name string, do func()) contender {
			return contender{name: name, measure: func() result { return each(n, do) }}
		}
		list(fmt.Sprintf("Snapshots of %d schedules, for each schedule", n), "ns",
			timed("State", func() {
				for i := range defs {
					s.State(defs[i].Name)
				}
			}),
			timed("States", func() { mustEqual(len(s.States()), n) }),
			timed("Describe", func() { mustEqual(len(belfry.Describe(s).Schedules), n) }),
			timed("Summaries", func() { s.Summaries()(func(belfry.Summary) bool { return true }) }))
		check(s.Close())
	}
}

func syncs() {
	for _, n := range []int{200, 20_000, 200_000} {
		defs := idleDefinitions(n + n/100)
		from := func(name string, before, after []belfry.ScheduleDefinition) contender {
			return contender{name: name, measure: func() result {
				s := started()
				defer s.Close()
				check(s.Sync("tenants", before...))
				began := time.Now()
				check(s.Sync("tenants", after...))
				return result{value: time.Since(began).Seconds() * 1e3}
			}}
		}
		list(fmt.Sprintf("Sync of %d schedules", n), "ms",
			from("all new", nil, defs[:n]), from("none changed", defs[:n], defs[:n]), from("1% replaced", defs[:n], defs[n/100:]))
	}
}

func runOptions() {
	traces := sdktrace.NewTracerProvider(sdktrace.WithBatcher(tracetest.NewNoopExporter()))
	defer func() { check(traces.Shutdown(background)) }()
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	failOnce := func(next belfry.Job) belfry.Job {
		return func(ctx context.Context, run belfry.ScheduledRun) error {
			if run.Attempt == 1 {
				return errors.New("the first attempt fails")
			}
			return next(ctx, run)
		}
	}
	for _, n := range []int{1000, 10_000} {
		with := func(name string, o belfry.Options, d belfry.ScheduleDefinition) contender {
			return contender{name: name, measure: staggered(func(int) scheduler { return belfryWith(o, d) }, n)}
		}
		list(fmt.Sprintf("%d staggered schedules: CPU per run", n), "µs",
			with("plain", belfry.Options{}, belfry.ScheduleDefinition{}),
			with("Timeout", belfry.Options{}, belfry.ScheduleDefinition{Timeout: time.Minute}),
			with("Jitter", belfry.Options{}, belfry.ScheduleDefinition{Jitter: 100 * time.Millisecond}),
			with("two attempts", belfry.Options{Middleware: []func(belfry.Job) belfry.Job{failOnce}},
				belfry.ScheduleDefinition{Retry: belfry.RetryPolicy{MaxAttempts: 2, Backoff: 10 * time.Millisecond}}),
			with("metrics", belfry.Options{MeterProvider: meters}, belfry.ScheduleDefinition{}),
			with("metrics and spans", belfry.Options{MeterProvider: meters, TracerProvider: traces}, belfry.ScheduleDefinition{}))
	}
}

func checkpoints(postgres databases) {
	for _, size := range []int{100, 10_000, 100_000} {
		on := func(name string, fresh databases) contender {
			return contender{name: name, measure: func() result {
				if fresh == nil {
					return checkpointRate(nil, size)
				}
				d, drop := fresh()
				defer drop()
				store, closeStore := d.tasks()
				defer closeStore()
				return checkpointRate(store, size)
			}}
		}
		list(fmt.Sprintf("64 tasks checkpoint %d bytes", size), "writes/s", on("memory", nil), on("SQLite", sqliteDatabases), on("PostgreSQL", postgres))
	}
}

func checkpointRate(store workload.Store, size int) result {
	s := must(workload.New(workload.Options{Store: store}))
	defer s.Close()
	state, total, began := strings.Repeat("x", size), 0, time.Now()
	check(doubling.Handle(s, func(ctx context.Context, t *workload.Task, _ int) (n int, _ error) {
		for ; time.Since(began) < time.Second; n++ {
			check(t.Checkpoint(ctx, state[n%2:]))
		}
		return n, nil
	}))
	check(s.Start(background))
	for _, id := range must(doubling.SubmitMany(background, s, make([]int, 64), workload.TaskOptions{})) {
		total += must(doubling.Result(s, id).Await(background))
	}
	return rate(total, began)
}
