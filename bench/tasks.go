package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"
)

// ampleBacklog outlasts the warm-up and the window of the fastest library, so that all are timed alike.
const ampleBacklog = 120_000

// taskRows are the durable tasks, beside River and Asynq.
func taskRows() []row {
	// beside returns a row at both distances, with the same target at each.
	beside := func(name, job string, u unit, target float64, m libraryMeasure) []row {
		return row{name: name, job: job, unit: u, contenders: []contender{m.ours(), m.peer(riverLibrary, target)}}.on(onPostgres, onFarPostgres)
	}
	mixed := setup{Kinds: 10, PayloadBytes: 1000, Metadata: true}
	mixedWide := mixed
	mixedWide.Slots = 2000
	return slices.Concat(
		basicTaskRows(),
		beside("submit-key", "Submit with a key, 64 callers", perSecond, 8, submitting(64, setup{Keyed: true})),
		beside("submit-tx", "Submit in the caller's transaction, 32 callers", perSecond, 1.5, submitting(32, setup{SubmitInTx: true})),
		beside("submit-and-work", "Submit while workers run, until all have completed", perSecond, 4, submitWhileWorking),
		beside("complete-tx", "Complete in the handler's transaction, of 50,000, 32 slots", perSecond, 2,
			backlog{tasks: 50_000, setup: setup{Slots: 32, CompleteInTx: true}}.measure),
		beside("backlog-64", "Work off a backlog", perSecond, 2, backlog{tasks: ampleBacklog}.measure),
		beside("backlog-500", "Work off a backlog, 500 slots", perSecond, 2, backlog{tasks: ampleBacklog, setup: setup{Slots: 500}}.measure),
		beside("processes", "Work off a backlog, four processes of 500 slots", perSecond, 2,
			backlog{tasks: ampleBacklog, processes: 4, setup: setup{Slots: 500}}.measure),
		beside("queues", "Work off 100 queues", perSecond, 3, backlog{tasks: ampleBacklog, setup: setup{Queues: 100}}.measure),
		beside("mixed", "Work off 10 kinds, with 1 KB and metadata", perSecond, 2, backlog{tasks: ampleBacklog / 2, setup: mixed}.measure),
		beside("mixed-2000", "Work off 10 kinds, with 1 KB and metadata, 2,000 slots", perSecond, 2,
			backlog{tasks: ampleBacklog / 2, setup: mixedWide}.measure)[:1],
		// These run to the end, since half way no completion shows the work done on first attempts.
		beside("retry", "Every task fails once", perSecond, 2, backlog{tasks: 6000, toTheEnd: true, setup: setup{FailOnce: true}}.measure),
		beside("retry-2000", "Every task fails once, 2,000 slots", perSecond, 2,
			backlog{tasks: 20_000, toTheEnd: true, setup: setup{FailOnce: true, Slots: 2000}}.measure)[:1],
		beside("idle", "Submit to start when idle, p99", milliseconds, 1, idleLatency(setup{}, 99)),
	)
}

// basicTaskRows are plain submissions and a plain backlog, whose targets differ from store to store.
func basicTaskRows() []row {
	const (
		submitJob = "Submit one by one, 64 callers"
		bulkJob   = "Submit in bulk"
		workJob   = "Work off a backlog, 2,000 slots"
	)
	var (
		submit = submitting(64, setup{})
		bulk   = libraryMeasure(submitInBulk)
		work   = libraryMeasure(backlog{tasks: ampleBacklog, setup: setup{Slots: 2000}}.measure)

		// These two peers take long to fill, and do not get through more in the time.
		asynqWork     = libraryMeasure(backlog{tasks: 20_000, setup: setup{Slots: 2000}}.measure)
		riverLiteWork = libraryMeasure(backlog{tasks: 4000, setup: setup{Slots: 2000}}.measure)
	)
	rates := func(name, job string, on store, contenders ...contender) row {
		return row{name: name, job: job, store: on, unit: perSecond, contenders: contenders}
	}
	return []row{
		rates("submit", submitJob, onPostgres, submit.ours(), submit.peer(riverLibrary, 8), submit.peer(asynqLibrary, 1)),
		rates("submit", submitJob, onFarPostgres, submit.ours(), submit.peer(riverLibrary, 0), submit.peer(asynqLibrary, 1)),
		rates("submit", submitJob, onSQLite, submit.ours(), submit.peer(riverLibrary, 20)),
		rates("bulk", bulkJob, onPostgres, bulk.ours(), bulk.peer(riverLibrary, 2)),
		rates("bulk", bulkJob, onFarPostgres, bulk.ours(), bulk.peer(riverLibrary, 0)),
		rates("backlog-2000", workJob, onPostgres, work.ours(), work.peer(riverLibrary, 2), asynqWork.peer(asynqLibrary, 2)),
		rates("backlog-2000", workJob, onFarPostgres, work.ours(), work.peer(riverLibrary, 0), asynqWork.peer(asynqLibrary, 2)),
		rates("backlog-2000", workJob, onSQLite, work.ours(), riverLiteWork.peer(riverLibrary, 20)),
	}
}

