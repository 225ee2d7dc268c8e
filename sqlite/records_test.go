package sqlite_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

var (
	plainSpec  = &driver.Spec{MaxAttempts: 10, Backoff: time.Second, MaxBackoff: time.Hour}
	lastSerial atomic.Int64
)

func init() { lastSerial.Store(time.Now().UnixNano()) }

// newRecords returns n plain tasks that are ready, after edit has had each, if it is not nil.
func newRecords(n int, edit func(i int, r *driver.Record)) []driver.Record {
	records := make([]driver.Record, n)
	for i := range records {
		serial := lastSerial.Add(1)
		records[i] = driver.Record{
			ID: driver.TaskID(fmt.Sprintf("%016x%016x", serial, 7)), Kind: "kind", Queue: "queue", Spec: plainSpec,
			CreatedAt: time.Unix(0, serial).Truncate(time.Microsecond), Version: serial, Rank: serial,
			State: driver.Queued, Reason: driver.Ready, Payload: []byte(`{"n":1}`),
		}
		if edit != nil {
			edit(i, &records[i])
		}
	}
	return records
}

func insert(t testing.TB, s driver.Session, records []driver.Record) []driver.TaskID {
	t.Helper()
	ids, err := s.Insert(t.Context(), records, nil)
	check(t, err)
	return ids
}

func claim(t testing.TB, s driver.Store, limit int, kinds ...string) []driver.Record {
	t.Helper()
	claimed, err := s.Claim(t.Context(), driver.Claim{
		Queues: []driver.QueueClaim{{Queue: "queue", Kinds: append(kinds, "kind"), Limit: limit}},
		Owner:  "host:1", Lease: time.Hour, Version: lastSerial.Add(1), MaxBytes: 1 << 22,
	})
	check(t, err)
	return claimed.Records
}

// rewrite returns the write of what edit makes of r.
func rewrite(r driver.Record, edit func(*driver.Record)) driver.Write {
	w := driver.Write{Record: &r, Expect: r.Version, From: r.Phase(), Leased: r.State == driver.Running}
	r.Version, r.Payload = lastSerial.Add(1), nil
	edit(&r)
	return w
}

func complete(r *driver.Record) {
	r.State, r.Reason, r.Keep, r.Result = driver.Completed, 0, driver.KeepDefault, []byte("1")
	r.FinishedAt, r.ExpiresAt, r.WakeAt = time.Now(), time.Time{}, time.Time{}
	r.PruneAt = r.FinishedAt.Add(time.Hour)
}

func applyAll(t testing.TB, s driver.Session, changes []driver.Change) {
	t.Helper()
	applied, err := s.Apply(t.Context(), changes)
	check(t, err)
	for i, ok := range applied {
		if !ok {
			t.Fatalf("change %d was refused", i)
		}
	}
}
