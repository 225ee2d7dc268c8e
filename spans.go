package belfry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
)

// tracer makes one span for each run. A nil one makes none.
type tracer struct{ trace.Tracer }

func newTracer(provider trace.TracerProvider) *tracer {
	if provider == nil {
		return nil
	}
	return &tracer{provider.Tracer(instrumentation)}
}

// begin starts r's span, unless an earlier attempt has.
func (t *tracer) begin(r *run) {
	if r.traced != nil {
		return
	}
	// The span is a root: the one in Start's context belongs to start-up.
	r.traced, _ = t.Start(r.ctx, "schedule "+r.def.label(), trace.WithNewRoot(), trace.WithAttributes(
		attribute.String("belfry.schedule", r.info.Name),
		attribute.String("belfry.due", r.info.DueAt.Format(time.RFC3339Nano)),
		attribute.Bool("belfry.manual", r.info.Manual),
	))
}

// attempted records the error of each attempt that has one.
func (t *tracer) attempted(r *run) {
	if r.traced != nil && r.err != nil {
		trace.SpanFromContext(r.traced).RecordError(r.err, trace.WithAttributes(attribute.Int("belfry.attempt", r.info.Attempt)))
	}
}

func (t *tracer) end(r *run) {
	if r.traced == nil {
		return
	}
	span := trace.SpanFromContext(r.traced)
	span.SetAttributes(attribute.String("belfry.outcome", r.outcome.String()), attribute.Int("belfry.attempt", r.info.Attempt))
	if r.err != nil {
		span.SetStatus(codes.Error, r.outcome.String())
	}
	span.End()
}

// contextWithSpan returns the run's context, with its span if it has one.
func (r *run) contextWithSpan() context.Context {
	if r.traced != nil {
		return r.traced
	}
	return r.ctx
}
