package sqlite_test

import (
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload/driver"
)

// schema2Statements are those of the release that had schema 2, without the parameters that no test varies.
var schema2Statements = map[string]string{
	"insert task": `INSERT OR FAIL INTO belfry_tasks (id, kind, queue, key, priority, created_at, spec, version, ready, run_at, deadline, wake_at)
		VALUES (?1, 'kind', 'queue', ?2, 0, 1000, CAST('{"metadata":{"from":"old"}}' AS BLOB), 1, ?3 IS NULL, ?3, NULL, ?3)
		ON CONFLICT (kind, key) WHERE key IS NOT NULL DO NOTHING`,
	"insert payload": `INSERT OR FAIL INTO belfry_task_payloads VALUES (last_insert_rowid(), ?)`,
	"add to count":   `INSERT INTO belfry_task_counts VALUES ('queue', 'kind', 1, 1) ON CONFLICT DO UPDATE SET tasks = tasks + excluded.tasks`,
	"read":           `SELECT ready, expires_at, (SELECT payload FROM belfry_task_payloads WHERE task = n) FROM belfry_tasks WHERE id = unhex(?)`,

	"claim": `UPDATE OR FAIL belfry_tasks SET state = 2, ready = 0, expires_at = 1 WHERE n IN (
		SELECT n FROM belfry_tasks INDEXED BY belfry_tasks_ready WHERE ready AND queue = 'queue' AND kind = 'kind')`,
	"update": `UPDATE OR FAIL belfry_tasks SET version = 2, state = 5, ready = 0, expires_at = NULL,
		checkpoint = coalesce(NULL, checkpoint), result = coalesce(NULL, result) WHERE version = 1`,
	"prune": `DELETE FROM belfry_tasks WHERE n IN (
		SELECT n FROM belfry_tasks INDEXED BY belfry_tasks_finished WHERE finished_at < 1 ORDER BY finished_at LIMIT 1)`,
}

func TestProcessOfSchema2DoesNoHarm(t *testing.T) {
	ctx, path := t.Context(), newPath(t)
	app := openApp(t, path)
	app.SetMaxOpenConns(1)
	for _, script := range sqlite.Migrations(sqlite.Options{})[:2] {
		execute(t, app, script)
	}
	old := map[string]*sql.Stmt{}
	for name, query := range schema2Statements {
		stmt, err := app.Prepare(query)
		check(t, err)
		old[name] = stmt
	}
	exec := func(name string, args ...any) (changed int64) {
		result, err := old[name].Exec(args...)
		check(t, err)
		changed, err = result.RowsAffected()
		check(t, err)
		return changed
	}
	submit := func(n byte, key string, runAt any) {
		if exec("insert task", append(make([]byte, 15), n), []byte(key), runAt) > 0 {
			exec("insert payload", fmt.Append(nil, n))
			exec("add to count")
		}
	}
	later := time.Now().Add(time.Hour).UnixMicro()

	submit(1, "a", nil)
	submit(2, "b", later)
	s := openDB(t, path, sqlite.Options{}).Tasks()
	submit(3, "a", nil)
	submit(4, "c", nil)
	submit(5, "d", later)
	submit(6, "e", later)
	for name, want := range map[string]string{"claim": "no such index", "update": "upgrade Belfry", "prune": "no such index"} {
		_, err := old[name].Exec()
		wantError(t, err, want)
	}

	for reason, want := range map[driver.Reason]int{driver.Ready: 2, driver.Scheduled: 3} {
		for _, metadata := range []map[string]string{nil, {"from": "old"}} {
			n, err := s.Count(ctx, driver.Filter{Phases: []driver.Phase{{State: driver.Queued, Reason: reason}}, Metadata: metadata})
			check(t, err)
			equal(t, fmt.Sprint(reason, metadata), n, want)
		}
	}
	fresh := insert(t, s, newRecords(2, nil))
	claimed := claim(t, s, 3)
	equal(t, "payloads", fmt.Sprintf("%s %s", claimed[0].Payload, claimed[1].Payload), "1 4")
	equal(t, "key", []any{claimed[1].Key, claimed[1].KeyHold}, []any{"c", driver.KeyHeld})

	for id, want := range map[driver.TaskID][]any{
		fresh[0]: {int64(0), claimed[2].ExpiresAt.UnixMicro(), claimed[2].Payload},
		fresh[1]: {int64(1), nil, claimed[2].Payload},
	} {
		got := make([]any, 3)
		check(t, old["read"].QueryRow(id).Scan(&got[0], &got[1], &got[2]))
		equal(t, "what the old process reads", got, want)
	}
}

func TestMigrationLeavesTheApplicationsViewsAlone(t *testing.T) {
	path := newPath(t)
	app := openApp(t, path)
	for _, script := range sqlite.Migrations(sqlite.Options{})[:2] {
		execute(t, app, script)
	}
	execute(t, app, `CREATE VIEW mine AS SELECT expires_at, payload FROM belfry_tasks JOIN belfry_task_payloads ON task = n;
		CREATE VIEW broken AS SELECT * FROM dropped`)
	insert(t, openDB(t, path, sqlite.Options{}).Tasks(), newRecords(1, nil))
	equal(t, "rows of the view", number(t, app, "SELECT count(payload) FROM mine WHERE expires_at IS NULL"), 1)
}
