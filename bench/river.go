package main

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/riverqueue/river/rivertype"
)

// riverQueue is River on either database. Tx is the type of that database's transactions.
type riverQueue[Tx any] struct {
	setup     setup
	driver    riverdriver.Driver[Tx]
	client    *river.Client[Tx]
	handle    func(job) error // nil until the start
	app       *application
	closePool func()
}

// riverJob is a job with its kind, which River asks of the arguments.
type riverJob struct {
	job
	kind string
}

func (j riverJob) Kind() string { return j.kind }

// openRiver uses the pool sizes that suit River best: 32 connections on PostgreSQL, and one on SQLite.
func openRiver(d database, s setup) queue {
	if d.isPostgres() {
		pool := d.pool()
		return newRiverQueue(riverpgxv5.New(pool), s, openApplication(d, s), pool.Close)
	}
	db := d.open()
	db.SetMaxOpenConns(1)
	return newRiverQueue(riversqlite.New(db), s, nil, func() { db.Close() })
}

func newRiverQueue[Tx any](driver riverdriver.Driver[Tx], s setup, app *application, closePool func()) queue {
	q := &riverQueue[Tx]{setup: s, driver: driver, app: app, closePool: closePool}
	migrator := must(rivermigrate.New(driver, &rivermigrate.Config{Logger: quiet}))
	must(migrator.Migrate(background, rivermigrate.DirectionUp, nil))
	config := &river.Config{
		FetchCooldown: river.FetchCooldownMin,
		// Each queue polls by itself, so many queues do better with a longer interval.
		FetchPollInterval: 20 * time.Millisecond * time.Duration(max(s.Queues/10, 1)),
		RetryPolicy:       riverRetryPolicy{},
		Logger:            quiet,
		Workers:           river.NewWorkers(),
		Queues:            map[string]river.QueueConfig{},
	}
	for i := range max(s.Queues, 1) {
		config.Queues[queueName(i)] = river.QueueConfig{MaxWorkers: s.slots()}
	}
	for i := range max(s.Kinds, 1) {
		river.AddWorkerArgs(config.Workers, riverJob{kind: kindName(i)}, river.WorkFunc(q.work))
	}
	q.client = must(river.NewClient(driver, config))
	return q
}

type riverRetryPolicy struct{}

func (riverRetryPolicy) NextRetry(*rivertype.JobRow) time.Time { return time.Now().Add(retryBackoff) }

func (q *riverQueue[Tx]) work(ctx context.Context, j *river.Job[riverJob]) error {
	err := q.handle(j.Args.job)
	if err != nil || !q.setup.CompleteInTx {
		return err
	}
	return q.app.order(ctx, j.Args.job, func(tx pgx.Tx) error {
		_, err := river.JobCompleteTx[*riverpgxv5.Driver](ctx, tx, j)
		return err
	})
}

func (q *riverQueue[Tx]) paramsOf(j job) river.InsertManyParams {
	options := &river.InsertOpts{Queue: q.setup.queueOf(j), UniqueOpts: river.UniqueOpts{ByArgs: q.setup.Keyed}}
	if q.setup.Metadata {
		options.Metadata = must(json.Marshal(q.setup.metadataOf(j)))
	}
	return river.InsertManyParams{Args: riverJob{j, kindName(q.setup.kindOf(j))}, InsertOpts: options}
}

func (q *riverQueue[Tx]) submit(j job) {
	params := q.paramsOf(j)
	if !q.setup.SubmitInTx {
		must(q.client.Insert(background, params.Args, params.InsertOpts))
		return
	}
	check(q.app.order(background, j, func(tx pgx.Tx) error {
		_, err := q.client.InsertTx(background, tx.(Tx), params.Args, params.InsertOpts)
		return err
	}))
}

func (q *riverQueue[Tx]) submitAll(jobs []job) {
	params := make([]river.InsertManyParams, len(jobs))
	for i, j := range jobs {
		params[i] = q.paramsOf(j)
	}
	must(q.client.InsertManyFast(background, params))
}

func (q *riverQueue[Tx]) start(handle func(job) error) {
	q.handle = handle
	check(q.client.Start(background))
}

func (q *riverQueue[Tx]) stored() int { return q.countWhere("true") }

func (q *riverQueue[Tx]) completed() int { return q.countWhere("state = 'completed'") }

func (q *riverQueue[Tx]) countWhere(condition string) (n int) {
	check(q.driver.GetExecutor().QueryRow(background, "SELECT count(*) FROM river_job WHERE "+condition).Scan(&n))
	return n
}

func (q *riverQueue[Tx]) close() {
	if q.handle != nil {
		check(q.client.Stop(background))
	}
	q.closePool()
	q.app.close()
}
