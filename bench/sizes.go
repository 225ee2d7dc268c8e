package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// sizedCall measures something at a size, and returns the time for each item or each call.
type sizedCall func(d database, n int) time.Duration

// sizeRows time each call at a size and at a tenth of it. An item should cost about the same at both.
func sizeRows() []row {
	tenfold := func(name, job string, size int, call sizedCall) []row {
		measure := func(size int) func(site) result {
			return func(at site) result { return result{Value: call(at.Database, scaled(size)).Seconds() * 1e6} }
		}
		return row{name: "tenfold-" + name, job: fmt.Sprintf(job, whole(size)), unit: microseconds, contenders: []contender{
			ours(measure(size)), peer("at a tenth", withinAFifth, measure(size/10)),
		}}.on(onPostgres, onSQLite)
	}
	return slices.Concat(
		tenfold("steps", "A step, in a workflow of %s", 10_000, inWorkflow(func(w workflows, n int) { expect("the sum", w.steps(n), sumBelow(n)) })),
		tenfold("sleeps", "A sleep and its replay, in a workflow of %s", 2000, timeSleeps),
		tenfold("children", "A child, of a parent with %s", 10_000, inWorkflow(func(w workflows, n int) { expect("the sum", w.children(n), sumBelow(n)) })),
		tenfold("output", "Write and read an item, of %s", 200_000, inWorkflow(func(w workflows, n int) { expectItems(w.write(n)(), n) })),
		tenfold("signals", "A round trip of a signal, of %s", 500, inWorkflow(func(w workflows, n int) { expect("the number", w.rally(n), n) })),
		tenfold("inbox", "Send a signal and later receive it, of %s", 2000, timeInbox),
		tenfold("submit-each", "`SubmitEach`, for each of %s", 10_000, timeSubmitEach),
		tenfold("count", "`Count` by metadata, for each of %s", 10_000, amongTasks(timeCount)),
		tenfold("bulk", "`CancelAll`, `RetryAll`, `CancelAll` and `DeleteAll`, for each of %s", 10_000, amongTasks(timeBulkCalls)),
		tenfold("set-limits", "`SetLimits`, for each of %s partitions", 10_000, amongTasks(timeSetLimits)),
		tenfold("replace", "Replace, `Find` and `Reschedule` a task, among %s", 10_000, amongTasks(timeChanges)),
		tenfold("pause", "`Pause`, `Stats` and `Resume`, among %s tasks", 10_000, amongTasks(timePause)),
		tenfold("schedule", "`Schedule`, for each of %s", 10_000, timeSchedule),
		tenfold("control", "`Pause`, `Get`, `Resume` and `List` of schedules, among %s", 10_000, timeScheduleControls),
		tenfold("backfill", "A run, in a `Backfill` of %s", 200, timeBackfill),
	)
}

func perItem(n int, do func()) time.Duration {
	restartProfile()
	return timeOf(do) / time.Duration(n)
}

// perCall returns the mean time of calls that are numbered from 0 to n-1, over and over.
func perCall(n int, do func(i int)) time.Duration {
	do(0) // to warm up
	restartProfile()
	calls, took := callFor(window()/3, 1, 0, func(call int) { do(call * 7919 % n) })
	return took / time.Duration(calls)
}

func inWorkflow(run func(w workflows, n int)) sizedCall {
	return func(d database, n int) time.Duration {
		w := openBelfryWorkflows(d)
		defer w.close()
		run(w, 2) // to warm up
		return perItem(n, func() { run(w, n) })
	}
}

func timeSleeps(d database, n int) time.Duration {
	w := openBelfryWorkflows(d)
	defer w.close()
	sleeper := workload.NewKind[int, int]("sleeper", workload.TaskOptions{})
	check(sleeper.Handle(w.Scheduler, func(ctx context.Context, t *workload.Task, n int) (int, error) {
		for range n {
			if err := t.Sleep(ctx, "nap", time.Millisecond); err != nil {
				return 0, err
			}
		}
		return n, nil
	}))
	must(submitTo(w, sleeper, 2).Await(background)) // to warm up
	return perItem(n, func() { expect("the sleeps", must(submitTo(w, sleeper, n).Await(background)), n) })
}

// timeInbox sends all the signals before their workflow has a handler.
func timeInbox(d database, n int) time.Duration {
	w := openBelfryWorkflows(d)
	defer w.close()
	collector, number := workload.NewKind[int, int]("collector", workload.TaskOptions{}), workload.NewSignal[int]("number")
	task := submitTo(w, collector, n)
	return perItem(n, func() {
		callEach(n, 8, func(i int) { check(number.Send(background, w.Scheduler, task.ID(), i, workload.SignalOptions{})) })
		check(collector.Handle(w.Scheduler, func(ctx context.Context, t *workload.Task, n int) (sum int, _ error) {
			for range n {
				value, _, err := number.Receive(ctx, t, 0)
				if err != nil {
					return 0, err
				}
				sum += value
			}
			return sum, nil
		}))
		expect("the sum", must(task.Await(background)), sumBelow(n))
	})
}

