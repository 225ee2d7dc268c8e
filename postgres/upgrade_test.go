package postgres_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/workload/driver"
)

// The statements of the release that knew version 2 of the tables, with fewer parameters.
const (
	oldColumns = `id, kind, queue, key, priority, created_at, spec, version, ready, run_at, deadline, wake_at, payload`
	oldInsert  = `INSERT INTO belfry_tasks (` + oldColumns + `) VALUES ($1, 'kind', 'queue', $2, 0, now(), $3, 1, $4, NULL, NULL, NULL, '1')
		ON CONFLICT (kind, key) WHERE key IS NOT NULL DO NOTHING`
	oldCounts = `SELECT state, queue, kind, sum(tasks)::int8 AS tasks, count(*) AS parts FROM belfry_task_counts GROUP BY 1, 2, 3`

	oldClaim = `UPDATE belfry_tasks SET state = 2, ready = false, attempt = attempt + 1, token = token + 1,
		version = $3, owner = $2, started_at = statement_timestamp(), expires_at = statement_timestamp() + $4::interval WHERE queue = $1`
	oldClaimAgain = `UPDATE belfry_tasks SET expires_at = statement_timestamp() + $4::interval
		WHERE state = 2 AND wake_at IS NOT NULL AND queue = $1 AND kind = $2 AND version = $3`
	oldUpdate = `WITH updated AS (
		UPDATE belfry_tasks t SET version = w.version, state = w.state, ready = w.ready, attempt = w.attempt
		FROM belfry_tasks w WHERE false RETURNING 1) SELECT count(*) FROM updated`
	oldPrune = `WITH deleted AS (
			DELETE FROM belfry_tasks WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM belfry_tasks WHERE finished_at < $1 ORDER BY finished_at LIMIT $2 FOR UPDATE SKIP LOCKED))
			RETURNING true)
		SELECT count(*) FROM deleted`
)

// version2 makes the tables of version 2, and returns a pool of a role that has been granted their use.
func version2(t *testing.T) (schema string, old *pgxpool.Pool) {
	schema = newName()
	admin := newPool(t, serverURL(t))
	execute(t, admin, "CREATE SCHEMA "+schema+";"+strings.Join(postgres.Migrations(postgres.Options{Schema: schema})[:2], ""))
	execute(t, admin, fmt.Sprintf(`CREATE ROLE %s LOGIN; GRANT USAGE ON SCHEMA %[1]s TO %[1]s;
		GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA %[1]s TO %[1]s`, schema))
	return schema, newPool(t, serverURL(t)+"&search_path="+schema+"&user="+schema)
}

func oldSpec(t *testing.T, text string) []byte {
	spec, err := json.Marshal(driver.Spec{Metadata: map[string]string{"text": text}})
	check(t, err)
	return spec
}

func oldID(n int) string { return fmt.Sprintf("%032x", n+1) }

func TestTheOlderReleaseCanOnlyReadAndSubmit(t *testing.T) {
	t.Parallel()
	schema, old := version2(t)
	ctx := t.Context()
	submit := func(n int, key string, spec []byte, ready bool) {
		_, err := old.Exec(ctx, oldInsert, oldID(n), []byte(key), spec, ready)
		check(t, err)
	}
	for i, text := range oddTexts {
		submit(i, fmt.Sprint("before ", i), oldSpec(t, text), i > 1)
	}
	submit(99, "damaged", []byte(`{"metadata":`), true)
	execute(t, old, "UPDATE belfry_tasks SET attempt = 1 WHERE id = '"+oldID(1)+"';"+oldCounts)

	db := openDB(t, newPool(t, serverURL(t)), postgres.Options{Schema: schema})
	s := &taskTables{Store: db.Tasks(), t: t, schema: schema, db: db, pool: old}
	s.poll()

	for i, text := range oddTexts {
		submit(100+i, fmt.Sprint("after ", i), oldSpec(t, text), true)
	}
	submit(200, "before 0", []byte("{}"), true)
	_, err := old.CopyFrom(ctx, pgx.Identifier{"belfry_tasks"}, []string{"id", "kind", "queue", "priority", "created_at", "spec", "version", "ready"},
		pgx.CopyFromRows([][]any{{[16]byte{1}, "kind", "queue", 0, time.Now(), []byte("{}"), 1, true}}))
	check(t, err)
	execute(t, old, oldCounts)
	for query, args := range map[string][]any{
		oldClaim: {"queue", "old", 1, "1 s"}, oldClaimAgain: {"queue", "kind", 1, "1 s"}, oldUpdate: nil, oldPrune: {time.Now(), 1},
	} {
		_, err := old.Exec(ctx, query, args...)
		wantError(t, err, "can only read and submit tasks")
	}

	for i, text := range oddTexts {
		found, err := s.List(ctx, driver.Filter{Metadata: map[string]string{"text": text}, Limit: 5})
		check(t, err)
		wantEqual(t, fmt.Sprintf("the tasks with %q", text), idsOf(found), []driver.TaskID{driver.TaskID(oldID(100 + i)), driver.TaskID(oldID(i))})
	}
	for i, reason := range []driver.Reason{driver.Scheduled, driver.BackingOff, driver.Ready} {
		found, err := s.List(ctx, driver.Filter{Key: fmt.Sprint("before ", i), Limit: 5})
		check(t, err)
		wantEqual(t, "an old task", []any{found[0].Reason, found[0].KeyHold, found[0].Keep}, []any{reason, driver.KeyHeld, driver.KeepUnknown})
	}
	s.wantTrueCounts()
	wantEqual(t, "claimed", len(s.claim(100)), 2*len(oddTexts))
	s.wantSoundTotals()
	execute(t, old, "DELETE FROM belfry_tasks")
	wantEqual(t, "rows beside the tasks", s.number(selectSideRows), 0)
}

func TestTheMigrationCatchesUpWithWritesDuringIt(t *testing.T) {
	t.Parallel()
	schema, old := version2(t)
	ctx := t.Context()
	_, err := old.Exec(ctx, oldInsert, oldID(0), nil, oldSpec(t, "deleted"), true)
	check(t, err)
	s := &taskTables{t: t, pool: old}
	tx := s.begin()
	_, err = tx.Exec(ctx, "DELETE FROM belfry_tasks")
	check(t, err)
	_, err = tx.Exec(ctx, oldInsert, oldID(1), nil, oldSpec(t, "inserted"), true)
	check(t, err)

	var committing sync.WaitGroup
	committing.Go(func() {
		waitUntil(t, "the migration waits for its lock", func() bool {
			return s.number("SELECT count(*) FROM pg_locks WHERE relation = 'belfry_tasks'::regclass AND NOT granted") > 0
		})
		check(t, tx.Commit(ctx))
	})
	s.Store = openDB(t, newPool(t, serverURL(t)), postgres.Options{Schema: schema}).Tasks()
	committing.Wait()

	for text, want := range map[string]int{"deleted": 0, "inserted": 1} {
		n, err := s.Count(ctx, driver.Filter{Metadata: map[string]string{"text": text}})
		check(t, err)
		wantEqual(t, text, n, want)
	}
	s.wantTrueCounts()
}
