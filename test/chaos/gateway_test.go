//go:build unix

package chaos_test

import (
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"time"
)

// These are short, so that faults outlast them.
const (
	lease      = time.Second
	runTimeout = 2 * time.Second
	wait       = 200 * time.Millisecond
)

func testGateways(t *trial) {
	t.wantKept(runGateways(t))
	t.expect(fresh, replayed, declined, outcomeUnknown, keyReused, callerMismatch)
}

func runGateways(t *trial) verdict {
	slowWork := []time.Duration{wait, wait, lease, runTimeout * 5 / 4}
	c := newCrowd(t, slowWork, http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusBadGateway)
	upstream := httptest.NewServer(countRuns(&c.history))
	t.Cleanup(upstream.Close)
	for range instances {
		c.processes = append(c.processes, t.launch(gatewaySource, "serve", "--listen", "127.0.0.1:0", "--admin-listen", "off", "--log-format", "json",
			"--upstream", "http://"+t.link("upstream", upstream.Listener.Addr().String()).Address, "--store", t.store.url(t.placeOfStore()),
			"--lease", lease.String(), "--timeout", runTimeout.String(), "--wait", wait.String()))
	}
	t.drive(httpClients, c.useNewKey)

	// An engine that guesses would do so only when the first attempt cannot still be running.
	allStopped := now() + runTimeout
	unknown := c.settle(c.stories)
	time.Sleep(allStopped - now())
	if unknown = c.settle(unknown); len(unknown) > len(c.stories)/2 {
		t.Errorf("too little progress: %d of %d keys ended unknown", len(unknown), len(c.stories))
	}
	unstored := 0
	for _, gateway := range c.processes {
		unstored += noteStoreFailures(gateway.log(), &c.history)
	}
	t.Logf("%d keys: %d ended unknown, and for %d the store failed to take the outcome in time", len(c.stories), len(unknown), unstored)
	return c.judge(oneRun, oneAnswer, noGuess, noMixUp)
}

// countRuns is the upstream. No two of its answers are alike.
func countRuns(h *history) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		takes, _ := time.ParseDuration(r.Header.Get("X-Takes")) // the crowd writes both
		status, _ := strconv.Atoi(r.Header.Get("X-Status"))
		answer := rand.Text()
		h.of(r.Header.Get("Idempotency-Key")).addRun(run{
			content: content{r.Header.Get("Authorization"), string(body)}, request: r.Header.Get("X-Request"),
			attempt: r.Header.Get("Idem-Attempt"), at: now(), status: status, answer: answer,
		})
		time.Sleep(takes)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, answer) // the gateway may have gone
	}
}

// noteStoreFailures finds the keys whose outcome was left to a background write, which dies with its gateway.
func noteStoreFailures(log string, h *history) (keys int) {
	for line := range strings.Lines(log) {
		var entry struct{ Msg, Key string }
		if json.Unmarshal([]byte(line), &entry) == nil && strings.HasPrefix(entry.Msg, "the store did not take the outcome") {
			h.of(entry.Key).storeFailed = true
			keys++
		}
	}
	return keys
}
