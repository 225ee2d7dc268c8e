package postgres_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/postgres"
)

func TestIndexesDoNotGrowWithACrash(t *testing.T) {
	t.Parallel()
	server, err := testserver.StartPostgres("autovacuum=off")
	testserver.Check(t, err)
	t.Cleanup(server.Close)
	pool := newPool(t, testserver.PostgresURL(server.Addr))
	store := openDB(t, pool, postgres.Options{}).Tasks()

	number := func(query string) (n int) {
		check(t, pool.QueryRow(t.Context(), query).Scan(&n))
		return n
	}
	const indexSize = "SELECT pg_indexes_size('belfry_tasks')"
	add := func(first, last int) {
		execute(t, pool, fmt.Sprintf(`INSERT INTO belfry_tasks (id, version, priority, created_at, ready, queue, kind, spec)
			SELECT lpad(to_hex(i), 32, '0')::uuid, 1, 0, now(), true, 'q', 'k', '{}' FROM generate_series(%d, %d) i`, first, last))
	}
	add(1, 20_000)
	execute(t, pool, "DELETE FROM belfry_tasks WHERE id < '00000000000000000000000000004e00'")
	execute(t, pool, "VACUUM belfry_tasks")
	execute(t, pool, "DELETE FROM belfry_tasks WHERE id < '00000000000000000000000000004e10'")
	before := number(indexSize)

	check(t, server.Restart())
	pool.Reset()
	for tries := 0; tries < 3000 && number("SELECT pg_stat_get_vacuum_count('belfry_tasks'::regclass)") == 0; tries++ {
		_, _ = store.Count(t.Context()) // as a scheduler polls
		time.Sleep(10 * time.Millisecond)
	}
	add(20_001, 30_000)
	if after := number(indexSize); after > before+before/20 {
		t.Errorf("the indexes grew from %d to %d bytes, though they were nearly empty", before, after)
	}
}

func TestThePoolsHookRunsOnEachConnection(t *testing.T) {
	t.Parallel()
	config, err := pgxpool.ParseConfig(serverURL(t))
	check(t, err)
	var calls atomic.Int64
	config.AfterConnect = func(context.Context, *pgx.Conn) error {
		calls.Add(1)
		return nil
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	check(t, err)
	t.Cleanup(pool.Close)
	openDB(t, pool, postgres.Options{Schema: newName()})
	if n := calls.Load(); n < 2 {
		t.Errorf("it ran %d times, for the look for a pooler and for the migration", n)
	}
}
