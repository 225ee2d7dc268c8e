package workload_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

func TestDefaults(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s, start := started(t, o), time.Now()
		is(t, errOf(async(s, TaskOptions{}, untilDone).Await(bg)), workload.ErrDeadline)
		equal(t, "a closure's deadline", time.Since(start), 5*time.Second)

		failed := async(s, TaskOptions{}, func(context.Context, *Task) (int, error) { return 0, errBoom })
		equal(t, "a closure's attempts", inState(t, s, failed.ID(), workload.Failed).Attempt, 1)

		ok(t, double.Handle(s, func(context.Context, *Task, int) (int, error) { return 0, errBoom }))
		r := must(double.Submit(bg, s, 1, TaskOptions{}))
		is(t, errOf(r.Await(bg)), nil, "boom")
		st := inState(t, s, r.ID(), workload.Failed)
		equal(t, "a kind's attempts", st.Attempt, 10)
		equal(t, "a kind's deadline", st.Deadline, time.Time{})
	})
}

func TestOptionsInheritFromTheKind(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := unstarted(t, o)
		kind := workload.NewKind[int, int]("k", TaskOptions{
			Deadline: time.Hour, Priority: 3, Queue: "q", Retry: belfry.RetryPolicy{MaxAttempts: 4}, Metadata: map[string]string{"a": "1", "b": "1"},
		})
		describe := func(o TaskOptions) string {
			st := must(s.Status(bg, must(kind.Submit(bg, s, 0, o)).ID()))
			return fmt.Sprintln(st.Deadline.IsZero(), st.Priority, st.Queue, st.MaxAttempts, st.Metadata)
		}
		equal(t, "inherited", describe(TaskOptions{}), "false 3 q 4 map[a:1 b:1]\n")
		equal(t, "overridden", describe(TaskOptions{
			Deadline: -1, Priority: -1, Queue: "r", Delivery: workload.AtMostOnce, Metadata: map[string]string{"b": "2"},
		}), "true -1 r 1 map[a:1 b:2]\n")
	})
}

func TestBadSubmissionsAreRefused(t *testing.T) {
	s := unstarted(t, Options{MaxPayload: 20, Queues: map[string]int{"elsewhere": -1}})
	for text, o := range map[string]TaskOptions{
		"contradicts AtMostOnce":  {Delivery: workload.AtMostOnce, Retry: belfry.RetryPolicy{MaxAttempts: 2}},
		"Retry.Backoff":           {Retry: belfry.RetryPolicy{Backoff: -1}},
		"Delivery 9":              {Delivery: 9},
		"Backpressure 9":          {Backpressure: 9},
		"Key has 1025 bytes":      {Key: strings.Repeat("k", 1025)},
		"has a control character": {Queue: "a\x00"},
		"RunAt is in the year":    {RunAt: time.Unix(1<<40, 0)},
		"MaxMetadata":             {Metadata: map[string]string{"k": strings.Repeat("v", 8192)}},
		"not valid UTF-8":         {Metadata: map[string]string{"k": "\xff"}},
	} {
		is(t, errOf(workload.SubmitAsync(bg, s, "c", one, o)), nil, text)
		is(t, errOf(double.Submit(bg, s, 1, o)), nil, text)
	}
	text := workload.NewKind[string, int]("text", TaskOptions{})
	keyed := workload.NewKind[int, int]("keyed", TaskOptions{Key: "k"})
	ended, cancel := context.WithCancel(bg)
	cancel()
	ok(t, double.Handle(s, doubled))
	is(t, double.Handle(s, doubled), nil, "already has a handler")
	is(t, keyed.Handle(s, doubled), nil, "Key")
	is(t, errOf(keyed.Submit(bg, s, 1, TaskOptions{})), nil, "Key")
	is(t, errOf(double.SubmitMany(bg, s, []int{1, 2}, TaskOptions{Key: "k"})), nil, "Key")
	is(t, errOf(double.Submit(ended, s, 1, TaskOptions{})), context.Canceled)
	is(t, errOf(workload.Kind[int, int]{}.Submit(bg, s, 1, TaskOptions{})), nil, "name")
	is(t, errOf(text.SubmitMany(bg, s, []string{"", strings.Repeat("x", 20)}, TaskOptions{})), workload.ErrTooLarge, "MaxPayload", "index 1")
	is(t, errOf(text.Submit(bg, s, "\xff", TaskOptions{})), nil, "UTF-8")
	type hidden struct{ order int }
	is(t, errOf(workload.NewKind[hidden, int]("hidden", TaskOptions{}).Submit(bg, s, hidden{order: 7}, TaskOptions{})), nil, "no exported fields")
	is(t, errOf(workload.SubmitAsync(bg, s, "", one, TaskOptions{})), nil, "name")
	is(t, errOf(workload.SubmitAsync[int](bg, s, "c", nil, TaskOptions{})), nil, "nil")
	is(t, errOf(workload.SubmitAsync(bg, s, "c", one, TaskOptions{Queue: "elsewhere"})), nil, "other processes")
	equal(t, "tasks", len(must(s.Counts(bg))), 0)
}

