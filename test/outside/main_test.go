//go:build unix

package outside_test

import (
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

	"github.com/idem/idem/internal/testkit"
)

var idemCommand testkit.Command

func TestMain(m *testing.M) {
	m.Run()
	idemCommand.Remove()
}

// rig is a gateway and the upstream behind it.
type rig struct {
	*testing.T
	url     string
	gateway *testkit.Process
	runs    atomic.Int32
}

func start(t *testing.T, settings string, handler http.HandlerFunc, environment ...string) *rig {
	t.Helper()
	r := &rig{T: t}
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.runs.Add(1)
		handler(w, request)
	}))
	t.Cleanup(upstream.Close)
	serve := idemCommand.New(t.Context(), "serve", "--config", write(t, settings),
		"--upstream", upstream.URL, "--listen", "127.0.0.1:0", "--store", "memory:", "--admin-listen", "off", "--log-level", "debug")
	serve.Env = append(serve.Env, environment...)
	r.gateway = testkit.Launch(t, serve)
	r.url = r.gateway.URL
	return r
}

// stop ends the gateway, and returns all that it has logged.
func (r *rig) stop() *testkit.Log {
	testkit.Check(r.gateway.Cmd.Process.Signal(os.Interrupt))
	testkit.Check(r.gateway.Wait())
	return &r.gateway.Logs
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
