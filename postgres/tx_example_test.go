package postgres_test

import (
	"context"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/workload"
)

// The user and the task that welcomes them are saved together, or not at all.
func ExampleDB_Tx() {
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
	s, err := workload.New(workload.Options{Store: db.Tasks()})
	if err != nil {
		panic(err)
	}
	defer s.Close()

	welcome := workload.NewKind[string, struct{}]("welcome", workload.TaskOptions{})
	const email = "new.user@example.com"
	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "INSERT INTO users (email) VALUES ($1)", email); err != nil {
			return err
		}
		_, err := welcome.Submit(ctx, s, email, workload.TaskOptions{Tx: db.Tx(tx)})
		return err
	})
	if err != nil {
		panic(err)
	}
}
