package postgres_test

import (
	"context"
	"flag"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/workload/driver"
)

// newMeasuredTables returns tables with one connection for the store and one for callers, so that the
// server's statistics can be brought up to date, and with no vacuum to add to those. Indexes look costly
// there, which tempts the planner to scan.
func newMeasuredTables(t *testing.T) *taskTables {
	s := newTaskTables(t, serverURL(t)+"&pool_max_conns=1&random_page_cost=40", postgres.Options{MaxConns: 1})
	for _, table := range []string{"tasks", "task_tags", "task_payloads", "task_logs", "task_marks", "task_changes", "entries", "guard", "marks", "fences"} {
		execute(t, s.pool, "ALTER TABLE belfry_"+table+" SET (autovacuum_enabled = false)")
	}
	return s
}

// measure returns how much each of the numbers that a query gives by name has grown during work.
func (s *taskTables) measure(query string, work func()) map[string]int {
	grown := map[string]int{}
	add := func(sign int) {
		check(s.t, s.db.FlushStatistics(s.t.Context()))
		execute(s.t, s.pool, "SELECT pg_stat_force_next_flush()")
		var name string
		var n int
		rows, _ := s.pool.Query(s.t.Context(), query)
		_, err := pgx.ForEachRow(rows, []any{&name, &n}, func() error {
			grown[name] += sign * n
			return nil
		})
		check(s.t, err)
	}
	add(-1)
	work()
	add(1)
	return grown
}

const (
	selectRowsRead = `SELECT relname, seq_tup_read FROM pg_stat_user_tables WHERE schemaname = current_schema()
		UNION ALL SELECT indexrelname, idx_tup_read FROM pg_stat_user_indexes WHERE schemaname = current_schema()`

	selectPagesRead = `SELECT relname, heap_blks_hit + heap_blks_read + coalesce(idx_blks_hit + idx_blks_read, 0)
		FROM pg_statio_user_tables WHERE schemaname = current_schema()`
)

// fill gives every table and every index at least n rows.
func (s *taskTables) fill(n int) {
	past := time.Now().Add(-time.Hour)
	s.insert(readyTasks(n, withKey, withSideRows), make([]driver.Mark, n)...)
	s.insert(readyTasks(n, func(i int, r *driver.Record) { r.Reason, r.Partition, r.Position = driver.Held, "p", int64(i+1) }))
	s.insert(readyTasks(n, func(_ int, r *driver.Record) { r.Reason, r.RunAt, r.WakeAt = driver.Scheduled, past, past }))
	finished := readyTasks(n, func(_ int, r *driver.Record) {
		r.State, r.Reason, r.Key, r.FinishedAt = driver.Completed, 0, string(r.ID), past
	})
	s.insert(finished)

	var c driver.Change
	for i, r := range finished {
		c.Appends = append(c.Appends, driver.LogItem{LogKey: driver.LogKey{Task: r.ID, Log: "log"}})
		entry := driver.Entry{EntryKey: driver.EntryKey{Space: "space", Name: fmt.Sprint(i)}, Version: 1, Group: "common", WakeAt: past}
		c.Entries = append(c.Entries, driver.EntryWrite{Entry: entry})
	}
	applyAll(s.t, s, c)

	execute(s.t, s.pool, fmt.Sprintf(`INSERT INTO belfry_guard SELECT i, 1 FROM generate_series(1, %[1]d) i;
		INSERT INTO belfry_fences SELECT i, 1 FROM generate_series(1, %[1]d) i;
		INSERT INTO belfry_marks SELECT i, false, 0, 0, 1 FROM generate_series(1, %[1]d) i`, n))
}

// useGuard runs every statement of an exclusive schedule, but the listing of them all.
func (s *taskTables) useGuard() {
	t, ctx, name := s.t, s.t.Context(), newName()
	for _, w := range []belfry.GuardWrite{{Version: 1}, {Expect: 1, Version: 2}, {Expect: 1, Version: 3}, {Expect: 2}} {
		w.Name = name
		swap(t, s.db.Guard(), w)
	}
	_, err := s.db.Guard().Load(ctx, []string{name})
	check(t, err)

	tx := s.begin()
	_, err = s.db.MarkRun(ctx, tx, belfry.ScheduledRun{Name: name, DueAt: time.Now(), Token: 1})
	check(t, err)
	check(t, tx.Commit(ctx))
	s.db.PruneMarks(ctx)
}

