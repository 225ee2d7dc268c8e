package workload_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// startedOnSlow is started for a store whose calls may outlast the scheduler.
func startedOnSlow(t *testing.T, store workload.Store) *Scheduler {
	t.Cleanup(func() { time.Sleep(time.Minute) })
	return started(t, Options{Store: store})
}

func onSlowStore(t *testing.T, test func(*testing.T, *Scheduler)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, startedOnSlow(t, slow{workload.NewMemoryStore(nil), time.Second}))
	})
}

// meteredStore counts what goes to and comes from a store.
type meteredStore struct {
	workload.Store
	changes, writes, appends          atomic.Int64
	logQueries, logItems, recordsRead atomic.Int64
}

func (m *meteredStore) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	for _, c := range changes {
		m.changes.Add(1)
		m.writes.Add(int64(len(c.Writes)))
		m.appends.Add(int64(len(c.Appends)))
	}
	return m.Store.Apply(ctx, changes)
}

func (m *meteredStore) Logs(ctx context.Context, queries []driver.LogQuery) ([]driver.LogPage, error) {
	pages, err := m.Store.Logs(ctx, queries)
	for _, page := range pages {
		m.logQueries.Add(1)
		m.logItems.Add(int64(len(page.Items)))
	}
	return pages, err
}

func (m *meteredStore) Get(ctx context.Context, ids []driver.TaskID, parts driver.Parts) ([]driver.Record, time.Time, error) {
	m.recordsRead.Add(int64(len(ids)))
	return m.Store.Get(ctx, ids, parts)
}

func (m *meteredStore) Due(ctx context.Context, limit int) (driver.Due[driver.Record], error) {
	due, err := m.Store.Due(ctx, limit)
	m.recordsRead.Add(int64(len(due.Items)))
	return due, err
}

func TestEachOfTenThousandStepsIsOneAppendAndIsReadOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const steps = 10_000
		store := &meteredStore{Store: workload.NewMemoryStore(nil)}
		s := started(t, Options{Store: store})
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			for range steps {
				ok(t, workflowCalls["Step"](ctx, task))
			}
			return "", task.Sleep(ctx, "rest", time.Second)
		})
		go func() { _, _ = f.Await(bg) }()
		wantSuspended(t, s, f.ID())
		equal(t, "an Await reads the task only when that changes", store.recordsRead.Load() < 10, true)
		equal(t, "changes, rewrites, appends and reads of the first call",
			fmt.Sprint(store.changes.Load(), store.writes.Load(), store.appends.Load(), store.logQueries.Load()), "10001 1 10001 0")
		f.wantResult(t, "")
		equal(t, "the queries and items of the replay", fmt.Sprint(store.logQueries.Load(), store.logItems.Load()), "11 10001")
	})
}

func TestManyShortWaitsDoNotReadTheJournalOverAndOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const waits = 300
		store := &meteredStore{Store: workload.NewMemoryStore(nil)}
		s := started(t, Options{Store: store})
		f := startFlow(t, s, TaskOptions{}, receiveAll(make([]time.Duration, waits)...))
		for i := range waits {
			time.Sleep(2 * time.Second)
			if i >= 100 {
				ok(t, approve(s, f.ID(), "a repeat of a key that was received long ago", fmt.Sprint(i-100)))
			}
			ok(t, approve(s, f.ID(), "a", fmt.Sprint(i)))
		}
		f.wantResult(t, strings.Repeat("a", waits))
		equal(t, "fewer than ten items are read for each wait", store.logItems.Load() < 10*waits, true)
	})
}

func TestALongInboxIsSeldomCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &meteredStore{Store: workload.NewMemoryStore(nil)}
		s := unstarted(t, Options{Store: store})
		id := must(double.Submit(bg, s, 1, TaskOptions{})).ID()
		for range 2000 {
			ok(t, approve(s, id, "a", ""))
		}
		equal(t, "at most one send in ten counts the inbox", store.logQueries.Load() <= 200, true)
	})
}

func TestKeptJournalGivesWayToARestoredStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := workload.NewMemoryStore(nil)
		s := started(t, Options{Store: store})
		runs := 0
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			for range 60 {
				must(workload.Step(ctx, task, "count", func(context.Context) (int, error) { runs++; return runs, nil }))
			}
			return "", errors.Join(task.Sleep(ctx, "first", time.Second), task.Sleep(ctx, "second", 10*time.Second))
		})
		time.Sleep(5 * time.Second)
		wantSuspended(t, s, f.ID())
		var restore driver.Change
		for index := range int64(10) {
			restore.Removes = append(restore.Removes, driver.LogKey{Task: f.ID(), Log: driver.StepLog, Index: 55 + index})
		}
		must(store.Apply(bg, []driver.Change{restore}))
		f.wantResult(t, "")
		equal(t, "runs of the step, of which the store has lost five", runs, 65)
	})
}

// withoutNotices leaves a scheduler to hear only of its own writes. A store in memory would announce claims too.
type withoutNotices struct{ workload.Store }

func (withoutNotices) Listen(func(driver.Notice)) (stop func()) { return func() {} }

func TestAwaitOfATaskThatRunsHereSeldomReadsIt(t *testing.T) {
	for _, c := range []struct {
		name              string
		runsFor, awaitsAt time.Duration
		reads             int64
	}{
		{"a short task", 10 * time.Millisecond, time.Millisecond, 0},
		{"a long task", time.Second, time.Millisecond, 1},
		{"one that has ended", time.Millisecond, 2 * time.Millisecond, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			store := &meteredStore{Store: workload.NewMemoryStore(nil)}
			s := started(t, Options{Store: withoutNotices{store}, PollInterval: time.Hour})
			ok(t, double.Handle(s, func(ctx context.Context, task *Task, n int) (int, error) {
				time.Sleep(c.runsFor)
				return doubled(ctx, task, n)
			}))
			began, result := time.Now(), must(double.Submit(bg, s, 21, TaskOptions{}))
			time.Sleep(c.awaitsAt)
			store.recordsRead.Store(0)
			equal(t, "the result of "+c.name, must(result.Await(bg)), 42)
			equal(t, "the fake time for "+c.name, time.Since(began), max(c.runsFor, c.awaitsAt))
			equal(t, "reads of "+c.name, store.recordsRead.Load(), c.reads)
		})
	}
}

func TestSuspendedWorkflowsCostNoReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &meteredStore{Store: workload.NewMemoryStore(nil)}
		s := started(t, Options{Store: store})
		sleeper := workload.NewKind[int, string]("sleeper", TaskOptions{})
		ok(t, sleeper.Handle(s, func(ctx context.Context, task *Task, _ int) (string, error) { return receiveAll(oneDay)(ctx, task) }))
		must(sleeper.SubmitMany(bg, s, make([]int, 1000), TaskOptions{}))
		time.Sleep(time.Minute)
		equal(t, "suspended", must(s.Queue(workload.DefaultQueue).Stats(bg)).Suspended, 1000)
		cost := func() int64 { return store.recordsRead.Load() + store.logQueries.Load() + store.changes.Load() }
		before := cost()
		time.Sleep(10 * time.Minute)
		equal(t, "reads and writes", cost()-before, 0)
	})
}

func TestOutputIsPacked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &meteredStore{Store: slow{workload.NewMemoryStore(nil), time.Millisecond}}
		startFlow(t, startedOnSlow(t, store), TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			for range 10_000 {
				ok(t, lines.Write(ctx, task, "token"))
			}
			return "", nil
		}).wantResult(t, "")
		equal(t, "10,000 items take at most 4 appends", store.appends.Load() <= 4, true)
	})
}

// slowLogs takes a millisecond over each read of a log.
type slowLogs struct{ workload.Store }

