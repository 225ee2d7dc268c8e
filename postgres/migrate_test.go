package postgres_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/postgres"
)

func TestOpenAtOnce(t *testing.T) {
	for _, url := range []string{serverURL(t) + "&default_transaction_isolation=serializable", bouncerURL(t)} {
		pool, o := newPool(t, url), postgres.Options{Schema: newName()}
		// From an earlier version, so that they all read the table of versions while one alters it.
		if url == bouncerURL(t) {
			execute(t, newPool(t, serverURL(t)), "CREATE SCHEMA "+o.Schema+";"+postgres.Migrations(o)[0])
		}
		var group errgroup.Group
		for range 16 {
			group.Go(func() error {
				db, err := postgres.Open(t.Context(), pool, o)
				if err != nil {
					return err
				}
				return db.Close()
			})
		}
		check(t, group.Wait())
	}
}

func TestSchemasAreApart(t *testing.T) {
	pool := newPool(t, serverURL(t))
	name := newName()
	a := openDB(t, pool, postgres.Options{Schema: name}).Guard()
	b := openDB(t, pool, postgres.Options{Schema: strings.ToUpper(name)}).Guard()
	swap(t, a, belfry.GuardWrite{Name: "a", Version: 1})
	if got := versionOfA(t, b); got != 0 {
		t.Errorf("the other schema has version %d", got)
	}
}

// A schema that appears earlier on the search path must not split the fleet in two.
func TestDefaultSchemaIsWhereTheTablesAre(t *testing.T) {
	first, second := newName(), newName()
	pool := newPool(t, serverURL(t)+"&search_path="+first+","+second)
	_, err := postgres.Open(t.Context(), pool, postgres.Options{})
	wantError(t, err, "search path")

	execute(t, pool, "CREATE SCHEMA "+second)
	swap(t, openDB(t, pool, postgres.Options{}).Guard(), belfry.GuardWrite{Name: "a", Version: 1})
	execute(t, pool, "CREATE SCHEMA "+first)
	if got := versionOfA(t, openDB(t, pool, postgres.Options{}).Guard()); got != 1 {
		t.Errorf("the second Open sees version %d", got)
	}
}

func TestNewerSchemaIsRefused(t *testing.T) {
	pool, o := newPool(t, serverURL(t)), postgres.Options{Schema: newName()}
	g := openDB(t, pool, o).Guard()
	swap(t, g, belfry.GuardWrite{Name: "a", Version: 1})
	execute(t, pool, "INSERT INTO "+o.Schema+".belfry_migrations (version) VALUES (99)")
	_, err := postgres.Open(t.Context(), pool, o)
	wantError(t, err, "version 99, newer")
	if got := versionOfA(t, g); got != 1 {
		t.Errorf("the record has version %d", got)
	}
}

func TestNewerSchemaThatOnlyAddsIsUsed(t *testing.T) {
	pool, o := newPool(t, serverURL(t)), postgres.Options{Schema: newName()}
	openDB(t, pool, o)
	known := len(postgres.Migrations(o))
	execute(t, pool, fmt.Sprintf(`ALTER TABLE %[1]s.belfry_tasks ADD COLUMN novel text;
		INSERT INTO %[1]s.belfry_migrations (version, compatible_from) VALUES (%[2]d + 1, %[2]d)`, o.Schema, known))
	wantNotices(t, pool, o)
}

func TestMigrateByHand(t *testing.T) {
	pool, o := newPool(t, serverURL(t)), postgres.Options{Schema: newName(), SkipMigrations: true}
	execute(t, pool, "CREATE SCHEMA "+o.Schema)
	for _, script := range postgres.Migrations(o) {
		_, err := postgres.Open(t.Context(), pool, o)
		wantError(t, err, "SkipMigrations")
		execute(t, pool, script)
	}
	swap(t, openDB(t, pool, o).Guard(), belfry.GuardWrite{Name: "a", Version: 1})
}

