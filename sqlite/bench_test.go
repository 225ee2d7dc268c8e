package sqlite_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload/driver"
)

// These time the store alone, for each task, in batches of the size that 64 callers or slots make.
const batchSize = 64

func BenchmarkInsert(b *testing.B) {
	s := openDB(b, newPath(b), sqlite.Options{}).Tasks()
	for done := 0; done < b.N; done += batchSize {
		insert(b, s, newRecords(batchSize, nil))
	}
}

func BenchmarkClaimAndComplete(b *testing.B) {
	s := openDB(b, newPath(b), sqlite.Options{}).Tasks()
	insert(b, s, newRecords(b.N, nil))
	b.ResetTimer()
	for done := 0; done < b.N; done += batchSize {
		var changes []driver.Change
		for _, r := range claim(b, s, batchSize) {
			changes = append(changes, driver.Change{Writes: []driver.Write{rewrite(r, complete)}})
		}
		applyAll(b, s, changes)
	}
}

func BenchmarkStep(b *testing.B) {
	s := openDB(b, newPath(b), sqlite.Options{}).Tasks()
	insert(b, s, newRecords(batchSize, nil))
	running := claim(b, s, batchSize)
	b.ResetTimer()
	for step := range int64(b.N / batchSize) {
		var changes []driver.Change
		for _, r := range running {
			item := driver.LogItem{LogKey: driver.LogKey{Task: r.ID, Log: "steps", Index: step}, At: time.Now(), Data: r.Payload}
			changes = append(changes, driver.Change{Fence: driver.Fence{Task: r.ID, Token: r.Token}, Appends: []driver.LogItem{item}})
		}
		applyAll(b, s, changes)
	}
}

func BenchmarkHandOver(b *testing.B) {
	s := openDB(b, newPath(b), sqlite.Options{}).Tasks()
	insert(b, s, newRecords(b.N+2*batchSize, func(i int, r *driver.Record) {
		r.Partition = fmt.Sprint("customer ", i%batchSize)
		if i >= batchSize {
			r.Reason = driver.Held
		}
	}))
	b.ResetTimer()
	for done := 0; done < b.N; done += batchSize {
		running := claim(b, s, batchSize)
		var queries []driver.PartitionQuery
		for _, r := range running {
			queries = append(queries, driver.PartitionQuery{Queue: r.Queue, Partition: r.Partition, Ordered: true, Limit: 1})
		}
		partitions, _, err := s.Partitions(b.Context(), queries)
		check(b, err)
		var changes []driver.Change
		for i, p := range partitions {
			entry := driver.EntryWrite{Entry: p.Entry, Expect: p.Entry.Version}
			entry.Version++
			release := rewrite(p.Waiting[0], func(r *driver.Record) { r.Reason, r.Rank = driver.Ready, time.Now().UnixNano() })
			changes = append(changes, driver.Change{
				Writes:  []driver.Write{rewrite(running[i], complete), release},
				Entries: []driver.EntryWrite{entry},
				Checks:  []driver.EntryCheck{{EntryKey: driver.EntryKey{Space: driver.QueueSpace, Name: "queue"}}},
			})
		}
		applyAll(b, s, changes)
	}
}
