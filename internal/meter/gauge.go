package meter

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"

	"go.opentelemetry.io/otel/metric"
)

// Combine merges two readings of a gauge that have the same labels.
type Combine func(a, b float64) float64

// Sum suits a count of what each scheduler has to itself.
func Sum(a, b float64) float64 { return a + b }

// Max suits a time or an age, and a figure that several schedulers read from one store.
func Max(a, b float64) float64 { return max(a, b) }

// Gauge is an instrument whose values are read at collection.
type Gauge struct {
	name       string
	combine    Combine
	instrument metric.Observable
	observe    func(metric.Observer, float64, []metric.ObserveOption)
}

// Gauge makes a gauge of whole numbers.
func (m *Meter) Gauge(name, unit, about string, combine Combine) *Gauge {
	gauge, err := m.shared.meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(about))
	return m.keep(err, &Gauge{name, combine, gauge, func(o metric.Observer, value float64, labels []metric.ObserveOption) {
		o.ObserveInt64(gauge, int64(value), labels...)
	}})
}

// SecondsGauge makes a gauge of times or durations.
func (m *Meter) SecondsGauge(name, about string, combine Combine) *Gauge {
	gauge, err := m.shared.meter.Float64ObservableGauge(name, metric.WithUnit("s"), metric.WithDescription(about))
	return m.keep(err, &Gauge{name, combine, gauge, func(o metric.Observer, value float64, labels []metric.ObserveOption) {
		o.ObserveFloat64(gauge, value, labels...)
	}})
}

func (m *Meter) keep(err error, g *Gauge) *Gauge {
	m.errs = append(m.errs, err)
	m.gauges = append(m.gauges, g)
	return g
}

// Readings gathers the gauges' values during one collection.
type Readings struct {
	values  map[series]float64
	sources []any
}

// FirstOf reports whether this collection has not yet been asked about a source, such as a store that
// several schedulers share and whose figures should count once.
func (r *Readings) FirstOf(source any) bool {
	if reflect.ValueOf(source).Comparable() && slices.Contains(r.sources, source) {
		return false
	}
	r.sources = append(r.sources, source)
	return true
}

type series struct {
	gauge  string
	labels *Labels
}

// Add gives a gauge a value, which is combined with any other under the same labels.
func (r *Readings) Add(g *Gauge, labels *Labels, value float64) {
	key := series{g.name, labels}
	if earlier, ok := r.values[key]; ok {
		value = g.combine(earlier, value)
	}
	r.values[key] = value
}

// Observe has read called at each collection, until Close. Every Meter of a scope must have made
// the same gauges.
func (m *Meter) Observe(read func(context.Context, *Readings)) { m.shared.poller.add(m, read) }

// poller is the one callback for all the Meters of a provider and scope.
type poller struct {
	// The SDK holds its own lock during a callback, and takes it to register one. So a callback must
	// not need the lock that is held around registering.
	registering  sync.Mutex
	registration metric.Registration

	mu      sync.Mutex
	readers map[*Meter]func(context.Context, *Readings)
}

func (p *poller) add(m *Meter, read func(context.Context, *Readings)) {
	p.registering.Lock()
	defer p.registering.Unlock()
	p.mu.Lock()
	if p.readers == nil {
		p.readers = map[*Meter]func(context.Context, *Readings){}
	}
	p.readers[m] = read
	p.mu.Unlock()
	if p.registration != nil {
		return
	}

	byName := map[string]*Gauge{}
	var instruments []metric.Observable
	for _, g := range m.gauges {
		byName[g.name] = g
		instruments = append(instruments, g.instrument)
	}
	// This fails only for instruments of another meter.
	p.registration, _ = m.shared.meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		for key, value := range p.read(ctx).values {
			byName[key.gauge].observe(o, value, key.labels.observe)
		}
		return nil
	}, instruments...)
}

func (p *poller) read(ctx context.Context) *Readings {
	p.mu.Lock()
	readers := slices.Collect(maps.Values(p.readers))
	p.mu.Unlock()
	readings := &Readings{values: map[series]float64{}}
	for _, read := range readers {
		read(ctx, readings)
	}
	return readings
}

func (p *poller) remove(m *Meter) {
	p.registering.Lock()
	defer p.registering.Unlock()
	p.mu.Lock()
	delete(p.readers, m)
	idle := len(p.readers) == 0
	p.mu.Unlock()
	if idle && p.registration != nil {
		_ = p.registration.Unregister() // a provider that has shut down observes nothing anyway
		p.registration = nil
	}
}
