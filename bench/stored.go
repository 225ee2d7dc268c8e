package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

const storedBurstJob = "1,000 stored schedules due at once, p99"

// storedScheduleRows are schedules that are rows of a database, beside DBOS's.
func storedScheduleRows() []row {
	return row{name: "stored", job: storedBurstJob, unit: milliseconds, contenders: []contender{
		ours(belfryStoredBurst), peer(dbosLibrary, 4, dbosStoredBurst),
	}}.on(everyStore...)
}

// storedBurst records how late each of 1,000 schedules starts that are all due at one moment.
type storedBurst struct {
	schedules int
	due       time.Time

	mu       sync.Mutex
	lateness map[int]time.Duration // by the schedule's number
}

// newStoredBurst picks a moment that leaves time to store the schedules. It is not a minute's last
// second, so that one cron expression can name the next second too.
func newStoredBurst() *storedBurst {
	due := time.Now().Add(2500 * time.Millisecond).Truncate(time.Second)
	if due.Second() == 59 {
		due = due.Add(time.Second)
	}
	return &storedBurst{schedules: scaled(1000), due: due, lateness: map[int]time.Duration{}}
}

// cron names the moment and the second after it. DBOS delays a run by up to a tenth of the time until
// the next, and has no setting for that, so this gives it the least delay that it can have.
func (b *storedBurst) cron() string {
	return fmt.Sprintf("%d,%d * * * * *", b.due.Second(), b.due.Second()+1)
}

func (b *storedBurst) record(schedule int, due time.Time) {
	late := time.Since(due)
	if !due.Equal(b.due) {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	expect("an earlier run of the same occurrence", b.lateness[schedule], 0)
	b.lateness[schedule] = late
}

// await returns the 99th percentile, once every schedule has run.
func (b *storedBurst) await() result {
	expect("the schedules were stored in time", time.Until(b.due) > 100*time.Millisecond, true)
	time.Sleep(time.Until(b.due) - 50*time.Millisecond)
	restartProfile()
	var samples []time.Duration
	waitUntil(func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		if len(b.lateness) == b.schedules {
			samples = slices.Collect(maps.Values(b.lateness))
		}
		return samples != nil
	})
	return result{Value: percentile(samples, 99)}
}

// reportKind is what stored schedules submit. Its argument is the schedule's number.
var reportKind = workload.NewKind[int, struct{}]("report", workload.TaskOptions{})

func belfryStoredBurst(at site) result {
	near, q := openBelfry(at.near().Database, setup{}), openBelfry(at.Database, setup{})
	defer near.close()
	defer q.close()
	b := newStoredBurst()
	check(reportKind.Handle(q.Scheduler, func(_ context.Context, t *workload.Task, schedule int) (struct{}, error) {
		run, _ := t.ScheduledRun()
		b.record(schedule, run.DueAt)
		return struct{}{}, nil
	}))
	check(q.Start(background))

	// The names fall all over those of the million, and the schedules go, since that fill is used again.
	name := func(i int) string { return scheduleName(i*1000) + "-due" }
	callEach(b.schedules, 64, func(i int) {
		check(reportKind.Schedule(background, near.Scheduler, name(i), belfry.Cron(b.cron()), i, workload.ScheduleOptions{}))
	})
	defer callEach(b.schedules, 64, func(i int) { check(near.Schedules().Delete(background, name(i))) })
	return b.await()
}

func scheduleName(i int) string { return fmt.Sprintf("report-%07d", i) }

func dbosStoredBurst(at site) result {
	near, r := openDBOS(at.near().Database), openDBOS(at.Database)
	defer near.close()
	defer r.close()
	near.registerQueue(setup{})
	b := newStoredBurst()
	dbos.RegisterWorkflow(r.Context, func(_ dbos.Context, input dbos.ScheduledWorkflowInput) (any, error) {
		b.record(must(dbos.DecodeScheduleContext[int](input)), input.ScheduledTime)
		return true, nil
	}, dbos.WithWorkflowName("report"))

	specs := make([]dbos.ScheduleSpec, b.schedules)
	for i := range specs {
		specs[i] = dbos.ScheduleSpec{ScheduleName: strconv.Itoa(i), Schedule: b.cron(), WorkflowName: "report", Context: i, QueueName: queueName(0)}
	}
	check(dbos.ApplySchedules(near.Context, specs))
	r.launch()
	return b.await()
}
