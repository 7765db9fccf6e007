// Package idemotel gives each protected request an OpenTelemetry span, and links the span of a repeat to the span of the first run.
package idemotel

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/idem/idem"
)

// traceLabel is the label in which a record keeps the span of its run, in the form of the W3C traceparent header.
const traceLabel = "traceparent"

// Trace starts to observe the engine. The work's own spans become children of idem's. Spans hold a record's id, and never its key.
func Trace(engine *idem.Engine, provider trace.TracerProvider) {
	tracer := provider.Tracer("github.com/idem/idem/idemotel")
	own := new(spanKey)
	engine.Observe(idem.Observer{
		Arrive: func(ctx context.Context, route string) (context.Context, idem.Label) {
			ctx, span := tracer.Start(ctx, "idem "+route) //nolint:spancheck // Leave ends it
			return context.WithValue(ctx, own, span), labelOf(ctx)
		},
		Leave: func(ctx context.Context, event *idem.Event) {
			span, _ := ctx.Value(own).(trace.Span)
			if span.IsRecording() {
				describe(span, event)
			}
			span.End()
		},
	})
}

// spanKey is the context key of an observer's span. It is not an empty struct, so that each new(spanKey) has an address of its own.
type spanKey byte

func labelOf(ctx context.Context) idem.Label {
	if !trace.SpanContextFromContext(ctx).IsSampled() { // a link to a span that is not sampled would lead nowhere
		return idem.Label{}
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return idem.Label{Name: traceLabel, Value: carrier[traceLabel]}
}

func describe(span trace.Span, event *idem.Event) {
	span.SetAttributes(attribute.String("idem.route", event.Route), attribute.String("idem.strategy", event.Strategy), attribute.String("idem.outcome", event.Outcome))
	if event.ID != (idem.ID{}) {
		span.SetAttributes(attribute.String("idem.record.id", event.ID.String()))
	}
	if event.Waited > 0 {
		span.SetAttributes(attribute.Float64("idem.wait.seconds", event.Waited.Seconds()))
	}
	switch idem.Code(event.Outcome) { //nolint:exhaustive // the others are the caller's doing
	case idem.ErrOutcomeUnknown, idem.ErrStoreUnavailable, idem.ErrUpstreamUnavailable, idem.ErrOverloaded, idem.ErrRolledBack:
		span.SetStatus(codes.Error, event.Outcome)
	}
	if event.Earlier.State == idem.Absent {
		return
	}
	info, _ := event.Earlier.Info() // a record that cannot be read has no labels
	for _, label := range info.Labels {
		if label.Name == traceLabel {
			span.AddLink(trace.LinkFromContext(propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{traceLabel: label.Value})))
		}
	}
}
