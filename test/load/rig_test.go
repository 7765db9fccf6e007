//go:build linux

package load_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

var full = flag.Bool("full", false, "run at full size, which takes about 25 minutes")

// sized chooses by -full.
func sized[T any](small, large T) T {
	if *full {
		return large
	}
	return small
}

const (
	mebibyte = 1 << 20
	// The system refuses the gateway more memory than the cap, and it is told of the limit, as in a container.
	memoryCap   = 1024 * mebibyte
	memoryLimit = 768 * mebibyte
)

var program string

func TestMain(m *testing.M) {
	dir := testkit.Must(os.MkdirTemp("", "idem-load-"))
	defer func() { testkit.Check(os.RemoveAll(dir)) }()
	program = filepath.Join(dir, "idem")
	testkit.Check(testkit.Compile(context.Background(), "../../cmd/idem", program))
	m.Run()
}

// rig is a gateway on its default store, with an upstream that counts its runs.
type rig struct {
	*testing.T
	*testkit.Process
	dir, admin string
	client     *http.Client
	idle       usage

	mu    sync.Mutex
	runs  map[string]int
	ended map[string]int // by status or refusal
}

func start(t *testing.T, work http.HandlerFunc, flags ...string) *rig {
	t.Helper()
	return startWithin(t, memoryLimit, "", work, flags...)
}

func startWithin(t *testing.T, memoryLimit int, prelude string, work http.HandlerFunc, flags ...string) *rig {
	t.Helper()
	r := &rig{T: t, dir: t.TempDir(), runs: map[string]int{}, ended: map[string]int{}}
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		key := request.Header.Get("Idempotency-Key")
		if r.runs[key]++; r.runs[key] > 1 && key != "" {
			t.Errorf("%s ran again", key)
		}
		r.mu.Unlock()
		work(w, request)
	}))
	t.Cleanup(upstream.Close)
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-c", fmt.Sprintf(`%s ulimit -d %d && exec "$@"`, prelude, memoryCap>>10), "sh",
		program, "serve", "--upstream", upstream.URL, "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0", "--spool-dir", r.dir}, flags...)...)
	cmd.Dir, cmd.Env = r.dir, []string{fmt.Sprint("GOMEMLIMIT=", memoryLimit), "PATH=" + os.Getenv("PATH"), "XDG_STATE_HOME=" + r.dir}
	r.Process = testkit.Launch(t, cmd)
	r.admin = "http://" + regexp.MustCompile(`"admin":"(.*?)"`).FindStringSubmatch(r.Logs.String())[1]
	r.client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 20_000}}
	r.idle = r.usage()
	return r
}

// post counts how the request ended, and returns that.
func (r *rig) post(client *http.Client, key string, body io.Reader, size int64) (ending string, answer testkit.Answer) {
	request := testkit.Must(http.NewRequestWithContext(r.Context(), http.MethodPost, r.URL+"/pay", body))
	request.Header.Set("Idempotency-Key", key)
	request.Header.Set("Content-Type", "application/json")
	request.ContentLength, request.GetBody = size, nil // so that the client sends nothing twice
	answer = testkit.Send(client, request)
	ending = endingOf(answer)
	r.note(ending)
	return ending, answer
}

func endingOf(answer testkit.Answer) string {
	switch {
	case answer.Err != nil:
		return "broken"
	case answer.Code() != "":
		return answer.Code()
	case answer.Replayed():
		return "replayed"
	}
	return strconv.Itoa(answer.Status)
}

func (r *rig) note(ending string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended[ending]++
}

func (r *rig) pay(client *http.Client, key string) (string, testkit.Answer) {
	return r.post(client, key, strings.NewReader(`{"amount":1}`), int64(len(`{"amount":1}`)))
}

func (r *rig) count(ending string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ended[ending]
}

func (r *rig) ran() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.runs)
}

func (r *rig) metric(name string) float64 {
	text := testkit.Send(testkit.Client(), testkit.NewRequest(r.Context(), http.MethodGet, r.admin+"/metrics", "")).Body
	found := regexp.MustCompile(`(?m)^` + name + ` (.*)$`).FindStringSubmatch(text)
	if found == nil {
		r.Fatalf("the gateway gives no %s. Its log:\n%.3000s", name, &r.Logs)
	}
	return testkit.Must(strconv.ParseFloat(found[1], 64))
}

// usage is what the gateway holds. Sizes are in MiB.
type usage struct{ Memory, PeakMemory, Store, Spool, Goroutines, Files int64 }

func (r *rig) usage() usage {
	proc := fmt.Sprint("/proc/", r.Cmd.Process.Pid)
	status := string(testkit.Must(os.ReadFile(proc + "/status")))
	field := func(name string) int64 {
		return testkit.Must(strconv.ParseInt(regexp.MustCompile(name + `:\s+(\d+)`).FindStringSubmatch(status)[1], 10, 64)) >> 10
	}
	u := usage{Goroutines: int64(r.metric("go_goroutines")), Memory: field("VmRSS"), PeakMemory: field("VmHWM"), Spool: r.spooled() / mebibyte}
	u.Files = int64(len(testkit.Must(os.ReadDir(proc + "/fd"))))
	u.Store = sizeOf(testkit.Must(filepath.Glob(r.dir+"/idem.db*"))) / mebibyte
	return u
}

// spooled goes by the open files, since those have no names.
func (r *rig) spooled() int64 {
	var files []string
	for _, file := range testkit.Must(filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", r.Cmd.Process.Pid))) {
		if target, _ := os.Readlink(file); strings.Contains(target, "idem-body-") {
			files = append(files, file)
		}
	}
	return sizeOf(files)
}

func sizeOf(files []string) (size int64) {
	for _, file := range files {
		if info, err := os.Stat(file); err == nil {
			size += info.Size()
		}
	}
	return size
}

// finish expects the gateway to give back what the load took, and to serve on.
func (r *rig) finish() {
	r.Helper()
	const slack = 16 // for the store's readers, and a scrape
	r.client.CloseIdleConnections()
	var after usage
	testkit.Eventually(r, "the goroutines, files and spool to be given back", func() bool {
		after = r.usage()
		return after.Goroutines <= r.idle.Goroutines+slack && after.Files <= r.idle.Files+slack && after.Spool == 0
	})
	r.Logf("ended: %v\nidle:  %+v\nafter: %+v", r.ended, r.idle, after)
	if ending, _ := r.pay(testkit.Client(), "afterwards"); ending != "200" || r.metric("idem_unknown_records") > 0 {
		r.Errorf("a request afterwards ended as %s, or a record is unknown. The log:\n%.3000s", ending, &r.Logs)
	}
}
