package meter

import (
	"context"
	"fmt"
	"testing"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
)

func collect(t *testing.T, reader sdkmetric.Reader) metricdata.Aggregation {
	var data metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &data); err != nil {
		t.Fatal(err)
	}
	return data.ScopeMetrics[0].Metrics[0].Data
}

func TestGaugesCombineTheSchedulersOfAProvider(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	var meters []*Meter
	for _, running := range []float64{3, 4, 0} {
		m := Open(provider, "test")
		gauge := m.Gauge("running", "", "", Sum)
		m.Observe(func(_ context.Context, r *Readings) { r.Add(gauge, m.Labels(Subject{{"queue", "mail"}}), running) })
		meters = append(meters, m)
	}
	for i, want := range []int64{7, 4, 0} {
		points := collect(t, reader).(metricdata.Gauge[int64]).DataPoints
		if len(points) != 1 || points[0].Value != want {
			t.Errorf("got %v, want one series of %d", points, want)
		}
		meters[i].Close()
	}
	if len(open.byMeter) != 0 {
		t.Error("the provider is kept after its last user has gone")
	}
}

func TestSeriesStayWithinTheLimitOfTheSDK(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	for scheduler := range 2 {
		m := Open(provider, "test")
		defer m.Close()
		counter := m.Counter("runs", "", "")
		for i := range 5000 {
			labels := m.Labels(Subject{{"kind", fmt.Sprint(scheduler, i/5)}, {"queue", "mail"}})
			counter.Add(t.Context(), 1, labels.With("outcome", fmt.Sprint(i%5)).Add...)
		}
	}
	points := collect(t, reader).(metricdata.Sum[int64]).DataPoints
	var total int64
	for _, point := range points {
		total += point.Value
	}
	if len(points) >= 2000 || total != 10000 {
		t.Errorf("got %d series that count %d, want under 2000 that count 10000", len(points), total)
	}
}
