//go:build unix

package faulttest

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

func TestLimitedAccess(t *testing.T) {
	OnEach(t, []Kind{SQLite, Postgres}, func(t *testing.T, store *Store) {
		runScenarios(t, store, map[string]scenario{"ClosedDatabase": closedDatabase, "RoleThatMayOnlyRead": roleThatMayOnlyRead})
	})
}

func closedDatabase(t *testing.T, a Address) {
	client, ctx := connect(t, a), patient(t)
	s := newTasks(t, workload.Options{Store: client.Tasks})
	check(t, s.Start(ctx))
	task := must(goodKind.Submit(ctx, s, 1, workload.TaskOptions{RunAt: time.Now().Add(time.Hour)}))
	errs := map[string]error{}
	awaited := make(chan error)
	go func() {
		_, err := task.Await(ctx)
		awaited <- err
	}()
	for _, err := range s.Watch(ctx, task.ID()) {
		if errs["a Watch under way"] = err; err == nil {
			check(t, client.Close())
		}
	}
	errs["an Await under way"] = <-awaited
	_, errs["Await"] = task.Await(ctx)
	_, errs["Submit"] = goodKind.Submit(ctx, s, 1, workload.TaskOptions{})
	errs["Cancel"] = task.Cancel(ctx)
	for call, err := range errs {
		if !errors.Is(err, driver.ErrClosed) || ctx.Err() != nil {
			t.Errorf("%s gave %v", call, err)
		}
	}
	check(t, s.Drain(ctx))
}

// roleThatMayOnlyRead looks at tasks that the passing of time has changed, although nobody has written that.
func roleThatMayOnlyRead(t *testing.T, a Address) {
	const soon = 200 * time.Millisecond
	ctx, writer := patient(t), newTasks(t, workload.Options{Store: connect(t, a).Tasks})
	abandoned := must(goodKind.Submit(ctx, writer, 1, workload.TaskOptions{})).ID()
	must(writer.AcquireLease(ctx, abandoned, "gone", soon))
	due := must(goodKind.Submit(ctx, writer, 2, workload.TaskOptions{RunAt: time.Now().Add(soon)})).ID()
	expired := must(goodKind.Submit(ctx, writer, 3, workload.TaskOptions{Key: "key", Deadline: soon})).ID()
	time.Sleep(soon + 50*time.Millisecond)

	reader := newTasks(t, workload.Options{Store: openToRead(t, a)})
	for _, id := range []workload.TaskID{abandoned, due} {
		if status := must(reader.Status(ctx, id)); status.Reason != workload.Ready {
			t.Errorf("a task that is due has %+v", status)
		}
	}
	if _, err := must(goodKind.Find(ctx, reader, "key")).Await(ctx); !errors.Is(err, workload.ErrDeadline) {
		t.Errorf("the task past its deadline gave %v", err)
	}
	must(reader.Contents(ctx, expired))
	must(reader.Queues(ctx))
	if page := must(reader.List(ctx, workload.Filter{})); len(page.Tasks) != 3 || must(reader.Count(ctx, workload.Filter{})) != 3 {
		t.Errorf("the list is %+v", page)
	}
	if reader.Cancel(ctx, due) == nil {
		t.Error("the reader could write")
	}
}

// openToRead opens a store on which every write fails. On PostgreSQL only the server knows that.
func openToRead(t *testing.T, a Address) workload.Store {
	if a.Kind == SQLite {
		db := must(sqlite.Open(t.Context(), a.Path, sqlite.Options{ReadOnly: true}))
		t.Cleanup(func() { db.Close() })
		return db.Tasks()
	}
	must(connect(t, a).Pool.Exec(t.Context(), fmt.Sprintf(
		"CREATE ROLE reader LOGIN; GRANT USAGE ON SCHEMA %[1]s TO reader; GRANT SELECT ON ALL TABLES IN SCHEMA %[1]s TO reader", a.Schema)))
	pool := must(pgxpool.New(t.Context(), testserver.PostgresURL(a.Addrs[0])+"&user=reader"))
	t.Cleanup(pool.Close)
	db := must(postgres.Open(t.Context(), pool, postgres.Options{Schema: a.Schema}))
	t.Cleanup(func() { db.Close() })
	return db.Tasks()
}
