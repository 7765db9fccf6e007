package idemotel_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemotel"
	"github.com/idem/idem/internal/testkit"
)

func TestRepeatsLinkToTheFirstRunOnAnyInstance(t *testing.T) {
	store, spans := testkit.MemoryStore(t), tracetest.NewSpanRecorder()
	var inWork trace.SpanContext
	instance := func() (http.Handler, *testkit.Link) {
		engine, mux := testkit.NewInstance(t, store, idem.Options{}), http.NewServeMux()
		idemotel.Trace(engine.Engine, sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))
		mux.HandleFunc("POST /orders/{id}", func(_ http.ResponseWriter, r *http.Request) { inWork = trace.SpanContextFromContext(r.Context()) })
		return testkit.Must(idemhttp.New(engine.Engine, idemhttp.Options{})).Wrap(mux), engine.Link
	}
	send := func(to http.Handler, body, outcome string) sdktrace.ReadOnlySpan {
		t.Helper()
		spans.Reset()
		to.ServeHTTP(httptest.NewRecorder(), testkit.NewRequest(t.Context(), "POST", "http://shop/orders/7", body, "Idempotency-Key: hunter2"))
		span := spans.Ended()[0]
		attributes := ""
		for _, attribute := range span.Attributes() {
			attributes += fmt.Sprintf("%s=%s ", attribute.Key, attribute.Value.Emit())
		}
		if span.Name() != "idem POST /orders/{id}" || !strings.Contains(attributes, "idem.outcome="+outcome) || strings.Contains(attributes, "hunter2") {
			t.Errorf("the span %s has %s", span.Name(), attributes)
		}
		return span
	}
	a, _ := instance()
	b, link := instance()
	first := send(a, "{}", "executed")
	if !inWork.Equal(first.SpanContext()) || len(first.Links()) > 0 {
		t.Errorf("the work ran under %v, and the first span has %v", inWork, first.Links())
	}
	for _, repeat := range []sdktrace.ReadOnlySpan{send(a, "{}", "replayed"), send(b, "{}", "replayed"), send(b, "[]", "key-reused")} {
		if links := repeat.Links(); len(links) != 1 || !links[0].SpanContext.Equal(first.SpanContext().WithRemote(true)) || repeat.Status().Code == codes.Error {
			t.Errorf("a repeat has the links %v and the status %v", links, repeat.Status())
		}
	}
	if link.Break("", testkit.Drop); send(b, "{}", "store-unavailable").Status().Code != codes.Error {
		t.Error("an outage is no error")
	}
}
