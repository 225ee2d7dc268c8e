package sqlite_test

import (
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload/driver"
)

var oddPrefix = sqlite.Options{Prefix: `a "b" {é}? `}

// migratedFiles returns a function that makes a file with empty tables. It copies one, which is much
// quicker than migrating under the race detector.
func migratedFiles(t *testing.T) func(*testing.T) (path string) {
	first := newPath(t)
	check(t, openDB(t, first, oddPrefix).Close())
	contents, err := os.ReadFile(first)
	check(t, err)
	return func(t *testing.T) string {
		path := newPath(t)
		check(t, os.WriteFile(path, contents, 0o600))
		return path
	}
}

func TestStore(t *testing.T) {
	newFile := migratedFiles(t)
	belfrytest.TestStore(t, func(t *testing.T) driver.Store { return openDB(t, newFile(t), oddPrefix).Tasks() })
}

func TestStoreTx(t *testing.T) {
	newFile := migratedFiles(t)
	belfrytest.TestStoreTx(t, func(t *testing.T) belfrytest.TxStore {
		path := newFile(t)
		db, app := openDB(t, path, oddPrefix), openApp(t, path+"?_pragma=busy_timeout(60000)")
		begin := func() (tx driver.Tx, commit, rollback func() error) {
			sqlTx, err := app.Begin()
			check(t, err)
			return db.Tx(sqlTx), sqlTx.Commit, sqlTx.Rollback
		}
		return belfrytest.TxStore{Store: db.Tasks(), Begin: begin, OneWriter: true}
	})
}

// The query of a claim depends on how many kinds it has.
func TestClaimOrderForAnyNumberOfKinds(t *testing.T) {
	for _, n := range []int{1, 2, 7, 8, 9, 600} {
		s := openDB(t, newPath(t), sqlite.Options{}).Tasks()
		kinds := make([]string, n-1)
		for i := range kinds {
			kinds[i] = fmt.Sprint("kind ", i)
		}
		kinds = append(kinds, "kind") // which claim repeats
		ids := insert(t, s, newRecords(20, func(i int, r *driver.Record) {
			r.Kind = kinds[i%n]
			switch i {
			case 0:
				r.Rank += 1000
			case 3:
				r.Kind = "unhandled"
			case 19:
				r.Priority = 1
			}
		}))
		var claimed []driver.TaskID
		for _, r := range claim(t, s, 5, kinds...) {
			claimed = append(claimed, r.ID)
		}
		equal(t, fmt.Sprint("claimed of ", n, " kinds"), claimed, []driver.TaskID{ids[19], ids[1], ids[2], ids[4], ids[5]})
	}
}

// Where a payload is kept depends on its size, and so does when a claim reads it.
func TestPayloadChangesItsSize(t *testing.T) {
	sizes := []int{1, 256, 257, driver.SmallBytes, driver.SmallBytes + 1}
	path := newPath(t)
	s, app := openDB(t, path, sqlite.Options{}).Tasks(), openApp(t, path)
	for _, from := range sizes {
		for _, to := range sizes {
			r := newRecords(1, func(_ int, r *driver.Record) { r.Payload = bytes.Repeat([]byte("1"), from) })
			insert(t, s, r)
			payload := bytes.Repeat([]byte("2"), to)
			replace := rewrite(r[0], func(r *driver.Record) { r.Payload = payload })
			applyAll(t, s, []driver.Change{{Writes: []driver.Write{replace}}})
			equal(t, "payload", claim(t, s, 1)[0].Payload, payload)
			equal(t, "its size in the view", number(t, app, "SELECT length(payload) FROM belfry_task_payloads ORDER BY task DESC"), to)
		}
	}
}

func number(t testing.TB, app *sql.DB, query string) (n int) {
	t.Helper()
	check(t, app.QueryRow(query).Scan(&n))
	return n
}

func TestDeletingByHandLeavesNothingBehind(t *testing.T) {
	path := newPath(t)
	s, app := openDB(t, path, sqlite.Options{}).Tasks(), openApp(t, path)
	metadata := map[string]string{"": "", `"a".b[0]`: "1", "é\x00<": "\x00\n "}
	ids := insert(t, s, newRecords(10, func(i int, r *driver.Record) {
		r.Reason, r.Priority = driver.Reason(1+i%5), i/5
		r.Spec, r.Payload = &driver.Spec{Metadata: metadata}, bytes.Repeat([]byte("1"), 1000)
	}))
	for _, id := range ids {
		applyAll(t, s, []driver.Change{{Appends: []driver.LogItem{{LogKey: driver.LogKey{Task: id, Log: "log"}}}}})
	}
	for left := 5; left >= 0; left -= 5 {
		execute(t, app, fmt.Sprint("DELETE FROM belfry_tasks WHERE priority = ", left/5))
		for table, each := range map[string]int{"task_logs": 1, "task_long_payloads": 1, "task_metadata": 3, "task_groups WHERE tasks <> 0": 1} {
			equal(t, table, number(t, app, "SELECT count(*) FROM belfry_"+table), left*each)
		}
		found, err := s.Count(t.Context(), driver.Filter{Metadata: metadata})
		check(t, err)
		equal(t, "found by metadata", found, left)
	}
}

func TestCallsAfterClose(t *testing.T) {
	ctx, db := t.Context(), openDB(t, newPath(t), sqlite.Options{})
	check(t, db.Close())
	s := db.Tasks()
	_, _, getErr := s.Get(driver.Urgent(ctx), nil, 0)
	_, _, pollErr := s.Poll(ctx, nil)
	_, listErr := s.List(ctx, driver.Filter{Limit: 1})
	_, insertErr := s.Insert(ctx, newRecords(1, nil), nil)
	_, applyErr := s.Apply(ctx, nil)
	_, swapErr := db.Guard().Swap(ctx, []belfry.GuardWrite{{Name: "a", Version: 1}})
	for i, err := range []error{getErr, pollErr, listErr, insertErr, applyErr, swapErr} {
		if !errors.Is(err, driver.ErrClosed) {
			t.Errorf("call %d gave %v", i, err)
		}
	}
}
