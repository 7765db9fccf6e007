//go:build unix

package integration_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/idem/idem/internal/testkit"
)

func TestKillUnderLoadLosesNoAnswerAndRepeatsNoRun(t *testing.T) {
	dir := t.TempDir()
	up := newUpstream(t, func(*http.Request) { time.Sleep(rand.N(3 * time.Millisecond)) })
	var mu sync.Mutex
	answers := map[string]testkit.Answer{} // with an error for a key that got none
	var nextKey, answered atomic.Int64

	for round := range int64(5) {
		gateway := serve(t, dir, up, "--lease", "2s")
		var clients sync.WaitGroup
		for range 32 {
			clients.Go(func() {
				for got := (testkit.Answer{}); got.Err == nil; answered.Add(1) {
					key := strconv.FormatInt(nextKey.Add(1)/2, 10) // two clients race on each key
					got = testkit.Post(t, gateway.URL, key, key)
					mu.Lock()
					switch earlier, sent := answers[key]; {
					case earlier.Status != 201 || earlier.Err != nil || !sent:
						answers[key] = got
					case got.Status == 201 && got.Err == nil && got.Body != earlier.Body:
						t.Errorf("key %s has two answers", key)
					}
					mu.Unlock()
				}
			})
		}
		testkit.Eventually(t, "load", func() bool { return answered.Load() > 500*(round+1) })
		gateway.Kill()
		clients.Wait()
	}

	gateway, seen, unknown := serve(t, dir, up), 0, 0
	for key, first := range answers {
		switch got := testkit.Post(t, gateway.URL, key, key); {
		case first.Status == 201 && first.Err == nil:
			got.WantReplayOf(t, first)
			seen++
		case got.Status != 201:
			got.WantRefusal(t, 500, "outcome-unknown", false)
			unknown++
		}
		if runs := up.count(key); runs > 1 {
			t.Errorf("key %s ran %d times", key, runs)
		}
	}
	if t.Logf("%d keys: %d answers replayed, %d unknown", len(answers), seen, unknown); seen < 500 || unknown == 0 {
		t.Error("the kills did not meet enough load")
	}
}

func TestProcessesThatShareAFileRunEachKeyOnce(t *testing.T) {
	dir, up := t.TempDir(), newUpstream(t, nil)
	gateways := []*testkit.Process{serve(t, dir, up, "--wait", "1m"), serve(t, dir, up, "--wait", "1m")}
	var answers [50][4]testkit.Answer
	var clients sync.WaitGroup
	for key := range answers {
		for i := range answers[key] {
			clients.Go(func() { answers[key][i] = testkit.Post(t, gateways[i%2].URL, strconv.Itoa(key), "{}") })
		}
	}
	clients.Wait()
	for key := range answers {
		for _, got := range answers[key] {
			if got.Status != 201 || got.Body != answers[key][0].Body || up.count(strconv.Itoa(key)) != 1 {
				t.Fatalf("key %d ran %d times, and got %+v", key, up.count(strconv.Itoa(key)), got)
			}
		}
	}
	if logs := gateways[0].Logs.String() + gateways[1].Logs.String(); strings.Contains(logs, "ERROR") {
		t.Error(logs)
	}
}

func TestTerminationFinishesRunningWork(t *testing.T) {
	arrived, finish := make(chan struct{}), make(chan struct{})
	dir, up := t.TempDir(), newUpstream(t, func(*http.Request) { close(arrived); <-finish })
	gateway, first := serve(t, dir, up), make(chan testkit.Answer)
	go func() { first <- testkit.Post(t, gateway.URL, "k", "{}") }()
	<-arrived
	testkit.Check(gateway.Cmd.Process.Signal(syscall.SIGTERM))
	testkit.Eventually(t, "the stop to begin", func() bool { return gateway.Logs.Has(`"msg":"stopping"`) })
	close(finish)
	answer := (<-first).WantFresh(t, 201)
	if err := gateway.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, &gateway.Logs)
	}
	// Routes are no part of a record's identity.
	testkit.Check(os.WriteFile(filepath.Join(dir, "idem.yaml"), []byte("routes:\n- match: PUT /new\n- match: POST /{$}\n"), 0o600))
	testkit.Post(t, serve(t, dir, up, "--config", "idem.yaml").URL, "k", "{}").WantReplayOf(t, answer)
}

func TestFullDiskRunsNothingUnprotectedAndLosesNothing(t *testing.T) {
	dir, up := t.TempDir(), newUpstream(t, nil)
	limited := append([]string{"-c", `ulimit -f 1000 && exec "$0" "$@"`, filepath.Join(bin, "idem")}, serveArgs(up)...)
	gateway := testkit.Launch(t, command(t.Context(), dir, "sh", limited...))
	var answers []testkit.Answer
	for len(answers) == 0 || answers[len(answers)-1].Status == 201 {
		answers = append(answers, testkit.Post(t, gateway.URL, strconv.Itoa(len(answers)), "{}"))
	}
	last := len(answers) - 1
	answers[last].WantRefusal(t, 503, "store-unavailable", true).WantText(t, "full")
	testkit.Post(t, gateway.URL, "0", "{}").WantReplayOf(t, answers[0])
	if up.count(strconv.Itoa(last)) != 0 || !gateway.Logs.Has("idem.db") {
		t.Fatalf("the refused request ran, or the log does not name the file:\n%s", &gateway.Logs)
	}

	gateway.Kill()
	gateway = serve(t, dir, up, "--wait", "0")
	for key, first := range answers[:last] {
		// The last that ran may have found no room for its result.
		if got := testkit.Post(t, gateway.URL, strconv.Itoa(key), "{}"); key < last-1 || got.Code() == "" {
			got.WantReplayOf(t, first)
		}
	}
	testkit.Post(t, gateway.URL, strconv.Itoa(last), "{}").WantFresh(t, 201)
}

func TestExampleServices(t *testing.T) {
	for _, name := range []string{"nethttp", "gin", "echo", "fiber"} {
		t.Run(name, func(t *testing.T) {
			service := testkit.Launch(t, command(t.Context(), t.TempDir(), filepath.Join(bin, name), "--listen", "127.0.0.1:0"))
			const order = `{"sku":"tea","quantity":2}`
			url := service.URL + "/orders"
			first := testkit.Post(t, url, "1", order).WantFresh(t, 201).WantText(t, `"sku":"tea","quantity":2`)
			testkit.Post(t, url, "1", order).WantReplayOf(t, first).WantHeader(t, "Location", first.Header.Get("Location"))
			if second := testkit.Post(t, url, "2", order).WantFresh(t, 201); second.Body == first.Body {
				t.Error("two orders have one id")
			}
			for i, bad := range []string{`{"sku":`, order + "}", `{}`} {
				testkit.Post(t, url, fmt.Sprint("bad", i), bad).WantFresh(t, 400)
			}
			if testkit.Check(service.Cmd.Process.Signal(syscall.SIGTERM)); service.Wait() != nil {
				t.Errorf("it did not stop cleanly: %s", &service.Logs)
			}
		})
	}
}
