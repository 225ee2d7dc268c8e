package workload_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

func TestLogs(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		var log logs
		o.Logger = log.logger()
		s := started(t, o)
		kind := workload.NewKind[string, int]("k", TaskOptions{Retry: belfry.RetryPolicy{MaxAttempts: 2}})
		ok(t, kind.Handle(s, func(_ context.Context, _ *Task, arg string) (int, error) {
			if time.Sleep(time.Minute); arg == "secret" {
				return 0, errBoom
			}
			return 0, nil
		}))
		must(must(kind.Submit(bg, s, "", TaskOptions{})).Await(bg))
		is(t, errOf(async(s, TaskOptions{}, untilDone).Await(bg)), workload.ErrDeadline)
		equal(t, "the log of a healthy scheduler", log.String(), "")

		is(t, errOf(must(kind.Submit(bg, s, "secret", TaskOptions{Key: "secret"})).Await(bg)), errBoom)
		async(s, TaskOptions{}, func(context.Context, *Task) (int, error) { panic("bang") })
		synctest.Wait()
		for text, want := range map[string]int{"level=WARN": 1, "level=ERROR": 2, "error=boom": 2, "bang": 1, "secret": 0, "token": 0} {
			equal(t, text, strings.Count(log.String(), text), want)
		}
	})
}

// collectMetrics returns a line for each series, sorted.
func collectMetrics(t *testing.T, reader sdkmetric.Reader) []string {
	var data metricdata.ResourceMetrics
	ok(t, reader.Collect(bg, &data))
	var lines []string
	for _, m := range data.ScopeMetrics[0].Metrics {
		add := func(set attribute.Set, value any) {
			labels := strings.ReplaceAll(set.Encoded(attribute.DefaultEncoder()), ",queue=default", "")
			lines = append(lines, fmt.Sprintf("%s{%s} %v", m.Name, labels, value))
		}
		var points []metricdata.DataPoint[int64]
		switch d := m.Data.(type) {
		case metricdata.Sum[int64]:
			points = d.DataPoints
		case metricdata.Gauge[int64]:
			points = d.DataPoints
		case metricdata.Gauge[float64]:
			for _, p := range d.DataPoints {
				add(p.Attributes, p.Value)
			}
		case metricdata.Histogram[float64]:
			for _, p := range d.DataPoints {
				add(p.Attributes, p.Sum)
			}
		}
		for _, p := range points {
			add(p.Attributes, p.Value)
		}
	}
	slices.Sort(lines)
	return lines
}

func TestMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := sdkmetric.NewManualReader()
		s := started(t, Options{MaxConcurrent: 1, MaxTasks: 2, MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))})
		ok(t, double.Handle(s, doubled))
		async(s, TaskOptions{}, untilDone)
		synctest.Wait()
		must(double.Submit(bg, s, 1, TaskOptions{}))
		is(t, errOf(double.Submit(bg, s, 1, TaskOptions{})), workload.ErrOverloaded)
		time.Sleep(time.Minute)
		async(s, TaskOptions{Deadline: -1, Timeout: time.Second}, func(context.Context, *Task) (int, error) { time.Sleep(time.Hour); return 0, nil })
		time.Sleep(time.Minute)

		equal(t, "metrics", strings.Join(collectMetrics(t, reader), "\n"), `belfry.queue.oldest_wait{queue=default} 0
belfry.queue.paused{queue=default} 0
belfry.task.attempt.duration{kind=closure,outcome=interrupted} 5
belfry.task.attempt.duration{kind=double,outcome=succeeded} 0
belfry.task.finished{kind=closure,outcome=expired} 1
belfry.task.finished{kind=closure,outcome=failed} 1
belfry.task.finished{kind=double,outcome=completed} 1
belfry.task.queued{queue=default} 0
belfry.task.rejected{kind=double} 1
belfry.task.running{queue=default} 1
belfry.task.stuck{} 1
belfry.task.submitted{kind=closure} 2
belfry.task.submitted{kind=double} 1
belfry.task.wait.duration{kind=closure} 0
belfry.task.wait.duration{kind=double} 5
belfry.task.waiting{queue=default,reason=held} 0
belfry.task.waiting{queue=default,reason=ready} 0
belfry.task.waiting{queue=default,reason=scheduled} 0
belfry.task.waiting{queue=default,reason=suspended} 0`)
	})
}

