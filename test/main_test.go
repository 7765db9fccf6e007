//go:build unix

package integration_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

const module = "github.com/idem/idem"

var (
	root = testkit.Must(filepath.Abs(".."))
	bin  string
)

func TestMain(m *testing.M) {
	bin = testkit.Must(os.MkdirTemp("", "idem-bin-"))
	defer func() { testkit.Check(os.RemoveAll(bin)) }()
	testkit.Check(testkit.Compile(context.Background(), root, bin, "./cmd/idem", "./examples/nethttp", "./examples/gin", "./examples/echo", "./examples/fiber"))
	m.Run()
}

func command(ctx context.Context, dir, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
	// Each directory stands for a user of its own, and no test writes to the real home directory.
	cmd.Env = append(cmd.Env, "XDG_STATE_HOME="+filepath.Join(bin, "state", dir))
	return cmd
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr testkit.Log
	cmd.Stderr = &stderr
	text, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", cmd.Args, err, text, &stderr)
	}
	return string(text)
}

func serveArgs(up *upstream, more ...string) []string {
	return append([]string{"serve", "--upstream", up.URL, "--listen", "127.0.0.1:0", "--admin-listen", "off"}, more...)
}

// serve runs the gateway in dir, on its default store.
func serve(t *testing.T, dir string, up *upstream, more ...string) *testkit.Process {
	t.Helper()
	return testkit.Launch(t, command(t.Context(), dir, filepath.Join(bin, "idem"), serveArgs(up, more...)...))
}

// upstream counts its runs by key, and gives each a body of its own.
type upstream struct {
	*httptest.Server
	mu   sync.Mutex
	runs map[string]int
}

func newUpstream(t *testing.T, work func(*http.Request)) *upstream {
	t.Helper()
	up := &upstream{runs: map[string]int{}}
	up.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		up.mu.Lock()
		up.runs[r.Header.Get("Idempotency-Key")]++
		up.mu.Unlock()
		body, _ := io.ReadAll(r.Body) // the gateway may have been killed
		if work != nil {
			work(r)
		}
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, "%s %s", rand.Text(), body)
	}))
	t.Cleanup(up.Close)
	return up
}

func (up *upstream) count(key string) int {
	up.mu.Lock()
	defer up.mu.Unlock()
	return up.runs[key]
}
