// Package telemetry makes every log line, metric and span of a scheduler of tasks. None carries a
// payload, a key or a token.
package telemetry

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/belfry-go/belfry/internal/safe"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/attempt"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

const scope = "github.com/belfry-go/belfry/workload"

// Telemetry is safe for concurrent use. Its methods call the user's log handler, so they must not run
// under a lock.
type Telemetry struct {
	Log *slog.Logger // whose handler's panics are contained

	clock    clockwork.Clock
	tracer   trace.Tracer              // or nil
	metrics  *metrics                  // or nil
	failedAt atomic.Pointer[time.Time] // of the last call to the store that failed, during an outage
}

// New returns a Telemetry that must be closed. Either provider may be nil.
func New(clock clockwork.Clock, log *slog.Logger, meters metric.MeterProvider, tracers trace.TracerProvider) (*Telemetry, error) {
	t := &Telemetry{Log: safe.Logger(log), clock: clock}
	if tracers != nil {
		t.tracer = tracers.Tracer(scope)
	}
	if meters == nil {
		return t, nil
	}
	t.metrics = newMetrics(meters)
	if err := t.metrics.meter.Err(); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Close ends the scheduler's part in the gauges.
func (t *Telemetry) Close() {
	if t.metrics != nil {
		t.metrics.meter.Close()
	}
}

// Reports says whether [Telemetry.Transition] has anything to do. It is cheap, and may run under a lock.
func (t *Telemetry) Reports(from driver.State, r *driver.Record) bool {
	switch {
	case from == r.State:
		return false
	case r.State == driver.Completed:
		return t.metrics != nil
	}
	return r.State.Terminal() || from == driver.Running && rules.FreshError(r) != nil
}

// Transition reports that a task has gone from one state to that of r. awaited says that its submitter
// gets its error, so that the log need not.
func (t *Telemetry) Transition(from driver.State, r *driver.Record, awaited bool) {
	if !t.Reports(from, r) {
		return
	}
	if m := t.metrics; m != nil && r.State.Terminal() {
		m.finished.Add(context.Background(), 1, m.labels(r.Kind, r.Queue).With("outcome", r.State.String()).Add...)
	}
	if r.State == driver.Completed {
		return
	}
	level, text := describeTransition(r)
	switch fresh := rules.FreshError(r); {
	case fresh != nil && attempt.Panicked(fresh.Original):
		level = slog.LevelError
	case awaited:
		level = slog.LevelDebug
	}
	if !t.Log.Enabled(context.Background(), level) {
		return
	}
	var message string
	if last := rules.LastError(r); last != nil {
		message = last.Message
	}
	t.Log.Log(context.Background(), level, text, "task", r.ID, "kind", r.Kind, "queue", r.Queue, "attempt", r.Attempt, "error", message)
}

func describeTransition(r *driver.Record) (slog.Level, string) {
	switch r.State {
	case driver.Queued:
		return slog.LevelWarn, "task attempt failed, and will be retried"
	case driver.Failed:
		return slog.LevelError, "task failed"
	case driver.Expired:
		return slog.LevelWarn, "task expired"
	}
	if fresh := rules.FreshError(r); fresh != nil && fresh.Cause == rules.CauseStopped {
		return slog.LevelWarn, "task canceled by a stop"
	}
	return slog.LevelDebug, "task canceled"
}

// Stuck reports a handler that runs on after its context has ended.
func (t *Telemetry) Stuck(a *attempt.Attempt) {
	t.Log.Warn("task is stuck: its handler ignores its context, and keeps its slot",
		"task", a.ID(), "kind", a.Kind, "queue", a.Queue, "attempt", a.Number)
}

// Unrecorded reports an attempt whose outcome the store did not take.
func (t *Telemetry) Unrecorded(a *attempt.Attempt, err error) {
	t.Log.Warn("task attempt's outcome was not recorded",
		"task", a.ID(), "kind", a.Kind, "queue", a.Queue, "attempt", a.Number, "error", err)
}

// StoreCall logs the first failure of the store in an outage, and the end of it. Reads may succeed
// while writes fail, so the end is a while without any failure.
func (t *Telemetry) StoreCall(ctx context.Context, err error) {
	const calm = 3 * time.Second
	last := t.failedAt.Load()
	switch {
	case ctx.Err() != nil:
	case err != nil:
		now := time.Now()
		if t.failedAt.Swap(&now) == nil {
			t.Log.Warn("task store is failing", "error", err)
		}
	case last != nil && time.Since(*last) > calm && t.failedAt.CompareAndSwap(last, nil):
		t.Log.Info("task store has recovered")
	}
}
