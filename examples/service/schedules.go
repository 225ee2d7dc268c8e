package main

import (
	"go.opentelemetry.io/otel/metric"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// newSchedules returns the service's own schedules. Those of the tenants are stored: see tenants.go.
func newSchedules(cfg config, db database, tasks *workload.Scheduler, meters metric.MeterProvider) (*belfry.Scheduler, error) {
	// With Exclusive and Recover, each occurrence becomes exactly one task, whichever replica dies.
	return belfry.New(belfry.Options{Guard: db.Guard(), MeterProvider: meters}, belfry.ScheduleDefinition{
		Name: "billing", Trigger: cfg.Billing.Trigger, Exclusive: true, Recover: true,
		Job: bill.Job(tasks, func(run belfry.ScheduledRun) billArgs {
			return billArgs{Period: run.DueAt, Customers: cfg.Billing.Customers}
		}),
	})
}
