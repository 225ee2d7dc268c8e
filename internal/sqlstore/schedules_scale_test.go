package sqlstore_test

import (
	"context"
	"flag"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// The long form is
//
//	go test ./internal/sqlstore -run TestManyStoredSchedules -v -schedules 1000000
var manySchedules = flag.Int("schedules", 2000, "how many stored schedules TestManyStoredSchedules has, of which a tenth fall due at once")

// workCounter counts what schedulers ask of a store.
type workCounter struct {
	workload.Store
	*work
}

type work struct{ rowsRead, applied, refused, mostInOneCall atomic.Int64 }

func (w *work) reset() {
	w.rowsRead.Store(0)
	w.applied.Store(0)
	w.refused.Store(0)
}

func (w *work) String() string {
	return fmt.Sprintf("%d entries read, %d changes to them applied and %d refused", w.rowsRead.Load(), w.applied.Load(), w.refused.Load())
}

func (c workCounter) DueEntries(ctx context.Context, q driver.DueEntries) (driver.Due[driver.Entry], error) {
	due, err := c.Store.DueEntries(ctx, q)
	c.countRead(due.Items)
	return due, err
}

func (c workCounter) Entries(ctx context.Context, keys []driver.EntryKey) ([]driver.Entry, time.Time, error) {
	entries, now, err := c.Store.Entries(ctx, keys)
	c.countRead(entries)
	return entries, now, err
}

func (c workCounter) ListEntries(ctx context.Context, f driver.EntryFilter) ([]driver.Entry, error) {
	entries, err := c.Store.ListEntries(ctx, f)
	c.countRead(entries)
	return entries, err
}

func (c workCounter) countRead(entries []driver.Entry) {
	for i := range entries {
		if strings.HasPrefix(entries[i].Space, "schedule") {
			c.rowsRead.Add(1)
		}
	}
}

func (c workCounter) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	applied, err := c.Store.Apply(ctx, changes)
	var n int64
	for i, ok := range applied {
		if len(changes[i].Entries) == 0 || !strings.HasPrefix(changes[i].Entries[0].Space, "schedule") {
			continue
		}
		n++
		if ok {
			c.applied.Add(1)
		} else {
			c.refused.Add(1)
		}
	}
	c.mostInOneCall.Store(max(c.mostInOneCall.Load(), n))
	return applied, err
}