// openBoth returns a client that fills and checks the store without a proxy, and one to be measured.
// The first also makes the tables.
func openBoth(library string, at site, s setup) (near, measured queue) {
	near = openQueue(library, at.near(), s)
	return near, openQueue(library, at, s)
}

// submitting measures callers who each submit one task at a time.
func submitting(callers int, s setup) libraryMeasure {
	return submittingBehind(callers, backlog{setup: s})
}

// submittingBehind is submitting to a store that has a backlog already.
func submittingBehind(callers int, b backlog) libraryMeasure {
	return func(library string, at site) result {
		s := b.setup
		near, q := openBoth(library, at, s)
		defer near.close()
		defer q.close()
		waiting := 0
		if b.tasks > 0 {
			waiting = b.submit(near, at.near().Database)
		}
		var submitted atomic.Int64
		perSecond := callRate(callers, func(n int) {
			q.submit(job{N: n})
			submitted.Add(1)
		})
		if s.Keyed {
			q.submit(job{N: 0}) // its key is held, so it must add nothing
		}
		expect("tasks stored", near.stored(), waiting+int(submitted.Load()))
		if s.SubmitInTx {
			expect("transactions committed", countOrders(at.near().Database), int(submitted.Load()))
		}
		return result{Value: perSecond}
	}
}

// submitInBulk measures one caller who submits 10,000 tasks at a time.
func submitInBulk(library string, at site) result {
	near, q := openBoth(library, at, setup{})
	defer near.close()
	defer q.close()
	jobs := setup{}.jobs(0, scaled(10_000))
	q.submitAll(jobs) // opens the connection
	calls, took := callFor(window(), 1, 0, func(int) { q.submitAll(jobs) })
	expect("tasks stored", near.stored(), (calls+1)*len(jobs))
	return rate(calls*len(jobs), took)
}

// submitWhileWorking has 64 callers submit one by one, and stops the clock at the last completion.
func submitWhileWorking(library string, at site) result {
	near, q := openBoth(library, at, setup{})
	defer near.close()
	runs := newLedger(scaled(1_000_000)+100_000, setup{})
	q.start(runs.record)
	submit := func(n int) { q.submit(job{N: n}) }
	warm, _ := callFor(warmUp(), 64, 0, submit)
	runs.awaitCompleted(warm, near.completed)

	restartProfile()
	began := time.Now()
	calls, _ := callFor(window(), 64, warm, submit)
	ended := runs.awaitCompleted(warm+calls, near.completed)
	q.close()
	expect("tasks run", runs.total(), warm+calls)
	return rate(calls, ended.Sub(began))
}

// idleLatency measures a percentile of the time from a submission to its start. It submits through
// one client and works through another, as two processes would.
func idleLatency(s setup, p int) libraryMeasure {
	return func(library string, at site) result {
		near, worker := openBoth(library, at, s)
		near.close()
		defer worker.close()
		producer := openQueue(library, at, s)
		defer producer.close()
		type start struct {
			n  int
			at time.Time
		}
		starts := make(chan start, 1)
		worker.start(func(j job) error {
			starts <- start{j.N, time.Now()}
			return nil
		})

		var waits []time.Duration
		sample := func(n int) {
			time.Sleep(4*time.Millisecond + rand.N(4*time.Millisecond))
			sent := time.Now()
			producer.submit(job{N: n})
			started := <-starts
			expect("the task that started", started.n, n)
			waits = append(waits, started.at.Sub(sent))
		}
		const unmeasured = 20
		for n := range unmeasured {
			sample(n)
		}
		callFor(2*window(), 1, unmeasured, sample)
		waits = waits[unmeasured:]
		note := fmt.Sprintf("median %.2f ms and p99 %.2f ms, of %d", percentile(waits, 50), percentile(waits, 99), len(waits))
		return result{percentile(waits, p), note}
	}
}
