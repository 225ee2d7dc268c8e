package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/belfry-go/belfry/workload"
)

type billArgs struct {
	Period    time.Time `json:"period"`
	Customers int       `json:"customers"`
}

var (
	bill   = workload.NewKind[billArgs, int]("bill", workload.TaskOptions{Queue: "billing", Timeout: time.Hour})
	digest = workload.NewKind[string, struct{}]("digest", workload.TaskOptions{Queue: "mail", Timeout: time.Minute})
)

func newTasks(db database, meters metric.MeterProvider) (*workload.Scheduler, error) {
	s, err := workload.New(workload.Options{
		Store: db.Tasks(), MeterProvider: meters, Queues: map[string]int{"billing": 1},
		MinScheduleGap: 10 * time.Second, // for the tenants' triggers; in earnest, something like an hour
	})
	if err != nil {
		return nil, err
	}
	return s, errors.Join(bill.Handle(s, billCustomers), digest.Handle(s, sendDigest))
}

// billCustomers goes on from its last checkpoint. A crash can come between an invoice and its
// checkpoint, so a real invoice needs an idempotency key, such as the period and the customer.
func billCustomers(ctx context.Context, task *workload.Task, args billArgs) (int, error) {
	var done int
	if _, err := task.LastCheckpoint(&done); err != nil {
		return 0, err
	}
	for done < args.Customers {
		if err := pretendToWork(ctx); err != nil {
			return 0, err
		}
		done++
		if err := task.Checkpoint(ctx, done); err != nil {
			return 0, err
		}
		if err := task.ReportProgress(ctx, float64(done)/float64(args.Customers), fmt.Sprintf("%d of %d customers", done, args.Customers)); err != nil {
			return 0, err
		}
	}
	slog.InfoContext(ctx, "billed", "period", args.Period, "customers", done)
	return done, nil
}

func sendDigest(ctx context.Context, _ *workload.Task, tenant string) (struct{}, error) {
	err := pretendToWork(ctx)
	if err == nil {
		slog.InfoContext(ctx, "sent a digest", "tenant", tenant)
	}
	return struct{}{}, err
}

// pretendToWork stands in for a call to a payment or mail provider.
func pretendToWork(ctx context.Context) error {
	select {
	case <-time.After(75 * time.Millisecond):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
