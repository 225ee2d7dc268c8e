package postgres_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/workload/driver"
)

// wantSoundTotals checks that a fold leaves the view right, so that no reader has to count the tasks.
func (s *taskTables) wantSoundTotals() {
	s.t.Helper()
	waitUntil(s.t, "the totals can be trusted", func() bool {
		_ = s.db.Fold(s.t.Context()) // it gives way to a fold in the background
		return s.number("SELECT (count(*) = 1 AND bool_and(xmin = written_by::xid) IS TRUE)::int FROM belfry_task_folds") == 1
	})
	wantEqual(s.t, "the view's sum", s.number("SELECT coalesce(sum(tasks), 0) FROM belfry_task_counts"), s.number("SELECT count(*) FROM belfry_tasks"))
	s.wantTrueCounts()
}

const selectSideRows = `SELECT (SELECT count(*) FROM belfry_task_tags) + (SELECT count(*) FROM belfry_task_payloads) + (SELECT count(*) FROM belfry_task_logs)`

func TestEverythingFollowsADeleteByHand(t *testing.T) {
	t.Parallel()
	ascii := newName()
	execute(t, newPool(t, serverURL(t)), "CREATE DATABASE "+ascii+" ENCODING 'SQL_ASCII' TEMPLATE template0")
	for _, c := range []struct{ database, removal string }{
		{"postgres", "DELETE FROM belfry_tasks"}, {ascii, "DELETE FROM belfry_tasks"}, {"postgres", "TRUNCATE belfry_tasks"},
	} {
		s := newTaskTables(t, serverURL(t)+"&dbname="+c.database, postgres.Options{})
		records := readyTasks(len(oddTexts), withSideRows, func(i int, r *driver.Record) {
			r.Spec.Metadata[oddTexts[i]] = oddTexts[i]
			r.Partition, r.Parent = "pé", r.ID
		})
		ids := s.insert(records)
		applyAll(t, s, driver.Change{Appends: []driver.LogItem{{LogKey: driver.LogKey{Task: ids[0], Log: "log"}}}})
		s.claim(1)
		wantEqual(t, "rows beside the tasks", s.number(selectSideRows), 6*len(ids)+1)

		execute(t, s.pool, c.removal)
		wantEqual(t, "rows beside the tasks", s.number(selectSideRows), 0)
		s.wantTrueCounts()
		s.insert(readyTasks(1))
		s.wantSoundTotals()
	}
}

// oddTexts are different from each other in ways that JSON or SQL could lose.
var oddTexts = []string{"", "\x00", "\x01", "\x01\x01", "\x01\x02", `\u0000`, `\u0001`, `\`, "\\\x00", `"`, "<é>\u2028😀", "\xff", "null"}

func TestAnUpdateByHandIsNoticed(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{})
	s.insert(readyTasks(3))
	applyAll(t, s, completions(s.claim(3))...)
	wantEqual(t, "ready", len(s.poll().Ready), 0)

	execute(t, s.pool, "UPDATE belfry_tasks SET state = 1, ready = true")
	wantEqual(t, "ready", len(s.poll().Ready), 1)
	s.wantTrueCounts()
	s.wantSoundTotals()
	wantEqual(t, "claimed", len(s.claim(5)), 3)
}

func TestATaskThatIsMovedByHandWhileItRunsIsCountedInItsNewQueue(t *testing.T) {
	s, ctx := newTaskTables(t, serverURL(t), postgres.Options{}), t.Context()
	s.insert(readyTasks(1))
	running := s.claim(1)
	execute(t, s.pool, "UPDATE belfry_tasks SET queue = 'other'")
	s.wantSoundTotals()
	tx := s.begin()
	applyAll(t, s.db.Tx(tx), completions(running)...)
	check(t, tx.Commit(ctx))
	counts, err := s.Counts(ctx, "other")
	check(t, err)
	s.wantSoundTotals()
	wantEqual(t, "state", counts[0].State, driver.Completed)
}

// A restore of the data alone fires the triggers, and brings transaction IDs that mean nothing here.
func TestCountsMendAfterARestore(t *testing.T) {
	t.Parallel()
	from, to := newTaskTables(t, serverURL(t), postgres.Options{}), newTaskTables(t, serverURL(t), postgres.Options{})
	from.insert(readyTasks(5, withSideRows))
	from.claim(2)
	execute(t, from.pool, `INSERT INTO belfry_tasks (id, version, created_at, ready, queue, kind, spec)
		VALUES (gen_random_uuid(), 1, now(), true, 'queue', 'kind', '{"metadata":{"all":"yes"}}')`)
	check(t, from.db.Fold(t.Context()))
	from.insert(readyTasks(1))

	var restore []string
	for _, table := range []string{"task_changes", "task_folds", "task_payloads", "task_tags", "task_totals", "tasks"} {
		restore = append(restore, fmt.Sprintf("INSERT INTO belfry_%s SELECT * FROM %s.belfry_%[1]s", table, from.schema))
	}
	restore = append(restore, "UPDATE belfry_task_changes SET xid = '999999999999' WHERE left_phase IS NOT NULL")
	execute(t, to.pool, strings.Join(restore, ";"))

	to.wantTrueCounts()
	wantEqual(t, "ready", len(to.poll().Ready), 1)
	byMetadata := driver.Filter{Metadata: map[string]string{"all": "yes"}}
	wantEqual(t, "found by metadata", to.count(byMetadata), 6)
	to.wantSoundTotals()
	wantEqual(t, "found by metadata, once the totals are mended", to.count(byMetadata), 6)
}

