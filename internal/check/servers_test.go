package check_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem/internal/config"
	"github.com/idem/idem/internal/gateway"
	"github.com/idem/idem/internal/testkit"
)

func serve(t *testing.T, handler http.Handler) string {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func behindGateway(t *testing.T, handler http.Handler) string {
	t.Helper()
	flags := map[string][]string{"upstream": {serve(t, handler)}, "listen": {"127.0.0.1:0"}, "store": {"memory:"}, "admin-listen": {"off"}}
	g := testkit.Must(gateway.Start(t.Context(), testkit.Must(config.Load(config.Input{Flags: flags})), new(testkit.Log).Logger()))
	t.Cleanup(func() { testkit.Check(g.Stop(context.Background())) })
	return g.URL()
}

// bare runs every request. Its template may hold {n}, {random}, {time}, {unix} and {key}.
func bare(template string) http.HandlerFunc {
	var runs atomic.Int32
	return func(w http.ResponseWriter, r *http.Request) {
		now := time.Now()
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, strings.NewReplacer("{n}", fmt.Sprint(runs.Add(1)), "{random}", rand.Text(), "{time}", now.Format(time.RFC3339Nano),
			"{unix}", fmt.Sprint(now.UnixNano()), "{key}", r.Header.Get("Idempotency-Key")).Replace(template))
	}
}

// slow makes work long enough for a hang-up to come in the middle of it.
func slow(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(200 * time.Millisecond)
		next.ServeHTTP(w, r)
	}
}

// api is idempotent in its own way, but for the flaws that are switched on.
type api struct {
	keyHeader, replayHeader    string
	reusedStatus, replayStatus int

	racy, noFingerprint, sharedKeys, cancels, randomIDs bool

	mu      sync.Mutex
	runs    int
	records map[string]*record
}

type record struct{ request, id string }

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body := string(testkit.Must(io.ReadAll(r.Body)))
	key := r.Header.Get(a.keyHeader)
	if !a.sharedKeys {
		key += r.Header.Get("Authorization")
	}
	answer := func(status int, id string) {
		w.WriteHeader(status)
		fmt.Fprintf(w, `{"id":%q,"request_id":%q,"edge":%q,"served":%q}`, id, rand.Text(), rand.Text(), time.Now().Format(time.RFC3339Nano))
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	switch known := a.records[key]; {
	case known == nil:
	case known.request != body && !a.noFingerprint:
		http.Error(w, `{"error":{"type":"idempotency_error"}}`, a.reusedStatus)
		return
	case known.id == "":
		http.Error(w, `{"error":{"code":"idempotency_key_in_use"}}`, http.StatusConflict)
		return
	default:
		if a.replayHeader != "" {
			w.Header().Set(a.replayHeader, "true")
		}
		answer(a.replayStatus, known.id)
		return
	}
	if !a.racy {
		a.records[key] = &record{request: body}
	}
	a.runs++
	id := fmt.Sprint("ch_", a.runs)
	if a.randomIDs {
		id = rand.Text()
	}
	a.mu.Unlock()
	time.Sleep(300 * time.Millisecond)
	a.mu.Lock()
	if a.cancels && r.Context().Err() != nil {
		delete(a.records, key)
		return
	}
	a.records[key] = &record{request: body, id: id}
	answer(http.StatusCreated, id)
}

func stripeLike(adjust func(*api)) *api {
	a := &api{keyHeader: "Idempotency-Key", replayHeader: "Idempotent-Replayed", reusedStatus: 400, replayStatus: 201, records: map[string]*record{}}
	adjust(a)
	return a
}
