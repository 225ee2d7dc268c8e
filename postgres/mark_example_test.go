package postgres_test

import (
	"context"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/postgres"
)

// Each month is billed exactly once, even if an instance crashes or freezes during the run.
func ExampleDB_MarkRun() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		panic(err)
	}
	defer pool.Close()
	db, err := postgres.Open(ctx, pool, postgres.Options{})
	if err != nil {
		panic(err)
	}
	defer db.Close()

	bill := func(ctx context.Context, run belfry.ScheduledRun) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			first, err := db.MarkRun(ctx, tx, run)
			if err != nil || !first {
				return err
			}
			_, err = tx.Exec(ctx, "INSERT INTO invoices (account, month) SELECT id, $1 FROM accounts", run.DueAt)
			return err
		})
	}
	s, err := belfry.New(belfry.Options{Guard: db.Guard()}, belfry.ScheduleDefinition{
		Name: "billing", Trigger: belfry.Cron("@monthly"), Job: bill,
		Exclusive: true, Recover: true, Retry: belfry.RetryPolicy{MaxAttempts: 10},
	})
	if err != nil {
		panic(err)
	}
	if err := s.Run(ctx); err != nil {
		panic(err)
	}
}