// writeEverything makes every kind of write in a session, to four running tasks.
func writeEverything(t *testing.T, s driver.Session, running []driver.Record) {
	t.Helper()
	keyed := readyTasks(2, withKey, withSideRows)
	rivals := readyTasks(2, func(i int, r *driver.Record) { r.Key, r.KeyHold = keyed[i].Key, driver.KeyHeld })
	for _, records := range [][]driver.Record{readyTasks(1), keyed, rivals[:1], rivals} {
		_, err := s.Insert(t.Context(), records, nil)
		check(t, err)
	}

	done := completions(running)
	applyAll(t, s, done[0])
	entry := driver.EntryKey{Space: "other", Name: string(running[0].ID)}
	log := driver.LogKey{Task: running[3].ID, Log: "log"}
	applyAll(t, s, driver.Change{
		Writes:  append(done[1].Writes, done[2].Writes...),
		Deletes: []driver.Delete{{ID: keyed[0].ID, Expect: keyed[0].Version}},
		Inserts: readyTasks(1, withKey),
		Fence:   driver.Fence{Task: running[3].ID, Token: running[3].Token},
		Appends: []driver.LogItem{{LogKey: log}},
		Removes: []driver.LogKey{log, {Task: running[0].ID}},
		Entries: []driver.EntryWrite{{Entry: driver.Entry{EntryKey: entry, Version: 1}}},
		Checks:  []driver.EntryCheck{{EntryKey: driver.EntryKey{Space: "other", Name: "absent"}}},
		Marks:   []driver.Mark{{}}, DoneMarks: []int64{1},
	})
	applied, err := s.Apply(t.Context(), done) // of which only the last still holds
	check(t, err)
	wantEqual(t, "applied", applied, []bool{false, false, false, true})
}

// useEverything runs every statement of the store, and of a caller's transaction of each library.
func (s *taskTables) useEverything() {
	t, ctx := s.t, s.t.Context()
	s.insert(readyTasks(12, withKey, withSideRows))
	running := append(s.claim(6), s.claim(6, "another kind")...)
	readEverything(t, s, running[0])
	writeEverything(t, s, running[:4])

	tx := s.begin()
	readSession(t, s.db.Tx(tx), running[0])
	writeEverything(t, s.db.Tx(tx), running[4:8])
	check(t, tx.Commit(ctx))

	callers := stdlib.OpenDBFromPool(s.pool)
	sqlTx, err := callers.BeginTx(ctx, nil)
	check(t, err)
	readSession(t, s.db.SQLTx(sqlTx), running[0])
	writeEverything(t, s.db.SQLTx(sqlTx), running[8:])
	check(t, sqlTx.Commit())
	check(t, callers.Close())

	gate := driver.Entry{EntryKey: driver.EntryKey{Space: driver.QueueSpace, Name: "queue"}, Version: 1}
	gate.Gate = driver.Gate{Concurrency: 100, Rate: driver.Rate{Interval: 1, Burst: 100}}
	applyAll(t, s, driver.Change{Entries: []driver.EntryWrite{{Entry: gate}}})
	only := claimOf(1)
	only.Queues[0].Only = s.insert(readyTasks(1))[0]
	again := only
	again.Again = true
	for _, c := range []driver.Claim{claimOf(1), only, again} {
		claimed, err := s.Claim(ctx, c)
		check(t, err)
		wantEqual(t, "claimed", len(claimed.Records), 1)
	}
	applyAll(t, s, driver.Change{Entries: []driver.EntryWrite{{Entry: driver.Entry{EntryKey: gate.EntryKey}, Expect: 1}}})

	_, err = s.Prune(ctx, driver.Prune{Before: time.Now(), Limit: 2})
	check(t, err)
	check(t, s.db.Fold(ctx))
	s.useGuard()
}

var tableRows = flag.Int("rows", 2000, "how many rows of each sort TestNoStatementReadsAWholeTable makes")

