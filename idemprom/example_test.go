package idemprom_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel"

	"github.com/idem/idem"
	"github.com/idem/idem/idemadmin"
	"github.com/idem/idem/idemotel"
	"github.com/idem/idem/idemprom"
	"github.com/idem/idem/lock"
	"github.com/idem/idem/store/memstore"
)

func operate(mux *http.ServeMux, registry *prometheus.Registry, engine *idem.Engine, locker *lock.Locker, token string) error {
	registry.MustRegister(idemprom.New(engine), idemprom.NewLocks(locker))
	idemotel.Trace(engine, otel.GetTracerProvider())
	admin, err := idemadmin.New(engine, idemadmin.Options{Token: token})
	if err != nil {
		return err
	}
	mux.Handle("/idem/", http.StripPrefix("/idem", admin)) // idem keys list --admin http://HOST/idem
	return nil
}

func Example() {
	ctx, store, mux, registry := context.Background(), memstore.New(memstore.Options{}), http.NewServeMux(), prometheus.NewRegistry()
	engine, _ := idem.New(store, idem.Options{})
	locker, _ := lock.New(store, lock.Options{})
	fmt.Println(operate(mux, registry, engine, locker, "secret"))
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	for range 3 {
		_, _ = idem.Do(ctx, engine, idem.Call{Op: "charge", Key: "order-7"}, func(context.Context) (int, error) { return 1, nil })
	}
	for _, path := range []string{"/metrics", "/idem/api/records"} {
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil)
		r.Header.Set("Authorization", "Bearer secret")
		mux.ServeHTTP(w, r)
		for line := range strings.Lines(w.Body.String()) {
			if strings.HasPrefix(line, "idem_requests_total") {
				fmt.Print(line)
			} else if strings.Contains(line, "order-7") {
				fmt.Println(path, "has order-7")
			}
		}
	}
	fmt.Println(engine.Shutdown(ctx), store.Close())
	// Output:
	// <nil>
	// idem_requests_total{outcome="executed",route="charge",strategy="call"} 1
	// idem_requests_total{outcome="replayed",route="charge",strategy="call"} 2
	// /idem/api/records has order-7
	// <nil> <nil>
}
