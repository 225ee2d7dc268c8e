package workload

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/belfry-go/belfry/internal/safe"
)

const scope = "github.com/belfry-go/belfry/workload"

// telemetry makes every log line, metric and span. None carries a payload, a key or a token.
type telemetry struct {
	s        *Scheduler
	log      *slog.Logger
	tracer   trace.Tracer              // or nil
	metrics  *metrics                  // or nil
	observes bool                      // either is there
	failedAt atomic.Pointer[time.Time] // of the last call to the store that failed, during an outage
}

type metrics struct {
	submitted, rejected, finished metric.Int64Counter
	duration, wait                metric.Float64Histogram
	gauges                        metric.Registration

	mu     sync.RWMutex
	labels map[labels]*labelSet
}

type labels struct{ kind, queue, outcome string }

// labelSet is built once, so that recording allocates nothing.
type labelSet struct {
	add    []metric.AddOption
	record []metric.RecordOption
}

func newTelemetry(s *Scheduler) (*telemetry, error) {
	o := &s.opts
	t := &telemetry{s: s, log: o.Logger, observes: o.TracerProvider != nil || o.MeterProvider != nil}
	if o.TracerProvider != nil {
		t.tracer = o.TracerProvider.Tracer(scope)
	}
	if o.MeterProvider == nil {
		return t, nil
	}
	meter := o.MeterProvider.Meter(scope)
	var errs []error
	counter := func(name, text string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithDescription(text), metric.WithUnit("{task}"))
		errs = append(errs, err)
		return c
	}
	histogram := func(name, text string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithDescription(text), metric.WithUnit("s"),
			metric.WithExplicitBucketBoundaries(.001, .005, .025, .1, .5, 1, 5, 15, 60, 300, 900, 3600))
		errs = append(errs, err)
		return h
	}
	gauge := func(name, text string) metric.Int64ObservableGauge {
		g, err := meter.Int64ObservableGauge(name, metric.WithDescription(text), metric.WithUnit("{task}"))
		errs = append(errs, err)
		return g
	}
	t.metrics = &metrics{
		submitted: counter("belfry.task.submitted", "Tasks accepted"),
		rejected:  counter("belfry.task.rejected", "Tasks refused for want of room"),
		finished:  counter("belfry.task.finished", "Tasks that reached a terminal state"),
		duration:  histogram("belfry.task.attempt.duration", "How long a handler ran"),
		wait:      histogram("belfry.task.wait.duration", "How long a ready task waited for its attempt"),
		labels:    map[labels]*labelSet{},
	}
	running := gauge("belfry.task.running", "Attempts under way in this process")
	stuck := gauge("belfry.task.stuck", "Handlers that run on after their context ended")
	queued := gauge("belfry.task.queued", "Tasks in the store that wait for a worker or for their time")
	var err error
	t.metrics.gauges, err = meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		for queue, n := range s.queueLengths(ctx) {
			o.ObserveInt64(queued, n, metric.WithAttributes(attribute.String("queue", queue)))
		}
		byQueue := map[string]int64{DefaultQueue: 0}
		s.mu.Lock()
		for t := range s.attempts {
			byQueue[t.queue.name]++
		}
		for name, q := range s.queues {
			byQueue[name] -= int64(q.unsaved)
		}
		n := s.stuck
		s.unlock()
		for queue, n := range byQueue {
			o.ObserveInt64(running, n, metric.WithAttributes(attribute.String("queue", queue)))
		}
		o.ObserveInt64(stuck, int64(n))
		return nil
	}, queued, running, stuck)
	return t, errors.Join(append(errs, err)...)
}

// queueLengths returns nothing for a store that is slow or failing, and lets the other metrics go on.
func (s *Scheduler) queueLengths(ctx context.Context) map[string]int64 {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	counts, err := s.store.count(ctx)
	if err != nil {
		return nil
	}
	lengths := map[string]int64{DefaultQueue: 0}
	for _, c := range counts {
		if c.State == Queued {
			lengths[c.Queue] += int64(c.Tasks)
		}
	}
	return lengths
}

