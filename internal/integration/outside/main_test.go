//go:build unix

package outside_test

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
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
	url  string
	logs testkit.Log
	runs atomic.Int32
}

func start(t *testing.T, settings string, handler http.HandlerFunc, environment ...string) *rig {
	t.Helper()
	r := &rig{T: t}
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.runs.Add(1)
		handler(w, request)
	}))
	t.Cleanup(upstream.Close)
	c := testkit.Must(config.Load(config.Input{File: write(t, settings), Environment: environment, Flags: map[string][]string{
		"upstream": {upstream.URL}, "listen": {"127.0.0.1:0"}, "store": {"memory:"}, "admin-listen": {"off"},
	}}))
	g := testkit.Must(gateway.Start(t.Context(), c, r.logs.Logger()))
	t.Cleanup(func() { testkit.Check(g.Stop(context.Background())) })
	r.url = g.URL()
	return r
}

func write(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	testkit.Check(os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (r *rig) post(body string, headers ...string) testkit.Answer {
	return testkit.Send(testkit.Client(), testkit.NewRequest(r.Context(), "POST", r.url+"/in", body, headers...))
}

func (r *rig) wantRuns(want int32) {
	r.Helper()
	if got := r.runs.Load(); got != want {
		r.Fatalf("the upstream ran %d times, want %d", got, want)
	}
}

// rsaKeys are an old one, the current one, and a stranger's.
var rsaKeys = sync.OnceValue(func() (keys [3]*rsa.PrivateKey) {
	for i := range keys {
		keys[i] = testkit.Must(rsa.GenerateKey(rand.Reader, 2048))
	}
	return keys
})

func asPEM(key crypto.Signer) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: testkit.Must(x509.MarshalPKIXPublicKey(key.Public()))}))
}
