package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/belfry-go/belfry/internal/meter"
	"github.com/belfry-go/belfry/workload/driver"
)

type metrics struct {
	meter                         *meter.Meter
	submitted, rejected, finished metric.Int64Counter
	skipped                       metric.Int64Counter
	duration, wait                metric.Float64Histogram

	running, stuck                      *meter.Gauge // of this process
	queued, waiting, oldestWait, paused *meter.Gauge // of the store
}

var secondsBuckets = []float64{.001, .005, .025, .1, .5, 1, 5, 15, 60, 300, 900, 3600}

func newMetrics(provider metric.MeterProvider) *metrics {
	const unit = "{task}"
	m := meter.Open(provider, scope)
	return &metrics{
		meter:     m,
		submitted: m.Counter("belfry.task.submitted", unit, "Tasks accepted"),
		rejected:  m.Counter("belfry.task.rejected", unit, "Tasks refused for want of room"),
		finished:  m.Counter("belfry.task.finished", unit, "Tasks that reached a terminal state"),
		skipped:   m.Counter("belfry.task.skipped", "{occurrence}", "Occurrences of stored schedules that made no task"),
		duration:  m.Seconds("belfry.task.attempt.duration", "How long a handler ran", secondsBuckets),
		wait:      m.Seconds("belfry.task.wait.duration", "How long a task that was due waited for its attempt", secondsBuckets),

		running: m.Gauge("belfry.task.running", unit, "Attempts under way in this process", meter.Sum),
		stuck:   m.Gauge("belfry.task.stuck", unit, "Handlers that run on after their context ended", meter.Sum),

		queued:     m.Gauge("belfry.task.queued", unit, "Tasks in the store that wait, for whatever reason", meter.Sum),
		waiting:    m.Gauge("belfry.task.waiting", unit, "Tasks in the store that wait, by reason", meter.Sum),
		oldestWait: m.SecondsGauge("belfry.queue.oldest_wait", "The longest that a task which is due has waited to start", meter.Max),
		paused:     m.Gauge("belfry.queue.paused", "{queue}", "1 if the queue is paused", meter.Max),
	}
}

func (m *metrics) labels(kind, queue string) *meter.Labels {
	return m.meter.Labels(meter.Subject{{Key: "kind", Value: kind}, {Key: "queue", Value: queue}})
}

func (m *metrics) queueLabels(queue string) *meter.Labels {
	return m.meter.Labels(meter.Subject{{Key: "queue", Value: queue}})
}

// Submitted counts a task that was accepted.
func (t *Telemetry) Submitted(kind, queue string) {
	if t.metrics != nil {
		t.metrics.submitted.Add(context.Background(), 1, t.metrics.labels(kind, queue).Add...)
	}
}

// Rejected counts tasks for which there was no room.
func (t *Telemetry) Rejected(kind, queue string, n int) {
	if t.metrics != nil {
		t.metrics.rejected.Add(context.Background(), int64(n), t.metrics.labels(kind, queue).Add...)
	}
}

// Gauges is what a scheduler reads at each collection.
type Gauges struct {
	Running map[string]int // by queue
	Stuck   int

	// Queues reads the figures of Store. Of several schedulers on one store, only one is asked.
	Store  driver.Store
	Queues func(context.Context) []QueueGauges
}

// QueueGauges is the figures of one queue in the store.
type QueueGauges struct {
	Name       string
	Waiting    map[driver.Reason]int
	OldestWait time.Duration
	Paused     bool
}

// storeTimeout lets the other metrics go on when the store is slow or failing.
const storeTimeout = time.Second

// Observe has read called at each collection of the metrics, if there are any.
func (t *Telemetry) Observe(read func() Gauges) {
	m := t.metrics
	if m == nil {
		return
	}
	m.meter.Observe(func(ctx context.Context, r *meter.Readings) {
		gauges := read()
		r.Add(m.stuck, m.meter.Labels(meter.Subject{}), float64(gauges.Stuck))
		for queue, n := range gauges.Running {
			r.Add(m.running, m.queueLabels(queue), float64(n))
		}
		if !r.FirstOf(gauges.Store) {
			return
		}
		ctx, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		for _, q := range gauges.Queues(ctx) {
			m.addQueue(r, q)
		}
	})
}

func (m *metrics) addQueue(r *meter.Readings, q QueueGauges) {
	labels := m.queueLabels(q.Name)
	r.Add(m.queued, labels, 0)
	for reason, n := range q.Waiting {
		r.Add(m.queued, labels, float64(n))
		r.Add(m.waiting, labels.With("reason", reason.String()), float64(n))
	}
	r.Add(m.oldestWait, labels, q.OldestWait.Seconds())
	paused := 0.0
	if q.Paused {
		paused = 1
	}
	r.Add(m.paused, labels, paused)
}
