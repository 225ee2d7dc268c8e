package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// wantNotices checks that two processes which never poll hand tasks and results to each other.
func wantNotices(t *testing.T, pool *pgxpool.Pool, o postgres.Options) {
	t.Helper()
	worker := newWorkload(t, openDB(t, pool, o), time.Hour)
	check(t, echoKind.Handle(worker, echoText))
	check(t, worker.Start(t.Context()))
	client := newWorkload(t, openDB(t, pool, o), time.Hour)
	for range 3 { // a worker finds the first by itself, as it starts
		wantEcho(t, client, "café")
	}
}

func TestOnlyTheHooksForConnectingApply(t *testing.T) {
	var connected, foreign atomic.Int64
	afterConnect := func(ctx context.Context, conn *pgx.Conn) error {
		connected.Add(1)
		_, err := conn.Exec(ctx, "LISTEN theirs")
		return err
	}
	prepareConn := func(ctx context.Context, conn *pgx.Conn) (bool, error) {
		foreign.Add(1)
		return true, conn.Ping(ctx)
	}
	afterRelease := func(conn *pgx.Conn) bool {
		foreign.Add(1)
		_, err := conn.Exec(context.Background(), "DISCARD ALL")
		return err == nil
	}
	onNotification := func(*pgconn.PgConn, *pgconn.Notification) { foreign.Add(1) }
	url := serverURL(t) + "&pool_max_conns=20&default_query_exec_mode=simple_protocol"

	for name, newPool := range map[string]func() (*pgxpool.Pool, error){
		"NewWithConfig": func() (*pgxpool.Pool, error) {
			config, err := pgxpool.ParseConfig(url)
			check(t, err)
			config.AfterConnect, config.PrepareConn, config.AfterRelease = afterConnect, prepareConn, afterRelease
			config.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error {
				c.OnNotification = onNotification
				return nil
			}
			return pgxpool.NewWithConfig(t.Context(), config)
		},
		"New2": func() (*pgxpool.Pool, error) {
			o := pgxpool.Options{AfterConnect: afterConnect, PrepareConn: prepareConn, AfterRelease: afterRelease}
			o.Connection.OnNotification = onNotification
			return pgxpool.New2(t.Context(), url, o)
		},
	} {
		t.Run(name, func(t *testing.T) {
			connected.Store(0)
			pool, err := newPool()
			check(t, err)
			t.Cleanup(pool.Close)
			wantNotices(t, pool, postgres.Options{Schema: newName()})
			if connected.Load() == 0 || foreign.Load() != 0 {
				t.Errorf("AfterConnect ran %d times, and the other hooks %d", connected.Load(), foreign.Load())
			}
		})
	}
}

func TestEncodings(t *testing.T) {
	admin := newPool(t, serverURL(t))
	database := func(encoding string) string {
		name := newName()
		execute(t, admin, "CREATE DATABASE "+name+" TEMPLATE template0 ENCODING '"+encoding+"'")
		return serverURL(t) + "&dbname=" + name
	}
	for _, encoding := range []string{"LATIN1", "EUC_JP"} {
		_, err := postgres.Open(t.Context(), newPool(t, database(encoding)), postgres.Options{})
		wantError(t, err, "encoding is "+encoding)
	}

	const name = "café ☕ 日本"
	for _, url := range []string{database("SQL_ASCII") + "&client_encoding=UTF8", serverURL(t)} {
		o := postgres.Options{Schema: newName()}
		latin := newPool(t, url+"&client_encoding=LATIN1")
		swap(t, openDB(t, latin, o).Guard(), belfry.GuardWrite{Name: name, Version: 1})
		var stored string
		check(t, newPool(t, url).QueryRow(t.Context(), "SELECT name FROM "+o.Schema+".belfry_guard").Scan(&stored))
		if stored != name {
			t.Errorf("%q was stored as %q", name, stored)
		}
		wantNotices(t, latin, o)

		tx, err := latin.Begin(t.Context())
		check(t, err)
		session := openDB(t, latin, o).Tx(tx)
		_, err = session.Insert(t.Context(), readyTasks(1), nil)
		check(t, err)
		_, err = session.Insert(t.Context(), readyTasks(1, func(_ int, r *driver.Record) { r.Kind = "café" }), nil)
		check(t, tx.Rollback(t.Context()))
		wantError(t, err, "client_encoding is LATIN1")
	}
}

func TestCompletingInATransactionOfAnotherEncodingSendsNoNames(t *testing.T) {
	s, ctx := newTaskTables(t, serverURL(t), postgres.Options{}), t.Context()
	s.insert(readyTasks(1, func(_ int, r *driver.Record) { r.Queue = "café" }))
	claim := claimOf(1)
	claim.Queues[0].Queue = "café"
	claimed, err := s.Claim(ctx, claim)
	check(t, err)

	check(t, pgx.BeginFunc(ctx, newPool(t, serverURL(t)+"&client_encoding=LATIN1"), func(tx pgx.Tx) error {
		_, err := s.db.Tx(tx).Apply(ctx, completions(claimed.Records))
		return err
	}))
	s.wantSoundTotals()
	counts, err := s.Counts(ctx, "café")
	check(t, err)
	wantEqual(t, "state", counts[0].State, driver.Completed)
}

