package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/sqlite"
)

func init() { suites["fleet-idle"] = idleFleetSuite }

const idleSchedules = 20_000

// idleFleetSuite has no peer. It starts a scheduler on each store in turn, and then counts their
// calls over one period of the batched read.
func idleFleetSuite() {
	redisServer := must(testserver.StartRedis())
	defer redisServer.Close()
	postgresServer := must(testserver.StartPostgres())
	defer postgresServer.Close()
	dir := must(os.MkdirTemp("", "belfry-bench-"))
	defer os.RemoveAll(dir)

	defs := make([]belfry.ScheduleDefinition, idleSchedules)
	for i := range defs {
		defs[i] = belfry.ScheduleDefinition{
			Name: fmt.Sprint("job", i), Trigger: belfry.Once(time.Now().Add(time.Hour)), Exclusive: true,
			Job: func(context.Context, belfry.ScheduledRun) error { return nil },
		}
	}
	fmt.Printf("\n20,000 idle exclusive schedules, on an empty store\n")
	var reports []func()
	var began time.Time
	for _, store := range []guardStore{sqliteStore(dir), redisStore(redisServer.Addr), postgresStore(postgresServer.Addr)} {
		guard, closeGuard := store.open(rand.Text())
		counted := &countingGuard{Guard: guard}
		began = time.Now()
		s := must(belfry.New(belfry.Options{Guard: counted, Logger: slog.New(slog.DiscardHandler)}, defs...))
		check(s.Start(context.Background()))
		started := time.Since(began)
		for counted.written.Load() < idleSchedules && time.Since(began) < 10*time.Second {
			time.Sleep(time.Millisecond)
		}
		stored, written := time.Since(began), counted.written.Load()
		calls, busy := counted.calls.Load(), counted.busy.Load()
		reports = append(reports, func() {
			fmt.Printf("  %-12s New and Start %4d ms, %d records stored after %4d ms, then %d call(s) in 30 s, taking %d ms\n", store.name,
				started.Milliseconds(), written, stored.Milliseconds(), counted.calls.Load()-calls, (counted.busy.Load()-busy)/1e6)
			check(s.Close())
			check(closeGuard())
		})
	}
	time.Sleep(time.Until(began.Add(32 * time.Second)))
	for _, report := range reports {
		report()
	}
}

func sqliteStore(dir string) guardStore {
	return guardStore{"SQLite", func(namespace string) (belfry.Guard, func() error) {
		db := must(sqlite.Open(context.Background(), filepath.Join(dir, namespace), sqlite.Options{}))
		return db.Guard(), db.Close
	}}
}

type countingGuard struct {
	belfry.Guard
	calls, busy, written atomic.Int64 // busy is in nanoseconds
}

func (g *countingGuard) Load(ctx context.Context, names []string) ([]belfry.GuardRecord, error) {
	defer g.count(time.Now(), 0)
	return g.Guard.Load(ctx, names)
}

func (g *countingGuard) Swap(ctx context.Context, writes []belfry.GuardWrite) ([]belfry.GuardRecord, error) {
	defer g.count(time.Now(), len(writes))
	return g.Guard.Swap(ctx, writes)
}

func (g *countingGuard) count(began time.Time, writes int) {
	g.calls.Add(1)
	g.busy.Add(int64(time.Since(began)))
	g.written.Add(int64(writes))
}