func TestGaugesShowWhyAndHowLongTasksWait(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		reader := sdkmetric.NewManualReader()
		o.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
		s := started(t, o)
		ok(t, s.Queue("mail").SetLimits(bg, Limits{Ordered: true}))
		wantSuspended(t, s, startFlow(t, s, TaskOptions{Queue: "mail", Partition: "p"}, receiveAll(0)).ID())
		ok(t, s.Queue("mail").Pause(bg))
		must(double.SubmitMany(bg, s, make([]int, 2), TaskOptions{Queue: "mail", Partition: "p"}))
		must(double.SubmitMany(bg, s, make([]int, 3), TaskOptions{Queue: "mail"}))
		must(double.SubmitMany(bg, s, make([]int, 4), TaskOptions{Queue: "mail", RunAt: time.Now().Add(time.Hour)}))
		time.Sleep(90500 * time.Millisecond)

		gauges := slices.DeleteFunc(collectMetrics(t, reader), func(line string) bool { return !strings.Contains(line, "{queue=mail") })
		equal(t, "gauges", strings.Join(gauges, "\n"), `belfry.queue.oldest_wait{queue=mail} 90.5
belfry.queue.paused{queue=mail} 1
belfry.task.queued{queue=mail} 10
belfry.task.waiting{queue=mail,reason=held} 2
belfry.task.waiting{queue=mail,reason=ready} 3
belfry.task.waiting{queue=mail,reason=scheduled} 4
belfry.task.waiting{queue=mail,reason=suspended} 1`)
	})
}

func TestSpansLinkToTheSubmitter(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		spans := tracetest.NewSpanRecorder()
		o.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
		s := started(t, o)
		var inside trace.SpanContext
		ok(t, double.Handle(s, func(ctx context.Context, _ *Task, _ int) (int, error) {
			inside = trace.SpanContextFromContext(ctx)
			return 0, nil
		}))
		ctx, request := o.TracerProvider.Tracer("test").Start(bg, "request")
		must(must(double.Submit(ctx, s, 1, TaskOptions{})).Await(bg))
		is(t, errOf(must(workload.SubmitAsync(ctx, s, "c", func(context.Context, *Task) (int, error) { panic("bang") }, TaskOptions{})).Await(bg)), nil, "bang")
		ended := spans.Ended()
		equal(t, "spans", len(ended), 2)
		equal(t, "the handler's span", inside.SpanID(), ended[0].SpanContext().SpanID())
		equal(t, "status", ended[1].Status().Code, codes.Error)
		for _, span := range ended {
			equal(t, "link", span.Links()[0].SpanContext.SpanID(), request.SpanContext().SpanID())
			equal(t, "has a parent", span.Parent().IsValid(), false)
		}
	})
}

func TestQueuedCountsTheWholeStore(t *testing.T) {
	store, reader := workload.NewMemoryStore(nil), sdkmetric.NewManualReader()
	unstarted(t, Options{Store: store, MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))})
	must(double.SubmitMany(bg, unstarted(t, Options{Store: store}), []int{1, 2, 3}, TaskOptions{}))
	var data metricdata.ResourceMetrics
	ok(t, reader.Collect(bg, &data))
	all := data.ScopeMetrics[0].Metrics
	queued := all[slices.IndexFunc(all, func(m metricdata.Metrics) bool { return m.Name == "belfry.task.queued" })]
	equal(t, "queued", queued.Data.(metricdata.Gauge[int64]).DataPoints[0].Value, 3)
}
