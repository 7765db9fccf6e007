package idemprom_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/idem/idem"
	"github.com/idem/idem/idemprom"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/lock"
)

// scraper returns a function that scrapes, and expects lines that start so, or with a ! in front none.
func scraper(t *testing.T, collector prometheus.Collector) func(...string) string {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collector)
	return func(lines ...string) string {
		t.Helper()
		w := httptest.NewRecorder()
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
		for _, line := range lines {
			if text, unwanted := strings.CutPrefix(line, "!"); strings.Contains(w.Body.String(), "\n"+text) == unwanted {
				t.Errorf("want %s in:\n%.5000s", line, w.Body)
			}
		}
		return w.Body.String()
	}
}

func call(t *testing.T, engine *idem.Engine, op, key string, work func() error) {
	_, _ = idem.Do(t.Context(), engine, idem.Call{Op: op, Key: key}, func(context.Context) (int, error) { return 1, work() })
}

func succeed() error { return nil }

func TestMetricsFollowRequestsRecordsAndAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := testkit.MemoryStore(t)
		own, other := testkit.NewInstance(t, store, idem.Options{}), testkit.NewInstance(t, store, idem.Options{})
		foreign := testkit.NewInstance(t, store, idem.Options{Namespace: "other"})
		want := scraper(t, idemprom.New(own.Engine))
		lost := func() error { return idem.Uncertain(errors.New("lost")) }
		call(t, own.Engine, "pay", "a", lost)
		call(t, own.Engine, "pay", "a", succeed)
		call(t, other.Engine, "pay", "b", lost)
		call(t, foreign.Engine, "pay", "c", lost)
		for range 2 {
			go call(t, own.Engine, "pay", "slow", func() error { time.Sleep(2 * time.Second); return nil })
		}
		synctest.Wait()
		want("idem_unknown_records 2\n", "idem_running_records 1\n", "idem_store_up 1", "idem_requests_in_flight 2\n",
			`idem_requests_total{outcome="outcome-unknown",route="pay",strategy="call"} 2`)
		time.Sleep(3 * time.Second)
		want("idem_running_records 0", "idem_wait_seconds_sum 2\n", "idem_wait_seconds_count 1\n", `idem_store_call_seconds_count{call="claim"} 4`,
			`idem_requests_total{outcome="replayed",route="pay",strategy="call"} 1`, `idem_store_failures_total{call="finish"} 0`)

		call(t, own.Engine, "pay", "cut off", func() error { own.Link.Break("", testkit.Drop); return nil })
		time.Sleep(2 * time.Second)
		want("idem_store_up 0", "!idem_unknown_records", "idem_pending_writes 1\n", `!idem_store_failures_total{call="finish"} 0`)
		own.Link.Heal()
		time.Sleep(time.Minute)
		want("idem_store_up 1", "idem_pending_writes 0", `idem_requests_total{outcome="executed",route="pay",strategy="call"} 2`)
	})
}

func TestRoutesStayBoundedAndValid(t *testing.T) {
	engine := testkit.NewInstance(t, testkit.MemoryStore(t), idem.Options{}).Engine
	want := scraper(t, idemprom.New(engine))
	call(t, engine, "\xff\"\n", "k", succeed)
	for i := range 2100 {
		call(t, engine, fmt.Sprint("op-", i), "k", succeed)
	}
	text := want(`idem_requests_total{outcome="executed",route="other",strategy="call"} 101`, "idem_requests_total{outcome=\"executed\",route=\"\uFFFD\\\"\\n\"")
	if series := strings.Count(text, "\nidem_requests_total"); series != 2001 {
		t.Errorf("%d series", series)
	}
}

func TestLockWaitsAndLosses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locker := testkit.Must(lock.New(testkit.MemoryStore(t), lock.Options{Logger: slog.New(slog.DiscardHandler)}))
		want := scraper(t, idemprom.NewLocks(locker))
		held := testkit.Must(locker.With(lock.Policy{Lease: 10 * time.Second, Fixed: true}).Lock(t.Context(), "tea"))
		if _, err := locker.Lock(t.Context(), "tea"); !errors.Is(err, idem.ErrLockBusy) {
			t.Fatal(err)
		}
		want(`idem_lock_wait_seconds_sum{outcome="lock-busy"} 5`, `idem_lock_wait_seconds_count{outcome="granted"} 1`, "idem_lock_losses_total 0")
		time.Sleep(time.Minute)
		if err := held.Unlock(); !errors.Is(err, lock.ErrLost) {
			t.Fatal(err)
		}
		want("idem_lock_losses_total 1\n")
		testkit.Check(locker.Shutdown(t.Context()))
	})
}
