package main

import (
	"cmp"
	"database/sql"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	_ "github.com/dbos-inc/dbos-transact-golang/dbos/driver/sqlite"
)

// dbosPollInterval is how often DBOS looks for work, in place of its default of a second.
const dbosPollInterval = 2 * time.Millisecond

// dbosRuntime is DBOS on either database. It has no key, so it talks to nothing else.
type dbosRuntime struct {
	dbos.Context
	config dbos.Config
}

// openDBOS gives DBOS 32 connections on PostgreSQL. On SQLite it has one, since more would only
// sleep on each other's locks, and that syncs every commit as Belfry's does.
func openDBOS(d database) dbosRuntime {
	config := dbos.Config{AppName: "bench", ApplicationVersion: "1", Logger: quiet}
	if d.isPostgres() {
		config.SystemDBPool = d.pool()
	} else {
		config.SQLiteSystemDB = d.open()
		config.SQLiteSystemDB.SetMaxOpenConns(1)
	}
	return dbosRuntime{must(dbos.NewContext(background, config)), config}
}

// openDBOSAt makes the tables without the proxy, which saves hundreds of round trips.
func openDBOSAt(at site) dbosRuntime {
	if at.Near != nil {
		openDBOS(at.Near.Database).close()
	}
	return openDBOS(at.Database)
}

func (r dbosRuntime) launch() { check(dbos.Launch(r.Context)) }

func (r dbosRuntime) close() { check(dbos.Shutdown(r.Context, 10*time.Second)) }

// registerQueue makes the queue that a setup describes.
func (r dbosRuntime) registerQueue(s setup) {
	options := []dbos.QueueOption{dbos.WithQueueBasePollingInterval(dbosPollInterval), dbos.WithWorkerConcurrency(s.slots())}
	if s.Limits.Ordered {
		options = append(options, dbos.WithPartitionConcurrency(1))
	}
	if s.Limits.Concurrency > 0 {
		options = append(options, dbos.WithGlobalConcurrency(s.Limits.Concurrency))
	}
	must(dbos.RegisterQueue(r.Context, queueName(0), options...))
}

// dbosQueue runs each task as a workflow without steps.
type dbosQueue struct {
	dbosRuntime
	setup   setup
	counter *sql.DB // a connection of its own, so that a count never waits for the workers

	closing atomic.Bool
	handled atomic.Int64
}

func openDBOSQueue(d database, s setup) queue {
	q := &dbosQueue{dbosRuntime: openDBOS(d), setup: s, counter: d.open()}
	q.registerQueue(s)
	return q
}

func (q *dbosQueue) submit(j job) { q.enqueue(j) }

func (q *dbosQueue) enqueue(j job, options ...dbos.EnqueueOption) {
	if q.setup.Partitions > 0 {
		options = append(options, dbos.WithEnqueueQueuePartitionKey(q.setup.partitionOf(j)))
	}
	must(dbos.Enqueue[int](q.Context, queueName(0), kindName(0), j, options...))
}

// submitAll gives each lap of the partitions a transaction and a millisecond of its own, since DBOS orders a
// partition by the millisecond in which the transaction began.
func (q *dbosQueue) submitAll(jobs []job) {
	for lap := range slices.Chunk(jobs, cmp.Or(q.setup.Partitions, len(jobs))) {
		q.enqueueTogether(lap)
		time.Sleep(time.Millisecond)
	}
}

func (q *dbosQueue) enqueueTogether(jobs []job) {
	enqueueAll := func(tx any) {
		for _, j := range jobs {
			q.enqueue(j, dbos.WithEnqueueTransaction(tx))
		}
	}
	if q.config.SystemDBPool != nil {
		tx := must(q.config.SystemDBPool.Begin(background))
		enqueueAll(tx)
		check(tx.Commit(background))
		return
	}
	tx := must(q.config.SQLiteSystemDB.Begin())
	enqueueAll(tx)
	check(tx.Commit())
}

func (q *dbosQueue) start(handle func(job) error) {
	dbos.RegisterWorkflow(q.Context, func(ctx dbos.Context, j job) (int, error) {
		q.handled.Add(1)
		if q.closing.Load() {
			q.handled.Add(-1)
			<-ctx.Done()
			return 0, ctx.Err()
		}
		return 0, handle(j)
	}, dbos.WithWorkflowName(kindName(0)))
	q.launch()
}

func (q *dbosQueue) stored() int { return q.countWhere("true") }

func (q *dbosQueue) completed() int { return q.countWhere("status = 'SUCCESS'") }

func (q *dbosQueue) countWhere(condition string) (n int) {
	table := "workflow_status"
	if q.config.SystemDBPool != nil {
		table = "dbos." + table
	}
	check(q.counter.QueryRow("SELECT count(*) FROM " + table + " WHERE " + condition).Scan(&n))
	return n
}

// close first waits for the outcomes of the tasks that have run, which DBOS's shutdown would drop.
func (q *dbosQueue) close() {
	q.closing.Store(true)
	waitUntil(func() bool { return q.countWhere("status IN ('SUCCESS', 'ERROR')") >= int(q.handled.Load()) })
	expect("workflows that failed", q.countWhere("status = 'ERROR'"), 0) // DBOS would swallow the panic of a failed check
	q.dbosRuntime.close()
	check(q.counter.Close())
}
