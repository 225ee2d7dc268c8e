package sqlite_test

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload/driver"
)

// These tests check the answers, and log how long they took. To see that among a million tasks:
//
//	go test ./sqlite -run AmongMany -v -tasks 1000000
var manyTasks = flag.Int("tasks", 2000, "how many tasks the tests named AmongMany store; a multiple of 2000")

func timed[T any](t *testing.T, what string, fn func() (T, error)) T {
	t.Helper()
	began := time.Now()
	result, err := fn()
	check(t, err)
	t.Logf("%-44s %8.1f ms", what, time.Since(began).Seconds()*1000)
	return result
}

// mixedTask makes a fifth each of plain, retried, held, scheduled and finished tasks.
func mixedTask(i int, r *driver.Record) {
	switch i % 5 {
	case 0:
		r.Kind = []string{"kind", "other"}[i%2]
		return
	case 1:
		r.Rank += int64(time.Minute)
		r.Key, r.KeyHold = fmt.Sprint("key ", i), driver.KeyHeld
	case 2:
		r.Reason, r.Partition = driver.Held, "large"
	case 3:
		r.Reason, r.RunAt = driver.Scheduled, r.CreatedAt.Add(time.Duration(i%2*2-1)*time.Hour)
		r.WakeAt, r.Queue = r.RunAt, fmt.Sprint("timers ", i%3)
		r.Partition = fmt.Sprint("small ", i/500)
	case 4:
		complete(r)
		r.Key, r.Parent = fmt.Sprint("key ", i), driver.TaskID(fmt.Sprintf("%032x", i/500))
		if i%1000 == 4 {
			r.State, r.Keep = driver.Failed, driver.KeepFailed
		}
	}
	r.Spec = &driver.Spec{Metadata: map[string]string{"region": "eu", "tenant": fmt.Sprint(i / 500)}}
}

func TestReadsAmongMany(t *testing.T) {
	ctx, s := t.Context(), openDB(t, newPath(t), sqlite.Options{}).Tasks()
	all := newRecords(*manyTasks, mixedTask)
	for batch := range slices.Chunk(all, 2000) {
		insert(t, s, batch)
	}
	ready := []driver.Phase{{State: driver.Queued, Reason: driver.Ready}}
	failed := []driver.Phase{{State: driver.Failed}}
	eu := map[string]string{"region": "eu"}
	for name, f := range map[string]driver.Filter{
		"all":                       {},
		"queue":                     {Queue: "queue"},
		"ready":                     {Phases: ready},
		"ready, on a later page":    {Phases: ready, Before: all[len(all)/2].ID},
		"failed":                    {Phases: failed},
		"held key":                  {Key: "key 6"},
		"freed key":                 {Key: "key 9", Queue: "queue"},
		"parent":                    {Parent: all[504].Parent},
		"small partition":           {Partition: "small 1", Queue: "timers 1"},
		"large partition":           {Partition: "large"},
		"large partition, failed":   {Partition: "large", Phases: failed},
		"common metadata":           {Metadata: eu},
		"common metadata, queue":    {Metadata: eu, Queue: "queue"},
		"common metadata, failed":   {Metadata: eu, Phases: failed},
		"common and rare metadata":  {Metadata: map[string]string{"region": "eu", "tenant": "1"}},
		"common metadata, and key":  {Metadata: eu, Key: "key 6"},
		"metadata that nobody has":  {Metadata: map[string]string{"region": ""}, Phases: ready},
		"large partition, metadata": {Partition: "large", Metadata: eu},
	} {
		f.Limit = 100
		var want []driver.TaskID
		for _, r := range slices.Backward(all) {
			if f.Matches(&r) {
				want = append(want, r.ID)
			}
		}
		listed := timed(t, "List: "+name, func() ([]driver.Record, error) { return s.List(ctx, f) })
		if !slices.EqualFunc(listed, want[:min(len(want), f.Limit)], func(r driver.Record, id driver.TaskID) bool { return r.ID == id }) {
			t.Errorf("%s: the list of %d is not the newest of the %d that match", name, len(listed), len(want))
		}
		equal(t, name, timed(t, "Count: "+name, func() (int, error) { return s.Count(ctx, f) }), len(want))
	}

	equal(t, "groups", len(timed(t, "Counts", func() ([]driver.Count, error) { return s.Counts(ctx, "queue") })), 5)
	oldest := timed(t, "OldestDue", func() ([]time.Time, error) {
		oldest, _, err := s.OldestDue(ctx, []string{"queue", "timers 2"})
		return oldest, err
	})
	equal(t, "oldest", oldest, []time.Time{all[0].CreatedAt, all[8].CreatedAt})
	notice := timed(t, "Poll", func() (driver.Notice, error) {
		notice, _, err := s.Poll(ctx, []string{"kind", "other"})
		return notice, err
	})
	equal(t, "ready sources", len(notice.Ready), 2)
	equal(t, "due", len(timed(t, "Due", func() (driver.Due[driver.Record], error) { return s.Due(ctx, 100) }).Items), 100)
	for _, ordered := range []bool{false, true} {
		front := timed(t, fmt.Sprint("Partitions, ordered: ", ordered), func() ([]driver.Partition, error) {
			front, _, err := s.Partitions(ctx, []driver.PartitionQuery{{Queue: "queue", Partition: "large", Ordered: ordered, Limit: 1}})
			return front, err
		})
		equal(t, "next in the partition", front[0].Waiting[0].ID, all[2].ID)
	}
	claimed := timed(t, "Claim", func() ([]driver.Record, error) { return claim(t, s, 64, "other"), nil })
	equal(t, "last claimed", claimed[63].ID, all[63*5].ID)
	prune := driver.Prune{Keep: driver.KeepDefault, Before: time.Now().Add(2 * time.Hour), Limit: 100}
	equal(t, "pruned", timed(t, "Prune", func() (int, error) { return s.Prune(ctx, prune) }), 100)
}

