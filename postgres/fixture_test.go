package postgres_test

import (
	"context"
	"fmt"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/workload/driver"
)

// taskTables is a schema of Belfry's, with a store on it and a pool whose search path leads there.
type taskTables struct {
	driver.Store
	t      *testing.T
	schema string
	db     *postgres.DB
	pool   *pgxpool.Pool
}

func newTaskTables(t *testing.T, url string, o postgres.Options) *taskTables {
	o.Schema = newName()
	pool := newPool(t, url+"&search_path="+o.Schema)
	db := openDB(t, pool, o)
	return &taskTables{Store: db.Tasks(), t: t, schema: o.Schema, db: db, pool: pool}
}

// anotherProcess opens the same tables again.
func (s *taskTables) anotherProcess(url string) *taskTables {
	other := *s
	other.db = openDB(s.t, newPool(s.t, url), postgres.Options{Schema: s.schema})
	other.Store = other.db.Tasks()
	return &other
}

var lastSerial atomic.Int64

// readyTasks returns new records as a scheduler would submit them, after any edits.
func readyTasks(n int, edits ...func(i int, r *driver.Record)) []driver.Record {
	records := make([]driver.Record, n)
	for i := range records {
		serial := lastSerial.Add(1)
		records[i] = driver.Record{
			ID: driver.TaskID(fmt.Sprintf("%016x%016x", serial, 1)), Kind: "kind", Queue: "queue", CreatedAt: time.Now(), Spec: &driver.Spec{},
			Version: ident.NewVersion(), State: driver.Queued, Reason: driver.Ready, Rank: serial, Payload: []byte("1"),
		}
		for _, edit := range edits {
			edit(i, &records[i])
		}
	}
	return records
}

func withKey(_ int, r *driver.Record) { r.Key, r.KeyHold = string(r.ID), driver.KeyHeld }

// withSideRows gives a task rows in the tables of tags and of payloads.
func withSideRows(_ int, r *driver.Record) {
	r.Spec = &driver.Spec{Metadata: map[string]string{"task": string(r.ID), "all": "yes"}}
	r.Payload = make([]byte, 500)
}

func (s *taskTables) insert(records []driver.Record, marks ...driver.Mark) []driver.TaskID {
	s.t.Helper()
	ids, err := s.Insert(s.t.Context(), records, marks)
	check(s.t, err)
	return ids
}

func claimOf(limit int, kinds ...string) driver.Claim {
	queue := driver.QueueClaim{Queue: "queue", Kinds: append(kinds, "kind"), Limit: limit}
	return driver.Claim{Queues: []driver.QueueClaim{queue}, Owner: "owner", Lease: time.Hour, Version: ident.NewVersion()}
}

func (s *taskTables) claim(limit int, kinds ...string) []driver.Record {
	s.t.Helper()
	claimed, err := s.Claim(s.t.Context(), claimOf(limit, kinds...))
	check(s.t, err)
	return claimed.Records
}

// completions returns a change that completes each running record.
func completions(records []driver.Record) []driver.Change {
	changes := make([]driver.Change, len(records))
	for i, stored := range records {
		r := stored.With(0)
		r.Version, r.State, r.Keep = ident.NewVersion(), driver.Completed, driver.KeepDefault
		r.FinishedAt, r.PruneAt, r.ExpiresAt, r.WakeAt = time.Now(), time.Now(), time.Time{}, time.Time{}
		changes[i].Writes = []driver.Write{{Record: &r, Expect: stored.Version, From: stored.Phase(), Before: &records[i], Leased: true}}
	}
	return changes
}

func applyAll(t *testing.T, s driver.Session, changes ...driver.Change) {
	t.Helper()
	applied, err := s.Apply(t.Context(), changes)
	check(t, err)
	for i, ok := range applied {
		if !ok {
			t.Fatalf("change %d was refused", i)
		}
	}
}

func (s *taskTables) begin() pgx.Tx {
	s.t.Helper()
	tx, err := s.pool.Begin(s.t.Context())
	check(s.t, err)
	s.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

func (s *taskTables) number(query string) (n int) {
	s.t.Helper()
	check(s.t, s.pool.QueryRow(s.t.Context(), query).Scan(&n))
	return n
}

// wantTrueCounts compares what the store says with the rows themselves.
func (s *taskTables) wantTrueCounts() {
	s.t.Helper()
	records, err := s.List(s.t.Context(), driver.Filter{Limit: 1 << 20})
	check(s.t, err)
	want := map[driver.Group]int{}
	for i := range records {
		want[records[i].Group()]++
	}
	counts, err := s.Counts(s.t.Context(), "")
	check(s.t, err)
	got := map[driver.Group]int{}
	for _, c := range counts {
		got[c.Group] = c.Tasks
	}
	wantEqual(s.t, "the counts", got, want)
}

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// waitUntil waits for something that must happen.
func waitUntil(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !happened(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// readEverything calls every reading method of a store.
func readEverything(t *testing.T, s driver.Store, task driver.Record) {
	t.Helper()
	ctx := t.Context()
	readSession(t, s, task)
	ok := func(results ...any) {
		t.Helper()
		if err, failed := results[len(results)-1].(error); failed {
			t.Fatal(err)
		}
	}
	ok(s.Poll(ctx, []string{"kind"}))
	ok(s.Due(ctx, 5))
	ok(s.DueEntries(ctx, driver.DueEntries{Space: "space", Limit: 5}))
	ok(s.Marks(ctx, 0, 5))
	ok(s.Counts(ctx, ""))
	ok(s.Counts(ctx, "queue"))
	ok(s.OldestDue(ctx, []string{"queue"}))
	ok(s.Partitions(ctx, []driver.PartitionQuery{{Queue: "queue", Partition: "p", Limit: 5}, {Queue: "queue", Partition: "p", Ordered: true, Limit: 5}}))
	for _, f := range []driver.EntryFilter{{}, {Group: "rare"}, {Prefix: "7", After: "70"}} {
		f.Space, f.Limit = "space", 5
		ok(s.ListEntries(ctx, f))
	}

	own := map[string]string{"task": string(task.ID)}
	failed := []driver.Phase{{State: driver.Failed}, {State: driver.Running}}
	for _, f := range []driver.Filter{{Key: task.Key}, {Metadata: own}, {Metadata: own, Queue: "queue"}, {Parent: task.ID}, {Phases: failed}, {Kind: "rare"}} {
		f.Limit = 5
		ok(s.List(ctx, f))
		ok(s.Count(ctx, f))
	}
	for _, f := range []driver.Filter{{}, {Queue: "queue"}, {Partition: "p"}, {Metadata: map[string]string{"all": "yes"}}} {
		f.Limit = 5
		ok(s.List(ctx, f))
	}
}

func readSession(t *testing.T, s driver.Session, task driver.Record) {
	t.Helper()
	_, _, err := s.Get(t.Context(), []driver.TaskID{task.ID}, driver.WithPayload|driver.WithResult)
	check(t, err)
	_, err = s.Holders(t.Context(), []driver.Key{{Kind: task.Kind, Key: task.Key}})
	check(t, err)
	_, _, err = s.Entries(t.Context(), []driver.EntryKey{{Space: "space", Name: "1"}})
	check(t, err)
	_, err = s.Logs(t.Context(), []driver.LogQuery{{Task: task.ID, Log: "log", Limit: 5, Count: true}, {Task: task.ID, Log: "log", Limit: 5, Backward: true}})
	check(t, err)
}
