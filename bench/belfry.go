package main

import (
	"context"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload"
)

// belfryQueue is a scheduler of tasks on a database. Rows without a peer use the scheduler directly.
type belfryQueue struct {
	*workload.Scheduler
	setup    setup
	kinds    []workload.Kind[job, struct{}]
	store    workload.Store
	app      *application
	postgres *postgres.DB // nil on SQLite
	closeDB  func() error
}

func openBelfry(d database, s setup) *belfryQueue {
	q := &belfryQueue{setup: s, app: openApplication(d, s)}
	options := workload.Options{MaxConcurrent: s.Slots, Logger: quiet}
	if d.isPostgres() {
		q.postgres = openPostgres(d)
		options.Store, q.closeDB = q.postgres.Tasks(), q.postgres.Close
	} else {
		db := must(sqlite.Open(background, string(d), sqlite.Options{}))
		options.Store, q.closeDB = db.Tasks(), db.Close
	}
	q.store, q.Scheduler = options.Store, must(workload.New(options))

	var defaults workload.TaskOptions
	if s.FailOnce {
		defaults.Retry = belfry.RetryPolicy{MaxAttempts: 10, Backoff: retryBackoff}
	}
	for i := range max(s.Kinds, 1) {
		q.kinds = append(q.kinds, workload.NewKind[job, struct{}](kindName(i), defaults))
	}
	if s.Limits != (workload.Limits{}) {
		check(q.Queue("").SetLimits(background, s.Limits))
	}
	return q
}

func openPostgres(d database) *postgres.DB {
	pool := d.pool()
	defer pool.Close()
	return must(postgres.Open(background, pool, postgres.Options{}))
}

func (q *belfryQueue) optionsOf(j job) workload.TaskOptions {
	o := workload.TaskOptions{Queue: q.setup.queueOf(j), Partition: q.setup.partitionOf(j), Metadata: q.setup.metadataOf(j)}
	if q.setup.Keyed {
		o.Key = keyOf(j.N)
	}
	return o
}

func keyOf(n int) string { return "order" + strconv.Itoa(n) }

func (q *belfryQueue) submit(j job) {
	kind, options := q.kinds[q.setup.kindOf(j)], q.optionsOf(j)
	if !q.setup.SubmitInTx {
		must(kind.Submit(background, q.Scheduler, j, options))
		return
	}
	check(q.app.order(background, j, func(tx pgx.Tx) error {
		options.Tx = q.postgres.Tx(tx)
		_, err := kind.Submit(background, q.Scheduler, j, options)
		return err
	}))
}

func (q *belfryQueue) submitAll(jobs []job) {
	s := q.setup
	if s.Kinds <= 1 && s.Queues <= 1 && s.Partitions == 0 && !s.Metadata && !s.Keyed {
		must(q.kinds[0].SubmitMany(background, q.Scheduler, jobs, workload.TaskOptions{}))
		return
	}
	var sameKind []workload.Submission[job]
	for i, j := range jobs {
		sameKind = append(sameKind, workload.Submission[job]{Args: j, Options: q.optionsOf(j)})
		if i == len(jobs)-1 || s.kindOf(jobs[i+1]) != s.kindOf(j) {
			must(q.kinds[s.kindOf(j)].SubmitEach(background, q.Scheduler, sameKind))
			sameKind = nil
		}
	}
}

func (q *belfryQueue) start(handle func(job) error) {
	for _, kind := range q.kinds {
		check(kind.Handle(q.Scheduler, func(ctx context.Context, t *workload.Task, j job) (none struct{}, err error) {
			err = handle(j)
			if err == nil && q.setup.CompleteInTx {
				err = q.app.order(ctx, j, func(tx pgx.Tx) error { return t.CompleteTx(ctx, q.postgres.Tx(tx), none) })
			}
			return none, err
		}))
	}
	check(q.Start(background))
}

func (q *belfryQueue) stored() int { return must(q.Count(background, workload.Filter{})) }

func (q *belfryQueue) completed() int {
	return must(q.Count(background, workload.Filter{State: workload.Completed}))
}

func (q *belfryQueue) stats() workload.QueueStats { return must(q.Queue("").Stats(background)) }

func (q *belfryQueue) close() {
	check(q.Drain(background))
	check(q.Close())
	check(q.closeDB())
	q.app.close()
}