func (s slowLogs) Logs(ctx context.Context, queries []driver.LogQuery) ([]driver.LogPage, error) {
	defer time.Sleep(time.Millisecond)
	return s.Store.Logs(ctx, queries)
}

func TestQuickAnswersSpareAConversationItsReplays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startedOnSlow(t, slowLogs{workload.NewMemoryStore(nil)})
		f := startFlow(t, s, TaskOptions{}, receiveAll(make([]time.Duration, 21)...))
		for range 20 {
			time.Sleep(10 * time.Millisecond)
			ok(t, approve(s, f.ID(), "a", ""))
		}
		time.Sleep(200 * time.Millisecond)
		wantSuspended(t, s, f.ID())
		equal(t, "calls", f.calls.Load(), 2)
		ok(t, approve(s, f.ID(), "a", ""))
		f.wantResult(t, strings.Repeat("a", 21))
	})
}

func TestLimitsOfAWorkflowSayWhatToDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := workload.NewMemoryStore(nil)
		s := started(t, Options{Store: store})
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			if err := task.Sleep(ctx, "fill", time.Hour); err != nil {
				return "", err
			}
			is(t, workflowCalls["Step"](ctx, task), workload.ErrTooLarge, "100000 steps", "child tasks")
			is(t, lines.Write(ctx, task, "more"), workload.ErrTooLarge, "is full", "another output")
			for i := range 100 {
				ok(t, workload.NewOutput[int](fmt.Sprint("output", i)).Write(ctx, task, 1))
			}
			is(t, workload.NewOutput[int]("one more").Write(ctx, task, 1), workload.ErrTooLarge, "the 100 that")
			return "done", nil
		})
		wantSuspended(t, s, f.ID())

		// To reach the limits through the scheduler would take too long.
		var filling driver.Change
		fill := func(log string, n int, data string) {
			for i := range int64(n) {
				key := driver.LogKey{Task: f.ID(), Log: log, Index: i + 1}
				filling.Appends = append(filling.Appends, driver.LogItem{LogKey: key, Data: []byte(data)})
			}
		}
		fill(driver.StepLog, 99_999, "{}")
		fill("signal:approval", 20_000, "6b\n1")
		fill("output:lines", 1, fmt.Sprint(1<<30, "\n1"))
		must(store.Apply(bg, []driver.Change{filling}))
		is(t, approve(s, f.ID(), "more", ""), workload.ErrTooLarge, "20000 signals", "caught up")
		ok(t, approve(s, f.ID(), "again", "k"))
		f.wantResult(t, "done")
	})
}

func TestSuspensionIsNoFailureAndAChildsSpanLinksToItsParents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spans, reader := tracetest.NewSpanRecorder(), sdkmetric.NewManualReader()
		var seen []error
		s := started(t, Options{
			TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)),
			MeterProvider:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)),
			MaxConcurrent:  1,
			Middleware: []func(workload.Handler) workload.Handler{func(next workload.Handler) workload.Handler {
				return func(ctx context.Context, task *Task) error {
					seen = append(seen, next(ctx, task))
					return seen[len(seen)-1]
				}
			}},
		})
		ok(t, double.Handle(s, doubled))
		startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			n, _ := double.Call(ctx, task, "child", 1, TaskOptions{})
			return fmt.Sprint(n), nil
		}).wantResult(t, "2")

		is(t, seen[0], workload.ErrSuspended)
		parent, child := spans.Ended()[0], spans.Ended()[1]
		equal(t, "the parent's status", parent.Status().Code, codes.Unset)
		equal(t, "the child's link", child.Links()[0].SpanContext.SpanID(), parent.SpanContext().SpanID())
		var metrics metricdata.ResourceMetrics
		ok(t, reader.Collect(bg, &metrics))
		text := fmt.Sprint(metrics.ScopeMetrics)
		equal(t, "an outcome is a suspension", strings.Contains(text, "suspended"), true)
		equal(t, "an outcome is a failure", strings.Contains(text, "failed") || strings.Contains(text, "interrupted"), false)
	})
}