func (t *telemetry) close() {
	if t.metrics != nil {
		_ = t.metrics.gauges.Unregister() // the gauges would only read zero
	}
}

// of returns the attributes for l. Past a thousand sets, new names are counted together, so that
// closures named after their data cannot grow the metrics without end.
func (m *metrics) of(l labels) *labelSet {
	m.mu.RLock()
	set := m.labels[l]
	if set == nil && len(m.labels) >= 1000 {
		l.kind, l.queue = "other", "other"
		set = m.labels[l]
	}
	m.mu.RUnlock()
	if set != nil {
		return set
	}
	attrs := []attribute.KeyValue{attribute.String("kind", l.kind), attribute.String("queue", l.queue)}
	if l.outcome != "" {
		attrs = append(attrs, attribute.String("outcome", l.outcome))
	}
	option := metric.WithAttributeSet(attribute.NewSet(attrs...))
	set = &labelSet{[]metric.AddOption{option}, []metric.RecordOption{option}}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.labels[l] = set
	return set
}

func (t *telemetry) submitted(kind, queue string, n int) {
	if m := t.metrics; m != nil {
		m.submitted.Add(context.Background(), int64(n), m.of(labels{kind, queue, ""}).add...)
	}
}

func (t *telemetry) rejected(kind, queue string, n int) {
	if m := t.metrics; m != nil {
		m.rejected.Add(context.Background(), int64(n), m.of(labels{kind, queue, ""}).add...)
	}
}

// spanOf returns the span in ctx as text, for a task to link to. It does not need a tracer, since
// the process that runs the task may have one.
func (t *telemetry) spanOf(ctx context.Context) string {
	span := trace.SpanContextFromContext(ctx)
	if !span.IsValid() {
		return ""
	}
	return span.TraceID().String() + "-" + span.SpanID().String()
}

func linkTo(text string) []trace.Link {
	first, second, _ := strings.Cut(text, "-")
	traceID, err1 := trace.TraceIDFromHex(first)
	spanID, err2 := trace.SpanIDFromHex(second)
	if err1 != nil || err2 != nil {
		return nil
	}
	return []trace.Link{{SpanContext: trace.NewSpanContext(trace.SpanContextConfig{TraceID: traceID, SpanID: spanID, Remote: true})}}
}

// observe runs an attempt inside its span, and times it.
func (t *telemetry) observe(ctx context.Context, task *Task) (err error) {
	var span trace.Span
	if t.tracer != nil {
		ctx, span = t.tracer.Start(ctx, "task "+task.kind, trace.WithNewRoot(), trace.WithSpanKind(trace.SpanKindConsumer),
			trace.WithLinks(linkTo(task.spec.Span)...), trace.WithAttributes(
				attribute.String("belfry.task.id", string(task.ID())), attribute.String("belfry.task.kind", task.kind),
				attribute.String("belfry.task.queue", task.Queue()), attribute.Int("belfry.task.attempt", task.attempt)))
	}
	start := t.s.clock.Now()
	safe.Do(func() error { return t.s.chain(ctx, task) }, func(result error) {
		outcome := "succeeded"
		if err = result; err != nil {
			if outcome = "failed"; ctx.Err() != nil {
				outcome = "interrupted"
			}
		}
		if m := t.metrics; m != nil {
			m.wait.Record(ctx, task.waited.Seconds(), m.of(labels{task.kind, task.Queue(), ""}).record...)
			m.duration.Record(ctx, t.s.clock.Since(start).Seconds(), m.of(labels{task.kind, task.Queue(), outcome}).record...)
		}
		if span != nil {
			if err != nil {
				span.SetStatus(codes.Error, describe(err).Message)
			}
			span.End()
		}
	})
	return err
}
