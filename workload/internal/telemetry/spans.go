package telemetry

import (
	"context"
	"errors"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/belfry-go/belfry/internal/safe"
	"github.com/belfry-go/belfry/workload/internal/attempt"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// SpanOf returns the span in ctx as text, for a task to link to. It needs no tracer, since the process
// that runs the task may have one.
func SpanOf(ctx context.Context) string {
	span := trace.SpanContextFromContext(ctx)
	if !span.IsValid() {
		return ""
	}
	return span.TraceID().String() + "-" + span.SpanID().String()
}

func linkTo(text string) []trace.Link {
	first, second, _ := strings.Cut(text, "-")
	traceID, traceErr := trace.TraceIDFromHex(first)
	spanID, spanErr := trace.SpanIDFromHex(second)
	if traceErr != nil || spanErr != nil {
		return nil
	}
	return []trace.Link{{SpanContext: trace.NewSpanContext(trace.SpanContextConfig{TraceID: traceID, SpanID: spanID, Remote: true})}}
}

// MeasuresAttempts reports whether [Telemetry.MeasureAttempt] does more than call the handler.
func (t *Telemetry) MeasuresAttempts() bool { return t.tracer != nil || t.metrics != nil }

// MeasureAttempt calls a handler inside its span, and times it.
func (t *Telemetry) MeasureAttempt(ctx context.Context, a *attempt.Attempt, handler func(context.Context) error) (err error) {
	var span trace.Span
	if t.tracer != nil {
		ctx, span = t.tracer.Start(ctx, "task "+a.Kind, trace.WithNewRoot(), trace.WithSpanKind(trace.SpanKindConsumer),
			trace.WithLinks(linkTo(a.Spec.Span)...), trace.WithAttributes(
				attribute.String("belfry.task.id", string(a.ID())), attribute.String("belfry.task.kind", a.Kind),
				attribute.String("belfry.task.queue", a.Queue), attribute.Int("belfry.task.attempt", a.Number)))
	}
	start := t.clock.Now()
	safe.Do(func() error { return handler(ctx) }, func(result error) {
		err = result
		outcome, isError := describeOutcome(ctx, err)
		if m := t.metrics; m != nil {
			labels := m.labels(a.Kind, a.Queue)
			m.wait.Record(ctx, a.Waited.Seconds(), labels.Record...)
			m.duration.Record(ctx, t.clock.Since(start).Seconds(), labels.With("outcome", outcome).Record...)
		}
		if span == nil {
			return
		}
		if isError {
			span.SetStatus(codes.Error, rules.NewFailure(err).Message)
		}
		span.End()
	})
	return err
}

func describeOutcome(ctx context.Context, err error) (outcome string, isError bool) {
	switch {
	case err == nil:
		return "succeeded", false
	case errors.As(err, new(attempt.Snoozed)):
		return "snoozed", false
	case errors.As(err, new(*attempt.Suspended)):
		return "suspended", false
	case ctx.Err() != nil && !errors.Is(context.Cause(ctx), rules.ErrSuspended):
		return "interrupted", true
	}
	return "failed", true
}