func TestBadOptionsAreAllNamed(t *testing.T) {
	_, err := workload.New(Options{MaxTasks: -1, Lease: 1, Instance: "\n", Queues: map[string]int{"q": 0}})
	is(t, err, nil, "MaxTasks", "Lease", "Instance", `Queues["q"]`)
}

func TestValidTextSurvives(t *testing.T) {
	s := started(t, Options{})
	type args struct {
		Text string
		Raw  json.RawMessage
	}
	echo := workload.NewKind[args, args]("echo", TaskOptions{})
	ok(t, echo.Handle(s, func(_ context.Context, _ *Task, a args) (args, error) { return a, nil }))
	want := args{"\x00 \uFFFD \\ufffd <é>", json.RawMessage(`"\ufffd"`)}
	equal(t, "echo", fmt.Sprint(must(must(echo.Submit(bg, s, want, TaskOptions{})).Await(bg))), fmt.Sprint(want))
}

type sized int

func (s sized) Size() int { return int(s) }

func oversize[R any](t *testing.T, s *Scheduler, value R) {
	t.Helper()
	r := must(workload.SubmitAsync(bg, s, "big", func(context.Context, *Task) (R, error) { return value, nil }, TaskOptions{}))
	is(t, errOf(r.Await(bg)), workload.ErrTooLarge, "MaxResult")
}

func TestResultsAndArgumentsThatDoNotFit(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		o.MaxResult = 4
		s := started(t, o)
		oversize(t, s, "12345")
		oversize(t, s, json.RawMessage("12345"))
		oversize(t, s, sized(5))
		oversize(t, s, strings.NewReader("12345"))
		oversize[any](t, s, []byte("12345"))
		stat := func(context.Context, *Task) (fs.FileInfo, error) { return os.Stat("submit_test.go") }
		ok(t, errOf(must(workload.SubmitAsync(bg, s, "stat", stat, TaskOptions{})).Await(bg)))

		ok(t, double.Handle(s, doubled))
		big := must(double.Submit(bg, s, 5000, TaskOptions{}))
		is(t, errOf(big.Await(bg)), workload.ErrTooLarge, "MaxResult")
		changed := must(workload.NewKind[string, int]("double", TaskOptions{}).Submit(bg, s, "text", TaskOptions{}))
		is(t, errOf(changed.Await(bg)), nil, "decoding the arguments")
		equal(t, "attempts at a result", inState(t, s, big.ID(), workload.Failed).Attempt, 1)
		equal(t, "attempts at arguments", inState(t, s, changed.ID(), workload.Failed).Attempt, 10)
		is(t, errOf(workload.NewKind[int, int]("other", TaskOptions{}).Result(s, big.ID()).Await(bg)), workload.ErrNotFound)
	})
}

func TestBackpressure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, start := started(t, Options{MaxTasks: 2}), time.Now()
		async(s, TaskOptions{}, untilDone)
		unhandled := must(double.Submit(bg, s, 1, TaskOptions{}))
		is(t, errOf(workload.SubmitAsync(bg, s, "c", one, TaskOptions{})), workload.ErrOverloaded, "MaxTasks")
		is(t, errOf(double.Submit(bg, s, 1, TaskOptions{})), workload.ErrOverloaded, "MaxTasks")

		wait := TaskOptions{Backpressure: workload.Wait}
		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		is(t, errOf(double.Submit(ctx, s, 1, wait)), context.DeadlineExceeded)
		r := async(s, wait, untilDone)
		equal(t, "waited", time.Since(start), 5*time.Second)
		equal(t, "deadline", inState(t, s, r.ID(), workload.Running).Deadline.Sub(start), 10*time.Second)

		ok(t, unhandled.Cancel(bg))
		is(t, errOf(double.SubmitMany(bg, s, []int{1, 2}, TaskOptions{})), workload.ErrOverloaded)
		must(double.Submit(bg, s, 1, TaskOptions{}))
		is(t, s.Retry(bg, unhandled.ID()), workload.ErrOverloaded)

		time.AfterFunc(time.Second, func() { _ = s.Drain(bg) })
		is(t, errOf(workload.SubmitAsync(bg, s, "c", one, wait)), belfry.ErrStopped)
	})
}

