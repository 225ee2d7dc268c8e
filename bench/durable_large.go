package main

import (
	"fmt"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// The suites of stores that are large, or badly treated.
func init() {
	suites["postgres-large"] = onPostgres(largeStores)
	suites["sqlite-large"] = func() { largeStores(sqliteDatabases) }
	suites["postgres-snapshot"] = onPostgres(func(d databases) {
		versus("PostgreSQL: work off 300,000", "tasks/s", d, 0, backlog{tasks: 300_000, workers: manyWorkers}.measure)
		versus("PostgreSQL: work off 300,000 while a transaction stays open", "tasks/s", d, 0,
			backlog{tasks: 300_000, workers: manyWorkers, meanwhile: holdSnapshot}.measure)
	})
}

func holdSnapshot(d database) (end func()) {
	db := d.open()
	tx := must(db.Begin())
	must(tx.Exec("SELECT pg_current_xact_id()"))
	return func() { check(tx.Rollback()); db.Close() }
}

func largeStores(fresh databases) {
	var work, reads []contender
	name := "SQLite"
	for _, store := range []struct {
		name  string
		tasks int
		kind  string
		state workload.State
	}{
		{"belfry, empty", 0, "", 0},
		{"belfry, 5,000,000 finished", 5_000_000, "job", workload.Completed},
		{"belfry, 1,000,000 unhandled", 1_000_000, "other", workload.Queued},
	} {
		d, drop := fresh()
		defer drop()
		if d.isPostgres() {
			name = "PostgreSQL"
		}
		d.stock(store.tasks, store.kind, store.state)
		work = append(work, contender{name: store.name, measure: func() result {
			return backlog{tasks: 100_000, workers: manyWorkers}.measure("belfry", d)
		}})
		reads = append(reads, contender{name: store.name, measure: func() result { return slowestRead(d) }})
	}
	list(name+": work off 100,000 in a large store", "tasks/s", work...)
	list(name+": the slowest of Counts and six kinds of List", "ms", reads...)
}

// stock adds old tasks by SQL, which is much faster than running them.
func (d database) stock(tasks int, kind string, state workload.State) {
	_, closeStore := d.tasks()
	closeStore()
	if tasks == 0 {
		return
	}
	const insert = `INSERT INTO belfry_tasks (id, created_at, finished_at, kind, state, ready, queue, version, priority, spec, result)
		SELECT %s, at, CASE WHEN %[3]d > 2 THEN at END, '%[2]s', %[3]d, %[3]d = 1, 'default', 1, 0, '{"attempts":10}', '{}' FROM `
	if d.isPostgres() {
		d.exec(fmt.Sprintf(insert+`generate_series(1, %d) i, LATERAL (SELECT now() - interval '1 hour' + i * interval '1 microsecond') t (at)`,
			`lpad(to_hex(i), 32, '0')::uuid`, kind, state, tasks))
		return
	}
	d.exec(fmt.Sprintf(insert+`(WITH RECURSIVE s (i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM s LIMIT %d) SELECT i, (unixepoch() - 3600) * 1000000 + i AS at FROM s)`,
		`unhex(printf('%032x', i))`, kind, state, tasks),
		fmt.Sprintf(`INSERT INTO belfry_task_counts VALUES ('default', '%s', %d, %d)`, kind, state, tasks))
}

func slowestRead(d database) (slowest result) {
	store, closeStore := d.tasks()
	defer closeStore()
	s := must(workload.New(workload.Options{Store: store}))
	defer s.Close()
	took := func(what any, read func()) {
		read() // opens the connection
		began := time.Now()
		read()
		if ms := time.Since(began).Seconds() * 1e3; ms > slowest.value {
			slowest = result{ms, fmt.Sprintf("%+v", what)}
		}
	}
	took("Counts", func() { must(s.Counts(background)) })
	for _, f := range []workload.Filter{
		{}, {State: workload.Queued}, {State: workload.Running}, {State: workload.Failed}, {Kind: "job"}, {Queue: "default"},
	} {
		took(f, func() { must(s.List(background, f)) })
	}
	return slowest
}
