package postgres_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/workload"
)

// startPair starts a primary and its synchronous standby.
func startPair(t *testing.T, settings ...string) (primary, standby *testserver.Server) {
	primary, err := testserver.StartPostgres(settings...)
	testserver.Check(t, err)
	t.Cleanup(primary.Close)
	standby, err = testserver.StartStandby(primary)
	testserver.Check(t, err)
	t.Cleanup(standby.Close)
	return primary, standby
}

func tryWrite(t *testing.T, g belfry.Guard, name string) error {
	_, err := g.Swap(t.Context(), []belfry.GuardWrite{{Name: name, Version: 1}})
	return err
}

func wantRows(t *testing.T, server *testserver.Server, from string) {
	t.Helper()
	check(t, server.AwaitTrue("SELECT count(*) > 0 FROM "+from))
}

func TestSwitchover(t *testing.T) {
	t.Parallel()
	old, next := startPair(t)
	both := newPool(t, testserver.PostgresURL(old.Addr+","+next.Addr))
	g := openDB(t, both, postgres.Options{}).Guard()
	address := proxyFor(t, old)
	moved := openDB(t, newPool(t, testserver.PostgresURL(address.Addr)), postgres.Options{}).Guard()
	reader := openDB(t, both, postgres.Options{}).Guard()

	check(t, old.Demote())
	for _, g := range []belfry.Guard{g, moved} {
		wantError(t, tryWrite(t, g, "a"), "read-only")
		_, err := g.Load(t.Context(), []string{"a"}) // a success would be logged as a recovery
		wantError(t, err, "needs the primary")
	}

	check(t, next.Promote())
	address.Redirect(next.Addr)
	check(t, tryWrite(t, g, "a"))
	check(t, tryWrite(t, moved, "b"))
	wantRows(t, next, "belfry_guard HAVING count(*) = 2")
	_, _ = reader.Load(t.Context(), []string{"a"}) // which learns of the change
	if got := versionOfA(t, reader); got != 1 {
		t.Errorf("a process that only reads still sees version %d", got)
	}
}

// The call has no deadline, and no other call comes to its help.
func TestACallToAVanishedPrimaryEnds(t *testing.T) {
	t.Parallel()
	old, next := startPair(t)
	network := proxyFor(t, old)
	address, err := testserver.StartProxy(network.Addr)
	check(t, err)
	t.Cleanup(address.Close)
	g := openDB(t, newPool(t, testserver.PostgresURL(address.Addr)), postgres.Options{}).Guard()

	network.Set(testserver.BlackHole)
	done := make(chan error, 1)
	go func() { done <- tryWrite(t, g, "a") }()
	address.Redirect(next.Addr)
	check(t, next.Promote())
	// On a machine that stalls, the connection is found dead before the call is sent.
	if err := <-done; err != nil && !strings.Contains(err.Error(), "needs the primary") {
		wantError(t, err, "no longer the primary")
	}
	check(t, tryWrite(t, g, "b"))
	wantRows(t, next, "belfry_guard")
}

func TestOpenOnAStandby(t *testing.T) {
	t.Parallel()
	primary, standby := startPair(t)
	standbyFirst := newPool(t, testserver.PostgresURL(standby.Addr+","+primary.Addr))
	check(t, tryWrite(t, openDB(t, standbyFirst, postgres.Options{}).Guard(), "a"))
	check(t, standby.AwaitTrue("SELECT version = 1 FROM belfry_guard"))

	address := proxyFor(t, standby)
	pool := newPool(t, testserver.PostgresURL(address.Addr))
	g := openDB(t, pool, postgres.Options{}).Guard()
	readOnly := openDB(t, pool, postgres.Options{ReadOnly: true}).Guard()
	if versionOfA(t, g) != 1 || versionOfA(t, readOnly) != 1 {
		t.Error("the record does not show on the standby")
	}
	wantError(t, tryWrite(t, g, "b"), "read-only")
	address.Redirect(primary.Addr)
	check(t, tryWrite(t, g, "b"))
}

