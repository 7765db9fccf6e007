package gateway

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/idem/idem"
	"github.com/idem/idem/idemotel"
	"github.com/idem/idem/idemprom"
)

func (g *Gateway) metricsHandler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(idemprom.New(g.engine), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if g.locker != nil {
		registry.MustRegister(idemprom.NewLocks(g.locker))
	}
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorLog: slog.NewLogLogger(g.log.Handler(), slog.LevelWarn)})
}

// startTracing sends spans to traces_url, if that is set. The sampling, the service's name
// and the collector's credentials come from OpenTelemetry's own environment variables.
func (g *Gateway) startTracing(ctx context.Context) error {
	if g.config.TracesURL == "" {
		return nil
	}
	exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(g.config.TracesURL))
	if err != nil {
		return err
	}
	service, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "idem")), resource.WithFromEnv())
	if err != nil {
		return err
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { g.log.Warn("traces could not be sent", "error", err) }))
	g.traces = sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service))
	idemotel.Trace(g.engine, g.traces)
	return nil
}

// traced wraps the proxy in a guard. With tracing on, the guard's span becomes
// a child of the caller's span, and the parent of the upstream's span.
func (g *Gateway) traced(guard func(http.Handler) http.Handler) http.Handler {
	if g.traces == nil {
		return guard(g.proxy)
	}
	guarded := guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if idem.Attempt(r.Context()) > 0 {
			propagation.TraceContext{}.Inject(r.Context(), propagation.HeaderCarrier(r.Header))
		}
		g.proxy.ServeHTTP(w, r)
	}))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		guarded.ServeHTTP(w, r.WithContext(propagation.TraceContext{}.Extract(r.Context(), propagation.HeaderCarrier(r.Header))))
	})
}
