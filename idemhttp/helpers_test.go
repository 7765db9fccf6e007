package idemhttp_test

import (
	"crypto/rand"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

// service is a guarded handler. It is called directly until listen gives it a server.
type service struct {
	*testing.T
	testkit.Instance
	store   idem.Store
	guard   *idemhttp.Guard
	handler http.Handler
	url     string
	runs    atomic.Int32
}

func newService(t *testing.T, options idemhttp.Options, handler http.HandlerFunc) *service {
	t.Helper()
	s := &service{T: t, store: testkit.MemoryStore(t)}
	s.Instance = testkit.NewInstance(t, s.store, idem.Options{})
	s.guard = testkit.Must(idemhttp.New(s.Engine, options))
	s.handler = s.guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.runs.Add(1)
		handler(w, r)
	}))
	return s
}

func (s *service) listen() *service {
	server := httptest.NewServer(s.handler)
	s.Cleanup(server.Close)
	s.url = server.URL
	return s
}

// before puts middleware in front of the guard.
func (s *service) before(middleware http.HandlerFunc) *service {
	next := s.handler
	s.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		middleware(w, r)
		next.ServeHTTP(w, r)
	})
	return s
}

func (s *service) request(method, target, body string, headers ...string) *http.Request {
	if s.url == "" {
		return testkit.NewRequest(s.Context(), method, "http://api.example"+target, body, headers...)
	}
	return testkit.NewRequest(s.Context(), method, s.url+target, body, headers...)
}

func (s *service) do(r *http.Request) testkit.Answer {
	if s.url != "" {
		return testkit.Send(testkit.Client(), r)
	}
	recorder := httptest.NewRecorder()
	s.handler.ServeHTTP(recorder, r)
	return testkit.Read(recorder.Result())
}

func (s *service) send(method, target, body string, headers ...string) testkit.Answer {
	return s.do(s.request(method, target, body, headers...))
}

const theKey = "Idempotency-Key: k"

// post sends the usual request with the usual key.
func (s *service) post(headers ...string) testkit.Answer {
	return s.send(http.MethodPost, "/pay", `{"amount":1}`, append(headers, theKey)...)
}

func (s *service) wantRuns(want int32) {
	s.Helper()
	if got := s.runs.Load(); got != want {
		s.Fatalf("the handler ran %d times, want %d", got, want)
	}
}

func (s *service) records() []idem.Record {
	return testkit.Must(s.store.List(s.Context(), idem.Query{Limit: 1000})).Records
}

// wantKept checks the retention of the only record.
func (s *service) wantKept(want time.Duration) {
	s.Helper()
	if record := s.records()[0]; record.ExpiresAt.Sub(record.LeaseUntil) != want {
		s.Fatalf("the record is kept for %v, want %v", record.ExpiresAt.Sub(record.LeaseUntil), want)
	}
}

func say(w io.Writer, text string) { _, _ = io.WriteString(w, text) }

func flush(w http.ResponseWriter) { testkit.Check(http.NewResponseController(w).Flush()) }

// answers gives each run a body of its own.
func answers(status int, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(headers); i += 2 {
			w.Header().Add(headers[i], headers[i+1])
		}
		w.WriteHeader(status)
		say(w, rand.Text())
	}
}

var quiet = log.New(io.Discard, "", 0)

var created = answers(http.StatusCreated)