func (s *taskTables) count(f driver.Filter) int {
	s.t.Helper()
	n, err := s.Count(s.t.Context(), f)
	check(s.t, err)
	return n
}

func TestCountingACommonValueLooksUpFewTasks(t *testing.T) {
	t.Parallel()
	s := newMeasuredTables(t)
	records := readyTasks(1200, func(i int, r *driver.Record) {
		r.Spec = &driver.Spec{Metadata: map[string]string{"all": "yes", "third": fmt.Sprint(i % 3)}}
		r.Kind, r.Partition = fmt.Sprint("kind", i%2), fmt.Sprint(i%4)
		if i%50 == 0 {
			r.Queue = "rare"
		}
	})
	s.insert(records)
	third := map[string]string{"third": "0"}
	for name, f := range map[string]driver.Filter{
		"metadata":             {Metadata: third},
		"a partition":          {Partition: "0"},
		"in most of the tasks": {Metadata: third, Queue: "queue"},
		"between IDs":          {Metadata: third, Queue: "queue", After: records[99].ID, Before: records[1101].ID},
		"in few of the tasks":  {Metadata: third, Queue: "rare"},
		"in half of the tasks": {Metadata: third, Kind: "kind1"},
		"three values":         {Metadata: map[string]string{"all": "yes", "third": "0"}, Partition: "1"},
		"two values and times": {Metadata: third, Partition: "1", Since: time.Now().Add(time.Hour)},
	} {
		want := 0
		for i := range records {
			if f.Matches(&records[i]) {
				want++
			}
		}
		lookups := s.measure(`SELECT 'all', sum(idx_scan) FROM pg_stat_user_indexes WHERE schemaname = current_schema()`, func() {
			wantEqual(t, name, s.count(f), want)
		})
		if lookups["all"] > 100 {
			t.Errorf("%s: %d look-ups to count %d tasks", name, lookups["all"], want)
		}
	}
}

func TestPollDoesNotDependOnTheCounts(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{})
	s.insert(readyTasks(1))
	s.wantSoundTotals()
	execute(t, s.pool, "DELETE FROM belfry_task_totals")
	wantEqual(t, "ready", len(s.poll().Ready), 1)
	s.claim(1) // makes a count negative
	s.wantTrueCounts()
}

func TestOldChangesAndEmptyTotalsAreDeleted(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{})
	s.insert(readyTasks(3))
	s.wantSoundTotals()
	applyAll(t, s, completions(s.claim(3))...)
	waitUntil(t, "only the last total is left", func() bool {
		execute(t, s.pool, "UPDATE belfry_task_folds SET expires_at = now(), written_by = pg_current_xact_id()")
		check(t, s.db.Fold(t.Context()))
		return s.number("SELECT (SELECT count(*) FROM belfry_task_changes) + (SELECT count(*) FROM belfry_task_totals)") == 1
	})
	s.wantTrueCounts()
}

// newRole returns the tables as a new role with the given privileges opens them.
func (s *taskTables) newRole(privileges string) *taskTables {
	role := newName()
	execute(s.t, s.pool, fmt.Sprintf("CREATE ROLE %s LOGIN; GRANT USAGE ON SCHEMA %s TO %[1]s; GRANT %[3]s ON ALL TABLES IN SCHEMA %[2]s TO %[1]s",
		role, s.schema, privileges))
	return s.anotherProcess(serverURL(s.t) + "&user=" + role)
}

func TestARoleThatMayOnlyReadCanCallEveryReadingMethod(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{})
	s.fill(10)
	reader := s.newRole("SELECT")
	readEverything(t, reader, s.claim(1)[0])
	execute(t, s.pool, "UPDATE belfry_tasks SET state = 4 WHERE state = 3") // which leaves the totals in need of mending
	reader.wantTrueCounts()
}

func TestRowLevelSecurityDoesNotRefuseBulkInserts(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{})
	execute(t, s.pool, "ALTER TABLE belfry_tasks ENABLE ROW LEVEL SECURITY; CREATE POLICY everyone ON belfry_tasks USING (true)")
	app := s.newRole("SELECT, INSERT, UPDATE, DELETE")
	app.insert(readyTasks(500, withSideRows), driver.Mark{})
	app.insert(readyTasks(1, func(_ int, r *driver.Record) { r.Payload = make([]byte, 300_000) }))
	wantEqual(t, "claimed", len(app.claim(1000)), 501)
	app.wantSoundTotals()
}

func TestALargeInsertOfHeldKeysGivesTheirHolders(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{}).anotherProcess(bouncerURL(t))
	first := readyTasks(2500, withKey)
	holders := s.insert(first)
	second := readyTasks(len(first), withSideRows, func(i int, r *driver.Record) { r.Key, r.KeyHold = first[i].Key, driver.KeyHeld })
	wantEqual(t, "the holders", s.insert(second), holders)
	wantEqual(t, "rows beside the tasks", s.number(selectSideRows), 0)
}

func TestAnInsertCanBeRepeated(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{})
	for _, n := range []int{2, 600} {
		records := readyTasks(n, withSideRows)
		s.insert(records[:1])
		wantEqual(t, "the IDs", s.insert(records), idsOf(records))
	}
	wantEqual(t, "tasks", s.number("SELECT count(*) FROM belfry_tasks"), 602)
	s.wantTrueCounts()
}
