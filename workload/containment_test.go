package workload_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

func TestClosureOnAnotherSchedulerIsNotItsSubmitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := started(t, Options{}), started(t, Options{})
		fired := make(chan *workload.AsyncResult[int], 1)
		var first *workload.AsyncResult[int]
		first = async(a, TaskOptions{RunAt: time.Now().Add(time.Second)}, func(ctx context.Context, _ *Task) (int, error) {
			fired <- must(workload.SubmitAsync(ctx, b, "follower", func(ctx context.Context, _ *Task) (int, error) {
				// Neither is a wait by the first handler for itself.
				return 0, errors.Join(errOf(first.Await(ctx)), a.Drain(ctx))
			}, TaskOptions{}))
			time.Sleep(time.Second)
			return 1, nil
		})
		async(a, TaskOptions{}, func(context.Context, *Task) (int, error) { time.Sleep(4 * time.Second); return 0, nil })
		start := time.Now()
		ok(t, errOf((<-fired).Await(bg)))
		equal(t, "the drain waited", time.Since(start), 4*time.Second)
	})
}

type panickingLog struct{ slog.Handler }

func (panickingLog) Enabled(context.Context, slog.Level) bool  { return true }
func (panickingLog) Handle(context.Context, slog.Record) error { panic("the log is broken") }

func TestBrokenLogAndMiddleware(t *testing.T) {
	everyWay(t, Options{Logger: slog.New(panickingLog{slog.DiscardHandler})}, func(t *testing.T, _ *Scheduler, submit submitter) {
		is(t, errOf(submit(TaskOptions{}, failing).Await(bg)), errBoom)
		equal(t, "the next result", must(submit(TaskOptions{}, one).Await(bg)), 1)
	})
	for text, wrap := range map[string]func(workload.Handler) workload.Handler{
		"nil Handler": func(workload.Handler) workload.Handler { return nil },
		"bang":        func(workload.Handler) workload.Handler { panic("bang") },
	} {
		is(t, errOf(workload.New(Options{Middleware: []func(workload.Handler) workload.Handler{wrap}})), nil, "Middleware[0]", text)
	}
}

// readsOnly is a store as a role sees it that may not write.
type readsOnly struct{ workload.Store }

func (readsOnly) Apply(context.Context, []driver.Change) ([]bool, error) { return nil, errDown }

func TestReadsNeverWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := workload.NewMemoryStore(nil)
		s, reader := unstarted(t, Options{Store: store}), unstarted(t, Options{Store: readsOnly{store}})
		due := must(double.Submit(bg, s, 1, TaskOptions{RunAt: time.Now().Add(time.Second)})).ID()
		late := must(double.Submit(bg, s, 1, TaskOptions{Deadline: time.Second})).ID()
		time.Sleep(time.Minute)
		equal(t, "reason", inState(t, reader, due, workload.Queued).Reason, workload.Ready)
		inState(t, reader, late, workload.Expired)
		is(t, errOf(double.Result(reader, late).Await(bg)), workload.ErrDeadline)
		ok(t, errors.Join(errOf(reader.Contents(bg, due)), errOf(reader.List(bg, Filter{})), errOf(reader.Queues(bg))))
	})
}

func TestTwoSchedulersOnOneMeterProvider(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := sdkmetric.NewManualReader()
		o := Options{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))}
		own := started(t, o)
		o.Store = workload.NewMemoryStore(nil)
		busy := started(t, o)
		started(t, o) // which is idle, and on the same store
		async(busy, TaskOptions{}, untilDone)
		must(double.SubmitMany(bg, busy, make([]int, 3), TaskOptions{}))
		must(double.Submit(bg, own, 0, TaskOptions{}))
		synctest.Wait()

		var data metricdata.ResourceMetrics
		ok(t, reader.Collect(bg, &data))
		gauges := map[string]int64{}
		for _, m := range data.ScopeMetrics[0].Metrics {
			if gauge, isGauge := m.Data.(metricdata.Gauge[int64]); isGauge {
				gauges[m.Name] = gauge.DataPoints[0].Value
			}
		}
		equal(t, "running and queued", fmt.Sprint(gauges["belfry.task.running"], gauges["belfry.task.queued"]), "1 4")
	})
}

func TestStoreTakesTasksAfterADrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := Options{Store: workload.NewMemoryStore(nil)}
		drained := started(t, o)
		ok(t, drained.Drain(bg))
		r := must(double.Submit(bg, drained, 2, TaskOptions{}))
		time.AfterFunc(time.Minute, func() { _ = double.Handle(started(t, o), doubled) })
		equal(t, "result", must(r.Await(bg)), 4)
	})
}

func TestDrainRunsWhatIsDueInMemoryAndCountsTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logs
		s := unstarted(t, Options{MaxConcurrent: 8, Logger: log.logger()})
		slow := func(context.Context, *Task) (int, error) { time.Sleep(time.Second / 10); return 1, nil }
		ok(t, double.Handle(s, func(ctx context.Context, task *Task, _ int) (int, error) { return slow(ctx, task) }))
		ok(t, s.Queue("ordered").SetLimits(bg, workload.Limits{Ordered: true}))
		must(double.SubmitMany(bg, s, make([]int, 400), TaskOptions{}))
		must(double.SubmitMany(bg, s, make([]int, 50), TaskOptions{Queue: "ordered", Partition: "p"}))
		for range 400 {
			async(s, TaskOptions{Deadline: -1}, slow)
		}
		tomorrow := TaskOptions{RunAt: time.Now().Add(day)}
		async(s, tomorrow, one)
		must(double.Submit(bg, s, 0, tomorrow))
		must(workload.NewKind[int, int]("unhandled", TaskOptions{}).Submit(bg, s, 0, TaskOptions{}))

		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		is(t, s.Run(ctx), nil, "left 3 accepted tasks")
		equal(t, "completed", must(s.Count(bg, Filter{State: workload.Completed})), 850)
		equal(t, "warnings", strings.Count(log.String(), "level=WARN"), 2)
	})
}

func TestDrainThatRunsOutOfTimeCountsWhatItLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := started(t, Options{MaxConcurrent: 1})
		for range 10 {
			async(s, TaskOptions{Deadline: -1}, untilDone)
		}
		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		is(t, s.Drain(ctx), context.DeadlineExceeded, "left 9 accepted tasks")
	})
}

func TestTaskOfALaterReleaseIsOnlyShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := workload.NewMemoryStore(nil)
		s := started(t, Options{Store: store})
		ok(t, double.Handle(s, doubled))
		const id = "00000000000000010000000000000001"
		must(store.Insert(bg, []driver.Record{{
			ID: id, Kind: "double", Queue: "default", Format: driver.Format + 1, Version: 1, Spec: &driver.Spec{MaxAttempts: 1},
			State: workload.Queued, Reason: workload.Ready, Deadline: time.Now(), WakeAt: time.Now(), Payload: []byte("1"),
		}}, nil))
		time.Sleep(60 * day)
		equal(t, "needs a newer release", inState(t, s, id, workload.Queued).NeedsNewerRelease, true)
		for _, err := range []error{s.Cancel(bg, id), s.Reschedule(bg, id, time.Now()), errOf(s.AcquireLease(bg, id, "me", 0))} {
			is(t, err, workload.ErrNewerRelease)
		}
		equal(t, "cancelled in bulk", must(s.CancelAll(bg, Filter{Kind: "double"})), 0)
	})
}

func TestMarksOfALaterReleaseHoldUpNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := workload.NewMemoryStore(nil)
		must(store.Insert(bg, nil, slices.Repeat([]driver.Mark{{Data: []byte("zsubject\x00")}}, 2500)))
		s := started(t, Options{Store: store})
		ok(t, double.Handle(s, doubled))
		task := must(double.Submit(bg, s, 1, TaskOptions{Partition: "p"}))
		time.Sleep(time.Second)
		inState(t, s, task.ID(), workload.Completed)
	})
}

func TestPauseKeepsTheLimitsOfALaterRelease(t *testing.T) {
	store, key := workload.NewMemoryStore(nil), driver.EntryKey{Space: driver.QueueSpace, Name: "mail"}
	entry := driver.Entry{EntryKey: key, Version: 1, Data: []byte(`{"limits":{"later":5},"more":1}`)}
	must(store.Apply(bg, []driver.Change{{Entries: []driver.EntryWrite{{Entry: entry}}}}))
	ok(t, unstarted(t, Options{Store: store}).Queue("mail").Pause(bg))
	stored, _, err := store.Entries(bg, []driver.EntryKey{key})
	ok(t, err)
	equal(t, "the entry", string(stored[0].Data), `{"limits":{"later":5},"more":1,"paused":true,"rebalancing":0}`)
}
