// Package meter makes OpenTelemetry instruments that stay right when several schedulers share a
// MeterProvider, and when names come from data.
//
// The SDK keeps only the last value that a gauge is given for a set of labels, and folds the series
// past its limit into one. So the schedulers on a provider share one callback, which combines their
// readings, and one budget of labels.
package meter

import (
	"errors"
	"reflect"
	"sync"

	"go.opentelemetry.io/otel/metric"
)

// Meter is one scheduler's use of a provider. Make its instruments, check Err, and then call
// Observe. Labels and Close are safe for concurrent use.
type Meter struct {
	shared *shared
	gauges []*Gauge
	errs   []error
	closed sync.Once
}

// shared is what the Meters of one provider and scope have in common.
type shared struct {
	meter  metric.Meter
	users  int // guarded by open.mu
	labels labelTable
	poller poller
}

// open holds the entries that are in use, by the provider's meter.
var open = struct {
	mu      sync.Mutex
	byMeter map[metric.Meter]*shared
}{byMeter: map[metric.Meter]*shared{}}

// Open returns a Meter for an instrumentation scope. It must be closed.
func Open(provider metric.MeterProvider, scope string) *Meter {
	meter := provider.Meter(scope)
	if !reflect.ValueOf(meter).Comparable() {
		meter = &struct{ metric.Meter }{meter} // it cannot be a map key, so it is not shared
	}
	open.mu.Lock()
	defer open.mu.Unlock()
	s := open.byMeter[meter]
	if s == nil {
		s = &shared{meter: meter}
		open.byMeter[meter] = s
	}
	s.users++
	return &Meter{shared: s}
}

// Close ends the Meter's part in the gauges. Its other instruments go on working.
func (m *Meter) Close() {
	m.closed.Do(func() {
		m.shared.poller.remove(m)
		open.mu.Lock()
		defer open.mu.Unlock()
		m.shared.users--
		if m.shared.users == 0 {
			delete(open.byMeter, m.shared.meter)
		}
	})
}

// Err joins the errors from making instruments.
func (m *Meter) Err() error { return errors.Join(m.errs...) }

// Counter makes a counter.
func (m *Meter) Counter(name, unit, about string) metric.Int64Counter {
	counter, err := m.shared.meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(about))
	m.errs = append(m.errs, err)
	return counter
}

// Seconds makes a histogram of durations.
func (m *Meter) Seconds(name, about string, buckets []float64) metric.Float64Histogram {
	histogram, err := m.shared.meter.Float64Histogram(name,
		metric.WithUnit("s"), metric.WithDescription(about), metric.WithExplicitBucketBoundaries(buckets...))
	m.errs = append(m.errs, err)
	return histogram
}
