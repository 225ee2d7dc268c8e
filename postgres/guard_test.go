package postgres_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/postgres"
)

func TestGuard(t *testing.T) {
	for name, url := range map[string]func(testing.TB) string{
		"Direct":    serverURL,
		"PgBouncer": bouncerURL,
		"OddDefaults": func(t testing.TB) string {
			return serverURL(t) + "&default_transaction_isolation=serializable&timezone=Asia/Kathmandu&default_query_exec_mode=simple_protocol&description_cache_capacity=0"
		},
	} {
		t.Run(name, func(t *testing.T) {
			guard := openDB(t, newPool(t, url(t)), postgres.Options{Schema: `it's "é" {schema} $1?` + name}).Guard()
			belfrytest.TestGuard(t, func(*testing.T) belfry.Guard { return guard })
		})
	}
}

func swap(t *testing.T, g belfry.Guard, writes ...belfry.GuardWrite) []belfry.GuardRecord {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	records, err := g.Swap(ctx, writes)
	check(t, err)
	return records
}

func versionOfA(t *testing.T, g belfry.Guard) int64 {
	t.Helper()
	records, err := g.Load(t.Context(), []string{"a"})
	check(t, err)
	check(t, records[0].Err)
	return records[0].Version
}

func TestLockedRowFailsAlone(t *testing.T) {
	for name, lock := range map[string]string{
		"ForUpdate": "SELECT FROM belfry_guard WHERE name = 'locked' FOR UPDATE",
		"ForShare":  "SELECT FROM belfry_guard WHERE name = 'locked' FOR SHARE",
		"Updated":   "UPDATE belfry_guard SET version = 9 WHERE name = 'locked'",
		"Deleted":   "DELETE FROM belfry_guard WHERE name = 'locked'",
		"HungRival": `UPDATE belfry_guard SET version = 9 WHERE name = 'locked';
			SELECT pg_advisory_xact_lock((x'62656c66'::int8 << 32) + pg_current_xact_id()::xid::text::int8)`,
	} {
		t.Run(name, func(t *testing.T) {
			schema := newName()
			pool := newPool(t, serverURL(t)+"&search_path="+schema)
			g := openDB(t, pool, postgres.Options{Schema: schema}).Guard()
			swap(t, g, belfry.GuardWrite{Name: "locked", Version: 1}, belfry.GuardWrite{Name: "free", Version: 1})
			tx, err := pool.Begin(t.Context())
			check(t, err)
			defer func() { _ = tx.Rollback(t.Context()) }()
			_, err = tx.Exec(t.Context(), lock)
			check(t, err)

			write := belfry.GuardWrite{Name: "locked", Expect: 1, Version: 2}
			records := swap(t, g, write, belfry.GuardWrite{Name: "free", Expect: 1, Version: 2})
			wantError(t, records[0].Err, `locked the row of "locked"`)
			if r := records[1]; r.Err != nil || r.Version != 2 {
				t.Errorf("the other write gave %+v", r)
			}
			if r := swap(t, g, belfry.GuardWrite{Name: "locked", Version: 3})[0]; r.Err != nil || r.Version != 1 {
				t.Errorf("creating the locked record gave %+v", r)
			}
			check(t, tx.Rollback(t.Context()))
			if r := swap(t, g, write)[0]; r.Err != nil || r.Version != 2 {
				t.Errorf("once the lock had gone, the write gave %+v", r)
			}
		})
	}
}

// With synchronous_commit off and a slow log writer, a crash loses whatever was not flushed.
func TestWritesSurviveACrash(t *testing.T) {
	server, err := testserver.StartPostgres("synchronous_commit=off", "wal_writer_delay=10s")
	testserver.Check(t, err)
	defer server.Close()
	pool := newPool(t, testserver.PostgresURL(server.Addr))
	g := openDB(t, pool, postgres.Options{}).Guard()
	for v := range int64(2) {
		swap(t, g, belfry.GuardWrite{Name: "a", Expect: v, Version: v + 1})
		check(t, server.Restart())
		g = openDB(t, pool, postgres.Options{SkipMigrations: true}).Guard()
		if got := versionOfA(t, g); got != v+1 {
			t.Fatalf("after a crash the record has version %d, want %d", got, v+1)
		}
	}
}

func TestDeadConnectionFreesItsPlace(t *testing.T) {
	proxy := startProxy(t)
	g := openDB(t, newPool(t, testserver.PostgresURL(proxy.Addr)), postgres.Options{Schema: newName(), MaxConns: 1}).Guard()

	proxy.Set(testserver.BlackHole)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := g.Load(ctx, []string{"a"}); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("Load in a black hole: %v", err)
	}
	proxy.Set(testserver.NoFault)
	if r := swap(t, g, belfry.GuardWrite{Name: "a", Version: 1})[0]; r.Version != 1 {
		t.Errorf("after the black hole, the write gave %+v", r)
	}
}
