package belfry

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

const instrumentation = "github.com/belfry-go/belfry"

var secondsBuckets = metric.WithExplicitBucketBoundaries(
	0.001, 0.005, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)

// gauges each count the schedules of which something is true.
var gauges = [...]struct {
	name, about string
	counts      func(*glance) bool
}{
	{"running", "Schedules with a run in flight.", func(g *glance) bool { return g.runningHere }},
	{"paused", "Schedules that are paused.", func(g *glance) bool { return g.Paused }},
	{"failing", "Schedules whose last occurrence failed, timed out, lost its claim or was missed.", func(g *glance) bool { return g.LastOutcome.IsFailure() }},
	{"stuck", "Schedules whose job goes on after its context ended.", func(g *glance) bool { return g.stuck }},
	{"overdue", "Schedules that have owed a run for over a minute.", func(g *glance) bool { return g.overdue }},
	{"parked", "Schedules whose trigger has failed.", func(g *glance) bool { return g.parked }},
}

// meters holds the instruments. A nil one records nothing.
type meters struct {
	meter         metric.Meter
	duration, lag metric.Float64Histogram
	skips         metric.Int64Counter

	// These are read from the loops at collection, so they cost a run nothing, and a removed
	// schedule leaves no series behind.
	gauges      []metric.Int64ObservableGauge
	lastSuccess metric.Float64ObservableGauge
	observing   metric.Registration

	mu      sync.Mutex
	byLabel map[string]*series
}

func newMeters(provider metric.MeterProvider) (*meters, error) {
	if provider == nil {
		return nil, nil
	}
	m := &meters{meter: provider.Meter(instrumentation), byLabel: map[string]*series{}}
	var errs []error
	seconds := func(name, about string) metric.Float64Histogram {
		h, err := m.meter.Float64Histogram(name, metric.WithDescription(about), metric.WithUnit("s"), secondsBuckets)
		errs = append(errs, err)
		return h
	}
	m.duration = seconds("belfry.schedule.run.duration", "How long runs took, retries included.")
	m.lag = seconds("belfry.schedule.start.lag", "How long after they were due runs started, jitter aside.")
	for _, g := range gauges {
		gauge, err := m.meter.Int64ObservableGauge("belfry.schedule."+g.name, metric.WithDescription(g.about), metric.WithUnit("{schedule}"))
		m.gauges, errs = append(m.gauges, gauge), append(errs, err)
	}
	var skipsErr, successErr error
	m.skips, skipsErr = m.meter.Int64Counter("belfry.schedule.skips",
		metric.WithDescription("Occurrences that did not start here, by reason."), metric.WithUnit("{occurrence}"))
	m.lastSuccess, successErr = m.meter.Float64ObservableGauge("belfry.schedule.last_success",
		metric.WithDescription("When a run last succeeded, as Unix time."), metric.WithUnit("s"))
	if err := errors.Join(append(errs, skipsErr, successErr)...); err != nil {
		return nil, fmt.Errorf("belfry: Options: MeterProvider: %w", err)
	}
	return m, nil
}

func (m *meters) observe(s *Scheduler) {
	if m == nil {
		return
	}
	instruments := []metric.Observable{m.lastSuccess}
	for _, gauge := range m.gauges {
		instruments = append(instruments, gauge)
	}
	// This fails only for instruments of another meter.
	m.observing, _ = m.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		m.collect(s, o)
		return nil
	}, instruments...)
}

func (m *meters) stopObserving() {
	if m != nil && m.observing != nil {
		_ = m.observing.Unregister() // a provider that has shut down observes nothing anyway
	}
}

func (m *meters) collect(s *Scheduler, o metric.Observer) {
	type totals struct {
		counts      [len(gauges)]int64
		lastSuccess time.Time
	}
	bySeries := map[*series]*totals{}
	s.survey(s.everyLoop(), func(g *glance) bool {
		t := bySeries[g.series]
		if t == nil {
			t = new(totals)
			bySeries[g.series] = t
		}
		for i := range gauges {
			if gauges[i].counts(g) {
				t.counts[i]++
			}
		}
		t.lastSuccess = later(t.lastSuccess, g.succeededAt)
		return true
	})
	for series, t := range bySeries {
		label := series.attrs(0).observe[:]
		for i, gauge := range m.gauges {
			o.ObserveInt64(gauge, t.counts[i], label...)
		}
		if !t.lastSuccess.IsZero() {
			o.ObserveFloat64(m.lastSuccess, float64(t.lastSuccess.UnixMilli())/1e3, label...)
		}
	}
}

// series has one label's attribute sets, each made when first needed, so that recording allocates
// nothing. A nil one records nothing.
type series struct {
	*meters
	label     string
	byOutcome [len(outcomes)]atomic.Pointer[attrs] // the first has no outcome
}

type attrs struct {
	record  [1]metric.RecordOption
	add     [1]metric.AddOption
	observe [1]metric.ObserveOption
}

// Labels past mostLabels are counted together. The SDK has a limit too, but past that a gauge keeps
// only the last value, which would hide an overdue schedule behind a healthy one.
const (
	mostLabels = 1000
	otherLabel = "other"
)

func (m *meters) seriesOf(def *definition) *series {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	label := def.label()
	if m.byLabel[label] == nil && len(m.byLabel) >= mostLabels {
		label = otherLabel
	}
	if m.byLabel[label] == nil {
		m.byLabel[label] = &series{meters: m, label: label}
	}
	return m.byLabel[label]
}

func (s *series) attrs(o Outcome) *attrs {
	if a := s.byOutcome[o].Load(); a != nil {
		return a
	}
	set := []attribute.KeyValue{attribute.String("schedule", s.label)}
	if o != 0 && o.ran() {
		set = append(set, attribute.String("outcome", o.String()))
	} else if o != 0 {
		set = append(set, attribute.String("reason", o.String()))
	}
	option := metric.WithAttributes(set...)
	a := &attrs{[1]metric.RecordOption{option}, [1]metric.AddOption{option}, [1]metric.ObserveOption{option}}
	s.byOutcome[o].Store(a)
	return a
}

func (s *series) ran(r *run) {
	if s != nil {
		s.duration.Record(r.spanned(), r.duration().Seconds(), s.attrs(r.outcome).record[:]...)
		s.lag.Record(r.spanned(), max(r.lag, 0).Seconds(), s.attrs(0).record[:]...)
	}
}

func (s *series) skipped(reason Outcome) {
	if s != nil {
		s.skips.Add(context.Background(), 1, s.attrs(reason).add[:]...)
	}
}
