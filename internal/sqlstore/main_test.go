package sqlstore_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload"
)

// The tests of this package hold both SQL stores to the same behaviour.

var (
	server      *testserver.Server
	startServer = sync.OnceValue(func() (err error) {
		server, err = testserver.StartPostgres()
		return err
	})
)

func TestMain(m *testing.M) {
	code := m.Run()
	if server != nil {
		server.Close()
	}
	os.Exit(code)
}

// database is an empty one of either sort, as an application sees it.
type database struct {
	*sql.DB
	t      *testing.T
	driver string
	source string
}

func onEach(t *testing.T, test func(*testing.T, *database)) {
	for _, driver := range []string{"sqlite", "pgx"} {
		t.Run(driver, func(t *testing.T) { test(t, newDatabase(t, driver)) })
	}
}

func newDatabase(t *testing.T, driver string) *database {
	d := &database{t: t, driver: driver, source: filepath.Join(t.TempDir(), "app.db")}
	params, name := "?_pragma=busy_timeout(10000)&_txlock=immediate", "t"+strings.ToLower(rand.Text())
	if driver == "pgx" {
		testserver.Check(t, startServer())
		d.source, params = testserver.PostgresURL(server.Addr)+"&search_path="+name, ""
	}
	d.DB = must(sql.Open(driver, d.source+params))
	t.Cleanup(func() { d.Close() })
	if driver == "pgx" {
		must(d.Exec("CREATE SCHEMA " + name))
	}
	return d
}

// opened is what one process has of a database.
type opened struct {
	guard belfry.Guard
	tasks workload.Store
	tx    func(*sql.Tx) workload.Tx
	pg    *postgres.DB
}

func (d *database) open() opened {
	if d.driver == "sqlite" {
		db := must(sqlite.Open(d.t.Context(), d.source, sqlite.Options{}))
		d.t.Cleanup(func() { db.Close() })
		return opened{db.Guard(), db.Tasks(), db.Tx, nil}
	}
	pool := must(pgxpool.New(d.t.Context(), d.source))
	defer pool.Close()
	db := must(postgres.Open(d.t.Context(), pool, postgres.Options{}))
	d.t.Cleanup(func() { db.Close() })
	return opened{db.Guard(), db.Tasks(), db.SQLTx, db}
}

func (d *database) number(query string) (n int) {
	ok(d.QueryRow(query).Scan(&n))
	return n
}

var (
	kind  = workload.NewKind[int, int]("kind", workload.TaskOptions{})
	quiet = slog.New(slog.DiscardHandler)
)

type handler = func(context.Context, *workload.Task, int) (int, error)

// scheduler handles kind with fn, or only submits if that is nil. It never polls, so whatever it
// learns of other processes comes from notices.
func (o opened) scheduler(t *testing.T, fn handler) *workload.Scheduler {
	s := must(workload.New(workload.Options{Store: o.tasks, PollInterval: 24 * time.Hour, Logger: quiet}))
	t.Cleanup(func() { s.Close() })
	if fn != nil {
		ok(kind.Handle(s, fn))
		ok(s.Start(t.Context()))
	}
	return s
}

func negate(_ context.Context, _ *workload.Task, n int) (int, error) { return -n, nil }

// patience is for what should happen at once, on a machine that may be very busy.
func patience(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func ok(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	ok(err)
	return v
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}
