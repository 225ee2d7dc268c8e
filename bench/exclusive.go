package main

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/redisguard"
)

// exclusiveRows are schedules that run once across a fleet. Redis keeps nothing on disk, for either
// library, and PostgreSQL commits durably.
func exclusiveRows() []row {
	beside := func(on store, target float64, start startInstance) row {
		return row{
			name: "exclusive", job: "1,000 exclusive schedules due at once on 3 instances, p99", store: on, unit: milliseconds,
			contenders: []contender{ours(start.measure(true)), peer("gocron", target, startInstance(gocronOnRedis).measure(false))},
		}
	}
	return []row{beside(onRedis, 4, belfryOnRedis), beside(onPostgres, 3, belfryOnPostgres)}
}

const everySecond = "* * * * * *"

// startInstance starts one instance of a fleet, with connections of its own. Its jobs call ran with
// their number and their due time.
type startInstance func(at site, schedules int, ran func(job int, due time.Time)) (stop func())

// measure lets one tick pass to warm the connections, and measures the next two. An occurrence that
// runs twice counts with its earlier start. If strict, that or a missing one fails the measurement.
func (start startInstance) measure(strict bool) func(site) result {
	const instances, ticks = 3, 2
	type occurrence struct {
		job  int
		tick int64
	}
	return func(at site) result {
		var mu sync.Mutex
		schedules, starts := scaled(1000), map[occurrence][]time.Duration{}
		for range instances {
			defer start(at, schedules, func(job int, due time.Time) {
				late, o := time.Since(due), occurrence{job, due.Unix()}
				mu.Lock()
				defer mu.Unlock()
				starts[o] = append(starts[o], late)
			})()
		}
		first := time.Now().Unix() + 2
		time.Sleep(time.Until(time.Unix(first+ticks, 0).Add(-400 * time.Millisecond)))

		mu.Lock()
		defer mu.Unlock()
		var lateness []time.Duration
		doubled := 0
		for o, runs := range starts {
			if o.tick >= first && o.tick < first+ticks {
				lateness = append(lateness, runs[0])
				doubled += len(runs) - 1
			}
		}
		res := result{Value: percentile(lateness, 99)}
		missing := ticks*schedules - len(lateness)
		if doubled > 0 || missing > 0 {
			res.Note = fmt.Sprintf("%d doubled and %d missing, of %d", doubled, missing, ticks*schedules)
		}
		if strict {
			expect("occurrences gone wrong", res.Note, "")
		}
		return res
	}
}

func belfryOnRedis(at site, schedules int, ran func(int, time.Time)) func() {
	client := redis.NewClient(&redis.Options{Addr: at.PlainRedis})
	return startExclusive(redisguard.New(client, redisguard.Options{}), client.Close, schedules, ran)
}

func belfryOnPostgres(at site, schedules int, ran func(int, time.Time)) func() {
	db := openPostgres(at.Database)
	return startExclusive(db.Guard(), db.Close, schedules, ran)
}

func startExclusive(guard belfry.Guard, closeGuard func() error, schedules int, ran func(int, time.Time)) (stop func()) {
	definitions := make([]belfry.ScheduleDefinition, schedules)
	for i := range definitions {
		definitions[i] = belfry.ScheduleDefinition{
			Name: strconv.Itoa(i), Trigger: belfry.Cron(everySecond), Exclusive: true,
			Job: func(_ context.Context, run belfry.ScheduledRun) error {
				ran(i, run.DueAt)
				return nil
			},
		}
	}
	s := must(belfry.New(belfry.Options{Guard: guard, Logger: quiet}, definitions...))
	check(s.Start(background))
	return func() {
		check(s.Close())
		check(closeGuard())
	}
}

func gocronOnRedis(at site, schedules int, ran func(int, time.Time)) func() {
	client := redis.NewClient(&redis.Options{Addr: at.PlainRedis})
	s := must(gocron.NewScheduler(gocron.WithDistributedLocker(redsyncLocker{redsync.New(goredis.NewPool(client))})))
	for i := range schedules {
		task := gocron.NewTask(func() { ran(i, time.Now().Truncate(time.Second)) })
		must(s.NewJob(gocron.CronJob(everySecond, true), task, gocron.WithName(strconv.Itoa(i))))
	}
	s.Start()
	return func() {
		check(s.Shutdown())
		check(client.Close())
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
