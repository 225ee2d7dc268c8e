package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/redisguard"
)

func init() { suites["fleet"] = fleetSuite }

const (
	fleetInstances = 3 // in this process, each with its own connections
	fleetSchedules = 1000
	fleetTicks     = 3
	fleetCron      = "* * * * * *"
)

// fleetSuite runs Redis without persistence, for both libraries, and PostgreSQL with durable commits.
func fleetSuite() {
	redisServer := must(testserver.StartRedis())
	defer redisServer.Close()
	postgresServer := must(testserver.StartPostgres())
	defer postgresServer.Close()

	gocronOnRedis := func() result { return fleetBurst(gocronInstance(redisServer.Addr)) }
	for _, store := range []guardStore{redisStore(redisServer.Addr), postgresStore(postgresServer.Addr)} {
		compare("1,000 exclusive schedules due at once on 3 instances, p99 start lateness: "+store.name, "ms",
			contender{name: "belfry, " + store.name, measure: func() result { return fleetBurst(belfryInstance(store)) }},
			contender{name: "gocron, Redis lock", target: 2, measure: gocronOnRedis},
		)
	}
}

// guardStore opens guards on one server. Those with the same namespace share their records.
type guardStore struct {
	name string
	open func(namespace string) (guard belfry.Guard, closeGuard func() error)
}

func redisStore(addr string) guardStore {
	return guardStore{"Redis", func(namespace string) (belfry.Guard, func() error) {
		client := redis.NewClient(&redis.Options{Addr: addr})
		return redisguard.New(client, redisguard.Options{Prefix: namespace}), client.Close
	}}
}

func postgresStore(addr string) guardStore {
	return guardStore{"PostgreSQL", func(namespace string) (belfry.Guard, func() error) {
		pool := must(pgxpool.New(context.Background(), testserver.PostgresURL(addr)))
		defer pool.Close()
		db := must(postgres.Open(context.Background(), pool, postgres.Options{Schema: namespace}))
		return db.Guard(), db.Close
	}}
}

// fleetInstance starts one instance, whose jobs call ran with their number and due time.
type fleetInstance func(namespace string, ran func(job int, due time.Time)) (stop func())

// fleetBurst lets one tick pass to warm the connections, and measures the next few. An occurrence
// that runs twice counts with its earlier start.
func fleetBurst(start fleetInstance) result {
	type occurrence struct {
		job  int
		tick int64
	}
	var (
		mu         sync.Mutex
		first      atomic.Int64
		lateness   []time.Duration
		seen       = make(map[occurrence]bool, fleetTicks*fleetSchedules)
		duplicates int
	)
	ran := func(job int, due time.Time) {
		late, o := time.Since(due), occurrence{job, due.Unix() - first.Load()}
		if o.tick < 0 || o.tick >= fleetTicks {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		if seen[o] {
			duplicates++
		} else {
			seen[o], lateness = true, append(lateness, late)
		}
	}
	namespace := rand.Text()
	var stops []func()
	for range fleetInstances {
		stops = append(stops, start(namespace, ran))
	}
	first.Store(time.Now().Unix() + 2)
	time.Sleep(time.Until(time.Unix(first.Load()+fleetTicks, 0).Add(-400 * time.Millisecond)))
	for _, stop := range stops {
		stop()
	}
	const all = fleetTicks * fleetSchedules
	return result{p99(lateness), fmt.Sprintf("%d duplicates and %d missing in %d", duplicates, all-len(seen), all)}
}

func belfryInstance(store guardStore) fleetInstance {
	return func(namespace string, ran func(int, time.Time)) func() {
		defs := make([]belfry.ScheduleDefinition, fleetSchedules)
		for i := range defs {
			defs[i] = belfry.ScheduleDefinition{
				Name: fmt.Sprint("job", i), Trigger: belfry.Cron(fleetCron), Exclusive: true,
				Job: func(_ context.Context, run belfry.ScheduledRun) error {
					ran(i, run.DueAt)
					return nil
				},
			}
		}
		guard, closeGuard := store.open(namespace)
		s := must(belfry.New(belfry.Options{Guard: guard, Logger: slog.New(slog.DiscardHandler)}, defs...))
		check(s.Start(context.Background()))
		return func() {
			check(s.Close())
			check(closeGuard())
		}
	}
}

func gocronInstance(addr string) fleetInstance {
	return func(namespace string, ran func(int, time.Time)) func() {
		client := redis.NewClient(&redis.Options{Addr: addr})
		s := must(gocron.NewScheduler(gocron.WithDistributedLocker(redsyncLocker{redsync.New(goredis.NewPool(client))})))
		for i := range fleetSchedules {
			task := gocron.NewTask(func() { ran(i, time.Now().Truncate(time.Second)) })
			must(s.NewJob(gocron.CronJob(fleetCron, true), task, gocron.WithName(fmt.Sprint(namespace, i))))
		}
		s.Start()
		return func() {
			check(s.Shutdown())
			check(client.Close())
		}
	}
}

// redsyncLocker stands in for the module gocron-redis-lock. Like that, it takes a redsync mutex named
// after the job, and frees it when the job returns. It tries once, or every loser would run late.
type redsyncLocker struct{ *redsync.Redsync }

type redsyncLock struct{ *redsync.Mutex }

func (l redsyncLocker) Lock(ctx context.Context, name string) (gocron.Lock, error) {
	mutex := l.NewMutex(name, redsync.WithTries(1))
	return redsyncLock{mutex}, mutex.LockContext(ctx)
}

func (l redsyncLock) Unlock(ctx context.Context) error {
	_, err := l.UnlockContext(ctx)
	return err
}
