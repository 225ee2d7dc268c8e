package main

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

func newSchedules(cfg config, db database, tasks *workload.Scheduler, meters metric.MeterProvider) (*belfry.Scheduler, error) {
	s, err := belfry.New(belfry.Options{Guard: db.Guard(), MeterProvider: meters})
	if err != nil {
		return nil, err
	}
	return s, s.Add(
		// With Exclusive and Recover, each occurrence becomes exactly one task, whichever replica dies.
		belfry.ScheduleDefinition{
			Name: "billing", Trigger: cfg.Billing.Trigger, Exclusive: true, Recover: true,
			Job: bill.Job(tasks, func(run belfry.ScheduledRun) billArgs {
				return billArgs{Period: run.DueAt, Customers: cfg.Billing.Customers}
			}),
		},
		// This one is not exclusive, since every replica needs the tenants' schedules.
		belfry.ScheduleDefinition{
			Name: "tenants:sync", Trigger: belfry.FixedDelay(5 * time.Second),
			Job: func(context.Context, belfry.ScheduledRun) error { return syncTenants(s, tasks, cfg.path) },
		},
	)
}

// syncTenants gives each tenant a schedule, and takes away those of tenants that have gone. The file
// stands in for your table of tenants. If it cannot be read, the schedules stay as they are.
func syncTenants(s *belfry.Scheduler, tasks *workload.Scheduler, path string) error {
	cfg, err := loadConfig(path)
	if err != nil {
		return err
	}
	var defs []belfry.ScheduleDefinition
	for name, tenant := range cfg.Tenants {
		defs = append(defs, belfry.ScheduleDefinition{
			Name: "digest:" + name, Trigger: tenant.Digest, Exclusive: true, Recover: true,
			MaxLateness: time.Hour, // after a long outage, a stale digest is worse than none
			Job:         digest.Job(tasks, func(belfry.ScheduledRun) string { return name }),
		})
	}
	return s.Sync("tenants", defs...)
}