func TestBatchesThatWaitTakeWhatRoomThereIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, parent := started(t, Options{}), workload.NewKind[int, int]("parent", TaskOptions{})
		ok(t, double.Handle(s, doubled))
		ok(t, parent.Handle(s, func(ctx context.Context, _ *Task, _ int) (int, error) {
			ids, err := double.SubmitMany(ctx, s, make([]int, 1000), TaskOptions{Queue: "children", Backpressure: workload.Wait})
			return len(ids), err
		}))
		var parents []*workload.AsyncResult[int]
		for range 30 { // which leave room for fewer than 1,000
			parents = append(parents, must(parent.Submit(bg, s, 0, TaskOptions{RunAt: time.Now().Add(time.Second)})))
		}
		for _, r := range parents {
			equal(t, "children", must(r.Await(bg)), 1000)
		}
	})
}

func TestResultsOutliveRetention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := started(t, Options{MaxTasks: 4, MaxRetained: 8, Admit: func(_ context.Context, r workload.Request) error {
			if (r.Op == workload.OpAwait || r.Op == workload.OpCancel) && r.Kind == "" {
				return errBoom
			}
			return nil
		}})
		wait := TaskOptions{Backpressure: workload.Wait}
		ok(t, double.Handle(s, doubled))
		results := []*workload.AsyncResult[int]{must(double.Submit(bg, s, 2, wait)), async(s, wait, func(context.Context, *Task) (int, error) { return 4, nil })}
		synctest.Wait()
		equal(t, "accepted", len(must(double.SubmitMany(bg, s, make([]int, 100), wait))), 100)
		for range 100 {
			async(s, wait, one)
		}
		synctest.Wait()
		equal(t, "retained", fmt.Sprint(must(s.Counts(bg))), "[{default closure completed 8} {default double completed 8}]")
		for _, r := range results {
			is(t, errOf(s.Status(bg, r.ID())), workload.ErrNotFound)
			equal(t, "result", must(r.Await(bg)), 4)
			ok(t, r.Cancel(bg))
		}
	})
}

func TestOneWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logs
		s := started(t, Options{Logger: log.logger()})
		id := must(workload.SubmitOneWay(bg, s, "ping", func(context.Context, *Task) error {
			time.Sleep(time.Second)
			return errBoom
		}, TaskOptions{Key: "k"}))
		inState(t, s, id, workload.Running)
		is(t, errOf(workload.SubmitAsync(bg, s, "ping", one, TaskOptions{Key: "k"})), nil, "another type")
		time.Sleep(time.Second)
		inState(t, s, id, workload.Failed)
		is(t, errors.New(log.String()), nil, "level=ERROR", "kind=ping", "error=boom")
	})
}

func TestJobSubmitsEachOccurrenceOnce(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := unstarted(t, o)
		for range 2 { // without a guard, each instance runs every occurrence
			cron := must(belfry.New(belfry.Options{Logger: slog.New(slog.DiscardHandler)}, belfry.ScheduleDefinition{
				Name: "minutely", Trigger: belfry.Cron("* * * * *"),
				Job: double.Job(s, func(run belfry.ScheduledRun) int { return run.DueAt.Minute() }),
			}))
			ok(t, cron.Start(bg))
			defer cron.Close()
		}
		time.Sleep(3*time.Minute + time.Second)
		tasks := must(s.List(bg, workload.Filter{})).Tasks
		equal(t, "tasks", len(tasks), 3)
		equal(t, "key", tasks[0].Key, "minutely at 2000-01-01T00:03:00Z")
		equal(t, "payload", string(must(s.Contents(bg, tasks[0].ID)).Payload), "3")
	})
}
