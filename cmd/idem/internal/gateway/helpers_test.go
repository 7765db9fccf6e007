package gateway_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/gateway"
	"github.com/idem/idem/internal/testkit"
)

// rig is a gateway and the upstream behind it.
type rig struct {
	*testing.T
	url      string
	admin    string
	upstream *httptest.Server
	logs     testkit.Log
	runs     atomic.Int32
	last     atomic.Pointer[http.Request]
	stop     func() error
}

func newRig(t *testing.T, handler http.HandlerFunc) *rig {
	t.Helper()
	r := &rig{T: t}
	r.upstream = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.runs.Add(1)
		r.last.Store(request)
		handler(w, request)
	}))
	t.Cleanup(r.upstream.Close)
	return r
}

func start(t *testing.T, settings string, handler http.HandlerFunc) *rig {
	t.Helper()
	r := newRig(t, handler)
	r.upstream.Start()
	return r.serve(r.upstream.URL, settings)
}

func (r *rig) write(name, content string) string {
	path := filepath.Join(r.TempDir(), name)
	testkit.Check(os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (r *rig) serve(upstream, settings string) *rig {
	r.Helper()
	flags := map[string][]string{"upstream": {upstream}, "listen": {"127.0.0.1:0"}, "store": {"memory:"}}
	if !strings.Contains(settings, "admin_listen") {
		flags["admin-listen"] = []string{"off"}
	}
	c := testkit.Must(config.Load(config.Input{Flags: flags, File: r.write("idem.yaml", settings)}))
	g := testkit.Must(gateway.Start(r.Context(), c, r.logs.Logger()))
	if c.AdminListen != "" {
		r.admin = g.AdminURL()
	}
	r.url, r.stop = g.URL(), sync.OnceValue(func() error { return g.Stop(context.Background()) })
	r.Cleanup(func() { _ = r.stop() }) // tests that care have checked it
	return r
}

const theKey = "Idempotency-Key: k"

func (r *rig) send(method, target, body string, headers ...string) testkit.Answer {
	return testkit.Send(testkit.Client(), testkit.NewRequest(r.Context(), method, r.url+target, body, headers...))
}

func (r *rig) post(headers ...string) testkit.Answer {
	return r.send("POST", "/pay", `{"amount":1}`, append(headers, theKey)...)
}

// dial sends raw bytes, for what a client library would tidy up.
func (r *rig) dial(text string) (net.Conn, *bufio.Reader) {
	conn := testkit.Must(new(net.Dialer).DialContext(r.Context(), "tcp", strings.TrimPrefix(r.url, "http://")))
	r.Cleanup(func() { _ = conn.Close() })
	say(conn, text)
	return conn, bufio.NewReader(conn)
}

func (r *rig) raw(text string) testkit.Answer {
	_, reader := r.dial(text)
	return testkit.Read(testkit.Must(http.ReadResponse(reader, nil)))
}

// seen returns the headers of the latest request that reached the upstream.
func (r *rig) seen() testkit.Answer { return testkit.Answer{Header: r.last.Load().Header} }

func (r *rig) wantRuns(want int32) {
	r.Helper()
	if got := r.runs.Load(); got != want {
		r.Fatalf("the upstream ran %d times, want %d", got, want)
	}
}

func say(w io.Writer, text string) { _, _ = io.WriteString(w, text) }

func flush(w http.ResponseWriter) { testkit.Check(http.NewResponseController(w).Flush()) }

func created(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(http.StatusCreated)
	say(w, rand.Text())
}

// answersRaw takes the request, writes text and hangs up.
func answersRaw(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		testkit.Must(io.Copy(io.Discard, r.Body))
		conn, _, err := http.NewResponseController(w).Hijack()
		testkit.Check(err)
		fmt.Fprint(conn, text)
		_ = conn.Close()
	}
}

// bothWays runs a test for a protected request and for one that passes through.
func bothWays(t *testing.T, test func(t *testing.T, keyHeader func() string)) {
	t.Helper()
	for name, header := range map[string]string{"protected": "Idempotency-Key", "passing": "X-Other"} {
		t.Run(name, func(t *testing.T) { test(t, func() string { return header + ": " + rand.Text() }) })
	}
}
