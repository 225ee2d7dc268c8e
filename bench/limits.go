package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// everyStore is where the features that DBOS has too are measured.
var everyStore = []store{onPostgres, onFarPostgres, onSQLite}

var ordered = workload.Limits{Ordered: true}

// limitRows are the limits on a queue, beside DBOS. Its backlog is smaller, which is in its favour.
func limitRows() []row {
	beside := func(name, job string, target float64, s setup, dbosTasks int) []row {
		return row{name: name, job: job, unit: perSecond, contenders: []contender{
			libraryMeasure(backlog{tasks: 30_000, setup: s}.measure).ours(),
			libraryMeasure(backlog{tasks: dbosTasks, setup: s, inWaves: s.Limits.Ordered}.measure).peer(dbosLibrary, target),
		}}.on(everyStore...)
	}
	return slices.Concat(
		beside("ordered-100", "Work off 100 ordered partitions", 20, setup{Partitions: 100, Limits: ordered}, 2000),
		beside("ordered-1000", "Work off 1,000 ordered partitions", 20, setup{Partitions: 1000, Limits: ordered}, 2000),
		beside("fleet-limit", "Work off under a fleet-wide limit of 64", 4, setup{Limits: workload.Limits{Concurrency: 64}}, 4000),
	)
}

// limitRowsWithoutPeer show what the limits cost those whom they do not hold back.
func limitRowsWithoutPeer() []row {
	startLatency := func(s setup) func(site) result {
		return func(at site) result { return idleLatency(s, 50)(belfryLibrary, at) }
	}
	rows := row{name: "idle-partition", job: "Submit to start in an idle ordered partition, median", unit: milliseconds, contenders: []contender{
		ours(startLatency(setup{Partitions: 1000, Limits: ordered})), peer("a plain task", withinAFifth, startLatency(setup{})),
	}}.on(everyStore...)
	for _, starts := range []int{2, 100, 10_000} {
		rows = append(rows, row{
			name: fmt.Sprint("rate-", starts), job: fmt.Sprintf("Share delivered of a limit of %s a second", whole(starts)),
			unit: percent, bound: 95, contenders: []contender{ours(shareOfRate(starts))},
		}.on(everyStore...)...)
	}
	return rows
}

// shareOfRate compares the starts in two windows with the most that a rate limit allows in that time.
func shareOfRate(perSecond int) func(site) result {
	return func(at site) result {
		s := setup{Limits: workload.Limits{Rate: workload.Rate{Starts: perSecond, Per: time.Second}}}
		burst := max(perSecond/10, 1) // the default
		allowedIn := func(d time.Duration) float64 { return float64(burst) + d.Seconds()*float64(perSecond) }
		tasks := int(allowedIn(2*window())) + 1
		near, q := openBoth(belfryLibrary, at, s)
		defer near.close()
		defer q.close()
		submitBacklog(near, s, tasks)

		runs, began := newLedger(tasks, s), time.Now()
		q.start(runs.record)
		runs.awaitCompleted(tasks, near.completed)
		last := runs.lastStart()
		expect("the limit held", float64(tasks) <= allowedIn(last.Sub(began)), true)
		return result{Value: 100 * float64(tasks) / allowedIn(last.Sub(runs.firstStart()))}
	}
}
