package postgres_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/workload"
)

func TestTasksRunAfterADataOnlyRestore(t *testing.T) {
	t.Parallel()
	server, err := startServer()
	testserver.Check(t, err)
	o, database := postgres.Options{Schema: newName()}, newName()
	admin := newPool(t, serverURL(t))
	_, err = echoKind.SubmitMany(t.Context(), newWorkload(t, openDB(t, admin, o), 0), make([]string, 100), workload.TaskOptions{})
	check(t, err)
	check(t, server.RunTool("pg_dump", "--data-only", "-n", o.Schema, "-f", database, serverURL(t)))

	execute(t, admin, "CREATE DATABASE "+database+" TEMPLATE template0")
	url := serverURL(t) + "&dbname=" + database
	s := newWorkload(t, openDB(t, newPool(t, url), o), 0)
	check(t, server.RunTool("psql", "-X", "-f", database, url))

	wantCounts := func(state workload.State, tasks int) {
		t.Helper()
		waitUntil(t, "all the tasks count as "+state.String(), func() bool {
			counts, err := s.Counts(t.Context())
			check(t, err)
			return len(counts) == 1 && counts[0].State == state && counts[0].Tasks == tasks
		})
	}
	wantCounts(workload.Queued, 100)
	check(t, echoKind.Handle(s, echoText))
	check(t, s.Start(t.Context()))
	wantCounts(workload.Completed, 100)
}

func TestTasksRunWhileTheNotificationQueueIsFull(t *testing.T) {
	t.Parallel()
	var canLimit bool
	check(t, newPool(t, serverURL(t)).QueryRow(t.Context(), "SELECT current_setting('max_notify_queue_pages', true) IS NOT NULL").Scan(&canLimit))
	if !canLimit {
		t.Skip("before PostgreSQL 17, the queue always holds 8 GB")
	}
	server, err := testserver.StartPostgres("max_notify_queue_pages=64")
	testserver.Check(t, err)
	t.Cleanup(server.Close)
	pool := newPool(t, testserver.PostgresURL(server.Addr))

	// A listener in a transaction reads nothing, so nothing leaves the queue.
	stuck, err := pool.Acquire(t.Context())
	check(t, err)
	defer stuck.Release()
	for _, statement := range []string{"LISTEN stuck", "BEGIN"} {
		_, err = stuck.Exec(t.Context(), statement)
		check(t, err)
	}
	for err == nil {
		_, err = pool.Exec(t.Context(), "SELECT pg_notify('stuck', $1)", strings.Repeat("x", 7000))
	}
	wantError(t, err, "too many notifications")

	db := openDB(t, pool, postgres.Options{})
	worker := newWorkload(t, openDB(t, pool, postgres.Options{}), 0)
	check(t, echoKind.Handle(worker, echoText))
	check(t, worker.Start(t.Context()))
	client := newWorkload(t, db, 0)
	check(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		_, err := echoKind.Submit(t.Context(), client, "", workload.TaskOptions{Tx: db.Tx(tx)})
		return err
	}))
	wantEcho(t, client, "heard by polling")
	check(t, server.AwaitTrue("SELECT count(*) = 2 FROM belfry_tasks WHERE finished_at IS NOT NULL"))
}