func TestEndpoint(t *testing.T) {
	server, err := startServer()
	testserver.Check(t, err)
	// In session mode PgBouncer gives each client a session of its own, but makes up its process ID.
	proxy, err := testserver.StartPgBouncer(server, "pool_mode = session")
	testserver.Check(t, err)
	t.Cleanup(proxy.Close)
	wantNotices(t, newPool(t, testserver.PostgresURL(proxy.Addr)), postgres.Options{Schema: newName(), Endpoint: postgres.DirectEndpoint})

	for endpoint, wantPrepared := range map[postgres.Endpoint]bool{postgres.DetectEndpoint: true, postgres.PoolerEndpoint: false} {
		config, err := pgxpool.ParseConfig(serverURL(t))
		check(t, err)
		var prepared atomic.Bool
		config.BeforeClose = func(conn *pgx.Conn) {
			var n int
			err := conn.QueryRow(context.Background(), "SELECT count(*) FROM pg_prepared_statements", pgx.QueryExecModeExec).Scan(&n)
			prepared.CompareAndSwap(false, err == nil && n > 0)
		}
		pool, err := pgxpool.NewWithConfig(t.Context(), config)
		check(t, err)
		t.Cleanup(pool.Close)
		check(t, openDB(t, pool, postgres.Options{Schema: newName(), Endpoint: endpoint}).Close())
		if prepared.Load() != wantPrepared {
			t.Errorf("endpoint %d left prepared statements: %v", endpoint, prepared.Load())
		}
	}
	_, err = postgres.Open(t.Context(), newPool(t, serverURL(t)), postgres.Options{Endpoint: 3})
	wantError(t, err, "Endpoint (3)")
}

func TestReadOnly(t *testing.T) {
	admin, role, schema := newPool(t, serverURL(t)), newName(), newName()
	readOnly := postgres.Options{Schema: schema, ReadOnly: true}
	wantPending := func(pool *pgxpool.Pool, want []string) {
		t.Helper()
		pending, err := postgres.PendingMigrations(t.Context(), pool, postgres.Options{Schema: schema})
		if err != nil || !slices.Equal(pending, want) {
			t.Errorf("%d migrations are pending, want %d: %v", len(pending), len(want), err)
		}
	}
	all := postgres.Migrations(readOnly)
	_, err := postgres.Open(t.Context(), admin, readOnly)
	wantError(t, err, "tables are not there")
	wantPending(admin, all)
	execute(t, admin, "CREATE SCHEMA "+schema+";"+all[0]) // which would fail if either call had created anything
	wantPending(admin, all[1:])

	db := openDB(t, admin, postgres.Options{Schema: schema})
	swap(t, db.Guard(), belfry.GuardWrite{Name: "a", Version: 1})
	task, err := echoKind.Submit(t.Context(), newWorkload(t, db, 0), "", workload.TaskOptions{})
	check(t, err)
	execute(t, admin, "CREATE ROLE "+role+" LOGIN; ALTER ROLE "+role+" SET default_transaction_read_only = on;"+
		"GRANT USAGE ON SCHEMA "+schema+" TO "+role+"; GRANT SELECT ON ALL TABLES IN SCHEMA "+schema+" TO "+role)

	for name, url := range map[string]string{"Owner": serverURL(t), "Pooler": bouncerURL(t), "Reader": serverURL(t) + "&user=" + role} {
		t.Run(name, func(t *testing.T) {
			pool := newPool(t, url)
			wantPending(pool, nil)
			db := openDB(t, pool, readOnly)
			s := newWorkload(t, db, 0)
			_, err := db.Guard().Swap(t.Context(), []belfry.GuardWrite{{Name: "a", Expect: 1, Version: 2}})
			wantError(t, err, "ReadOnly")
			for _, n := range []int{1, 1000} {
				if _, err := echoKind.SubmitMany(t.Context(), s, make([]string, n), workload.TaskOptions{}); err == nil {
					t.Errorf("%d tasks were accepted", n)
				}
			}
			status, err := s.Status(t.Context(), task.ID())
			if err != nil || status.State != workload.Queued || versionOfA(t, db.Guard()) != 1 {
				t.Errorf("the task is %v: %v", status.State, err)
			}
		})
	}
}

// A call that is cut short costs its connection, and another to cancel it on.
func TestImpatientCallsKeepTheirConnections(t *testing.T) {
	const maxConns = 4
	proxy := startProxy(t)
	g := openDB(t, newPool(t, testserver.PostgresURL(proxy.Addr)), postgres.Options{Schema: newName(), MaxConns: maxConns}).Guard()
	versionOfA(t, g)
	proxy.SetLink(20*time.Millisecond, 0)
	before := proxy.Traffic().Connections

	const calls = 40
	for range calls {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
		_, err := g.Load(ctx, []string{"a"})
		cancel()
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
	}
	if opened := proxy.Traffic().Connections - before; opened > calls/4 { // a few, if the machine stalls for a second
		t.Errorf("%d calls opened %d connections", calls, opened)
	}
}

func TestGuardDoesNotWaitBehindTasks(t *testing.T) {
	for _, maxConns := range []int{2, 8} {
		pool, o := newPool(t, serverURL(t)), postgres.Options{Schema: newName(), MaxConns: maxConns}
		db := openDB(t, pool, o)
		lock, err := pool.Begin(t.Context())
		check(t, err)
		_, err = lock.Exec(t.Context(), "LOCK TABLE "+o.Schema+".belfry_tasks")
		check(t, err)

		var submitting sync.WaitGroup
		for range 2 * maxConns {
			s := newWorkload(t, db, 0) // one each, so that they share no batch
			submitting.Go(func() { _, _ = echoKind.Submit(t.Context(), s, "", workload.TaskOptions{}) })
		}
		server, _ := startServer()
		check(t, server.AwaitTrue(fmt.Sprintf("SELECT count(*) >= %d FROM pg_locks WHERE NOT granted AND relation = '%s.belfry_tasks'::regclass",
			max(maxConns-3, 1), o.Schema)))
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second) // the submissions wait longer
		_, err = db.Guard().Swap(ctx, []belfry.GuardWrite{{Name: "a", Version: 1}})
		cancel()
		check(t, errors.Join(err, lock.Rollback(t.Context())))
		submitting.Wait()
	}
}
