package postgres_test

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/workload/driver"
)

func TestTheCallersSettingsAreLeftAlone(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{})
	s.insert(readyTasks(4))
	running := s.claim(4)
	tx := s.begin()
	settings := func() (all string) {
		const query = `SELECT string_agg(name || '=' || setting, ' ' ORDER BY name) FROM pg_settings
			WHERE name <> 'idle_in_transaction_session_timeout' AND name NOT LIKE 'plpgsql.%'`
		check(t, tx.QueryRow(t.Context(), query).Scan(&all))
		return all
	}
	_, err := tx.Exec(t.Context(), "SET LOCAL enable_sort = off; SET LOCAL plan_cache_mode = force_custom_plan")
	check(t, err)
	before := settings()

	applied, err := s.db.Tx(tx).Apply(t.Context(), completions(readyTasks(1)))
	check(t, err)
	wantEqual(t, "a write to no task", applied, []bool{false})
	wantEqual(t, "the settings after a refusal", settings(), before)
	readSession(t, s.db.Tx(tx), running[0])
	writeEverything(t, s.db.Tx(tx), running)
	wantEqual(t, "the settings", settings(), before)
	wantEqual(t, "two wrappers are equal", s.db.Tx(tx) == s.db.Tx(tx), true)
}

func TestATransactionCannotIdlePastItsLease(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{})
	waiting := readyTasks(3)
	s.insert(waiting)
	running := s.claim(2)
	limitAfter := func(c driver.Change) (limit time.Duration) {
		tx := s.begin()
		applyAll(t, s.db.Tx(tx), c)
		check(t, tx.QueryRow(t.Context(), "SELECT current_setting('idle_in_transaction_session_timeout')::interval").Scan(&limit))
		check(t, tx.Rollback(t.Context()))
		return limit
	}
	for _, c := range []driver.Change{completions(running)[0], {Fence: driver.Fence{Task: running[1].ID, Token: 1}}} {
		limit := limitAfter(c)
		if limit <= 0 || limit > time.Hour {
			t.Errorf("under a lease of an hour, the transaction may idle for %v", limit)
		}
	}
	wantEqual(t, "the limit without a lease", limitAfter(completions(waiting)[2]), 0)
}

// hearReady reports whether the store has announced a ready task since it began to listen.
func (s *taskTables) hearReady() *atomic.Bool {
	var listening, heard atomic.Bool
	s.t.Cleanup(s.Listen(func(n driver.Notice) {
		listening.Store(true)
		if len(n.Ready) > 0 {
			heard.Store(true)
		}
	}))
	waitUntil(s.t, "it listens", listening.Load)
	return &heard
}

func TestNoCommitDependsOnANotification(t *testing.T) {
	t.Parallel()
	server, err := testserver.StartPostgres("max_prepared_transactions=1")
	testserver.Check(t, err)
	t.Cleanup(server.Close)
	url := testserver.PostgresURL(server.Addr)
	s := newTaskTables(t, url, postgres.Options{})
	s.insert(readyTasks(1))
	running := s.claim(1)
	heard := s.anotherProcess(url).hearReady()

	// The server refuses to prepare a transaction that has notified.
	tx := s.begin()
	_, err = s.db.Tx(tx).Insert(t.Context(), readyTasks(1), nil)
	check(t, err)
	applyAll(t, s.db.Tx(tx), completions(running)...)
	_, err = tx.Exec(t.Context(), "PREPARE TRANSACTION 'submit'")
	check(t, err)
	heard.Store(false)
	execute(t, s.pool, "COMMIT PREPARED 'submit'")
	waitUntil(t, "the other process hears of the task", heard.Load)

	// This fails as it does when the server's queue is full.
	execute(t, s.pool, "REVOKE EXECUTE ON FUNCTION pg_notify FROM PUBLIC; CREATE ROLE app LOGIN IN ROLE pg_read_all_data, pg_write_all_data")
	app := s.anotherProcess(url + "&user=app")
	app.insert(readyTasks(1))
	applyAll(t, app, completions(app.claim(2))...)
	wantEqual(t, "completed", s.number("SELECT count(*) FROM belfry_tasks WHERE state = 3"), 3)
}

func TestAProgramThatSubmitsAndExitsIsHeard(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{})
	heard := s.hearReady()
	for _, inTx := range []bool{false, true} {
		// A notice is given up if the server takes a second, as it may on a busy machine.
		waitUntil(t, "a submission is heard of", func() bool {
			program := s.anotherProcess(serverURL(t))
			if inTx {
				tx := s.begin()
				_, err := program.db.Tx(tx).Insert(t.Context(), readyTasks(1), nil)
				check(t, err)
				check(t, tx.Commit(t.Context()))
			} else {
				program.insert(readyTasks(1))
			}
			check(t, program.db.Close())
			time.Sleep(50 * time.Millisecond)
			return heard.Swap(false)
		})
	}
}

