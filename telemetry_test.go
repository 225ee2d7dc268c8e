package belfry_test

import (
	"context"
	"fmt"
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
)

// scrape returns a line for each series.
func scrape(t *testing.T, reader sdkmetric.Reader) string {
	var data metricdata.ResourceMetrics
	must(t, reader.Collect(bg, &data))
	var b strings.Builder
	for _, m := range data.ScopeMetrics[0].Metrics {
		line := func(attrs attribute.Set, value ...any) {
			fmt.Fprintf(&b, "%s{%s} %s", m.Name, attrs.Encoded(attribute.DefaultEncoder()), fmt.Sprintln(value...))
		}
		switch d := m.Data.(type) {
		case metricdata.Histogram[float64]:
			for _, p := range d.DataPoints {
				line(p.Attributes, p.Count, p.Sum, "up to", p.Bounds[len(p.Bounds)-1])
			}
		case metricdata.Sum[int64]:
			for _, p := range d.DataPoints {
				line(p.Attributes, p.Value)
			}
		case metricdata.Gauge[int64]:
			for _, p := range d.DataPoints {
				line(p.Attributes, p.Value)
			}
		case metricdata.Gauge[float64]:
			for _, p := range d.DataPoints {
				line(p.Attributes, int64(p.Value)-epoch.Unix())
			}
		}
	}
	return b.String()
}

func TestMetrics(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		reader := sdkmetric.NewManualReader()
		daily := belfry.FixedRate(day)
		shared := def{Name: "shared", Trigger: daily, Job: takes(hour), Exclusive: true}
		h.Start(options{}, shared)
		s := h.Start(options{Logger: quiet, MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), GroupLimits: map[string]int{"tenants": 1}},
			shared,
			def{Name: "t1", Group: "tenants", Trigger: daily, Job: takes(2 * second)},
			def{Name: "t2", Group: "tenants", Trigger: daily, Job: takes(2 * second)},
			def{Name: "bad", Trigger: daily, Job: fail},
			def{Name: "late", Trigger: belfry.Once(epoch.Add(-hour)), Job: succeed, MaxLateness: second},
			def{Name: "deaf", Trigger: belfry.FixedRate(second), Job: firstThen(ignores(3*minute), succeed), Timeout: second})
		h.Advance(2 * minute)
		wantText(t, scrape(t, reader),
			"belfry.schedule.run.duration{outcome=succeeded,schedule=tenants} 2 4 up to 3600\n",
			"belfry.schedule.run.duration{outcome=failed,schedule=bad} 1 0",
			"belfry.schedule.start.lag{schedule=tenants} 2 2 ",
			"belfry.schedule.skips{reason=skipped,schedule=shared} 1\n",
			"belfry.schedule.skips{reason=missed,schedule=late} 1\n",
			"belfry.schedule.running{schedule=deaf} 1\n", "belfry.schedule.running{schedule=tenants} 0\n",
			"belfry.schedule.stuck{schedule=deaf} 1\n", "belfry.schedule.overdue{schedule=deaf} 1\n", "belfry.schedule.parked{schedule=deaf} 0\n",
			"belfry.schedule.failing{schedule=bad} 1\n", "belfry.schedule.failing{schedule=late} 1\n", "belfry.schedule.failing{schedule=tenants} 0\n",
			"belfry.schedule.last_success{schedule=tenants} 4\n")
		must(t, s.Pause(bg, "t1"))
		must(t, s.Add(def{Name: "broken", Trigger: triggerFunc(func(belfry.History, time.Time) time.Time { panic("no") }), Job: succeed}))
		h.Advance(second)
		wantText(t, scrape(t, reader), "belfry.schedule.paused{schedule=tenants} 1\n", "belfry.schedule.parked{schedule=broken} 1\n")
		must(t, s.Sync("tenants"))
		h.Advance(minute)
		equal(t, "a removed schedule has a gauge", strings.Contains(scrape(t, reader), "last_success{schedule=tenants}"), false)
	})
}