func TestNoStatementReadsAWholeTable(t *testing.T) {
	t.Parallel()
	size := *tableRows
	s := newMeasuredTables(t)
	analyze := func() {
		execute(t, s.pool, `VACUUM ANALYZE belfry_tasks, belfry_task_tags, belfry_task_payloads, belfry_task_logs, belfry_task_marks,
			belfry_task_changes, belfry_entries, belfry_guard, belfry_marks, belfry_fences`)
	}
	wantFewReads := func(statistics string) {
		for relation, rows := range s.measure(selectRowsRead, s.useEverything) {
			// The changes are read until the next fold, and a sample of the tags chooses a search's index.
			if rows >= size && relation != "belfry_task_changes_xid" {
				t.Errorf("with %s statistics, %d rows of %s were read", statistics, rows, relation)
			}
		}
	}

	// The server settles on a statement's plan at its sixth use, which is here for tiny tables.
	s.useEverything()
	analyze()
	for range 6 {
		s.useEverything()
	}
	s.fill(size)
	wantFewReads("stale")
	analyze()
	wantFewReads("fresh")
}

func TestAnOpenTransactionDoesNotMakeSearchesGrow(t *testing.T) {
	t.Parallel()
	s := newMeasuredTables(t)
	ctx := t.Context()
	holdSnapshot(t)

	gate := driver.Entry{EntryKey: driver.EntryKey{Space: driver.QueueSpace, Name: "queue"}, Version: ident.NewVersion(), Gate: driver.Gate{Concurrency: 1000}}
	applyAll(t, s, driver.Change{Entries: []driver.EntryWrite{{Entry: gate}}})
	sweep := func() {
		s.db.AgeCursors()
		_, _, err := s.Poll(ctx, []string{"kind"})
		check(t, err)
		_, err = s.Due(ctx, 100)
		check(t, err)
		_, err = s.Marks(ctx, 0, 100)
		check(t, err)
		_, err = s.Counts(ctx, "queue")
		check(t, err)
		s.insert(readyTasks(1))
		applyAll(t, s, completions(s.claim(10))...)
	}
	pagesAfter := func(rounds int) (pages int) {
		for round := range rounds {
			s.insert(readyTasks(500, func(_ int, r *driver.Record) { r.Priority = round % 3 }), make([]driver.Mark, 500)...)
			marks, err := s.Marks(ctx, 0, 500)
			check(t, err)
			changes := completions(s.claim(500))
			for i, m := range marks {
				changes[i].DoneMarks = []int64{m.ID}
			}
			applyAll(t, s, changes...)
		}
		sweep()
		sweep()
		check(t, s.db.Fold(ctx))
		for _, n := range s.measure(selectPagesRead, sweep) {
			pages += n
		}
		return pages
	}
	few, many := pagesAfter(1), pagesAfter(15)
	if many > few+60 { // the indexes have become deeper
		t.Errorf("a sweep read %d pages after 500 tasks, and %d after 8,000", few, many)
	}
}

func TestClaimsDoNotGrowInABacklogOfManyPriorities(t *testing.T) {
	t.Parallel()
	s := newMeasuredTables(t)
	holdSnapshot(t)
	s.insert(readyTasks(20, func(i int, r *driver.Record) { r.Priority = 10 * i }))
	s.insert(readyTasks(4000, func(_ int, r *driver.Record) { r.Priority = 500 }))
	pagesAfter := func(claimed int) int {
		s.claim(claimed)
		for range 12 {
			s.poll()
		}
		// Another test's DDL can make the server drop its caches, and read the first page of each index again.
		least := math.MaxInt
		for range 3 {
			least = min(least, s.measure(selectPagesRead, func() {
				s.db.AgeCursors()
				s.claim(1)
			})["belfry_tasks"])
		}
		return least
	}
	few, many := pagesAfter(100), pagesAfter(3800)
	if many > few+15 {
		t.Errorf("a claim read %d pages after 100 tasks, and %d after 3,900", few, many)
	}
}

// holdSnapshot keeps a transaction open until the test ends.
func holdSnapshot(t *testing.T) {
	open, err := newPool(t, serverURL(t)).BeginTx(t.Context(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	check(t, err)
	t.Cleanup(func() { check(t, open.Rollback(context.Background())) })
	_, err = open.Exec(t.Context(), "SELECT pg_current_xact_id()")
	check(t, err)
}