// detailed gives each task a key, metadata and a partition of its own.
var detailed = setup{Keyed: true, Metadata: true, Partitions: million}

func timeSubmitEach(d database, n int) time.Duration {
	q := openBelfry(d, detailed)
	defer q.close()
	q.submitAll(detailed.jobs(n, 2)) // to warm up
	jobs := detailed.jobs(0, n)
	took := perItem(n, func() { q.submitAll(jobs) })
	expect("tasks stored", q.stored(), n+2)
	return took
}

// amongTasks gives a measurement a store with n waiting tasks.
func amongTasks(measure func(q *belfryQueue, n int) time.Duration) sizedCall {
	return func(d database, n int) time.Duration {
		q := openBelfry(d, detailed)
		defer q.close()
		submitBacklog(q, detailed, n)
		d.analyze()
		return measure(q, n)
	}
}

func timeCount(q *belfryQueue, n int) time.Duration {
	tenant := workload.Filter{Metadata: map[string]string{"tenant": "tenant0"}}
	return perCall(n, func(int) { expect("tasks counted", must(q.Count(background, tenant)), (n+tenants-1)/tenants) }) / time.Duration(n)
}

func timeBulkCalls(q *belfryQueue, n int) time.Duration {
	return perItem(n, func() {
		for _, call := range []func(context.Context, workload.Filter) (int, error){q.CancelAll, q.RetryAll, q.CancelAll, q.DeleteAll} {
			expect("tasks changed", must(call(background, workload.Filter{Kind: kindName(0)})), n)
		}
	})
}

func timeSetLimits(q *belfryQueue, n int) time.Duration {
	check(q.Start(background)) // which makes a task of each partition ready, for SetLimits to visit
	waitUntil(func() bool { return len(must(q.store.Marks(background, 0, 1))) == 0 })
	took := perItem(n, func() { check(q.Queue("").SetLimits(background, ordered)) })
	expect("the limits", q.stats().Limits, ordered)
	return took
}

func timeChanges(q *belfryQueue, n int) time.Duration {
	return perCall(n, func(i int) {
		options := q.optionsOf(job{N: i})
		options.Replace = true
		replaced := must(q.kinds[0].Submit(background, q.Scheduler, job{i, "replaced"}, options))
		expect("the key was held", replaced.Existed(), true)
		expect("the task found", must(q.kinds[0].Find(background, q.Scheduler, keyOf(i))).ID(), replaced.ID())
		check(q.Reschedule(background, replaced.ID(), time.Now().Add(time.Hour)))
	})
}

func timePause(q *belfryQueue, n int) time.Duration {
	return perCall(n, func(int) {
		check(q.Queue("").Pause(background))
		expect("paused", q.stats().Paused, true)
		check(q.Queue("").Resume(background))
	})
}

func timeSchedule(d database, n int) time.Duration {
	q := openBelfry(d, setup{})
	defer q.close()
	took := perItem(n, func() { storeSchedules(q, n) })
	must(q.Schedules().Get(background, scheduleName(n-1)))
	return took
}

func timeScheduleControls(d database, n int) time.Duration {
	q := openBelfry(d, setup{})
	defer q.close()
	storeSchedules(q, n)
	d.analyze()
	schedules := q.Schedules()
	return perCall(n, func(i int) {
		check(schedules.Pause(background, scheduleName(i)))
		expect("paused", must(schedules.Get(background, scheduleName(i))).Paused, true)
		check(schedules.Resume(background, scheduleName(i)))
		page := must(schedules.List(background, workload.ScheduleFilter{Group: strconv.Itoa(i % scheduleGroups), Limit: 10}))
		expect("the first of the group", page.Schedules[0].Name, scheduleName(i%scheduleGroups))
	})
}

func timeBackfill(d database, n int) time.Duration {
	q := openBelfry(d, setup{})
	defer q.close()
	from := time.Date(2020, time.January, 1, 0, 0, 0, 0, time.UTC)
	dueTimes := make(chan time.Time, n)
	check(reportKind.Handle(q.Scheduler, func(_ context.Context, t *workload.Task, _ int) (struct{}, error) {
		run, _ := t.ScheduledRun()
		if run.Backfill != "" {
			dueTimes <- run.DueAt
		}
		return struct{}{}, nil
	}))
	check(reportKind.Schedule(background, q.Scheduler, "daily", belfry.CronIn("@daily", time.UTC), 0, workload.ScheduleOptions{}))
	check(q.Start(background))
	return perItem(n, func() {
		check(q.Schedules().Backfill(background, "daily", from, from.AddDate(0, 0, n)))
		for day := range n {
			expect("the occurrence", (<-dueTimes).Unix(), from.AddDate(0, 0, day).Unix())
		}
	})
}