func TestClaimAmongManyQueues(t *testing.T) {
	s := openDB(t, newPath(t), sqlite.Options{}).Tasks()
	c := driver.Claim{Lease: time.Hour, Version: 1}
	insert(t, s, newRecords(1000, func(i int, r *driver.Record) {
		r.Queue = fmt.Sprint("queue ", i)
		c.Queues = append(c.Queues, driver.QueueClaim{Queue: r.Queue, Kinds: []string{r.Kind}, Limit: 2})
	}))
	notice := timed(t, "Poll", func() (driver.Notice, error) {
		notice, _, err := s.Poll(t.Context(), []string{"kind"})
		return notice, err
	})
	equal(t, "ready sources", len(notice.Ready), 1000)
	equal(t, "claimed", len(timed(t, "Claim", func() (driver.Claimed, error) { return s.Claim(t.Context(), c) }).Records), 1000)
}

// The tasks of schema 2 that take longest to migrate are queued, or have metadata.
func TestMigrationAmongMany(t *testing.T) {
	for name, columns := range map[string]string{
		"completed":                `3, 0, i, '{"attempts":10}'`,
		"completed, with metadata": `3, 0, i, '{"metadata":{"tenant":"' || (i % 1000) || '"}}'`,
		"ready":                    `1, 1, NULL, '{"attempts":10}'`,
	} {
		t.Run(name, func(t *testing.T) {
			path := newPath(t)
			app := openApp(t, path)
			for _, script := range sqlite.Migrations(sqlite.Options{})[:2] {
				execute(t, app, script)
			}
			execute(t, app, fmt.Sprintf(`
				WITH RECURSIVE numbers (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM numbers LIMIT %d),
				rows (i, state, ready, finished_at, spec) AS (SELECT i, %s FROM numbers)
				INSERT INTO belfry_tasks (id, version, state, ready, queue, kind, priority, created_at, finished_at, spec)
				SELECT unhex(format('%%032x', i)), i, state, ready, 'queue', 'kind', 0, i, finished_at, CAST(spec AS BLOB) FROM rows;
				INSERT INTO belfry_task_payloads SELECT n, CAST('1' AS BLOB) FROM belfry_tasks;
				INSERT INTO belfry_task_counts SELECT queue, kind, state, count(*) FROM belfry_tasks`, *manyTasks, columns))

			s := timed(t, "Open", func() (driver.Store, error) { return openDB(t, path, sqlite.Options{}).Tasks(), nil })
			n, err := s.Count(t.Context(), driver.Filter{Queue: "queue", Since: time.UnixMicro(1)})
			check(t, err)
			equal(t, "tasks", n, *manyTasks)
		})
	}
}