func TestLosingARaceForAKeyDoesNotAbortTheCallersTransaction(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{})
	ctx := t.Context()
	callers := stdlib.OpenDBFromPool(s.pool)
	defer callers.Close()
	sqlTx, err := callers.BeginTx(ctx, nil)
	check(t, err)
	defer sqlTx.Rollback() //nolint:errcheck // it has nothing to keep

	for _, loser := range []driver.Tx{s.db.Tx(s.begin()), s.db.SQLTx(sqlTx)} {
		first, rival := readyTasks(1, withKey), s.begin()
		second := readyTasks(1, func(_ int, r *driver.Record) { r.Key, r.KeyHold = first[0].Key, driver.KeyHeld })
		_, err := s.db.Tx(rival).Insert(ctx, first, nil)
		check(t, err)
		var committing sync.WaitGroup
		committing.Go(func() {
			waitUntil(t, "the loser waits for the key", func() bool {
				return s.number(fmt.Sprintf("SELECT count(*) FROM pg_stat_activity WHERE %d = ANY (pg_blocking_pids(pid))", rival.Conn().PgConn().PID())) > 0
			})
			check(t, rival.Commit(ctx))
		})
		applied, err := loser.Apply(ctx, []driver.Change{{Inserts: second}})
		committing.Wait()
		check(t, err)
		wantEqual(t, "applied", applied, []bool{false})
		applyAll(t, loser, driver.Change{Inserts: readyTasks(1, withKey)})
	}
}

// An insert that waits for one key must hold none that comes after it.
func TestInsertsTakeKeysInOneOrder(t *testing.T) {
	t.Parallel()
	for _, partition := range []string{"", "customer"} {
		s := newTaskTables(t, serverURL(t), postgres.Options{})
		submit := func(tx pgx.Tx, keys ...string) []driver.TaskID {
			ids, err := s.db.Tx(tx).Insert(t.Context(), readyTasks(len(keys), func(i int, r *driver.Record) {
				r.Key, r.KeyHold, r.Partition = keys[i], driver.KeyHeld, partition
			}), nil)
			if err != nil {
				t.Errorf("submitting %v in partition %q: %v", keys, partition, err)
			}
			return ids
		}
		rival, waiter := s.begin(), s.begin()
		a := submit(rival, "a")
		holders := make(chan []driver.TaskID, 1)
		go func() { holders <- submit(waiter, "b", "a") }()
		waitUntil(t, "the second insert waits for a key", func() bool {
			return s.number(fmt.Sprintf("SELECT count(*) FROM pg_stat_activity WHERE %d = ANY (pg_blocking_pids(pid))", rival.Conn().PgConn().PID())) > 0
		})
		b := submit(rival, "b")
		check(t, rival.Commit(t.Context()))
		wantEqual(t, "the holders", <-holders, append(b, a...))
	}
}

func TestReadOnlyRefusesWritesInTheCallersTransaction(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{})
	s.insert(readyTasks(1))
	running := s.claim(1)
	db := openDB(t, s.pool, postgres.Options{Schema: s.schema, ReadOnly: true})
	tx, ctx := s.begin(), t.Context()

	_, err := db.Tx(tx).Insert(ctx, readyTasks(1), nil)
	wantError(t, err, "ReadOnly")
	_, err = db.Tx(tx).Apply(ctx, completions(running))
	wantError(t, err, "ReadOnly")
	_, err = db.MarkRun(ctx, tx, belfry.ScheduledRun{Name: "a", Token: 1})
	wantError(t, err, "ReadOnly")
	readSession(t, db.Tx(tx), running[0])
	check(t, tx.Commit(ctx))
}

func TestCallsAfterCloseSaySo(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{})
	check(t, s.db.Close())
	ctx := t.Context()
	_, _, read := s.Get(ctx, idsOf(readyTasks(1)), 0)
	_, _, poll := s.Poll(ctx, nil)
	_, insert := s.Insert(ctx, readyTasks(1), nil)
	_, bulk := s.Insert(ctx, readyTasks(500), nil)
	_, confirm := s.Apply(ctx, nil)
	for _, err := range []error{read, poll, insert, bulk, confirm} {
		if !errors.Is(err, driver.ErrClosed) {
			t.Errorf("got %v, want ErrClosed", err)
		}
	}
}