// copySchedule adds copies of a schedule's row to a space, in groups of a thousand, far faster than storing each would.
func (d *database) copySchedule(original, space string, count int) {
	columns := "wake_at, closed, concurrency, rate_burst, data"
	if d.driver == "sqlite" {
		columns += ", rate_interval_ns"
	}
	must(d.Exec(fmt.Sprintf(`WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < %d)
		INSERT INTO belfry_entries (space, name, version, group_name, %s)
		SELECT '%s', (n * CAST(7919 AS bigint) %% 1000003) || ' ' || name, n, 'group ' || (n / 1000), %[2]s
		FROM numbers, belfry_entries WHERE space = 'schedule' AND name = '%[4]s'`, count, columns, space, original)))
}

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// TestManyStoredSchedules checks work that can be counted. The times that it logs are for information.
func TestManyStoredSchedules(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		ctx, burst, counted := t.Context(), *manySchedules/10, new(work)
		operator := opened{tasks: workCounter{d.open().tasks, counted}}.scheduler(t, nil)
		ok(report.Schedule(ctx, operator, "idle", newYears, "", workload.ScheduleOptions{}))
		ok(report.Schedule(ctx, operator, "due", longAgo, "", workload.ScheduleOptions{}))
		d.copySchedule("idle", "schedule", *manySchedules-burst)
		d.copySchedule("due", "not yet", burst)
		ok(operator.Schedules().Delete(ctx, "due"))
		if d.driver == "pgx" {
			must(d.Exec("VACUUM ANALYZE belfry_entries"))
		}

		counted.reset()
		began := time.Now()
		page := must(operator.Schedules().List(ctx, workload.ScheduleFilter{Group: "group 0", After: "5"}))
		t.Logf("a page of a group: %v in %v", counted, time.Since(began))
		equal(t, "schedules on a page, and entries read for it", []int64{int64(len(page.Schedules)), counted.rowsRead.Load()}, []int64{100, 202})

		counted.reset()
		var runs, repeats atomic.Int64
		heap := heapInUse()
		var workers []*workload.Scheduler
		for range 3 {
			s := must(workload.New(workload.Options{Store: workCounter{d.open().tasks, counted}, PollInterval: 100 * time.Millisecond, Logger: quiet}))
			t.Cleanup(func() { s.Close() })
			ok(kind.Handle(s, negate))
			ok(report.Handle(s, func(_ context.Context, task *workload.Task, _ string) (string, error) {
				runs.Add(1)
				repeats.Add(int64(task.Attempt() - 1))
				return "", nil
			}))
			ok(s.Start(ctx))
			workers = append(workers, s)
		}
		stopProbes := probeOtherQueues(t, workers[0])
		time.Sleep(500 * time.Millisecond)
		stopProbes()
		t.Logf("three idle workers: %v, and %d KB of heap", counted, (heapInUse()-heap)>>10)
		equal(t, "entries read when idle", counted.rowsRead.Load(), 0)

		counted.reset()
		must(d.Exec(`UPDATE belfry_entries SET space = 'schedule' WHERE space = 'not yet'`))
		if d.driver == "pgx" { // whose readers otherwise look only where the store itself has written
			must(d.Exec(`INSERT INTO belfry_task_changes (unknown) VALUES (true)`))
		}
		stopProbes = probeOtherQueues(t, workers[0])
		began = time.Now()
		mostMarks := 0 // which those of other queues would wait behind
		for runs.Load() < int64(burst) || counted.applied.Load() < 2*int64(burst) {
			if time.Since(began) > time.Minute+time.Duration(burst)*5*time.Millisecond {
				t.Fatalf("%d runs, and %v", runs.Load(), counted)
			}
			mostMarks = max(mostMarks, d.number("SELECT count(*) FROM belfry_task_marks"))
			time.Sleep(100 * time.Millisecond)
		}
		t.Logf("%d due at once: %v, at most %d marks waiting, in %v", burst, counted, mostMarks, time.Since(began))
		stopProbes()
		equal(t, "runs, and attempts that were repeated", []int64{runs.Load(), repeats.Load()}, []int64{int64(burst), 0})
		equal(t, "no call changes more than 250", counted.mostInOneCall.Load() <= 250, true)
	})
}

// probeOtherQueues runs one task after another in two other queues, one of them partitioned, and logs how long
// they took once it is stopped.
func probeOtherQueues(t *testing.T, s *workload.Scheduler) (stop func()) {
	var stopped atomic.Bool
	var probes sync.WaitGroup
	for _, o := range []workload.TaskOptions{{Queue: "plain"}, {Queue: "partitioned", Partition: "p"}} {
		probes.Go(func() {
			var times []time.Duration
			for len(times) == 0 || !stopped.Load() {
				began := time.Now()
				result, err := kind.Submit(t.Context(), s, 1, o)
				if err == nil {
					_, err = result.Await(t.Context())
				}
				if err != nil {
					t.Errorf("a task in the %s queue: %v", o.Queue, err)
				}
				times = append(times, time.Since(began))
				time.Sleep(20 * time.Millisecond)
			}
			slices.Sort(times)
			t.Logf("meanwhile, %d tasks in the %s queue: median %v, p99 %v, longest %v",
				len(times), o.Queue, times[len(times)/2], times[len(times)*99/100], times[len(times)-1])
		})
	}
	return func() {
		stopped.Store(true)
		probes.Wait()
	}
}