// wantNoSuccess calls change until it has twice failed for want of a standby: once to make a write
// that the standby lacks, and once to find that write. Each time, the server's wait is canceled,
// which leaves the write visible and reports nothing but a warning.
func wantNoSuccess(t *testing.T, admin *pgxpool.Pool, change func(context.Context) error) {
	t.Helper()
	for _, try := range []string{"first", "second"} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		done := make(chan error, 1)
		go func() { done <- change(ctx) }()
		// A call may try again by itself, so it is stopped once it has waited three times.
		var canceled int64
		for len(done) == 0 {
			time.Sleep(10 * time.Millisecond)
			tag, err := admin.Exec(t.Context(), "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
			check(t, err)
			canceled += tag.RowsAffected()
			if canceled >= 3 {
				cancel()
			}
		}
		cancel()
		err := <-done
		if err == nil {
			t.Fatalf("the %s call succeeded, though the standby does not have its write", try)
		}
		if canceled == 0 || errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("the %s call failed for another reason, after %d canceled waits: %v", try, canceled, err)
		}
	}
}

func TestSuccessWaitsForTheStandby(t *testing.T) {
	t.Parallel()
	primary, standby := startPair(t, "client_min_messages=error", "synchronous_commit=local")
	pool := newPool(t, testserver.PostgresURL(primary.Addr))
	db := openDB(t, pool, postgres.Options{})
	tasks := newWorkload(t, db, 0)
	schedules, err := belfry.New(belfry.Options{Guard: db.Guard(), Logger: slog.New(slog.DiscardHandler)}, belfry.ScheduleDefinition{
		Name: "report", Trigger: belfry.Cron("@yearly"), Exclusive: true,
		Job: func(context.Context, belfry.ScheduledRun) error { return nil },
	})
	check(t, err)
	defer schedules.Close()
	check(t, schedules.Pause(t.Context(), "report"))
	queued, err := echoKind.Submit(t.Context(), tasks, "", workload.TaskOptions{})
	check(t, err)
	run := belfry.ScheduledRun{Name: "bill", Token: 1, DueAt: time.Now()}
	mark := func(ctx context.Context) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			_, err := db.MarkRun(ctx, tx, run)
			return err
		})
	}

	standby.Kill()
	check(t, mark(t.Context())) // the application's own commit does not wait here
	changes := map[string]func(context.Context) error{
		"Swap": func(ctx context.Context) error {
			_, err := db.Guard().Swap(ctx, []belfry.GuardWrite{{Name: "a", Version: 1}})
			return err
		},
		"Resume":  func(ctx context.Context) error { return schedules.Resume(ctx, "report") },
		"MarkRun": mark,
		"KeyedSubmit": func(ctx context.Context) error {
			_, err := echoKind.Submit(ctx, tasks, "", workload.TaskOptions{Key: "order-7"})
			return err
		},
		"Cancel":     func(ctx context.Context) error { return tasks.Cancel(ctx, queued.ID()) },
		"PauseQueue": func(ctx context.Context) error { return tasks.Queue("mail").Pause(ctx) },
	}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) { wantNoSuccess(t, pool, change) })
	}
	if _, err := tasks.Status(t.Context(), queued.ID()); err != nil {
		t.Errorf("a plain read failed while the standby was away: %v", err)
	}

	check(t, standby.Start())
	for _, change := range changes {
		check(t, change(t.Context()))
	}
	primary.Kill()
	check(t, standby.Promote())
	wantRows(t, standby, "belfry_guard WHERE name = 'a'")
	wantRows(t, standby, "belfry_marks")
	wantRows(t, standby, "belfry_tasks HAVING count(*) = 2")
}

// A commit that has notified keeps a lock while it waits for the standby, and such commits then pass one at a time.
func TestCallersWaitForTheStandbyTogether(t *testing.T) {
	t.Parallel()
	const callers = 32
	primary, standby := startPair(t)
	url := testserver.PostgresURL(primary.Addr)
	s := newTaskTables(t, url, postgres.Options{})
	heard := s.anotherProcess(url).hearReady()
	var transactions []pgx.Tx
	for range callers {
		tx, err := newPool(t, url).Begin(t.Context())
		check(t, err)
		_, err = s.db.Tx(tx).Insert(t.Context(), readyTasks(1), nil)
		check(t, err)
		transactions = append(transactions, tx)
	}

	standby.Kill()
	var committing errgroup.Group
	for _, tx := range transactions {
		committing.Go(func() error { return tx.Commit(t.Context()) })
	}
	const waiting = "SELECT count(*) FROM pg_stat_activity WHERE query = 'commit' AND wait_event = 'SyncRep'"
	waitUntil(t, "every commit waits for the standby", func() bool { return s.number(waiting) == callers })

	heard.Store(false)
	check(t, standby.Start())
	check(t, committing.Wait())
	waitUntil(t, "the other process hears of the tasks", heard.Load)
	wantEqual(t, "the tasks", len(s.claim(callers)), callers)
}
