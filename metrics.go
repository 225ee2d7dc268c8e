package belfry

import (
	"context"
	"fmt"

	"go.opentelemetry.io/otel/metric"

	"github.com/belfry-go/belfry/internal/meter"
)

const instrumentation = "github.com/belfry-go/belfry"

var secondsBuckets = []float64{0.001, 0.005, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600}

// gauges each count the schedules of which something is true.
var gauges = [...]struct {
	name, about string
	counts      func(*status) bool
}{
	{"running", "Schedules with a run in flight.", func(s *status) bool { return s.running }},
	{"paused", "Schedules that are paused.", func(s *status) bool { return s.paused }},
	{"failing", "Schedules whose last occurrence failed, timed out, lost its claim or was missed.", func(s *status) bool { return s.lastOutcome().IsFailure() }},
	{"stuck", "Schedules whose job goes on after its context ended.", func(s *status) bool { return s.stuck }},
	{"overdue", "Schedules that have owed a run for over a minute.", func(s *status) bool { return s.overdueBy > 0 }},
	{"parked", "Schedules whose trigger has failed.", func(s *status) bool { return s.parked != nil }},
}

// meters holds the instruments. A nil one records nothing.
type meters struct {
	meter         *meter.Meter
	duration, lag metric.Float64Histogram
	skips         metric.Int64Counter

	// These are read from the loops at collection, so they cost a run nothing, and a removed
	// schedule leaves no series behind.
	gauges      []*meter.Gauge
	lastSuccess *meter.Gauge
}

func newMeters(provider metric.MeterProvider) (*meters, error) {
	if provider == nil {
		return nil, nil
	}
	m := &meters{meter: meter.Open(provider, instrumentation)}
	m.duration = m.meter.Seconds("belfry.schedule.run.duration", "How long runs took, retries included.", secondsBuckets)
	m.lag = m.meter.Seconds("belfry.schedule.start.lag", "How long after they were due runs started, jitter aside.", secondsBuckets)
	m.skips = m.meter.Counter("belfry.schedule.skips", "{occurrence}", "Occurrences that did not start here, by reason.")
	for _, g := range gauges {
		m.gauges = append(m.gauges, m.meter.Gauge("belfry.schedule."+g.name, "{schedule}", g.about, meter.Sum))
	}
	m.lastSuccess = m.meter.SecondsGauge("belfry.schedule.last_success", "When a run last succeeded, as Unix time.", meter.Max)
	if err := m.meter.Err(); err != nil {
		m.close()
		return nil, fmt.Errorf("belfry: Options: MeterProvider: %w", err)
	}
	return m, nil
}

func (m *meters) observe(s *Scheduler) {
	if m != nil {
		m.meter.Observe(func(_ context.Context, r *meter.Readings) { m.collect(s, r) })
	}
}

func (m *meters) close() {
	if m != nil {
		m.meter.Close()
	}
}

func (m *meters) collect(s *Scheduler, r *meter.Readings) {
	type totals struct {
		counts      [len(gauges)]int
		lastSuccess int64 // in Unix milliseconds
	}
	byLabels := map[*meter.Labels]*totals{}
	now := s.now()
	var status status
	for _, l := range s.registry.withLeaving() {
		status = l.status(now)
		t := byLabels[status.def.series.labels]
		if t == nil {
			t = new(totals)
			byLabels[status.def.series.labels] = t
		}
		for i := range gauges {
			if gauges[i].counts(&status) {
				t.counts[i]++
			}
		}
		t.lastSuccess = max(t.lastSuccess, status.lastSuccess().UnixMilli())
	}
	for labels, t := range byLabels {
		for i, gauge := range m.gauges {
			r.Add(gauge, labels, float64(t.counts[i]))
		}
		if t.lastSuccess > 0 {
			r.Add(m.lastSuccess, labels, float64(t.lastSuccess)/1e3)
		}
	}
}

// series records the metrics of one schedule. A nil one records nothing.
type series struct {
	*meters
	labels *meter.Labels
}

func (m *meters) seriesOf(def *definition) *series {
	if m == nil {
		return nil
	}
	return &series{m, m.meter.Labels(meter.Subject{{Key: "schedule", Value: def.label()}})}
}

func (s *series) ran(r *run) {
	if s != nil {
		s.duration.Record(r.contextWithSpan(), r.duration().Seconds(), s.labels.With("outcome", r.outcome.String()).Record...)
		s.lag.Record(r.contextWithSpan(), max(r.lag, 0).Seconds(), s.labels.Record...)
	}
}

func (s *series) skipped(reason string, occurrences int) {
	if s != nil {
		s.skips.Add(context.Background(), int64(occurrences), s.labels.With("reason", reason).Add...)
	}
}
