package postgres_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/postgres"
)

func TestJobsThatExhaustThePoolKeepTheirClaims(t *testing.T) {
	const jobs, lease = 2, 3 * time.Second
	pool := newPool(t, fmt.Sprint(serverURL(t), "&pool_max_conns=", jobs))
	db := openDB(t, pool, postgres.Options{Schema: newName()})
	s, err := belfry.New(belfry.Options{Guard: db.Guard(), DefaultLease: lease, Logger: slog.New(slog.DiscardHandler)})
	check(t, err)
	defer s.Close()

	var holding sync.WaitGroup
	holding.Add(jobs)
	results := make(chan error, jobs)
	job := func(ctx context.Context, _ belfry.ScheduledRun) error {
		conn, err := pool.Acquire(ctx)
		if holding.Done(); err == nil {
			defer conn.Release()
			holding.Wait()
			_, err = conn.Exec(ctx, "SELECT pg_sleep($1)", lease.Seconds())
		}
		results <- err
		return err
	}
	for i := range jobs {
		check(t, s.Add(belfry.ScheduleDefinition{Name: fmt.Sprint(i), Trigger: belfry.FixedDelay(time.Hour), Job: job, Exclusive: true}))
	}
	check(t, s.Start(t.Context()))
	for range jobs {
		check(t, <-results)
	}
}
