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
	"github.com/belfry-go/belfry/workload"
)

func TestIndexesDoNotGrowWithACrash(t *testing.T) {
	t.Parallel()
	server, err := testserver.StartPostgres("autovacuum=off")
	testserver.Check(t, err)
	t.Cleanup(server.Close)
	pool := newPool(t, testserver.PostgresURL(server.Addr))
	db := openDB(t, pool, postgres.Options{})
	tasks := newWorkload(t, db, 0)

	number := func(query string) (n int) {
		check(t, pool.QueryRow(t.Context(), query).Scan(&n))
		return n
	}
	const indexSize = "SELECT pg_indexes_size('belfry_tasks')"
	add := func(n int) {
		_, err := echoKind.SubmitMany(t.Context(), tasks, make([]string, n), workload.TaskOptions{})
		check(t, err)
	}
	deleteOldest := func(n int) {
		execute(t, pool, fmt.Sprintf("DELETE FROM belfry_tasks WHERE id IN (SELECT id FROM belfry_tasks ORDER BY id LIMIT %d)", n))
	}
	add(10_000)
	add(10_000)
	deleteOldest(19_970)
	execute(t, pool, "VACUUM belfry_tasks")
	deleteOldest(15)
	before := number(indexSize)

	check(t, server.Restart())
	pool.Reset()
	for tries := 0; tries < 3000 && number("SELECT pg_stat_get_vacuum_count('belfry_tasks'::regclass)") == 0; tries++ {
		_, _ = db.Guard().Load(t.Context(), []string{"a"}) // as a scheduler polls
		time.Sleep(10 * time.Millisecond)
	}
	add(10_000)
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

func TestClaimedTasksCompleteAfterTheirRowsHaveMoved(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{})
	s.insert(readyTasks(300))
	claimed := s.claim(200)
	execute(t, s.pool, "VACUUM FULL belfry_tasks")
	applyAll(t, s, completions(claimed)...)
	wantEqual(t, "left to claim", len(s.claim(300)), 100)
}