func TestPrivileges(t *testing.T) {
	admin, role, o := newPool(t, serverURL(t)), newName(), postgres.Options{Schema: newName()}
	execute(t, admin, "CREATE ROLE "+role+" LOGIN")
	pool := newPool(t, serverURL(t)+"&user="+role)
	grant := func(what string) { execute(t, admin, fmt.Sprintf("GRANT %s SCHEMA %s TO %s", what, o.Schema, role)) }

	_, err := postgres.Open(t.Context(), pool, o)
	wantError(t, err, "permission denied for database")
	swap(t, openDB(t, admin, o).Guard(), belfry.GuardWrite{Name: "a", Version: 1})
	_, err = postgres.Open(t.Context(), pool, o)
	wantError(t, err, "permission denied for schema")

	grant("USAGE ON")
	grant("SELECT ON ALL TABLES IN")
	g := openDB(t, pool, o).Guard()
	write := belfry.GuardWrite{Name: "a", Expect: 1, Version: 2}
	_, err = g.Swap(t.Context(), []belfry.GuardWrite{write})
	wantError(t, err, "permission denied for table belfry_guard")

	grant("INSERT, UPDATE, DELETE ON ALL TABLES IN")
	if r := swap(t, g, write)[0]; r.Version != 2 {
		t.Errorf("with the documented privileges, the write gave %+v", r)
	}
}

func TestBadOptions(t *testing.T) {
	pool := newPool(t, serverURL(t))
	_, err := postgres.Open(t.Context(), pool, postgres.Options{Schema: strings.Repeat("s", 64)})
	wantError(t, err, "longer than 63 bytes")
	_, err = postgres.Open(t.Context(), pool, postgres.Options{MaxConns: -1})
	wantError(t, err, "MaxConns")
	_, err = postgres.Open(t.Context(), nil, postgres.Options{})
	wantError(t, err, "pool is nil")
}

func TestInterruptedMigrationLeavesTheLockQueue(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func() (*testserver.Server, error){"direct": startServer, "pooler": startBouncer} {
		for _, how := range []string{"canceled", "killed"} {
			t.Run(name+"/"+how, func(t *testing.T) {
				t.Parallel()
				schema, old := version2(t)
				s := &taskTables{t: t, pool: old}
				_, err := s.begin().Exec(t.Context(), "SELECT FROM belfry_tasks")
				check(t, err)
				waiting := func() bool {
					return s.number("SELECT count(*) FROM pg_locks WHERE relation = 'belfry_tasks'::regclass AND NOT granted") > 0
				}

				server, err := start()
				testserver.Check(t, err)
				proxy, err := testserver.StartProxy(server.Addr)
				check(t, err)
				defer proxy.Close()
				pool := newPool(t, testserver.PostgresURL(proxy.Addr))
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				failed := make(chan error, 1)
				go func() {
					_, err := postgres.Open(ctx, pool, postgres.Options{Schema: schema})
					failed <- err
				}()

				waitUntil(t, "the migration waits for its lock", waiting)
				if how == "killed" {
					proxy.Close() // the connection ends, and no request to cancel gets through
				} else {
					cancel()
				}
				wantError(t, <-failed, "open")
				waitUntil(t, "the migration has left the queue", func() bool { return !waiting() })
				execute(t, old, oldCounts)
			})
		}
	}
}

func TestVersion3NeedsReadCommitted(t *testing.T) {
	schema, _ := version2(t)
	script := postgres.Migrations(postgres.Options{Schema: schema})[2]
	for _, level := range []string{"REPEATABLE READ", "SERIALIZABLE"} {
		_, err := newPool(t, serverURL(t)).Exec(t.Context(), "BEGIN ISOLATION LEVEL "+level+";"+script+"COMMIT")
		wantError(t, err, "BEGIN ISOLATION LEVEL READ COMMITTED")
	}
}

func TestFailedMigrationHasTheServersDetail(t *testing.T) {
	schema, _ := version2(t)
	pool := newPool(t, serverURL(t))
	execute(t, pool, fmt.Sprintf("CREATE VIEW %[1]s.my_report AS SELECT * FROM %[1]s.belfry_task_counts", schema))
	_, err := postgres.Open(t.Context(), pool, postgres.Options{Schema: schema})
	wantError(t, err, "my_report depends on")
}