// A new instance reports what the fleet has done, so a deploy neither clears nor raises an alert.
func TestGaugesOfExclusiveSchedulesOutliveAnInstance(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		defs := []def{
			{Name: "good", Trigger: belfry.FixedRate(day), Job: takes(minute), Exclusive: true},
			{Name: "bad", Trigger: belfry.FixedRate(day), Job: fail, Exclusive: true},
		}
		old := h.Start(options{Logger: quiet}, defs...)
		h.Advance(hour)
		must(t, old.Close())
		reader := sdkmetric.NewManualReader()
		h.Start(options{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))}, defs...)
		h.Advance(second)
		wantText(t, scrape(t, reader), "last_success{schedule=good} 60\n", "failing{schedule=good} 0\n", "failing{schedule=bad} 1\n")
	})
}

func TestLabelsPastTheLimitAreSummed(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		defs := make([]def, 1005)
		for i := range defs {
			defs[i] = def{Name: fmt.Sprint(i), Trigger: belfry.Once(epoch.Add(day)), Job: succeed}
		}
		defs[1001].Trigger, defs[1001].Job = belfry.Once(epoch), fail
		defs[1003].Trigger, defs[1003].Job = belfry.Once(epoch), fail
		reader := sdkmetric.NewManualReader()
		h.Start(options{Logger: quiet, MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))}, defs...)
		h.Advance(second)
		text := scrape(t, reader)
		wantText(t, text, "failing{schedule=999} 0\n", "failing{schedule=other} 2\n", "duration{outcome=failed,schedule=other} 2 ")
		equal(t, "series", strings.Count(text, "belfry.schedule.failing{"), 1001)
	})
}

func TestOneSpanForEachRun(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		spans := tracetest.NewSpanRecorder()
		provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
		var seen trace.SpanContext
		s, err := belfry.New(h.Options(options{Logger: quiet, TracerProvider: provider}), def{
			Name: "a", Trigger: belfry.FixedRate(hour), Retry: belfry.RetryPolicy{MaxAttempts: 3},
			Job: func(ctx context.Context, _ belfry.ScheduledRun) error {
				seen = trace.SpanContextFromContext(ctx)
				return errBoom
			}})
		must(t, err)
		startUp, _ := provider.Tracer("").Start(bg, "start-up")
		must(t, s.Start(startUp))
		h.Adopt(s)
		h.NextRun("a")
		equal(t, "spans", len(spans.Ended()), 1)
		span := spans.Ended()[0]
		equal(t, "name", span.Name(), "schedule a")
		equal(t, "the job's span", seen.SpanID(), span.SpanContext().SpanID())
		equal(t, "has a parent", span.Parent().IsValid(), false)
		equal(t, "status", span.Status().Code, codes.Error)
		equal(t, "errors", len(span.Events()), 3)
	})
}

func TestMetricsAllocateNothingForARun(t *testing.T) {
	perRun := func(o options) (allocs float64) {
		synctest.Test(t, func(t *testing.T) {
			o.Logger = quiet
			s, err := belfry.New(o, def{Name: "a", Trigger: belfry.FixedRate(second), Job: succeed})
			must(t, err)
			must(t, s.Start(bg))
			defer s.Close()
			allocs = testing.AllocsPerRun(500, func() { time.Sleep(second) })
		})
		return allocs
	}
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	equal(t, "allocations with metrics", perRun(options{MeterProvider: provider}), perRun(options{}))
}

func BenchmarkScrape(b *testing.B) {
	for _, shape := range []def{{Name: "grouped", Group: "tenants"}, {Name: "exclusive", Group: "tenants", Exclusive: true}, {Name: "ungrouped"}} {
		b.Run(shape.Name, func(b *testing.B) {
			defs := make([]def, 100_000)
			for i := range defs {
				defs[i] = def{Name: fmt.Sprint("tenant:", i), Group: shape.Group, Exclusive: shape.Exclusive, Trigger: belfry.Cron("0 0 29 2 *"), Job: succeed}
			}
			reader := sdkmetric.NewManualReader()
			provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
			s, err := belfry.New(options{Logger: quiet, Guard: belfry.NewMemoryGuard(nil), MeterProvider: provider}, defs...)
			if err != nil || s.Start(bg) != nil {
				b.Fatal("no scheduler: ", err)
			}
			defer s.Close()
			time.Sleep(2 * time.Second) // for the schedules to settle
			var data metricdata.ResourceMetrics
			for b.Loop() {
				if err := reader.Collect(bg, &data); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
